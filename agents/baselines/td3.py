"""TD3 (arXiv 1802.09477). The actor and each critic have their own convolutions."""

import torch
from torch import Tensor, nn

from armkit.agents.baselines.config import Td3Config
from armkit.agents.baselines.learner import ACTOR_PERIOD, BaselineLearner
from armkit.agents.baselines.networks import CHANNELS, Convolutions, Head, scaled, view_of
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Terms, move_target, summarise, target_copy
from armkit.agents.common.outputs import Decision, Values, action_bounds, to_action
from armkit.agents.common.policy_agent import Parts
from armkit.agents.common.transitions import Transitions, priorities
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.spaces import ACTION_SIZE

_EXPLORATION, _SMOOTHING, _MOST_SMOOTHING = 0.1, 0.2, 0.5
"""Noise, where an action goes from -1 to 1."""


class Td3Network(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, config: Td3Config, spec: AgentSpec, compute: Compute
    ) -> None:
        super().__init__()
        head = Head(CHANNELS + inputs, outputs, spec.observation, config.activation)
        self.convolutions, self.head = Convolutions(spec, config.activation, compute), head
        self.bounds = action_bounds(spec, config.action_bounds)

    def run(self, view: View, *inputs: Tensor) -> Tensor:
        return self.head(view, self.convolutions(view).maps.amax((2, 3)), *inputs)


class Td3Actor(Td3Network):
    def forward(self, view: View, noise: Tensor | float = 0.0) -> Tensor:
        return to_action((self.run(view).tanh() + noise).clamp(-1, 1), self.bounds)


class Td3Critic(Td3Network):
    def forward(self, view: View, action: Tensor) -> Tensor:
        return self.run(view, scaled(action, self.bounds))


class Td3Critics(nn.ModuleDict):
    def forward(self, view: View, action: Tensor) -> Values:
        return Values(torch.stack([critic(view, action) for critic in self.values()], 1))


class Td3Policy(nn.Module):
    def __init__(self, config: Td3Config, spec: AgentSpec, compute: Compute) -> None:
        super().__init__()
        self._spec = spec
        self.actor = Td3Actor(0, ACTION_SIZE, config, spec, compute)

    def forward(self, observation: Batch, generator: torch.Generator | None = None) -> Decision:
        view = view_of(observation, self._spec)
        if generator is None:
            return Decision(self.actor(view))
        noise = torch.randn(len(view.rgb), ACTION_SIZE, generator=generator).to(view.rgb.device)
        return Decision(self.actor(view, _EXPLORATION * noise))


class Td3Learner(BaselineLearner):
    def __init__(self, policy: Td3Policy, config: Td3Config, spec: AgentSpec, executor: Executor) -> None:
        critics = Td3Critics(
            {name: Td3Critic(ACTION_SIZE, 1, config, spec, executor.compute) for name in ("first", "second")}
        )
        super().__init__(policy.actor, nn.Identity(), critics, config, spec, executor)
        self._actor, self._actor_target = policy.actor, target_copy(policy.actor)
        self._first_critic, self._tau = critics["first"], config.tau
        self._next_value = executor.compiled(self._smoothed_value)
        self._actor_loss = executor.compiled(self._actor_loss_of)

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        sample = self._transitions(batch)
        terms = {"critic": self._update_critics(sample, self._next_value, noise)}
        if step % ACTOR_PERIOD == 0:
            losses = self._executor.losses(self._actor_loss, sample)
            terms["actor"] = self._actor_optimiser.minimise(losses)
            move_target(self._actor_target, self._actor, self._tau)
            move_target(self._critics.critics_target, self._critics.critics, self._tau)
        return {**summarise(terms), "priority": priorities(terms["critic"]["td_error"])}

    def _smoothed_value(self, view: View, noise: Tensor) -> Tensor:
        smoothing = (_SMOOTHING * noise).clamp(-_MOST_SMOOTHING, _MOST_SMOOTHING)
        return self._critics.target_value(view, self._actor_target(view, smoothing))

    def _actor_loss_of(self, batch: Transitions) -> Terms:
        return {"loss": -batch.td_weight * self._first_critic(batch.view, self._actor(batch.view))[:, 0]}

    def parts(self) -> Parts:
        return {
            **self._critics.parts(),
            "actor_target": self._actor_target,
            "actor_optimiser": self._actor_optimiser,
        }
