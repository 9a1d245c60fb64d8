"""ARM put together: its policy, and the learner that its settings ask for."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from armkit.agents.arm.actor_critic import ActorCritic
from armkit.agents.arm.attention import QAttentionAgent as QAttentionAgent
from armkit.agents.arm.cloning import Cloning
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.critic.learner import CriticLearner
from armkit.agents.arm.critic.policy import CriticPolicy
from armkit.agents.arm.networks import ATTENTIONS
from armkit.agents.arm.policy import ArmPolicy
from armkit.agents.arm.zoom import overview
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.inputs import PreprocessAgent
from armkit.agents.common.policy_agent import PolicyAgent
from armkit.agents.protocol import Agent, AgentSpec, Batch

_PICTURED_SAMPLES = 4


class NextBestPoseAgent(PolicyAgent):
    """All of ARM, given its attention. It takes what `PreprocessAgent` makes."""

    def __init__(
        self,
        config: ArmConfig,
        spec: AgentSpec,
        *,
        attention: QAttentionAgent,
        device: torch.device | str = "cpu",
        seed: int = 0,
        compute: Compute | None = None,
    ) -> None:
        executor = Executor(compute or Compute(), torch.device(device))
        self._config, self._spec, self._attention = config, spec, attention
        self.reads_next_state = config.trains_a_critic()
        self._latest: Batch | None = None
        self._policy = _policy(config, spec, attention.network).to(device)
        with_critic: Any = CriticLearner if config.edits_poses else ActorCritic
        way_of_learning = with_critic if config.learn_from_reward else Cloning
        acts_only = executor.compute.acts_only
        learner = None if acts_only else way_of_learning(self._policy, attention, config, spec, executor)
        super().__init__(self._policy, learner, spec, seed, executor)

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        self._latest = batch
        return super().update(step, batch)

    def pictures(self) -> dict[str, NDArray[Any]]:
        from armkit.agents.arm.pictures import attention_pictures  # Learning itself needs no OpenCV.

        if self._latest is None:
            return {}
        view = self._policy.view({key: value[:_PICTURED_SAMPLES] for key, value in self._latest.items()})
        pixel, heat_maps = self._attention.look(overview(view, self._config, self._spec))
        return attention_pictures(view, pixel, heat_maps, self._config, self._spec)


def _policy(config: ArmConfig, spec: AgentSpec, attention: nn.Module) -> ArmPolicy:
    return (CriticPolicy if config.edits_poses else ArmPolicy)(config, spec, attention)


def build(config: ArmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    if compute.acts_only:
        policy = _policy(config, spec, ATTENTIONS[config.qattention_network](config, spec)).to(device)
        return PreprocessAgent(
            PolicyAgent(policy, None, spec, seed, Executor(compute, device)), device=device
        )
    attention = QAttentionAgent(config, spec, device=device, compute=compute)
    agent = NextBestPoseAgent(config, spec, attention=attention, device=device, seed=seed, compute=compute)
    return PreprocessAgent(agent, device=device)
