"""Score Meta-World's 22 harder tasks beside DP3. Stop it at any time; the same command continues.

.venv-metaworld/bin/python benchmarks/metaworld_table.py --jobs 2     # all of them: hours
.venv-metaworld/bin/python benchmarks/metaworld_table.py hammer push
python benchmarks/metaworld_table.py --score-only                     # the table, from the CSVs
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from armkit.envs.backends import env_config, find_backend  # noqa: E402
from armkit.envs.recording import cached_demos  # noqa: E402
from armkit.helpers.console import csv_text  # noqa: E402
from armkit.helpers.files import write_atomically  # noqa: E402
from benchmarks.experiments import read_rows  # noqa: E402
from benchmarks.suite import finish, python  # noqa: E402

# fmt: off
DP3 = {
    "assembly": 99, "box_close": 42, "coffee_push": 94, "hand_insert": 14, "pick_place": 12, "stick_pull": 27,
    "basketball": 98, "bin_picking": 34, "coffee_pull": 87, "disassemble": 69, "hammer": 76,
    "peg_insert_side": 69, "pick_out_of_hole": 14, "pick_place_wall": 35, "push": 51, "push_back": 0,
    "push_wall": 49, "shelf_place": 17, "soccer": 18, "stick_push": 97, "sweep": 96, "sweep_into": 15,
}
"""Percent, from Ze et al., 3D Diffusion Policy (arXiv 2403.03954). armkit is tuned on the first six."""
# fmt: on
TUNED = list(DP3)[:6]
TARGETS = {"ceiling": 0.85, "BC": 0.55, "ARM": 0.75}
DP3_STEPS, MOST_MINUTES = 200, 20
_COLUMNS = {
    "DP3": "{:.0%}",
    "Ceiling": "{:.0%}",
    "BC": "{:.0%}",
    "BC in 200": "{:.0%}",
    "ARM": "{:.0%}",
    "ARM in 200": "{:.0%}",
    "Practice steps": "{:,.0f}",
    "Minutes": "{:.1f}",
}
Figures = dict[str, float]


def ceiling(task: str, seed: int) -> Figures:
    """Success when the demos' keypoints are replayed. Recording them here keeps it out of a run's time."""
    demos = cached_demos(env_config(find_backend("metaworld"), {"task": task}), seed=seed)
    (row,) = json.loads(python("-m", "armkit", "demos", "replay", demos, "--json").stdout)["tasks"].values()
    return {"episodes": row["episodes"], "success_rate": row["success_rate"]}


def success_in_200(episodes: list[dict[str, Any]]) -> float:
    return fmean(each["success"] and each["control_steps"] <= DP3_STEPS for each in episodes)


def outcome(result: Path) -> Figures:
    test, last = json.loads(result.read_text()), read_rows(result.with_name("train.csv"))[-1]
    return {
        "episodes": len(test["episodes"]),
        "success_rate": test["success_rate"],
        "success_rate_in_200": success_in_200(test["episodes"]),
        "chosen_update": int(Path(test["checkpoint"]).name),
        "practice_control_steps": int(float(last.get("practice/control_steps") or 0)),
        "minutes": round(float(last["seconds"]) / 60, 2),
    }


def score(task: str, seed: int, logdir: Path, results: Path) -> None:
    settings = ["rlbench.backend=metaworld", f"rlbench.task={task}", f"framework.start_seed={seed}"]
    for kind in TARGETS:
        if (table := _table(results, task, kind, seed)).exists():
            continue
        if kind == "ceiling":
            row = ceiling(task, seed)
        else:
            row = outcome(finish([*settings, f"method={kind}"], logdir / table.stem))
        write_atomically(table, csv_text([row]).encode())


def figures(task: str, seed: int, results: Path) -> Figures | None:
    """A task's cells of the table, once all its runs have ended."""
    tables = [_table(results, task, kind, seed) for kind in TARGETS]
    if not all(table.exists() for table in tables):
        return None
    keypoints, bc, arm = (read_rows(table)[0] for table in tables)
    rates = [run[key] for run in (bc, arm) for key in ("success_rate", "success_rate_in_200")]
    cells = DP3[task] / 100, keypoints["success_rate"], *rates, arm["practice_control_steps"], arm["minutes"]
    return dict(zip(_COLUMNS, map(float, cells), strict=True))


