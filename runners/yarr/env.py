"""An armkit environment as a YARR environment."""

import faulthandler
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from yarr.agents.agent import ActResult
from yarr.envs.env import Env
from yarr.utils.observation_type import ObservationElement
from yarr.utils.transition import Transition

from armkit.envs import protocol
from armkit.helpers.observation import ACTION_SIZE, Observation
from armkit.helpers.seeds import scene_seed
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import EnvFactory
from armkit.runners.worker_pool import START_SECONDS
from armkit.runners.yarr.processes import Processes

STDERR = 2


class EnvAdapter(Env):
    """Adds `scene` and `invalid` to each observation, since YARR hands a buffer nothing else."""

    def __init__(
        self, card: PolicyCard, make_env: EnvFactory, processes: Processes, *, episodes: int, timeout: float
    ) -> None:
        """The copies in all the collectors share one count of scenes, which starts at `episodes`."""
        super().__init__()
        self._card, self._make_env, self._timeout = card, make_env, timeout
        self._episodes = multiprocessing.RawValue("q", episodes)
        self._lock = processes.lock("scenes")

    @property
    def env(self) -> protocol.Env:
        return self._env

    @property
    def action_shape(self) -> tuple[int]:
        return (ACTION_SIZE,)

    @property
    def observation_elements(self) -> list[ObservationElement]:
        """What the agent is shown."""
        spec = self._card.spec.observation
        shape = (3, *spec.image_shape)
        return [
            ObservationElement("low_dim_state", (spec.low_dim_size,), np.float32),
            *(ObservationElement(f"{camera}_rgb", shape, np.uint8) for camera in spec.cameras),
            *(ObservationElement(f"{camera}_point_cloud", shape, np.float32) for camera in spec.cameras),
        ]

    def launch(self) -> None:
        with _exit_after(max(START_SECONDS, self._timeout)):
            self._env = self._make_env(self._card.rlbench)

    def shutdown(self) -> None:
        with _exit_after(self._timeout):
            self._env.close()

    def reset(self) -> Observation:
        with self._lock:
            self._scene = scene_seed("practice", self._card.seed, self._episodes.value)
            self._episodes.value += 1
        with _exit_after(self._timeout):
            return self._label(self._env.reset(seed=self._scene), invalid=False)

    def step(self, act_result: ActResult) -> Transition:
        with _exit_after(self._timeout):
            result = self._env.step(act_result.action)
        observation = self._label(result.observation, invalid=result.invalid)
        return Transition(observation, result.reward, bool(result.terminated or result.invalid))

    def _label(self, observation: Observation, *, invalid: bool) -> Observation:
        labels = {"scene": np.array(self._scene, np.int64), "invalid": np.array(invalid, bool)}
        # YARR cannot make a tensor of an array without axes.
        return {key: np.atleast_1d(value) for key, value in (observation | labels).items()}


@contextmanager
def _exit_after(seconds: float) -> Iterator[None]:
    """Show where this process hangs and end it, even in native code, so that YARR restarts it."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=STDERR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
