"""Two ways to score a checkpoint during training: on scenes, or against held-out demos."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from armkit.helpers.seeds import scene_seed
from armkit.runners.checkpoints import POLICY_FILE
from armkit.runners.demo_scores import HeldOutDemos, all_keypoints, format_errors, mean_errors
from armkit.runners.players import Pending, Players
from armkit.runners.policy import build_policy
from armkit.runners.rollout import Job
from armkit.runners.saved_policy import read_policy
from armkit.runners.scores import rates

Row = dict[str, float]


class Judge(Protocol):
    def start(self, checkpoint: Path) -> None: ...

    def done(self) -> bool:
        """Whether `score` would not wait for another process."""

    def score(self, tick: Callable[[], None]) -> Row: ...

    def merit(self, row: Row) -> float:
        """Higher is better."""

    def brief(self, row: Row) -> str:
        """For the progress bar."""

    def describe(self, row: Row) -> str:
        """For the log."""


class SceneJudge:
    def __init__(self, players: Players, *, seed: int, episodes: int) -> None:
        self._players = players
        self._jobs = [Job(scene=scene_seed("selection", seed, i)) for i in range(episodes)]
        self._pending: list[Pending] = []

    def start(self, checkpoint: Path) -> None:
        weights = (checkpoint / POLICY_FILE).read_bytes()
        self._pending = [self._players.submit(job, weights) for job in self._jobs]

    def done(self) -> bool:
        return all(pending.done() for pending in self._pending)

    def score(self, tick: Callable[[], None]) -> Row:
        rollouts = []
        for pending in self._pending:
            tick()
            rollouts.append(pending.result())
        return {**rates(rollouts), "episodes": len(rollouts)}

    def merit(self, row: Row) -> float:
        return row["success_rate"]

    def brief(self, row: Row) -> str:
        return f"eval {row['success_rate']:.0%}"

    def describe(self, row: Row) -> str:
        return (
            f"success {row['success_rate']:.0%} of {row['episodes']} scenes, "
            f"invalid actions {row['invalid_action_rate']:.1%}"
        )


class DemoJudge:
    def __init__(self, demos: HeldOutDemos, device: str) -> None:
        self._demos, self._device = demos, device

    def start(self, checkpoint: Path) -> None:
        self._policy = build_policy(read_policy(checkpoint), self._device)

    def done(self) -> bool:
        return True

    def score(self, tick: Callable[[], None]) -> Row:
        episodes = self._demos.score(self._policy, tick)
        means = mean_errors(all_keypoints(episodes))
        return {"episodes": len(episodes), **{name: mean for name, mean in means.items() if mean is not None}}

    def merit(self, row: Row) -> float:
        return -row["pose_error"]

    def brief(self, row: Row) -> str:
        return f"eval pose error {row['pose_error']:.4f}"

    def describe(self, row: Row) -> str:
        return f"mean errors on {row['episodes']} demo(s): {format_errors(row)}"
