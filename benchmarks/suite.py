"""Train and score the learning experiments. Stop it at any time; the same command continues.

python benchmarks/suite.py headline            # the default run, on two tasks
python benchmarks/suite.py --jobs 2            # all of them: hours
.venv-robosuite/bin/python benchmarks/suite.py robosuite
python benchmarks/suite.py --score-only --json
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from armkit.helpers.console import csv_text  # noqa: E402
from armkit.helpers.files import write_atomically  # noqa: E402
from benchmarks.experiments import EXPERIMENTS, Run, figures, read_rows, targets  # noqa: E402
from benchmarks.phrasings import told  # noqa: E402

COLUMNS = (
    "stage",
    "update",
    "env_steps",
    "seconds",
    "success_rate",
    "invalid_action_rate",
    "episodes",
    "under",
)


def python(*arguments: object) -> subprocess.CompletedProcess[str]:
    """One thread each: a run is little faster on two, and its numbers then do not depend on `--jobs`."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def finish(settings: list[str], logdir: Path, *, own_robot: bool = False) -> Path:
    """Train what is left of a run, and return its result.json."""
    program = ["examples/own_robot.py", logdir / "recorded"] if own_robot else ["-m", "armkit", "train"]
    status = python(*program, *settings, "framework.resume=true", f"framework.logdir={logdir}")
    result = next(logdir.glob("*/*/*/result.json"), None)
    if status.returncode or result is None:
        sys.exit(f"The run in {logdir} did not finish. The same command continues it.")
    return result


def train(run: Run, logdir: Path, table: Path) -> None:
    """Finish the run, then write its validation curve and its final tests as one table."""
    source = finish([*run.settings, "method=BC"], logdir / "source") if run.variant == "from_BC" else None
    start = [f"framework.init_from={source.parent}"] if source else []
    result = finish([*run.settings, *start], logdir, own_robot=run.variant == "own_robot")

    def evaluation(*options: str) -> Any:
        return json.loads(python("-m", "armkit", "eval", result.parent, "--json", *options).stdout)

    tests = [("test", json.loads(result.read_text()))]
    if source:
        tests.append(("test_of_source", json.loads(source.read_text()) | {"checkpoint": "0"}))
    if run.variant == "C2FARM":
        tests.append(("test_as_QTE", evaluation("--method=QTE")))
    if run.perturbations:
        scored = evaluation("--perturb", ",".join(run.perturbations))
        tests += [("perturbed", each) for each in scored["perturbations"]]
    rows = [{"stage": "selection", **row} for row in read_rows(result.with_name("eval.csv"))]
    for stage, test in tests:
        chosen = next(row for row in rows if row["update"] == Path(test["checkpoint"]).name)
        scores = {key: test[key] for key in ("success_rate", "invalid_action_rate")}
        about = {"stage": stage, "episodes": len(test["episodes"]), "under": test.get("perturbation")}
        rows.append(chosen | scores | about)
    final = next(row for row in rows if row["stage"] == "test")
    stage = "task" if run.variant == "many_tasks" else "variation"
    for group in tests[0][1].get(f"by_{stage}", []):
        rows.append(final | group | {"stage": stage, "under": group[stage], "invalid_action_rate": None})
    if run.variant.endswith("goals"):
        rows += [final | row for row in told(result.parent, run.task)]
    table.parent.mkdir(exist_ok=True)
    write_atomically(table, csv_text(rows, COLUMNS).encode())


def train_missing(runs: list[Run], logdir: Path, results: Path, jobs: int) -> None:
    missing = [run for run in dict.fromkeys(runs) if not run.table(results).exists()]
    with ThreadPoolExecutor(jobs) as pool:
        # Reading the results raises a failure or a Ctrl-C, which cancels the runs that have not begun.
        list(pool.map(lambda run: train(run, run.table(logdir).with_suffix(""), run.table(results)), missing))


def parse_options(
    description: str, experiments: Collection[str], logdir: Path, results: Path, *flags: str
) -> argparse.Namespace:
    """For a script that trains and scores named experiments. `flags` are its own switches."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("experiments", nargs="*", help=f"of {', '.join(experiments)}; by default all")
    add("--jobs", type=int, default=1, help="runs at a time, on one thread each")
    add("--logdir", type=Path, default=logdir)
    add("--results", type=Path, default=results, help="the CSVs' folder")
    add("--score-only", action="store_true", help="score the finished experiments; train nothing")
    for flag in flags:
        add(flag, action="store_true")
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(experiments):
        parser.error(f"no experiment {min(unknown)}; there are {', '.join(experiments)}")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return options


def main() -> None:
    options = parse_options(__doc__, EXPERIMENTS, ROOT / "runs/suite", ROOT / "benchmarks/results", "--json")
    chosen, results = (
        {name: EXPERIMENTS[name] for name in options.experiments or EXPERIMENTS},
        options.results,
    )
    if not options.score_only:
        results.mkdir(parents=True, exist_ok=True)
        # robosuite has an environment of its own, so it runs only when it is named.
        named = options.experiments or [name for name in chosen if name != "robosuite"]
        runs = [run for name in named for run in chosen[name]]
        train_missing(runs, options.logdir.resolve(), results, options.jobs)
    unfinished = [
        name for name, runs in chosen.items() if not all(run.table(results).exists() for run in runs)
    ]
    scored = {name: figures(runs, results) for name, runs in chosen.items() if name not in unfinished}
    if options.json:
        aims = [aim for experiment, found in scored.items() for aim in targets(experiment, found)]
        document = {"format_version": 1, "targets": aims, "figures": scored, "unfinished": unfinished}
        print(json.dumps(document, indent=2))
        return
    for experiment, variants in scored.items():
        for variant, found in variants.items():
            shown = (f"{name} {np.round(100 * np.array(value), 1)}" for name, value in found.items())
            print(f"{experiment}, {variant}: {', '.join(shown)}")
    for experiment in unfinished:
        print(f"{experiment}: not finished")


if __name__ == "__main__":
    main()
