"""The learning experiments: their runs, and the figures that their result tables give."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from armkit.envs.perturbations import VISUAL_FACTORS
from armkit.runners.report.statistics import Interval, by_seed, lead_interval, rate_over_seeds, seeds_test

HEADLINE = ("take_lid_off_saucepan", "reach_target")
HARD = ("pick_up_cup", "pick_and_lift", "put_rubbish_in_bin", "open_drawer")
ALL = (*HEADLINE, *HARD, "push_button", "stack_wine")
HARDER = ("socket_fit", "between", "push_home", "tower", "either_side", "press_twice")
ROBOSUITE = ("stack", "can", "square")
COMPARED = ("pick_and_lift", "open_drawer")
ABLATED = ("pick_and_lift", "put_rubbish_in_bin")
TOLD = ("reach_target", "pick_and_lift", "open_drawer")
TASK_FILES = {"screened_lid": "benchmarks/screened_lid.py"}

OBJECT_NETWORKS = (
    "method.pose_network=object method.qattention_network=relief rlbench.camera_resolution=[64,64] "
    "framework.max_iterations=null"
)
_NO_CRITIC = "method.learn_from_reward=false"
_PRACTICE_OF_OBJECT_NETWORKS = (
    f"{_NO_CRITIC} method.noisy_share=1 framework.replay_ratio=8 replay.capacity=20000 "
    "replay.demo_fraction=0.35"
)
_WITH_GOALS = "rlbench.goals=true rlbench.variation=all framework.test_episodes=200"
ABLATIONS = {
    "conv_actor": "method.pose_network=conv method.action_bounds=scene",
    "pose_attention": "method.attention_target=pose",
    "world_attention": "method.qattention_network=compact",
    "clock": "method.include_time=true",
    "no_looks": "method.augment_looks=false",
    "no_misses": "method.augment_misses=false",
    "no_moves": "method.augment_shift=0 method.augment_yaw=0 method.augment_pixels=0",
}
PARTS = {
    "no_marks": (("tower",), "method.qattention_network=relief"),
    "no_zoom": (("socket_fit",), "rlbench.camera_resolution=[64,64]"),
    "no_moved_load": (("socket_fit",), "method.augment_misses=false"),
    "no_memory": (("press_twice",), "method.memory=false"),
    "object_actor": (("between", "either_side"), "method.pose_network=object"),
}
"""Each takes one part from BC, on the tasks that the part is for."""
DEPARTURES = {
    "published_coordinates": "method.pose_coordinates=world",
    "published_regulariser": "method.qattention_lambda_qreg=1e-7",
    "published_reward": "method.reward_scale=1 method.alpha=0.05 method.qattention_lambda_qreg=2e-6",
    "published_discount": "method.discount=0.99",
}
"""Each undoes one change of `recipe=paper_small`."""
VARIANTS = {
    **ABLATIONS,
    "SAC": "method=SAC",
    "TD3": "method=TD3",
    "ARM": "",
    "no_critic": _NO_CRITIC,
    "BC": "method=BC",
    "C2FARM": "method=C2FARM",
    "critic": "method.critic=sac method.learn_from_reward=true",
    "five_budgets": "framework.training_iterations=10000",
    "two_cameras": "rlbench.cameras=[front,overhead]",
    "goals": f"{_NO_CRITIC} {_WITH_GOALS}",
    "BC_goals": f"method=BC {_WITH_GOALS}",
    "C2FARM_goals": f"method=C2FARM {_WITH_GOALS}",
    "many_tasks": f"{_NO_CRITIC} rlbench.tasks=[{','.join(sorted(ALL))}]",
    **{
        name: f"method=BC {settings} framework.training_iterations=2000 framework.eval_freq=2000"
        for name, (_, settings) in PARTS.items()
    },
    "ARM_no_moved_load": f"{_NO_CRITIC} {PARTS['no_moved_load'][1]} framework.max_iterations=4000",
    "published": "recipe=paper_small",
    **{name: f"recipe=paper_small {settings}" for name, settings in DEPARTURES.items()},
}
SETTINGS_OF = {"from_BC": "ARM", "own_robot": "ARM"}
"""Variants that differ only in how the suite starts them: from BC's weights, or by examples/own_robot.py."""
_TELLINGS = {
    "task": "",
    "variation": "variations from 1",
    "told": "told goal met",
    "original": "original goal met",
    "phrasing": "held-out phrasings",
}


