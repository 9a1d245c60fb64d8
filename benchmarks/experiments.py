"""The learning experiments: their runs, their result tables and their targets."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from armkit.runners.evaluate.scenes import wilson_interval

HEADLINE = ("take_lid_off_saucepan", "reach_target")
HARD = ("pick_up_cup", "pick_and_lift", "put_rubbish_in_bin", "open_drawer")
ALL = (*HEADLINE, *HARD, "push_button", "stack_wine")
COMPARED = (*HEADLINE, "pick_and_lift", "open_drawer")

ABLATIONS = {
    "no_cloning": "method.attention_cloning_weight=0 method.pose_cloning_weight=0",
    "no_self_imitation": "method.self_imitation=false",
    "no_augmentation": (
        "method.augment_shift=0 method.augment_yaw=0 method.augment_pixels=0 method.crop_jitter=0"
    ),
    "no_point_networks": "method.pose_network=conv method.pose_width=8 method.q_conf=false",
    "no_demo_share_or_pixel_noise": "replay.demo_fraction=null method.attention_noise=0",
}
VARIANTS = {
    "ARM": "",
    "BC": "method=BC",
    "C2FARM": "method=C2FARM",
    "no_critic": "method.learn_from_reward=false",
    "metaworld": "rlbench.backend=metaworld",
    **ABLATIONS,
    "published": (
        "recipe=paper rlbench.camera_resolution=[64,64] replay.batch_size=16 framework.replay_ratio=8 "
        "method.qattention_network=compact method.qattention_filters=[16,24,32] method.pose_width=8 "
        "framework.training_iterations=14000 framework.eval_freq=2000 framework.eval_episodes=40 "
        "framework.save_freq=2000 framework.log_freq=500"
    ),
}
SETTINGS_OF = {"from_BC": "ARM", "own_robot": "ARM"}
"""Variants that differ only in how the suite starts them: from BC's weights, or by examples/own_robot.py."""

Score = tuple[int, int]
"""Successes, and episodes."""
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

    @property
    def settings(self) -> list[str]:
        chosen = f"rlbench.task={self.task} rlbench.demos={self.demos} framework.start_seed={self.seed}"
        return [*chosen.split(), *VARIANTS[SETTINGS_OF.get(self.variant, self.variant)].split()]

    def table(self, results: Path) -> Path:
        return results / f"{self.name}.csv"

    def rows(self, results: Path, stage: str) -> list[dict[str, str]]:
        with self.table(results).open() as file:
            return [row for row in csv.DictReader(file) if row["stage"] == stage]

    def score(self, results: Path, stage: str = "test") -> Score:
        (row,) = self.rows(results, stage)
        return round(float(row["success_rate"]) * int(row["episodes"])), int(row["episodes"])


def _runs(tasks: tuple[str, ...], variants: tuple[str, ...], *, demos: int, seeds: int) -> list[Run]:
    return [Run(task, each, demos, seed) for seed in range(seeds) for task in tasks for each in variants]


EXPERIMENTS = {
    "headline": _runs(HEADLINE, ("ARM",), demos=10, seeds=3),
    "tasks": _runs(ALL, ("ARM",), demos=10, seeds=2),
    "few_demos": _runs(HARD, ("ARM", "BC", "no_critic"), demos=3, seeds=3),
    "methods": _runs(COMPARED, ("C2FARM", "ARM", "BC"), demos=10, seeds=2),
    "ablations": _runs(("pick_and_lift",), ("ARM", *ABLATIONS), demos=10, seeds=2),
    "published": _runs(("reach_target",), ("published",), demos=10, seeds=1),
    "init_from": _runs(("put_rubbish_in_bin",), ("from_BC",), demos=3, seeds=3),
    "own_robot": _runs(("lid",), ("own_robot",), demos=10, seeds=3),
    "metaworld": _runs(("box_close",), ("metaworld",), demos=10, seeds=3),
}


def lead(first: list[Score], second: list[Score]) -> tuple[float, list[float]]:
    """The difference of two pooled success rates, and Newcombe's 95% interval for it."""
    pooled = [(sum(won for won, _ in runs), sum(tried for _, tried in runs)) for runs in (first, second)]
    a, b = (won / tried for won, tried in pooled)
    (a_low, a_high), (b_low, b_high) = (wilson_interval(*counts) for counts in pooled)
    below, above = (a - a_low) ** 2 + (b_high - b) ** 2, (a_high - a) ** 2 + (b - b_low) ** 2
    return a - b, [a - b - below**0.5, a - b + above**0.5]


def targets(experiment: str, scores: dict[Run, Score]) -> Iterator[Target]:
    """What the experiment aims at, beside what it measured. The last four aim at nothing."""

    def at_least(name: str, measured: float, target: float, **more: object) -> Target:
        name = f"{experiment}: {name}"
        return {"name": name, "measured": measured, "target": target, "met": measured >= target, **more}

    by_task, by_variant = defaultdict(list), defaultdict(list)
    for run, (won, tried) in scores.items():
        by_task[run.task].append(won / tried)
        by_variant[run.variant].append((won, tried))
    if experiment == "headline":
        for task, rates in by_task.items():
            yield at_least(f"mean of {task}", fmean(rates), 0.85)
            yield at_least(f"worst seed of {task}", min(rates), 0.7)
    elif experiment == "tasks":
        yield at_least("mean", fmean(map(fmean, by_task.values())), 0.8)
        yield at_least("worst task", min(map(fmean, by_task.values())), 0.5)
    elif experiment == "methods":
        yield at_least("mean of C2FARM", fmean(won / tried for won, tried in by_variant["C2FARM"]), 0.7)
    elif experiment in ("few_demos", "ablations"):
        for variant in [name for name in by_variant if name != "ARM"]:
            gap, interval = lead(by_variant["ARM"], by_variant[variant])
            yield at_least(f"ARM over {variant}", gap, 0.2 if variant == "BC" else 0.01, interval=interval)
