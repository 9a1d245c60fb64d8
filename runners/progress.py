"""How far a run has come. It is saved in each checkpoint, so that a resumed run logs the same rows."""

from dataclasses import dataclass, field
from statistics import fmean

from armkit.runners.rollout import Rollout

RECENT_EPISODES = 100


@dataclass(kw_only=True)
class Progress:
    demo_transitions: int
    update: int = 0
    env_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    recent: list[tuple[bool, bool, int]] = field(default_factory=list)
    """Success, invalid action and steps of the latest practice episodes."""
    totals: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and count of each of the agent's metrics since the last log row."""

    def count_episode(self, rollout: Rollout) -> None:
        self.episodes += 1
        self.env_steps += rollout.steps
        self.recent = [*self.recent, (rollout.success, rollout.invalid, rollout.steps)][-RECENT_EPISODES:]

    def count_update(self, metrics: dict[str, float]) -> None:
        self.update += 1
        for name, value in metrics.items():
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = (total + value, count + 1)

    def practice_metrics(self) -> dict[str, float]:
        if not self.recent:
            return {}
        success, invalid, steps = (fmean(column) for column in zip(*self.recent, strict=True))
        return {
            "practice/success_rate": success,
            "practice/invalid_action_rate": invalid / steps,
            "practice/episode_steps": steps,
        }

    def take_means(self) -> dict[str, float]:
        """The agent's metrics, averaged since the last call."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}