@dataclass(frozen=True)
class Run:
    task: str
    variant: str
    demos: int
    seed: int
    object_networks: bool = False
    """Whether ARM and BC have the smaller `object` networks in place of the default ones."""

    @property
    def name(self) -> str:
        return f"{self.task}-{self.variant}-{self.demos}demos-seed{self.seed}"

    @property
    def settings(self) -> list[str]:
        task = TASK_FILES.get(self.task, self.task)
        named = f"rlbench.task={task}" * (task != "all")
        chosen = f"{named} rlbench.demos={self.demos} framework.start_seed={self.seed}"
        if self.task in ROBOSUITE:
            chosen += " rlbench.backend=robosuite"
        varied = VARIANTS[SETTINGS_OF.get(self.variant, self.variant)]
        if self.object_networks and "C2FARM" not in varied:
            chosen += f" {OBJECT_NETWORKS} {'' if 'method=BC' in varied else _PRACTICE_OF_OBJECT_NETWORKS}"
        # A variant's value replaces any earlier one.
        return list({word.partition("=")[0]: word for word in f"{chosen} {varied}".split()}.values())

    @property
    def perturbations(self) -> list[str]:
        """What its test scenes are scored under too, as `armkit eval --perturb` takes them."""
        together = "+".join(VISUAL_FACTORS if self.task == "reach_target" else [*VISUAL_FACTORS, "miss"])
        if self in EXPERIMENTS["methods"]:
            return ["each", together]
        return [together] if self in EXPERIMENTS["tasks"] + EXPERIMENTS["ablations"] else []

    def table(self, results: Path) -> Path:
        return (results / "object_networks" if self.object_networks else results) / f"{self.name}.csv"

    def rows(self, results: Path, stage: str) -> list[dict[str, str]]:
        return [row for row in read_rows(self.table(results)) if row["stage"] == stage]

    def perturbed(self, results: Path) -> dict[str, float]:
        """Success by factor, and under `together` with the first five and a miss at once."""
        rows = self.rows(results, "perturbed")
        return {
            "together" if "+" in row["under"] else row["under"]: float(row["success_rate"]) for row in rows
        }

    def with_goals(self, results: Path) -> dict[str, float]:
        """Mean success by task, or in each way of telling the goal."""
        rates: dict[str, list[float]] = {}
        for stage, name in _TELLINGS.items():
            for row in self.rows(results, stage):
                if row["under"] != "0":
                    rates.setdefault(name or row["under"], []).append(float(row["success_rate"]))
        return {name: fmean(each) for name, each in rates.items()}

    def success(self, results: Path) -> float:
        (row,) = self.rows(results, "test")
        return float(row["success_rate"])


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def _runs(tasks: tuple[str, ...], variants: tuple[str, ...], *, demos: int, seeds: int) -> list[Run]:
    return [Run(task, each, demos, seed) for seed in range(seeds) for task in tasks for each in variants]


_WITH_OBJECT_NETWORKS = {
    "few_demos": _runs(HARD, ("ARM", "BC", "critic"), demos=3, seeds=3),
    "methods": _runs(COMPARED, ("C2FARM", "ARM", "BC"), demos=10, seeds=1),
    "ablations": _runs(ABLATED, ("ARM", "BC", "critic", *ABLATIONS), demos=3, seeds=3),
    "budget": _runs(("pick_and_lift", "stack_wine"), ("ARM", "five_budgets"), demos=10, seeds=1),
    "cameras": _runs(("screened_lid",), ("ARM", "two_cameras"), demos=10, seeds=2),
    "init_from": _runs(("put_rubbish_in_bin",), ("from_BC",), demos=3, seeds=3),
    "own_robot": _runs(("lid",), ("own_robot",), demos=10, seeds=3),
    "goal_methods": _runs(COMPARED, ("C2FARM_goals", "BC_goals"), demos=40, seeds=1),
}
EXPERIMENTS = {
    "headline": _runs(HEADLINE, ("ARM",), demos=10, seeds=1),
    "tasks": _runs(ALL, ("ARM",), demos=10, seeds=1) + _runs(ALL, ("no_critic",), demos=10, seeds=2),
    "harder": _runs(HARDER, ("ARM",), demos=10, seeds=1)
    + _runs(HARDER, ("no_critic", "BC"), demos=10, seeds=2),
    "parts": [Run(task, name, 10, 0) for name, (tasks, _) in PARTS.items() for task in tasks]
    + _runs(("socket_fit",), ("ARM_no_moved_load",), demos=10, seeds=2),
    "robosuite": [*_runs(ROBOSUITE, ("no_critic", "BC"), demos=10, seeds=1), Run("square", "ARM", 10, 0)],
    "many_tasks": _runs(("all",), ("many_tasks",), demos=10, seeds=1),
    "goals": _runs(TOLD, ("goals",), demos=40, seeds=1),
    "baselines": _runs(HEADLINE, ("SAC", "TD3"), demos=10, seeds=1),
    "published": _runs(HEADLINE[:1], ("published",), demos=200, seeds=3),
    "published_reach": _runs(HEADLINE[1:], ("published",), demos=200, seeds=1),
    "departures": _runs(HEADLINE[:1], tuple(DEPARTURES), demos=200, seeds=1),
    **{
        name: [replace(run, object_networks=True) for run in runs]
        for name, runs in _WITH_OBJECT_NETWORKS.items()
    },
}


def interval(rates: Mapping[Run, float], scenes: int) -> list[float]:
    """For the mean over tasks. The tables hold no scene's outcome, so it is the widest that rates allow."""
    means = by_seed((run.seed, rate) for run, rate in rates.items())
    return list(rate_over_seeds([(seed, rate, scenes) for seed, rate in means.items()]).interval or ())


