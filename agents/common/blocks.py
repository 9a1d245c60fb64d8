"""Layers with the initialisation that suits their activation."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common.config import Activation, Norm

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


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Values (B, n, pixels) at one index (B, n, 1) each, as (B, n)."""
    if not torch.compiler.is_compiling():
        return values.gather(2, index)[:, :, 0]
    # Torch 2.6 fails to generate CPU code for the gradient of that gather.
    return values.where(torch.arange(values.shape[2], device=values.device) == index, 0).sum(2)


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


# Cheaper ways to the result that a replicate-padded `ConvBlock` gives on certain inputs.


def with_tiled(block: ConvBlock, image: Tensor, vector: Tensor) -> Tensor:
    """The block on the image joined with `vector` (B, n) tiled over it. Constant channels only add a bias."""
    image_weight, vector_weight = block.conv.weight.split([image.shape[1], vector.shape[1]], 1)
    # Not a matrix product, which autocast would round to bfloat16.
    bias = (vector[:, None] * vector_weight.sum((2, 3))).sum(2) + _bias(block)
    return block.finish(functional.conv2d(block.pad(image), image_weight) + bias[:, :, None, None])


def side_by_side(first: ConvBlock, second: ConvBlock, image: Tensor) -> Tensor:
    """Two like blocks, each on half of the channels, joined. One wide convolution beats two narrow ones."""
    half = image.shape[1] // 2
    if not isinstance(first.norm, nn.Identity) or isinstance(first.activation, nn.PReLU):
        return torch.cat([first(image[:, :half]), second(image[:, half:])], 1)
    zeros = torch.zeros_like(first.conv.weight)
    weight = torch.cat([torch.cat([first.conv.weight, zeros], 1), torch.cat([zeros, second.conv.weight], 1)])
    bias = torch.cat([_bias(first), _bias(second)])
    return first.finish(functional.conv2d(first.pad(image), weight, bias))


def upsampled(block: ConvBlock, image: Tensor, size: torch.Size) -> Tensor:
    """A 5x5 block on the image enlarged bilinearly to `size`.

    Doubling is itself a transposed convolution with the taps (1, 3, 3, 1) / 4, so the two kernels merge into
    one of 8x8 that runs on the small image: 16 products per output instead of 25.
    """
    if size != (2 * image.shape[2], 2 * image.shape[3]):
        return block(functional.interpolate(image, size, mode="bilinear"))
    kernel = block.conv.weight.transpose(0, 1).flip(2, 3)
    for _ in range(3):  # (1, 3, 3, 1) / 4 is (1, 1) three times over.
        kernel = functional.pad(kernel, (0, 1)) + functional.pad(kernel, (1, 0))
        kernel = functional.pad(kernel, (0, 0, 0, 1)) + functional.pad(kernel, (0, 0, 1, 0))
    kernel = channels_last(kernel / 16)
    return block.finish(functional.conv_transpose2d(block.pad(image), kernel, _bias(block), 2, padding=7))


def to_one_channel(block: ConvBlock, image: Tensor) -> Tensor:
    """A block with one output. Filtering each channel and then adding keeps the vector units full."""
    weight = block.conv.weight.transpose(0, 1)
    filtered = functional.conv2d(block.pad(image), weight, groups=len(weight))
    return block.finish(filtered.sum(1, keepdim=True) + _bias(block))


def _bias(block: ConvBlock) -> Tensor:
    assert block.conv.bias is not None
    return block.conv.bias
