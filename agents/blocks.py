"""Layers with the initialisation that suits their activation."""

from collections.abc import Callable
from typing import Literal

from torch import nn

Activation = Literal["relu", "lrelu", "elu", "tanh", "prelu"]
Norm = Literal["batch", "instance", "layer", "group"]

_LEAK = 0.02
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "lrelu": lambda: nn.LeakyReLU(_LEAK),
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "prelu": nn.PReLU,
}
_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": nn.BatchNorm2d,
    "instance": lambda channels: nn.InstanceNorm2d(channels, affine=True),
    "layer": lambda channels: nn.GroupNorm(1, channels),
    "group": lambda channels: nn.GroupNorm(4, channels),
}


def _initialise(layer: nn.Conv2d | nn.Linear, activation: Activation | None) -> None:
    if activation in ("relu", "lrelu", "prelu"):
        nn.init.kaiming_uniform_(layer.weight, a=_LEAK if activation == "lrelu" else 0.0)
    else:
        nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh") if activation == "tanh" else 1.0)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


class ConvBlock(nn.Sequential):
    """Convolution, norm, activation. The size is kept, or divided by the stride and rounded up."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        activation: Activation | None = None,
        *,
        stride: int = 1,
        norm: Norm | None = None,
        padding: Literal["replicate", "zeros"] = "replicate",
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode=padding)
        _initialise(self.conv, activation)
        if norm:
            self.norm = _NORMS[norm](outputs)
        if activation:
            self.activation = _ACTIVATIONS[activation]()


class DenseBlock(nn.Sequential):
    """A linear layer over the last axis, layer norm if asked for, activation."""

    def __init__(
        self, inputs: int, outputs: int, activation: Activation | None = None, *, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        _initialise(self.linear, activation)
        if layer_norm:
            self.norm = nn.LayerNorm(outputs)
        if activation:
            self.activation = _ACTIVATIONS[activation]()
