"""Train and score the learning experiments. Stop it at any time; the same command continues.

python benchmarks/suite.py headline            # the default run, on two tasks and three seeds
python benchmarks/suite.py tasks few_demos     # hours
python benchmarks/suite.py --score-only --json
"""

import argparse
import csv
import io
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from armkit.helpers.atomic import write_atomically  # noqa: E402
from armkit.runners.scores import wilson_interval  # noqa: E402

HEADLINE = ("take_lid_off_saucepan", "reach_target")
HARD = ("pick_up_cup", "pick_and_lift", "put_rubbish_in_bin", "open_drawer")
ALL = (*HEADLINE, *HARD, "push_button", "stack_wine")
VARIANTS = {
    "ARM": "",
    "BC": "method=BC",
    "no_critic": "method.learn_from_reward=false",
    "no_cloning": "method.attention_cloning_weight=0 method.pose_cloning_weight=0",
    "no_self_imitation": "method.self_imitation=false",
    "no_augmentation": (
        "method.augment_shift=0 method.augment_yaw=0 method.augment_pixels=0 method.crop_jitter=0"
    ),
    "no_point_networks": "method.pose_network=conv method.q_conf=false",
    "no_demo_share": "replay.demo_fraction=null",
}
ABLATIONS = [name for name in VARIANTS if name not in ("ARM", "BC", "no_critic")]
COLUMNS = ("stage", "update", "env_steps", "seconds", "success_rate", "invalid_action_rate", "episodes")
Target = dict[str, object]


@dataclass(frozen=True)
class Run:
    task: str
    variant: str
    demos: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.task}-{self.variant}-{self.demos}demos-seed{self.seed}"


EXPERIMENTS = {
    "headline": [Run(task, "ARM", 10, seed) for seed in range(3) for task in HEADLINE],
    "tasks": [Run(task, "ARM", 10, seed) for seed in range(2) for task in ALL],
    "few_demos": [
        Run(task, variant, 3, seed)
        for seed in range(3)
        for task in HARD
        for variant in ("ARM", "BC", "no_critic")
    ],
    "ablations": [
        Run("pick_and_lift", variant, 3, seed) for seed in range(2) for variant in ("ARM", *ABLATIONS)
    ],
}


def train(run: Run, logdir: Path, table: Path) -> None:
    """Finish the run, then write its selection curve and its final test as one table."""
    settings = [f"rlbench.task={run.task}", f"rlbench.demos={run.demos}", *VARIANTS[run.variant].split()]
    settings += [f"framework.start_seed={run.seed}", "framework.resume=true", f"framework.logdir={logdir}"]
    status = subprocess.run([sys.executable, ROOT / "launch.py", *settings], stdout=sys.stderr).returncode
    result = next(logdir.glob("*/*/*/result.json"), None)
    if status or result is None:
        sys.exit(f"{run.name} did not finish. The same command continues it.")
    with result.with_name("eval.csv").open() as file:
        rows = [{"stage": "selection", **row} for row in csv.DictReader(file)]
    test = json.loads(result.read_text())
    chosen = next(row for row in rows if row["update"] == Path(test["checkpoint"]).name)
    scores = {key: test[key] for key in ("success_rate", "invalid_action_rate")}
    rows.append({**chosen, **scores, "stage": "test", "episodes": len(test["episodes"])})
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n", extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(table, text.getvalue().encode())


def read_test(table: Path) -> tuple[int, int]:
    """Successes, and episodes."""
    with table.open() as file:
        test = next(row for row in csv.DictReader(file) if row["stage"] == "test")
    return round(float(test["success_rate"]) * int(test["episodes"])), int(test["episodes"])


def lead(first: list[tuple[int, int]], second: list[tuple[int, int]]) -> tuple[float, list[float]]:
    """The difference of two pooled success rates, and Newcombe's 95% interval for it."""
    pooled = [(sum(won for won, _ in runs), sum(played for _, played in runs)) for runs in (first, second)]
    a, b = (won / played for won, played in pooled)
    (a_low, a_high), (b_low, b_high) = (wilson_interval(*counts) for counts in pooled)
    below, above = (a - a_low) ** 2 + (b_high - b) ** 2, (a_high - a) ** 2 + (b - b_low) ** 2
    return a - b, [a - b - below**0.5, a - b + above**0.5]


def targets(experiment: str, tests: dict[Run, tuple[int, int]]) -> Iterator[Target]:
    def at_least(name: str, measured: float, target: float, **more: object) -> Target:
        name = f"{experiment}: {name}"
        return {"name": name, "measured": measured, "target": target, "met": measured >= target, **more}

    by_task, by_variant = defaultdict(list), defaultdict(list)
    for run, (won, played) in tests.items():
        by_task[run.task].append(won / played)
        by_variant[run.variant].append((won, played))
    if experiment == "headline":
        for task, rates in by_task.items():
            yield at_least(f"mean of {task}", fmean(rates), 0.85)
            yield at_least(f"worst seed of {task}", min(rates), 0.7)
    elif experiment == "tasks":
        yield at_least("mean", fmean(map(fmean, by_task.values())), 0.8)
        yield at_least("worst task", min(map(fmean, by_task.values())), 0.5)
    else:
        for variant in [name for name in by_variant if name != "ARM"]:
            gap, interval = lead(by_variant["ARM"], by_variant[variant])
            yield at_least(f"ARM over {variant}", gap, 0.2 if variant == "BC" else 0.01, interval=interval)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; all by default")
    parser.add_argument("--logdir", type=Path, default=ROOT / "runs" / "suite")
    parser.add_argument(
        "--results", type=Path, default=ROOT / "benchmarks" / "results", help="the CSVs' folder"
    )
    parser.add_argument(
        "--score-only", action="store_true", help="score the finished experiments; train nothing"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(EXPERIMENTS):
        parser.error(f"no experiment {min(unknown)}; there are {', '.join(EXPERIMENTS)}")
    options.results.mkdir(parents=True, exist_ok=True)
    scored, unfinished = [], []
    for experiment in options.experiments or EXPERIMENTS:
        tables = {run: options.results / f"{run.name}.csv" for run in EXPERIMENTS[experiment]}
        for run, table in tables.items():
            if not table.exists() and not options.score_only:
                train(run, options.logdir / run.name, table)
        if all(table.exists() for table in tables.values()):
            scored += targets(experiment, {run: read_test(table) for run, table in tables.items()})
        else:
            unfinished.append(experiment)
    if options.json:
        print(json.dumps({"format_version": 1, "targets": scored, "unfinished": unfinished}, indent=2))
        return
    for target in scored:
        print("{name}: {measured:.2f} (target {target}, met: {met})".format(**target))
    for experiment in unfinished:
        print(f"{experiment}: not finished")


if __name__ == "__main__":
    main()
