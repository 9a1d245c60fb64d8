"""armkit's agent, environment and replay buffer behind YARR's interfaces."""

import copy
import faulthandler
import multiprocessing
import queue
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from yarr.agents.agent import ActResult, Agent, Summary
from yarr.envs.env import Env
from yarr.replay_buffer.replay_buffer import ReplayBuffer
from yarr.replay_buffer.wrappers.pytorch_replay_buffer import (
    PyTorchIterableReplayDataset,
    PyTorchReplayBuffer,
)
from yarr.utils.observation_type import ObservationElement
from yarr.utils.transition import Transition

from armkit.agents.protocol import Batch
from armkit.envs import protocol
from armkit.envs.protocol import Timer, goal_of, is_terminal, sparse_reward
from armkit.envs.switching import SwitchingEnv, Variant, draw_variant, open_env
from armkit.helpers.observation import Observation, is_flag, read_arm, read_cameras, undistorted
from armkit.helpers.seeds import child_seed, scene_seed
from armkit.helpers.spaces import ACTION_SIZE
from armkit.replay.layout import Episode
from armkit.runners.policy.checkpoints import POLICY_FILE, PolicyMetadata, read_tensors, write_policy
from armkit.runners.policy.loading import policy_of
from armkit.runners.rollouts.jobs import Rollout
from armkit.runners.rollouts.rollout import EnvFactory, for_replay
from armkit.runners.rollouts.worker_pool import START_SECONDS
from armkit.runners.train.trainer import Trainer
from armkit.runners.yarr.processes import Processes

STDERR = 2


class AgentAdapter(Agent):
    def __init__(self, metadata: PolicyMetadata, trainer: Trainer | None = None) -> None:
        """With a trainer it trains that trainer's agent. Without, it can be sent to a collector."""
        self._metadata, self._trainer = metadata, trainer
        self._noise: torch.Generator | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # YARR trains a copy of the agent that it is given, and the run must see what that copy learns.
        return copy.copy(self)

    def build(self, training: bool, device: torch.device | None = None) -> None:
        self._agent = (
            self._trainer.agent if self._trainer else self._metadata.build_actor(str(device or "cpu"))
        )
        self._policy = policy_of(self._agent, self._metadata)

    def update(self, step: int, replay_sample: Batch) -> Batch:
        assert self._trainer is not None
        # YARR stacks the samples of its buffers along axis 1, and there is one buffer.
        priority = self._trainer.learn({key: value[:, 0] for key, value in replay_sample.items()})
        return {} if priority is None else {"priority": priority}

    def reset(self) -> None:
        """The policy is reset at the first step, which says what the goal is."""
        self._noise = None

    def act(self, step: int, observation: Batch, deterministic: bool) -> ActResult:
        # The policy keeps its own history, so it is shown only the latest frame of YARR's.
        frame = {key: value[0, -1].cpu().numpy() for key, value in observation.items()}
        if self._noise is None:
            self._policy.reset(_goal_in(frame))
            seeds = child_seed(frame["scene"].item(), "exploration")
            self._noise = self._policy.runtime.generator(int(seeds.generate_state(1)[0]))
        decision = self._policy.decide(frame, generator=None if deterministic else self._noise)
        elements = for_replay(decision, frame, self._metadata.spec.observation)
        return ActResult(decision.action, observation_elements=elements)

    def update_summaries(self) -> list[Summary]:
        """None, as the run writes the same logs under either runner."""
        return []

    def act_summaries(self) -> list[Summary]:
        return []

    def save_weights(self, savedir: str) -> None:
        write_policy(Path(savedir), self._metadata, self._agent.policy_state())

    def load_weights(self, savedir: str) -> None:
        self._agent.load_policy_state(read_tensors(Path(savedir) / POLICY_FILE))


