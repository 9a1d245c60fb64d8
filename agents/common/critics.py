"""An ensemble of critics, with its target networks and its TD step."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common.blocks import pick
from armkit.agents.common.executor import Executor
from armkit.agents.common.optimisation import Optimiser, Terms, target_copy
from armkit.agents.common.outputs import Values
from armkit.agents.common.policy_agent import Parts
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View


class CriticEnsemble:
    """`critics(encoder(view), action)` gives `Values`. The TD loss trains both modules."""

    def __init__(self, encoder: nn.Module, critics: nn.Module, executor: Executor, **adam: Any) -> None:
        self.encoder, self.critics = encoder, critics.to(executor.device)
        self.encoder_target, self.critics_target = target_copy(encoder), target_copy(critics)
        self._optimiser = Optimiser([*encoder.parameters(), *critics.parameters()], **adam)
        self.executor = executor
        self._loss = executor.compiled(self._td_loss)

    def value(self, features: Any, action: Tensor) -> Tensor:
        """(B,): the least of the critics' values, each taken at its most confident pixel."""
        value, confidence_logit = self._run(self.critics, features, action)
        if confidence_logit is None:
            return value[:, :, 0].amin(1)
        return pick(value, confidence_logit.argmax(2, keepdim=True)).amin(1)

    def target_value(self, view: View, action: Tensor) -> Tensor:
        """(B, pixels): the least of the target critics' values."""
        return self._run(self.critics_target, self.encoder_target(view), action).value.amin(1)

    def update(self, batch: Transitions, target: Tensor, lr_scale: float = 1.0) -> Terms:
        """One step towards TD targets (B, pixels)."""
        losses = self.executor.losses(self._loss, batch, target)
        return self._optimiser.minimise(losses, lr_scale=lr_scale)

    def parts(self) -> Parts:
        return {
            "critic": self.critics,
            "critic_target": self.critics_target,
            "encoder_target": self.encoder_target,
            "critic_optimiser": self._optimiser,
        }

    def _td_loss(self, batch: Transitions, target: Tensor) -> Terms:
        value, confidence_logit = self._run(self.critics, self.encoder(batch.view), batch.action)
        error = huber(value, target[:, None])
        if confidence_logit is not None:
            error = error * confidence_logit.sigmoid() - functional.logsigmoid(confidence_logit)
        error = error.mean(2)
        return {
            "loss": batch.td_weight * error.sum(1),
            "td_error": error.mean(1),
            "q": value.mean((1, 2)),
            "target": target.mean(1),
        }

    def _run(self, critics: nn.Module, features: Any, action: Tensor) -> Values:
        with self.executor.reduced_precision():
            return critics(features, action)


def huber(value: Tensor, target: Tensor) -> Tensor:
    return functional.huber_loss(value, target.expand_as(value), reduction="none")


def td_target(batch: Transitions, next_value: Tensor) -> Tensor:
    """(B, n), from the next states' values (B, n)."""
    return batch.reward[:, None] + batch.discount[:, None] * next_value
