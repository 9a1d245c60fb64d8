"""Layers with the initialisation that suits their activation."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["relu", "lrelu", "elu", "tanh", "prelu"]
Norm = Literal["batch", "instance", "layer", "group"]

_LEAK = 0.02
_ACTIVATIONS: dict[str, Callable[[bool], nn.Module]] = {
    "relu": nn.ReLU,
    "lrelu": lambda in_place: nn.LeakyReLU(_LEAK, in_place),
    "elu": lambda _: nn.ELU(),
    "tanh": lambda _: nn.Tanh(),
    "prelu": lambda _: nn.PReLU(),
}
_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": nn.BatchNorm2d,
    "instance": lambda channels: nn.InstanceNorm2d(channels, affine=True),
    "layer": lambda channels: nn.GroupNorm(1, channels),
    "group": lambda channels: nn.GroupNorm(4, channels),
}


def _initialise(layer: nn.Conv2d | nn.Linear, activation: Activation | None, gain: float) -> None:
    if activation in ("relu", "lrelu", "prelu"):
        nn.init.kaiming_uniform_(layer.weight, a=_LEAK if activation == "lrelu" else 0.0)
    else:
        nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh") if activation == "tanh" else 1.0)
    layer.weight.data *= gain
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


def channels_last(image: Tensor) -> Tensor:
    """The layout in which convolutions are fastest, on CPUs and GPUs alike."""
    return image.contiguous(memory_format=torch.channels_last)


class ConvBlock(nn.Module):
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
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self._replicated = kernel // 2 if padding == "replicate" else 0
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 - self._replicated)
        _initialise(self.conv, activation, gain)
        self.conv.weight.data = channels_last(self.conv.weight.data)
        self.norm = _NORMS[norm](outputs) if norm else nn.Identity()
        self.activation = _ACTIVATIONS[activation](True) if activation else nn.Identity()

    def forward(self, image: Tensor) -> Tensor:
        return self.finish(self.conv(self.pad(image)))

    def pad(self, image: Tensor) -> Tensor:
        margin = self._replicated
        if not margin:
            return image
        if not torch.compiler.is_compiling():
            return functional.pad(image, [margin] * 4, mode="replicate")
        # The compiler expects the wrong strides for the gradient of a channels-last replicate pad.
        for axis in (2, 3):
            first, last = image.narrow(axis, 0, 1), image.narrow(axis, image.shape[axis] - 1, 1)
            image = torch.cat([first] * margin + [image] + [last] * margin, axis)
        return image

    def finish(self, convolved: Tensor) -> Tensor:
        return self.activation(self.norm(convolved))


class DenseBlock(nn.Sequential):
    """A linear layer over the last axis, layer norm if asked for, activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation | None = None,
        *,
        layer_norm: bool = False,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        _initialise(self.linear, activation, gain)
        if layer_norm:
            self.norm = nn.LayerNorm(outputs)
        if activation:
            # In place would be slower: over a set of points, the linear layer's output is a view.
            self.activation = _ACTIVATIONS[activation](False)
