"""An evaluation's result as files in a folder, and as text."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from armkit.helpers.console import csv_text, text_table
from armkit.helpers.errors import DamagedError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import PROGRESS, RESULT, Document
from armkit.helpers.spaces import POSE_SIZE
from armkit.runners.evaluate.failures import KINDS, in_words
from armkit.runners.evaluate.timing import format_times
from armkit.runners.policy.checkpoints import Checkpoints, SavedPolicy

logger = logging.getLogger(__name__)

ACTION_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw", "open")
TABLES = ("episodes.csv", "steps.csv")
_NEVER_PRACTISES = "BC"


def film_strips_in(out: Path) -> list[Path]:
    return [path for kind in KINDS for path in (out / "failures").glob(f"{kind}_[0-9]*.png")]


def videos_in(out: Path) -> list[Path]:
    """Including any that a killed process left partial."""
    names = ("success", "failure", "aborted")
    return [path for name in names for path in (out / "videos").glob(f"{name}_[0-9]*.mp4*")]


def relocated(result: Document, folder: Path) -> Document:
    """A result whose files have moved to that folder."""
    return result | {
        "videos": [str(folder / "videos" / Path(video).name) for video in result["videos"]],
        "films": [str(folder / "failures" / Path(strip).name) for strip in result.get("films", [])],
    }


def method_label(method: str, *, practised: bool) -> str:
    """A method that learns from practice goes by its plain name only if it has had some."""
    return method if practised or method == _NEVER_PRACTISES else f"{method} (demos only)"


def practice_of(checkpoint: Path, method: str) -> Document:
    """A result's `label` and `practice_episodes`. The count is None for weights without progress.json."""
    checkpoints = Checkpoints(checkpoint.parent.parent)
    of_run = checkpoints.updates() if checkpoint.parent == checkpoints.folder else []
    if of_run or PROGRESS.exists_in(checkpoint):
        try:
            episodes = PROGRESS.read(checkpoints.path(of_run[-1]) if of_run else checkpoint)["episodes"]
        except DamagedError as error:
            logger.warning(f"{error.problem} So the result cannot say whether the run has practised.")
        else:
            return {"label": method_label(method, practised=episodes > 0), "practice_episodes": episodes}
    return {"label": method, "practice_episodes": None}


def provenance(saved: SavedPolicy, device: str) -> Document:
    """The fields of a result that say what was evaluated."""
    metadata = saved.metadata
    return {
        "task": metadata.rlbench.title,
        "method": metadata.method.name,
        **practice_of(saved.folder, metadata.method.name),
        "recipe": metadata.recipe,
        "backend": metadata.rlbench.backend,
        "training_seed": metadata.seed,
        "checkpoint": str(saved.folder),
        "device": device,
        **({"overrides": dict(saved.overrides)} if saved.overrides else {}),
    }


def by_variant(episodes: Sequence[Document], score: Callable[[Sequence[Document]], Document]) -> Document:
    """The `by_task` and `by_variation` of a result, for a policy with goals."""

    def grouped(*keys: str) -> list[Document]:
        groups: dict[tuple[object, ...], list[Document]] = {}
        for episode in episodes:
            groups.setdefault(tuple(episode[key] for key in keys), []).append(episode)
        rows = [
            {**dict(zip(keys, values, strict=True)), "episodes": len(group), **score(group)}
            for values, group in groups.items()
        ]
        return sorted(rows, key=lambda row: (row["task"], row.get("variation") or 0))

    return {"by_task": grouped("task"), "by_variation": grouped("task", "variation")}


def variant_rows(document: Document) -> Iterator[tuple[str, Document]]:
    """Labelled rows for a table: each task, and under it any variations. There are none for one variant."""
    if len(document.get("by_variation", [])) < 2:
        return
    for task in document["by_task"]:
        yield task["task"], task
        variations = [row for row in document["by_variation"] if row["task"] == task["task"]]
        if len(variations) > 1:
            for row in variations:
                yield f"  variation {'unknown' if row['variation'] is None else row['variation']}", row


def headline(document: Document) -> str:
    label, recipe = document["label"], document["recipe"]
    name = f"{label} ({recipe})" if label == document["method"] else f"{label}, {recipe},"
    return (
        f"{name} on {document['task']}: backend {document['backend']}, device {document['device']}, "
        f"seed {document['training_seed']}"
    )


