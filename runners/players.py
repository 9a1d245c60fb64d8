"""Where episodes are played: the interface, and its in-process form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import safetensors.torch

from armkit.agents.protocol import Agent
from armkit.envs.protocol import Env
from armkit.runners.devices import cpu_threads
from armkit.runners.policy import Policy
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import Job, Rollout, play


class Pending(Protocol):
    def done(self) -> bool:
        """Whether `result` would not wait for another process."""

    def result(self) -> Rollout: ...


class Players(Protocol):
    def submit(self, job: Job, weights: bytes | None) -> Pending:
        """Queue an episode under these packed weights; None keeps the player's own."""


class InlinePlayer:
    """Plays an episode in this process, at the moment when its result is asked for."""

    def __init__(self, env: Env, card: PolicyCard, agent: Agent, *, threads: int | None = None) -> None:
        self._env, self._agent, self._threads = env, agent, threads
        self._policy = Policy(agent, card.spec)
        self._loaded: bytes | None = None

    def submit(self, job: Job, weights: bytes | None) -> Pending:
        return _Deferred(lambda: self._play(job, weights))

    def _play(self, job: Job, weights: bytes | None) -> Rollout:
        if weights is not None and weights is not self._loaded:
            self._agent.load_policy_state(safetensors.torch.load(weights))
            self._loaded = weights
        with cpu_threads(self._threads):
            return play(self._env, self._policy, job)


def inline_evaluator(env: Env, card: PolicyCard, device: str) -> InlinePlayer:
    # One thread, as in a worker: the thread count changes how sums round, and so could change a score.
    return InlinePlayer(env, card, card.build_agent(device), threads=1)


@dataclass(frozen=True)
class _Deferred:
    play: Callable[[], Rollout]

    def done(self) -> bool:
        return True

    def result(self) -> Rollout:
        return self.play()
