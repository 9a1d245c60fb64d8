"""The state that learning changes, and how it is started, updated, saved and restored."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from armkit.agents.compute import Compute
from armkit.agents.protocol import Agent, Batch
from armkit.helpers.errors import ArmkitError
from armkit.replay.buffers import UniformReplayBuffer
from armkit.runners.checkpoints import (
    POLICY_FILE,
    PROGRESS_FILE,
    REPLAY_FILE,
    TRAINING_FILE,
    Checkpoints,
    read_tensors,
)
from armkit.runners.documents import read_document
from armkit.runners.policy_card import PolicyCard, read_card
from armkit.runners.progress import Progress
from armkit.runners.rollout import Rollout
from armkit.runners.stopwatch import Stopwatch


class DivergedError(ArmkitError):
    """A loss or a weight is no longer finite, so the agent must not be saved."""

    def __init__(self, names: list[str], update: int) -> None:
        super().__init__(
            f"Training diverged at update {update}: {', '.join(names[:3])} became NaN or infinite. "
            "Earlier checkpoints are untouched. Try a lower learning rate."
        )


@dataclass(frozen=True)
class Learner:
    card: PolicyCard
    agent: Agent
    replay: UniformReplayBuffer
    progress: Progress

    @classmethod
    def restore(
        cls, checkpoint: Path, replay: UniformReplayBuffer, device: str, compute: Compute
    ) -> "Learner":
        card = read_card(checkpoint)
        agent = card.build_agent(device, compute)
        agent.load_policy_state(read_tensors(checkpoint / POLICY_FILE))
        agent.load_training_state(read_tensors(checkpoint / TRAINING_FILE))
        progress = Progress(**read_document(checkpoint / PROGRESS_FILE))
        replay.restore(read_tensors(checkpoint / REPLAY_FILE))
        return cls(card, agent, replay, progress)

    def remember(self, rollout: Rollout) -> None:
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
        pinned = self.replay.pin()
        files = {POLICY_FILE: policy, TRAINING_FILE: training, REPLAY_FILE: pinned}
        checkpoints.save(self.progress.update, self.card, files, asdict(self.progress))
        self.replay.release_pins([pinned])
