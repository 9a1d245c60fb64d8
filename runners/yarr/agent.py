"""An armkit agent as a YARR agent."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from yarr.agents.agent import ActResult, Agent, Summary

from armkit.agents.protocol import Batch
from armkit.helpers.atomic import write_atomically
from armkit.runners.checkpoints import POLICY_FILE, pack, read_tensors
from armkit.runners.learner import Learner
from armkit.runners.policy import Policy
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import replay_elements


class AgentAdapter(Agent):
    def __init__(self, card: PolicyCard, learner: Learner | None = None) -> None:
        """With a learner it trains that learner's agent. Without, it can be sent to a collector."""
        self._card, self._learner = card, learner
        self._noise: torch.Generator | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # YARR trains a copy of the agent that it is given, and the run must see what that copy learns.
        return copy.copy(self)

    def build(self, training: bool, device: torch.device | None = None) -> None:
        self._agent = self._learner.agent if self._learner else self._card.build_agent(str(device or "cpu"))
        self._policy = Policy(self._agent, self._card.spec)

    def update(self, step: int, replay_sample: Batch) -> Batch:
        assert self._learner is not None
        # YARR stacks the samples of its buffers along axis 1, and there is one buffer.
        priority = self._learner.learn({key: value[:, 0] for key, value in replay_sample.items()})
        return {} if priority is None else {"priority": priority}

    def reset(self) -> None:
        self._policy.reset()
        self._noise = None

    def act(self, step: int, observation: Batch, deterministic: bool) -> ActResult:
        # The policy keeps its own history, so it is shown only the latest frame of YARR's.
        frame = {key: value[0, -1].cpu().numpy() for key, value in observation.items()}
        if self._noise is None:
            # A child of the scene's seed, so that the noise is unrelated to the layout drawn from that seed.
            seeds = np.random.SeedSequence(frame["scene"].item(), spawn_key=(1,))
            self._noise = torch.Generator().manual_seed(int(seeds.generate_state(1)[0]))
        decision = self._policy.decide(frame, generator=None if deterministic else self._noise)
        elements = replay_elements(decision, frame, self._card.spec.observation)
        return ActResult(decision.action, observation_elements=elements)

    def update_summaries(self) -> list[Summary]:
        """None, as the run writes the same logs under either runner."""
        return []

    def act_summaries(self) -> list[Summary]:
        return []

    def save_weights(self, savedir: str) -> None:
        write_atomically(Path(savedir) / POLICY_FILE, pack(self._agent.policy_state()))

    def load_weights(self, savedir: str) -> None:
        self._agent.load_policy_state(read_tensors(Path(savedir) / POLICY_FILE))
