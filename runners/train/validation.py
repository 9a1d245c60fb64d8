"""Evaluating checkpoints during training, to choose the best: on validation scenes, or on held-out demos."""

from collections.abc import Callable, Sequence
from pathlib import Path

from armkit.envs.switching import Variant, in_turn
from armkit.helpers.formats import POLICY_METADATA
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.demos import (
    HeldOutDemos,
    all_keypoints,
    as_columns,
    errors_and_baseline,
    format_errors,
)
from armkit.runners.evaluate.evaluation import rates
from armkit.runners.evaluate.intervals import standard_errors
from armkit.runners.policy.checkpoints import POLICY_FILE, Score, read_policy
from armkit.runners.policy.loading import policy_of
from armkit.runners.rollouts.jobs import Collector, Pending, RolloutJob


def validation_jobs(seed: int, episodes: int, variants: Sequence[Variant]) -> list[RolloutJob]:
    return [
        RolloutJob(scene=scene_seed("validation", seed, i), variant=variant)
        for i, variant in enumerate(in_turn(variants, episodes))
    ]


class SceneEvaluator:
    def __init__(self, collector: Collector, jobs: Sequence[RolloutJob]) -> None:
        self._collector, self._jobs = collector, jobs
        self._pending: list[Pending] = []

    def start(self, checkpoint: Path) -> None:
        weights = POLICY_METADATA.read_file(checkpoint, POLICY_FILE)
        self._pending = [self._collector.submit(job, weights) for job in self._jobs]

    def done(self) -> bool:
        """Whether `score` would not wait for another process."""
        return all(pending.done() for pending in self._pending)

    def score(self, tick: Callable[[], None]) -> Score:
        rollouts = []
        for pending in self._pending:
            tick()
            rollouts.append(pending.result())
        aborted = sum(rollout.aborted for rollout in rollouts)
        return {**rates(rollouts), "episodes": len(rollouts), **({"aborted": aborted} if aborted else {})}

    def brief(self, row: Score) -> str:
        """For the progress bar."""
        return f"eval {row['success_rate']:.0%}"

    def describe(self, row: Score) -> str:
        """For the log."""
        aborted = f"{row['aborted']} aborted, " if "aborted" in row else ""
        return (
            f"success {row['success_rate']:.0%} of {row['episodes']} scenes, {aborted}"
            f"invalid actions {row['invalid_action_rate']:.1%}"
        )


class DemoEvaluator:
    def __init__(self, demos: HeldOutDemos, device: str) -> None:
        self._demos, self._device = demos, device

    def start(self, checkpoint: Path) -> None:
        saved = read_policy(checkpoint, device=self._device)
        self._policy, self._facts = policy_of(saved.agent, saved.metadata), saved.metadata.demos

    def done(self) -> bool:
        return True

    def score(self, tick: Callable[[], None]) -> Score:
        episodes = self._demos.score(self._policy, tick, facts=self._facts)
        means = as_columns(errors_and_baseline(all_keypoints(episodes)))
        known = {name: mean for name, mean in means.items() if mean is not None}
        return {"episodes": len(episodes), **known, **standard_errors(episodes)}

    def brief(self, row: Score) -> str:
        return f"eval pose error {row['pose_error']:.4f}"

    def describe(self, row: Score) -> str:
        return f"mean errors on {row['episodes']} demo(s): {format_errors(row)}"


Evaluator = SceneEvaluator | DemoEvaluator
