"""The state that learning changes, and how it is updated, saved and restored."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np
import torch

from armkit.agents.common.compute import Compute
from armkit.agents.protocol import Agent, Batch, Reviewer
from armkit.envs.switching import Variant
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.formats import PROGRESS
from armkit.replay.buffers import UniformReplayBuffer
from armkit.runners.policy.checkpoints import (
    POLICY_FILE,
    REPLAY_FILE,
    TRAINING_FILE,
    Checkpoints,
    PolicyMetadata,
    Tensors,
    read_metadata,
    read_tensors,
)
from armkit.runners.rollouts.jobs import Rollout
from armkit.runners.train.context import Stopwatch

logger = logging.getLogger(__name__)

CLIPPED = "practice/clipped_action_rate"
_QUEUE = "practice_queue."
RECENT_EPISODES = 100
_SMOOTHING, _MIN_WEIGHT = 0.1, 0.1
"""For the moving average of a variant's success, and its least weight when the next variant is drawn."""
RESUMABLE_CHECKPOINTS = 3
"""The replay keeps snapshots for this many of the latest checkpoints, in case the last is damaged."""


@dataclass(kw_only=True)
class Progress:
    """How far a run has come. It is saved in each checkpoint, so that a resumed run logs the same rows."""

    demo_transitions: int
    demo_digest: str | None = None
    held_out_digest: str | None = None
    """Digests of the training demos and of the held-out demos. Older checkpoints have neither."""
    update: int = 0
    env_steps: int = 0
    control_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    recent: list[tuple[bool, bool, int]] = field(default_factory=list)
    """Success, invalid action and steps of the latest practice episodes."""
    totals: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and count of each of the agent's metrics since the last log row."""
    variants: dict[str, tuple[int, float]] = field(default_factory=dict)
    """With goals, by `<task>/<variation>`: the count of practice episodes, and their recent success rate."""

    def count_episode(self, rollout: Rollout) -> None:
        self.episodes += 1
        self.env_steps += rollout.steps
        self.control_steps += rollout.control_steps or 0
        self.recent = [*self.recent, (rollout.success, rollout.invalid, rollout.steps)][-RECENT_EPISODES:]
        total, count = self.totals.get(CLIPPED, (0.0, 0))
        self.totals[CLIPPED] = (total + rollout.clipped, count + rollout.steps)

    def count_variant(self, variant: Variant, success: bool) -> None:
        episodes, rate = self.variants.get(key := _key(variant), (0, 0.0))
        self.variants[key] = episodes + 1, rate + _SMOOTHING * (success - rate)

    def variant_weights(self, variants: Sequence[Variant]) -> list[float]:
        """Weights to draw variants by. A task that always fails gets 11 times that of one that never does."""
        sizes = Counter(variant.task for variant in variants)
        return [
            (1 + _MIN_WEIGHT - self.variants.get(_key(variant), (0, 0.0))[1]) / sizes[variant.task]
            for variant in variants
        ]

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
            **({"practice/control_steps": self.control_steps} if self.control_steps else {}),
            **self._task_metrics(),
        }

    def _task_metrics(self) -> dict[str, float]:
        by_task: dict[str, list[tuple[int, float]]] = {}
        for key, counts in sorted(self.variants.items()):
            by_task.setdefault(key.rpartition("/")[0], []).append(counts)
        if len(by_task) < 2:
            return {}
        metrics = {}
        for task, rows in by_task.items():
            metrics[f"practice/episodes/{task}"] = float(sum(episodes for episodes, _ in rows))
            metrics[f"practice/success_rate/{task}"] = fmean(rate for _, rate in rows)
        return metrics

    def take_means(self) -> dict[str, float]:
        """The agent's metrics, averaged since the last call."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}


def _key(variant: Variant) -> str:
    return f"{variant.task}/{variant.variation}"


class DivergedError(ArmkitError):
    """A loss or a weight is no longer finite, so the agent must not be saved."""

    def __init__(self, names: list[str], update: int) -> None:
        super().__init__(
            f"Training diverged at update {update}: {', '.join(names[:3])} became NaN or infinite. "
            "Earlier checkpoints are untouched. Try a lower learning rate."
        )


@dataclass(frozen=True)
class SavedState:
    """A checkpoint that has been read and is not damaged."""

    metadata: PolicyMetadata
    progress: Progress
    tensors: dict[str, Tensors]
    """By file name. Only the policy's file is read if no update is left to make."""

    @classmethod
    def latest(cls, checkpoints: Checkpoints, ends_at: Callable[[int], bool]) -> "SavedState | None":
        """The latest checkpoint that is not damaged. None if the run has saved none."""
        problems = []
        for update in reversed(checkpoints.updates()):
            try:
                saved = cls._read(checkpoints.path(update), finished=ends_at(update))
            except DamagedError as error:
                problems.append(error.problem)
            else:
                for problem in problems:
                    logger.warning(f"{problem} The checkpoint of update {update} is used instead.")
                return saved
        if problems:
            raise ArmkitError(
                f"{problems[0]} The run has no whole checkpoint to resume from. "
                "Restore one from a copy, or leave out framework.resume for a new run."
            )
        return None

    @classmethod
    def _read(cls, checkpoint: Path, *, finished: bool) -> "SavedState":
        try:
            progress = Progress(**PROGRESS.read(checkpoint))
        except TypeError as error:
            raise PROGRESS.damaged(checkpoint / PROGRESS.file, str(error)) from error
        names = [POLICY_FILE] if finished else [POLICY_FILE, TRAINING_FILE, REPLAY_FILE]
        return cls(
            read_metadata(checkpoint), progress, {name: read_tensors(checkpoint / name) for name in names}
        )