def means(by_task: dict[str, Figures]) -> dict[str, Figures]:
    """The means of each group whose tasks have all finished."""
    groups = {
        "6 tuned": TUNED,
        "16 untouched": [task for task in DP3 if task not in TUNED],
        "All 22": list(DP3),
    }
    return {
        name: {column: fmean(by_task[task][column] for task in tasks) for column in _COLUMNS}
        for name, tasks in groups.items()
        if set(tasks) <= set(by_task)
    }


def targets(by_task: dict[str, Figures]) -> list[dict[str, Any]]:
    if not (mean := means(by_task).get("All 22")):
        return []
    measured = {"ceiling": mean["Ceiling"], "BC": mean["BC"], "ARM": mean["ARM"]}
    longest = max(row["Minutes"] for row in by_task.values())
    return [
        *(
            {"name": k, "measured": v, "target": TARGETS[k], "met": v >= TARGETS[k]}
            for k, v in measured.items()
        ),
        {
            "name": "longest run, minutes",
            "measured": longest,
            "target": MOST_MINUTES,
            "met": longest <= MOST_MINUTES,
        },
    ]


def markdown(by_task: dict[str, Figures]) -> str:
    lines = [["Task", *_COLUMNS], ["---"] * (1 + len(_COLUMNS))]
    for task, row in by_task.items():
        name = f"`{task}` (tuned)" if task in TUNED else f"`{task}`"
        lines.append([name, *(form.format(row[column]) for column, form in _COLUMNS.items())])
    for group, row in means(by_task).items():
        cells = (form.replace(".0%", ".1%").format(row[column]) for column, form in _COLUMNS.items())
        lines.append([f"**{cell}**" for cell in (group, *cells)])
    return "\n".join(f"| {' | '.join(line)} |".replace("%", "") for line in lines)


def _table(results: Path, task: str, kind: str, seed: int) -> Path:
    return results / f"{task}-{kind}-seed{seed}.csv"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tasks", nargs="*", help="by default all 22")
    add("--jobs", type=int, default=1, help="tasks at a time, each held to one core")
    add("--seed", type=int, default=0)
    add("--logdir", type=Path, default=ROOT / "runs" / "metaworld")
    add("--results", type=Path, default=ROOT / "benchmarks/results/metaworld", help="the CSVs' folder")
    add("--score-only", action="store_true", help="score the finished tasks; train nothing")
    add("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(DP3):
        parser.error(f"no task {min(unknown)}; there are {', '.join(DP3)}")
    tasks, seed, results = list(dict.fromkeys(options.tasks or DP3)), options.seed, options.results
    if not options.score_only:
        cores = list(os.sched_getaffinity(0))
        if not 1 <= options.jobs <= len(cores):
            parser.error(f"--jobs must be from 1 to {len(cores)}, the number of cores")
        results.mkdir(parents=True, exist_ok=True)
        # Linux holds only the calling thread to the core, and with it the processes that it starts.
        with ThreadPoolExecutor(
            options.jobs, initializer=lambda: os.sched_setaffinity(0, [cores.pop()])
        ) as pool:
            list(pool.map(lambda task: score(task, seed, options.logdir.resolve(), results), tasks))
    by_task = {task: row for task in tasks if (row := figures(task, seed, results))}
    unfinished = [task for task in tasks if task not in by_task]
    if options.json:
        found = {"targets": targets(by_task), "figures": by_task | means(by_task), "unfinished": unfinished}
        print(json.dumps({"format_version": 1, **found}, indent=2))
        return
    print(markdown(by_task))
    if unfinished:
        print(f"\nNot finished: {', '.join(unfinished)}")


if __name__ == "__main__":
    main()
