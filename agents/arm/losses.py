"""ARM's losses, as pure functions of tensors."""

from torch import Tensor
from torch.nn import functional

from armkit.agents import rotations

_PER_METRE, _PER_RADIAN = 10.0, 0.5


def huber(value: Tensor, target: Tensor) -> Tensor:
    return functional.huber_loss(value, target.expand_as(value), reduction="none")


def critic_error(value: Tensor, confidence_logit: Tensor | None, target: Tensor) -> Tensor:
    """Errors (B, 2) of both critics, from their values (B, 2, pixels) and targets (B, pixels)."""
    error = huber(value, target[:, None])
    if confidence_logit is not None:
        error = error * confidence_logit.sigmoid() - functional.logsigmoid(confidence_logit)
    return error.mean(2)


def most_confident_value(value: Tensor, confidence_logit: Tensor | None) -> Tensor:
    """Each critic's value (B, 2) at its most confident pixel."""
    if confidence_logit is not None:
        value = value.gather(2, confidence_logit.argmax(2, keepdim=True))
    return value[:, :, 0]


def pose_distance(action: Tensor, target: Tensor) -> Tensor:
    """Position and rotation error (B,) as one number."""
    metres = (action[:, :3] - target[:, :3]).abs().sum(1)
    return _PER_METRE * metres + _PER_RADIAN * rotations.angle_between(action[:, 3:7], target[:, 3:7])
