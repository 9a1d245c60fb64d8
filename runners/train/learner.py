"""The state that learning changes, and how it is updated, saved and restored."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

import torch

from armkit.agents.common.compute import Compute
from armkit.agents.protocol import Agent, Batch
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import PROGRESS
from armkit.replay.buffers import UniformReplayBuffer
from armkit.runners.play.rollout import Rollout
from armkit.runners.policy.checkpoints import (
    POLICY_FILE,
    REPLAY_FILE,
    TRAINING_FILE,
    Checkpoints,
    PolicyMetadata,
    read_metadata,
    read_tensors,
)
from armkit.runners.train.logs import Stopwatch

RECENT_EPISODES = 100


@dataclass(kw_only=True)
class Progress:
    """How far a run has come. It is saved in each checkpoint, so that a resumed run logs the same rows."""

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


class DivergedError(ArmkitError):
    """A loss or a weight is no longer finite, so the agent must not be saved."""

    def __init__(self, names: list[str], update: int) -> None:
        super().__init__(
            f"Training diverged at update {update}: {', '.join(names[:3])} became NaN or infinite. "
            "Earlier checkpoints are untouched. Try a lower learning rate."
        )


@dataclass(frozen=True)
class Learner:
    metadata: PolicyMetadata
    agent: Agent
    replay: UniformReplayBuffer
    progress: Progress

    @classmethod
    def restore(
        cls, checkpoint: Path, replay: UniformReplayBuffer, device: str, compute: Compute
    ) -> "Learner":
        metadata = read_metadata(checkpoint)
        agent = metadata.build_learner(device, compute)
        agent.load_policy_state(read_tensors(checkpoint / POLICY_FILE))
        agent.load_training_state(read_tensors(checkpoint / TRAINING_FILE))
        progress = Progress(**PROGRESS.read(checkpoint))
        replay.restore(read_tensors(checkpoint / REPLAY_FILE))
        return cls(metadata, agent, replay, progress)

    def add_rollout(self, rollout: Rollout) -> None:
        assert rollout.episode is not None
        self.replay.add_episode(rollout.episode)
        self.progress.count_episode(rollout)

    def update(self, stopwatch: Stopwatch) -> None:
        with stopwatch.measure("replay"):
            batch = self.replay.sample_transition_batch()
        indices = batch["indices"]
        if (priority := self.learn(batch)) is not None:
            with stopwatch.measure("replay"):
                self.replay.set_priority(indices, priority)

    def learn(self, batch: Batch) -> torch.Tensor | None:
        """Make one update from this sample, and return its new priorities if the method has any."""
        outputs = dict(self.agent.update(self.progress.update, batch))
        priority = outputs.pop("priority", None)
        # One transfer for all of them, since each would wait for a GPU.
        values = torch.stack([value.float().reshape(()) for value in outputs.values()]).tolist()
        metrics = dict(zip(outputs, values, strict=True))
        broken = [name for name, value in metrics.items() if "loss" in name and not math.isfinite(value)]
        if priority is not None and not priority.isfinite().all():
            broken.append("priority")
        if broken:
            raise DivergedError(broken, self.progress.update + 1)
        self.progress.count_update({name: value for name, value in metrics.items() if math.isfinite(value)})
        return priority

    def save(self, checkpoints: Checkpoints) -> None:
        policy, training = self.agent.policy_state(), self.agent.training_state()
        if broken := [
            name for name, tensor in (policy | training).items() if not torch.isfinite(tensor).all()
        ]:
            raise DivergedError(broken, self.progress.update)
        snapshot = self.replay.pin()
        files = {POLICY_FILE: policy, TRAINING_FILE: training, REPLAY_FILE: snapshot}
        checkpoints.save(self.progress.update, self.metadata, files, asdict(self.progress))
        self.replay.release_pins([snapshot])
