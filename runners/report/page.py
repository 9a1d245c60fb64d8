"""One self-contained HTML page that compares runs."""

import base64
import io
import itertools
import logging
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import av
import jinja2

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.runners.report.charts import X_AXES, draw_chart
from armkit.runners.report.runs import Columns, Experiment
from armkit.runners.report.table import conditions, perturbed_rates, table_row

logger = logging.getLogger(__name__)

# Okabe and Ito's palette, which stays distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_NOT_METRICS = (*X_AXES, "episodes", "success_rate")


def write_report(experiments: Sequence[Experiment], out: Path) -> None:
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise ArmkitError(f"--out must name an .html file, not {out}.")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": _percent, "count": _count, "minutes": _minutes, "base64": _base64}
    template = (resources.files("armkit.runners.report") / "page.html").read_text(encoding="utf-8")
    by_task = itertools.groupby(experiments, key=lambda experiment: experiment.task)
    tasks = [_task_section(name, list(group)) for name, group in by_task]
    page = environment.from_string(template).render(tasks=tasks)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page.encode(errors="replace"))


def _task_section(name: str, experiments: Sequence[Experiment]) -> dict[str, Any]:
    coloured = list(zip(itertools.cycle(_COLOURS), experiments, strict=False))
    evaluations = [(colour, [run.eval for run in experiment.runs]) for colour, experiment in coloured]
    training = [(colour, [run.train for run in experiment.runs]) for colour, experiment in coloured]
    success = {f"against {label}": draw_chart(evaluations, x, "success_rate") for x, label in X_AXES.items()}
    metrics = {y: draw_chart(training, "update", y) for y in _metrics(training)}
    metrics |= {f"eval/{y}": draw_chart(evaluations, "update", y) for y in _metrics(evaluations)}
    return {
        "name": name,
        "conditions": conditions(experiments),
        "experiments": [
            {
                "colour": colour,
                "label": experiment.label,
                "runs": experiment.runs,
                "settings": experiment.settings,
                "row": table_row(experiment),
                "perturbed": [perturbed_rates(experiment, each) for each in conditions(experiments)],
                "videos": _videos(experiment),
            }
            for colour, experiment in coloured
        ],
        "success": {caption: svg for caption, svg in success.items() if svg},
        "metrics": {caption: svg for caption, svg in metrics.items() if svg},
    }


def _metrics(series: Sequence[tuple[str, Sequence[Columns]]]) -> list[str]:
    columns = dict.fromkeys(column for _, logs in series for log in logs for column in log)
    return [column for column in columns if column not in _NOT_METRICS]


def _videos(experiment: Experiment) -> list[dict[str, Any]]:
    """Each run's first success and first failure, in clean scenes and under each perturbation."""
    return [
        {"outcome": outcome, "seed": run.seed, "condition": condition, "data": _read_video(video)}
        for condition in ("", *conditions([experiment]))
        for outcome in ("success", "failure")
        for run in experiment.runs
        if not condition or condition in run.perturbed
        for folder in [run.perturbed[condition][1] if condition else run.path]
        for video in sorted(folder.glob(f"videos/{outcome}_*.mp4"))[:1]
    ]


def _read_video(path: Path) -> bytes:
    data = path.read_bytes()
    try:
        with av.open(io.BytesIO(data), "r", format="mp4") as video:
            whole = sum(1 for _ in video.decode(video=0)) == video.streams.video[0].frames
    except (av.FFmpegError, IndexError, OSError):
        whole = False
    if not whole:
        logger.warning(f"{path} is damaged, and may not play.")
    return data


def _percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{100 * rate:.1f}%"


def _count(number: float | None) -> str:
    return "n/a" if number is None else f"{number:,.0f}"


def _minutes(seconds: float | None) -> str:
    return "n/a" if seconds is None else f"{seconds / 60:,.1f}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