def lead(first: Mapping[Run, float], second: Mapping[Run, float], scenes: int) -> tuple[float, list[float]]:
    """The mean difference over the same tasks and seeds, and its interval as above."""
    sides = (by_seed((run.seed, rate) for run, rate in side.items()).values() for side in (first, second))
    gap, limits = lead_of_rates(*map(list, sides), scenes)
    return gap, list(limits)


def lead_of_rates(first: Sequence[float], second: Sequence[float], scenes: int) -> tuple[float, Interval]:
    """From the same seeds' rates alone. The two are taken to differ in as many scenes as those allow."""
    ours, theirs = fmean(first), fmean(second)
    margin, _ = seeds_test(np.array(first), np.array(second), paired=True)
    return ours - theirs, lead_interval(ours - theirs, margin, min(ours + theirs, 2 - ours - theirs), scenes)


def figures(runs: list[Run], results: Path) -> dict[str, Any]:
    """For each variant: its mean, its worst run and task, its means under perturbations, and ARM's lead."""
    rates = {run: run.success(results) for run in runs}
    found: dict[str, Any] = {}
    for variant in dict.fromkeys(run.variant for run in runs):
        own = [run for run in runs if run.variant == variant]
        under = [run.perturbed(results) for run in own]
        found[variant] = {
            "mean": fmean(rates[run] for run in own),
            "worst run": min(rates[run] for run in own),
            "worst task": min(fmean(rates[run] for run in own if run.task == each.task) for each in own),
            **{
                f"under {name}": fmean(each[name] for each in under if name in each)
                for name in dict.fromkeys(name for each in under for name in each)
            },
        }
        told = [run.with_goals(results) for run in own]
        found[variant] |= {name: fmean(each[name] for each in told) for name in told[0]}
        if variant == "many_tasks":
            found[variant]["worst task"] = min(rate for each in told for rate in each.values())
        if len({run.seed for run in own}) > 1:
            found[variant] |= _intervals(own, runs, results)
    return found


def _intervals(own: list[Run], runs: list[Run], results: Path) -> dict[str, Any]:
    """Of one variant's mean and of ARM's lead over it, in clean scenes and under perturbations together."""
    # A scene's seed is the same in every task, so several tasks count as no more scenes than one.
    scenes = min(
        int(row["episodes"]) for run in own for row in run.rows(results, "task") or run.rows(results, "test")
    )
    arm = [replace(run, variant="ARM") for run in own]
    found: dict[str, Any] = {}
    for under, rate_of in (
        ("", lambda run: run.success(results)),
        (" under together", lambda run: run.perturbed(results).get("together")),
    ):
        if None in (rates := {run: rate_of(run) for run in own}).values():
            continue
        found[f"interval of the mean{under}"] = interval(rates, scenes)
        if (
            arm != own
            and set(arm) <= set(runs)
            and None not in (best := {run: rate_of(run) for run in arm}).values()
        ):
            found[f"ARM's lead{under}"], found[f"interval of the lead{under}"] = lead(best, rates, scenes)
    return found


def targets(experiment: str, found: dict[str, Any]) -> list[dict[str, Any]]:
    """What is expected of an experiment's `figures`, beside what was measured."""
    least: dict[tuple[str, str], float] = {}
    if experiment == "headline":
        least = {("ARM", "mean"): 0.85, ("ARM", "worst run"): 0.7}
    elif experiment == "tasks":
        least = {("ARM", "mean"): 0.99, ("ARM", "worst task"): 0.85, ("ARM", "under together"): 0.97}
    elif experiment == "harder":
        least = {("BC", "mean"): 0.8, ("ARM", "mean"): 0.9, ("ARM", "worst task"): 0.75}
    elif experiment == "robosuite":
        least = {("BC", "worst task"): 0.7, ("ARM", "worst task"): 0.75}
    elif experiment == "few_demos":
        least = {("ARM", "mean"): 0.9, ("ARM", "worst run"): 0.5}
    elif experiment == "methods":
        least = {("C2FARM", "mean"): 0.7}
    elif experiment == "published":
        least = {("published", "worst run"): 0.6}
    elif experiment == "budget":
        least = {("five_budgets", "mean"): found["ARM"]["mean"] - 0.05}
    elif experiment == "many_tasks":
        least = {("many_tasks", "mean"): 0.85, ("many_tasks", "worst task"): 0.6}
    elif experiment == "goals":
        least = {
            ("goals", name): rate
            for name, rate in zip(list(_TELLINGS.values())[1:], (0.85, 0.75, 0.1, 0.7), strict=True)
        }
    return [
        {
            "name": f"{experiment}: {variant}, {name}",
            "measured": rate,
            "target": target,
            "met": rate <= target if name == _TELLINGS["original"] else rate >= target,
        }
        for (variant, name), target in least.items()
        for rate in [found[variant][name]]
    ]
