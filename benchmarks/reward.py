"""Learning from reward what the demos did not show. Stop it at any time; the same command continues.

python benchmarks/reward.py knocked nudged detour --jobs 2
.venv-metaworld/bin/python benchmarks/reward.py metaworld tuning_tasks --jobs 2
python benchmarks/reward.py --score-only
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from armkit import evaluate, load_policy  # noqa: E402
from armkit.envs.backends import create_env  # noqa: E402
from armkit.helpers.console import csv_text  # noqa: E402
from armkit.helpers.files import write_atomically  # noqa: E402
from armkit.runners.evaluate.api import Score  # noqa: E402
from benchmarks.critic_ranking import ranking_of_run  # noqa: E402
from benchmarks.experiments import lead_of_rates, read_rows  # noqa: E402
from benchmarks.metaworld_table import TUNED, success_in_200  # noqa: E402
from benchmarks.suite import finish, parse_options, python  # noqa: E402

_SEEDS = (0, 1, 2)
_COMPARED = ("critic", "no_critic")
_VARIANTS = {
    "critic": "",
    "no_critic": "method.learn_from_reward=false",
    "BC": "method=BC framework.training_iterations=2000 framework.eval_freq=0",
}
_WINDOW, _WANTED = 20, 16
"""Practice has reached 80% once so many of the latest episodes have succeeded."""


@dataclass(frozen=True)
class Case:
    name: str
    settings: str
    knock: tuple[float, float, float] | None = None
    """Metres by which the camera's extrinsics are wrong once the demos have been recorded."""


@dataclass(frozen=True)
class Trial:
    case: Case
    variant: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.case.name}-{self.variant}-seed{self.seed}"


def _both(*cases: Case, seeds: tuple[int, ...] = _SEEDS) -> list[Trial]:
    return [Trial(case, variant, seed) for seed in seeds for case in cases for variant in _COMPARED]


def _metaworld(task: str) -> Case:
    budget = "framework.training_iterations=3000 framework.eval_freq=0"
    return Case(task, f"rlbench.backend=metaworld rlbench.task={task} {budget}")


EXPERIMENTS = {
    "knocked": _both(
        Case("knocked_lid", "take_lid_off_saucepan", (-0.02, -0.064, 0.02)),
        Case("knocked_wine", "stack_wine", (0.057, -0.041, 0.0)),
    ),
    "nudged": [Trial(Case("nudged_reach", "reach_target", (-0.021, 0.028, 0.0)), "critic", 0)],
    "detour": _both(Case("detour", "rlbench.task=benchmarks/detour.py"), seeds=(0,)),
    "metaworld": _both(_metaworld("box_close"), _metaworld("soccer")),
    "tuning_tasks": [
        Trial(Case(f"default_{task}", f"rlbench.backend=metaworld rlbench.task={task}"), variant, 0)
        for task in (*TUNED, "peg_insert_side")
        for variant in ("critic", "BC")
    ],
}


def score(trial: Trial, logdir: Path) -> dict[str, Any]:
    case, logdir = trial.case, logdir / trial.name
    settings = [f"framework.start_seed={trial.seed}", *_VARIANTS[trial.variant].split()]
    if case.knock:
        if python("benchmarks/knocked_camera.py", case.settings, *case.knock, logdir, *settings).returncode:
            sys.exit(f"The run in {logdir} did not finish. The same command continues it.")
        result = next(logdir.glob("*/*/*/result.json"))
    else:
        result = finish([*case.settings.split(), *settings], logdir)
    test, run = json.loads(result.read_text()), result.parent
    resting = with_resting_servo(run, len(test["episodes"])) if trial.variant == "BC" else None
    return {
        "episodes": len(test["episodes"]),
        "success_rate": test["success_rate"],
        "success_rate_in_200": _in_time(test["episodes"]),
        "resting_success_rate": resting and resting.success_rate,
        "resting_success_rate_in_200": resting and _in_time(resting.episodes),
        "resting_control_steps": resting and resting.time_to_success.get("control_steps"),
        "actions": test["time_to_success"].get("actions"),
        "actions_of_demos": test["time_of_demos"].get("actions"),
        "control_steps": test["time_to_success"].get("control_steps"),
        "control_steps_of_demos": test["time_of_demos"].get("control_steps"),
        "updates": int(read_rows(run / "train.csv")[-1]["update"]),
        "practice_episodes": test["practice_episodes"],
        "episodes_to_80": episodes_to_80(run) if case.knock else None,
        "ranking": ranking_of_run(run) if trial.variant == "critic" else None,
    }


def _in_time(episodes: list[dict[str, Any]]) -> float | None:
    return success_in_200(episodes) if "control_steps" in episodes[0] else None


def with_resting_servo(run: Path, episodes: int) -> Score:
    """The same policy in the same scenes, which tells the servo's gain from that of learning."""
    policy = load_policy(run)
    with closing(create_env(replace(policy.saved.metadata.rlbench, pass_through=False))) as env:
        return evaluate(policy, env, episodes=episodes)


def episodes_to_80(run: Path) -> int | None:
    """From a robot's log of its practice, exploration included."""
    outcomes = [int(row["success"]) for row in read_rows(run / "practice.csv")]
    ends = range(_WINDOW, len(outcomes) + 1)
    return next((end for end in ends if sum(outcomes[end - _WINDOW : end]) >= _WANTED), None)


def lead(trials: list[Trial], results: Path) -> str:
    """The critic's, in the mean over these cases. The interval covers training seeds and scenes."""
    rows = {trial: read_rows(results / f"{trial.name}.csv")[0] for trial in trials}
    sides = (
        [
            fmean(
                float(row["success_rate"])
                for each, row in rows.items()
                if (each.variant, each.seed) == (variant, seed)
            )
            for seed in _SEEDS
        ]
        for variant in _COMPARED
    )
    gap, (low, high) = lead_of_rates(*sides, min(int(row["episodes"]) for row in rows.values()))
    return f"{100 * gap:.1f} points ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    options = parse_options(__doc__, EXPERIMENTS, ROOT / "runs/reward", ROOT / "benchmarks/results/reward")
    trials = [trial for name in options.experiments or EXPERIMENTS for trial in EXPERIMENTS[name]]
    tables = {trial: options.results / f"{trial.name}.csv" for trial in trials}

    def train(trial: Trial) -> None:
        write_atomically(tables[trial], csv_text([score(trial, options.logdir.resolve())]).encode())

    if not options.score_only:
        options.results.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(train, [trial for trial in trials if not tables[trial].exists()]))
    for trial, table in sorted(tables.items(), key=lambda pair: pair[0].name):
        row = read_rows(table)[0] if table.exists() else {}
        cells = (f"{name} {float(value):.3g}" for name, value in row.items() if value)
        print(f"{trial.name}: {', '.join(cells) or 'not finished'}")
    for names in (["knocked"], ["metaworld"], ["knocked", "metaworld"]):
        compared = [trial for name in names for trial in EXPERIMENTS[name]]
        if all(trial in tables and tables[trial].exists() for trial in compared):
            print(f"The critic's lead in {' and '.join(names)}: {lead(compared, options.results)}")


if __name__ == "__main__":
    main()
