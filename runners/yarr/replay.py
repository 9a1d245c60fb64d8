"""An armkit replay buffer as a YARR buffer."""

import queue
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from yarr.replay_buffer.replay_buffer import ReplayBuffer
from yarr.replay_buffer.wrappers.pytorch_replay_buffer import (
    PyTorchIterableReplayDataset,
    PyTorchReplayBuffer,
)

from armkit.agents.protocol import Batch
from armkit.helpers.observation import Observation
from armkit.replay.episode import Episode, compact
from armkit.runners.learner import Learner
from armkit.runners.rollout import Rollout


class ReplayAdapter(ReplayBuffer):
    """YARR adds from a thread. Episodes wait for `take_in`, so that a checkpoint's counts fit its replay."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._replay = learner, learner.replay
        self._steps: list[tuple[Observation, NDArray[Any], float]] = []
        self._timeout = False
        self._finished: queue.SimpleQueue[Rollout] = queue.SimpleQueue()

    @property
    def batch_size(self) -> int:
        return self._replay.batch_size

    @property
    def timesteps(self) -> int:
        return self._replay.timesteps

    @property
    def add_count(self) -> np.int64:
        """Transitions. Counting final observations too, as YARR's buffers do, would change the ratio."""
        return np.int64(self._learner.progress.demo_transitions + self._learner.progress.env_steps)

    def add(self, action: NDArray[Any], reward: float, terminal: bool, timeout: bool, **frame: Any) -> None:
        if self._steps and self._steps[0][0]["scene"] != frame["scene"]:
            # A collector died while it was handing over that episode.
            self._steps = []
        self._steps.append((compact(frame), action, reward))
        self._timeout = bool(timeout)

    def add_final(self, **frame: Any) -> None:
        frames, actions, rewards = zip(*self._steps, strict=True)
        self._steps = []
        episode = Episode(
            observations=[*frames, compact(frame)],
            actions=np.stack(actions),
            rewards=np.array(rewards, np.float32),
            timeout=self._timeout,
        )
        self._finished.put(
            Rollout(
                scene=frame["scene"].item(),
                success=bool(rewards[-1] > 0),
                steps=len(actions),
                invalid=frame["invalid"].item(),
                episode=episode,
            )
        )

    def take_in(self) -> None:
        """Store the episodes that have arrived."""
        for _ in range(self._finished.qsize()):
            self._learner.remember(self._finished.get())

    def sample_transition_batch(self, pack_in_dict: bool = True) -> Batch:
        return self._replay.sample_transition_batch(pack_in_dict=pack_in_dict)

    def set_priority(self, indices: NDArray[Any], priorities: NDArray[Any]) -> None:
        self._replay.set_priority(indices, priorities)

    def shutdown(self) -> None:
        """The buffer stays open: it belongs to the run, which outlasts YARR's runners."""


class UnpinnedReplay(PyTorchReplayBuffer):
    def dataset(self) -> Iterable[Batch]:
        # YARR's loader pins each sample's memory, which fails for one that is on a GPU already.
        return PyTorchIterableReplayDataset(self.replay_buffer)
