"""What the learners of SAC and TD3 share: the critics' step and the actor's optimiser."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor, nn

from armkit.agents.baselines.config import BaselineConfig
from armkit.agents.baselines.networks import view_of
from armkit.agents.common.critics import CriticEnsemble, td_target
from armkit.agents.common.executor import Executor
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Optimiser, Terms
from armkit.agents.common.policy_agent import Learner
from armkit.agents.common.transitions import Transitions
from armkit.agents.protocol import AgentSpec, Batch

ACTOR_PERIOD = 2
"""The actor and the target networks move at every second update."""


class BaselineLearner(Learner):
    def __init__(
        self,
        actor: nn.Module,
        encoder: nn.Module,
        critics: nn.Module,
        config: BaselineConfig,
        spec: AgentSpec,
        executor: Executor,
    ) -> None:
        self._spec, self._discount, self._executor = spec, config.discount, executor
        self._critics = CriticEnsemble(
            encoder,
            critics,
            # The convolutions lower their own precision, and the other layers cannot bear it.
            replace(executor, compute=replace(executor.compute, precision="float32")),
            lr=config.critic_lr,
            weight_decay=config.critic_weight_decay,
            clip=config.critic_grad_clip,
        )
        self._actor_optimiser = Optimiser(
            actor.parameters(),
            lr=config.actor_lr,
            weight_decay=config.actor_weight_decay,
            clip=config.actor_grad_clip,
        )

    def _transitions(self, batch: Batch) -> Transitions:
        view, next_view = view_of(batch, self._spec), view_of(batch, self._spec, "_tp1")
        return Transitions.of(batch, view, self._spec, self._discount, next_view=next_view)

    def _update_critics(self, batch: Transitions, next_value: Callable[..., Tensor], noise: Noise) -> Terms:
        value = self._executor.next_values(next_value, batch, noise.normal(*batch.action.shape))
        return self._critics.update(batch, td_target(batch, value))