def write_result(folder: Path, document: Document) -> None:
    """Write result.json, and the same as tables: episodes.csv and steps.csv."""
    episodes = [{"episode": index, **episode} for index, episode in enumerate(document["episodes"])]
    steps = [
        {"episode": episode["episode"], "step": index, **_step_cells(step)}
        for episode in episodes
        for index, step in enumerate(episode.pop("trace"))
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(TABLES, (episodes, steps), strict=True):
        write_atomically(folder / name, csv_text(rows).encode(errors="replace"))
    RESULT.write(folder, document)


def _step_cells(step: Document) -> Document:
    return {
        **dict(zip(ACTION_COLUMNS, step["action"], strict=True)),
        "camera": step["camera"],
        **dict(zip(("row", "column"), step["pixel"] or (None, None), strict=True)),
        "value": step["value"],
        **{
            f"reached_{name}": cell
            for name, cell in zip(ACTION_COLUMNS, step["reached"] or [None] * POSE_SIZE, strict=False)
        },
        "gripper": step["gripper"],
        "fingers": step.get("fingers"),
        **dict(zip(("red", "green", "blue"), step.get("colour") or [None] * 3, strict=True)),
    }


def format_result(document: Document) -> str:
    kind, perturbed = "stored" if "scenes" in document else "unseen", document.get("perturbations", [])
    success = (
        f"Success: {document['success_rate']:.0%} of {len(document['episodes'])} {kind} scenes "
        f"(95% interval {interval_text(document)}), invalid actions {document['invalid_action_rate']:.1%}"
    )
    if clipped := document.get("clipped_action_rate"):
        success += f", actions clipped to the limits {clipped:.1%}"
    lines = [headline(document), success]
    if times := document.get("time_to_success"):
        lines.append(format_times(times, document["time_of_demos"]))
    if failures := [f"{n} {in_words(kind)}" for kind, n in document.get("failures", {}).items() if n]:
        lines.append(f"Failures: {', '.join(failures)}")
    lines += _stage_lines(document.get("stages", []))
    if "goal" in document:
        lines.append(f"Goal in every scene: {document['goal']}")
    if rows := [
        [label, str(row["episodes"]), f"{row['success_rate']:.0%}", interval_text(row)]
        for label, row in variant_rows(document)
    ]:
        lines.append(text_table(("Task", "Scenes", "Success", "95% interval"), rows, numeric=True))
    if perturbed:
        lines.append(_perturbation_table(document, perturbed))
    lines.append(f"Weights: {document['checkpoint']}")
    lines += [f"Video:   {video}" for each in (document, *perturbed) for video in each["videos"]]
    lines += [f"Film strip: {path}" for path in document.get("films", [])]
    return "\n".join(lines)


def _stage_lines(stages: Sequence[Document]) -> list[str]:
    """One for each task, unless its only stage is to succeed."""
    by_task: dict[str, list[str]] = {}
    for each in stages:
        by_task.setdefault(each["task"], []).append(
            f"{each['stage']} {each['passed'] / each['episodes']:.0%}"
        )
    return [
        f"Stages passed{f' in {task}' if len(by_task) > 1 else ''}: {', '.join(shares)}"
        for task, shares in by_task.items()
        if len(shares) > 1
    ]


def interval_text(score: Document) -> str:
    low, high = score["interval"]
    return f"{low:.0%} to {high:.0%}"


def _perturbation_table(clean: Document, perturbed: Sequence[Document]) -> str:
    rows = []
    for document in (clean, *perturbed):
        mishaps = [episode["disturbed"] for episode in document["episodes"] if "disturbed" in episode]
        rows.append(
            [
                document.get("perturbation", "none"),
                f"{document['success_rate']:.0%}",
                interval_text(document),
                f"{100 * (document['success_rate'] - clean['success_rate']):+.0f}",
                f"{document['invalid_action_rate']:.1%}",
                f"{sum(mishaps)} of {len(mishaps)}" if mishaps else "",
            ]
        )
    columns = ("Perturbation", "Success", "95% interval", "Points", "Invalid actions", "Had the mishap")
    return text_table(columns, rows, numeric=True)
