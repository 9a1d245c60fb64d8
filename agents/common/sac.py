"""Soft actor-critic's next values, actor loss and entropy weight, for any actor and critics."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from armkit.agents.common.critics import CriticEnsemble
from armkit.agents.common.optimisation import Optimiser, Terms
from armkit.agents.common.outputs import PoseDistribution
from armkit.agents.common.policy_agent import Parts
from armkit.agents.common.view import View

_LEAST_ALPHA = 1e-30
"""Stands for 0, whose logarithm would look like divergence."""


class SoftActorCritic:
    """The actor reads the features of the critics' encoder. All noise is standard normal, (B, 8)."""

    def __init__(self, actor: Any, critics: CriticEnsemble, *, alpha: float, alpha_lr: float) -> None:
        self._actor, self._critics = actor, critics
        log_alpha = torch.tensor(math.log(max(alpha, _LEAST_ALPHA)), device=critics.executor.device)
        self._log_alpha = nn.ParameterList([log_alpha])
        self._alpha_optimiser = Optimiser(self._log_alpha.parameters(), lr=alpha_lr)

    def alpha(self) -> Tensor:
        return self._log_alpha[0].detach().exp()

    def soft_value(self, view: View, noise: Tensor) -> Tensor:
        """(B, pixels): the target value of an action that the actor draws, plus the entropy bonus."""
        action, log_prob = self._actor(self._critics.encoder(view)).sample(noise)
        return self._critics.target_value(view, action) - self.alpha() * log_prob[:, None]

    def plain_value(self, view: View, noise: Tensor) -> Tensor:
        """The same without the bonus."""
        action, _ = self._actor(self._critics.encoder(view)).sample(noise)
        return self._critics.target_value(view, action)

    def actor_loss(
        self,
        features: Any,
        poses: PoseDistribution,
        noise: Tensor,
        weight: Tensor,
        value_scale: Tensor | float = 1.0,
    ) -> Terms:
        """Lower for actions of higher value and for more entropy."""
        action, log_prob = poses.sample(noise)
        value = self._critics.value(features, action)
        return {"log_prob": log_prob, "loss": weight * (self.alpha() * log_prob - value / value_scale)}

    def tune_alpha(self, log_prob: Tensor) -> None:
        """One step: up while the entropy is below the actor's `target_entropy`, and otherwise down."""
        shortfall = (log_prob + self._actor.target_entropy).mean(0, keepdim=True)
        self._alpha_optimiser.minimise([{"loss": -self._log_alpha[0].exp() * shortfall}])

    def parts(self) -> Parts:
        return {
            **self._critics.parts(),
            "log_alpha": self._log_alpha,
            "alpha_optimiser": self._alpha_optimiser,
        }