class QueuedEpisode(NamedTuple):
    """A practice episode that is requested and not yet in replay. A resumed run requests it again."""

    random_steps: int
    weights: bytes
    """Empty if the collector shares the agent that is learning."""
    variant: int = 0
    """Its index among the run's variants."""


def _pack_queue(queue: Sequence[QueuedEpisode]) -> Tensors:
    if not queue:
        return {}
    distinct = list(dict.fromkeys(each.weights for each in queue))
    return {
        f"{_QUEUE}episodes": torch.tensor(
            [(q.random_steps, distinct.index(q.weights), q.variant) for q in queue]
        ),
        **{f"{_QUEUE}{i}": torch.frombuffer(bytearray(w), dtype=torch.uint8) for i, w in enumerate(distinct)},
    }


def _unpack_queue(tensors: Tensors) -> deque[QueuedEpisode]:
    episodes = tensors.get(f"{_QUEUE}episodes", torch.empty(0)).tolist()
    return deque(
        QueuedEpisode(steps, tensors[f"{_QUEUE}{i}"].numpy().tobytes(), *rest) for steps, i, *rest in episodes
    )


@dataclass
class Trainer:
    """An agent with its replay and the run's progress: everything that a checkpoint saves."""

    metadata: PolicyMetadata
    agent: Agent
    replay: UniformReplayBuffer
    progress: Progress
    queue: deque[QueuedEpisode] = field(default_factory=deque)
    aborted: int = 0
    """Episodes of practice that a robot did not finish. A resumed run counts them in its episode log."""
    _reviewed: int | None = None
    """The replay's `add_count` when the agent last reviewed it."""

    @classmethod
    def restore(
        cls, saved: SavedState, replay: UniformReplayBuffer, device: str, compute: Compute
    ) -> "Trainer":
        agent = saved.metadata.build_learner(device, compute)
        agent.load_policy_state(saved.tensors[POLICY_FILE])
        training = saved.tensors[TRAINING_FILE]
        agent.load_training_state({k: v for k, v in training.items() if not k.startswith(_QUEUE)})
        return cls(saved.metadata, agent, replay, saved.progress, _unpack_queue(training))

    def add_rollout(self, rollout: Rollout) -> None:
        """An aborted episode has no transitions to learn from, and is only counted."""
        if rollout.episode:
            self.replay.add_episode(rollout.episode)
        self.progress.count_episode(rollout)
        self.aborted += rollout.aborted
        if self.metadata.goals and rollout.goal and rollout.variant:
            if rollout.episode:
                self.metadata.goals.keep(rollout.goal, np.asarray(rollout.episode.extras["goal"])[0])
            self.progress.count_variant(rollout.variant, rollout.success)

    def update(self, stopwatch: Stopwatch) -> None:
        with stopwatch.measure("replay"):
            batch = self.replay.sample_transition_batch()
        indices = batch["indices"]
        if (priority := self.learn(batch)) is not None:
            with stopwatch.measure("replay"):
                self.replay.set_priority(indices, priority)

    def review(self) -> None:
        """Show all practice to an agent that learns from whole episodes, unless it has seen just that."""
        if self.metadata.spec.observation.choice_size and self._reviewed != self.replay.add_count:
            self._reviewed = self.replay.add_count
            cast(Reviewer, self.agent).review(self.replay.practice())

    def learn(self, batch: Batch) -> torch.Tensor | None:
        """Make one update from this sample, and return its new priorities if the method has any."""
        self.review()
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
        broken = [name for name, tensor in (policy | training).items() if not tensor.isfinite().all()]
        if broken:
            raise DivergedError(broken, self.progress.update)
        training = training | _pack_queue(self.queue)
        files = {POLICY_FILE: policy, TRAINING_FILE: training, REPLAY_FILE: self.replay.pin()}
        checkpoints.save(self.progress.update, self.metadata, files, asdict(self.progress))

    def release_old_snapshots(self, checkpoints: Checkpoints) -> None:
        *earlier, last = checkpoints.updates()[-RESUMABLE_CHECKPOINTS:]
        snapshots = [read_tensors(checkpoints.path(last) / REPLAY_FILE)]
        for update in earlier:
            with suppress(DamagedError):
                snapshots.append(read_tensors(checkpoints.path(update) / REPLAY_FILE))
        self.replay.release_pins(snapshots)