class EnvAdapter(Env):
    """Puts the scene, any goal and a step's outcome in the observation, which is all YARR passes on."""

    def __init__(
        self,
        metadata: PolicyMetadata,
        make_env: EnvFactory,
        processes: Processes,
        *,
        episodes: int,
        timeout: float,
        variants: Sequence[Variant] = (),
    ) -> None:
        """The copies in all the collectors share one count of scenes, which starts at `episodes`."""
        super().__init__()
        self._metadata, self._make_env, self._timeout = metadata, make_env, timeout
        self._episodes = multiprocessing.RawValue("q", episodes)
        self._lock = processes.lock("scenes")
        self._variants = variants
        self.variant_weights = multiprocessing.RawArray("d", [1.0] * len(variants))
        """Each variant's fraction of practice. The learner keeps them up to date."""

    @property
    def env(self) -> protocol.Env:
        return self._env

    @property
    def action_shape(self) -> tuple[int]:
        return (ACTION_SIZE,)

    @property
    def observation_elements(self) -> list[ObservationElement]:
        """What the agent is shown."""
        spec = self._metadata.spec.observation
        shape = (3, *spec.image_shape)
        return [
            ObservationElement("low_dim_state", (spec.low_dim_size,), np.float32),
            *(ObservationElement(f"{camera}_rgb", shape, np.uint8) for camera in spec.cameras),
            *(ObservationElement(f"{camera}_point_cloud", shape, np.float32) for camera in spec.cameras),
        ]

    def launch(self) -> None:
        with _exit_after(max(START_SECONDS, self._timeout)):
            self._env = open_env(self._make_env, self._metadata.rlbench)

    def shutdown(self) -> None:
        with _exit_after(self._timeout):
            self._env.close()

    def reset(self) -> Observation:
        with self._lock:
            scene = scene_seed("practice", self._metadata.seed, self._episodes.value)
            self._episodes.value += 1
        self._labels: dict[str, Any] = {"scene": np.int64(scene)}
        self._timer = Timer()
        with _exit_after(self._timeout):
            if self._variants:
                variant = draw_variant(scene, self.variant_weights[:])
                cast(SwitchingEnv, self._env).choose(self._variants[variant])
            observation = self._env.reset(seed=scene)
        if self._variants:
            sentence = np.frombuffer(goal_of(self._env).encode(), np.uint8)
            self._labels |= {"sentence": sentence, "variant": np.int64(variant)}
        return self._labelled(observation)

    def step(self, act_result: ActResult) -> Transition:
        with _exit_after(self._timeout):
            result = self._env.step(act_result.action)
        terminal = is_terminal(result)
        truncated = result.truncated and not terminal
        self._labels |= {"success": result.success, "invalid": result.invalid, "truncated": truncated}
        self._timer.add(result)
        self._labels["took"] = np.float32(self._timer.durations[-1])
        observation = self._labelled(result.observation)
        return Transition(observation, sparse_reward(result.success), terminal or truncated)

    def _labelled(self, observation: Observation) -> Observation:
        seen = read_arm(observation, ("gripper_open",), ("gripper_pose", "gripper_joint_positions"))
        if is_flag(observation["gripper_open"]):
            seen["gripper_open"] = seen["gripper_open"].astype(bool)
        lenses = self._metadata.lenses
        seen |= read_cameras(undistorted(observation, lenses), self._metadata.spec.observation)
        seen |= {f"{name}_undistorted": np.array(True) for name in lenses}
        # YARR makes a tensor of every value, and fails on an array that has no axes.
        return {key: np.atleast_1d(value) for key, value in (seen | self._labels).items()}


def _goal_in(frame: Observation) -> str | None:
    return frame["sentence"].astype(np.uint8).tobytes().decode() if "sentence" in frame else None


@contextmanager
def _exit_after(seconds: float) -> Iterator[None]:
    """Show where this process hangs and end it, even in native code, so that YARR restarts it."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=STDERR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


class ReplayAdapter(ReplayBuffer):
    """YARR adds from a thread. Episodes are queued, so that a checkpoint's counts match its replay."""

    def __init__(self, trainer: Trainer, variants: Sequence[Variant] = ()) -> None:
        self._variants = variants
        self._trainer, self._replay = trainer, trainer.replay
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
        return np.int64(self._trainer.progress.demo_transitions + self._trainer.progress.env_steps)

    def add(self, action: NDArray[Any], reward: float, terminal: bool, timeout: bool, **frame: Any) -> None:
        if self._steps and self._steps[0][0]["scene"] != frame["scene"]:
            # A collector died while it was handing over that episode.
            self._steps = []
        self._steps.append((frame, action, reward))
        self._timeout = bool(timeout)

    def add_final(self, **frame: Any) -> None:
        frames, actions, rewards = zip(*self._steps, strict=True)
        self._steps = []
        goal = _goal_in(frame)
        goals = self._trainer.metadata.goals if goal else None
        episode = Episode(
            observations=[*frames, frame],
            actions=np.stack(actions),
            rewards=np.array(rewards, np.float32),
            timeout=self._timeout or frame["truncated"].item(),
            extras={
                "duration": [after["took"].item() for after in (*frames[1:], frame)],
                **(goals.extras(goal, len(actions)) if goals and goal else {}),
            },
        )
        self._finished.put(
            Rollout(
                scene=frame["scene"].item(),
                success=frame["success"].item(),
                steps=len(actions),
                invalid=frame["invalid"].item(),
                episode=episode,
                variant=self._variants[frame["variant"].item()] if goal else None,
                goal=goal,
            )
        )

    def store_finished(self) -> None:
        """Store the episodes that have arrived."""
        for _ in range(self._finished.qsize()):
            self._trainer.add_rollout(self._finished.get())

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
