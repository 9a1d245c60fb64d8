"""The published networks' layers in forms that suit a GPU. The results are the usual ones, to rounding.

Torch's own replicate padding and group norm leave the channels-last layout there, and a convolution of 16
channels leaves the tensor cores mostly idle. Images are (B, C, H, W) outside, and (B, H, W, C) in between.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDE, _MOST_PIXELS = 64, 8
"""The channels that fill the tensor cores, and the most pixels that are joined to make them up."""


def convolve(image: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1) -> Tensor:
    """With replicate padding."""
    return _biased(_convolve(image, weight, stride), bias)


def convolve_doubled(image: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """`blocks.upsampled`, given its 8x8 kernel. Each of a cell's four new pixels is a 5x5 convolution."""
    outputs, inputs = kernel.shape[:2]
    phases = functional.pad(kernel, (1, 1, 1, 1)).reshape(outputs, inputs, 5, 2, 5, 2).flip(3, 5)
    cells = _convolve(image, phases.permute(3, 5, 0, 1, 2, 4).flatten(0, 2), 1)
    rows = cells.unflatten(3, (2, -1)).transpose(2, 3)
    return _biased(rows.reshape(len(image), 2 * image.shape[2], -1, outputs), bias)


def layer_norm(norm: nn.GroupNorm, image: Tensor) -> Tensor:
    """A group norm of one group."""
    pixels = image.permute(0, 2, 3, 1)
    standard = functional.layer_norm(pixels, pixels.shape[1:], eps=norm.eps)
    return torch.addcmul(norm.bias, standard, norm.weight).permute(0, 3, 1, 2)


def _convolve(image: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Neighbours in a row lie together in memory, so a run of them can be taken as one pixel's channels."""
    outputs, inputs, _, size = weight.shape
    run = min(2 ** math.ceil(math.log2(math.ceil(_WIDE / min(inputs * stride, outputs)))), _MOST_PIXELS)
    width, step = math.ceil(image.shape[3] / stride), run * stride
    taps = math.ceil((step - 1 + size) / step)
    pixels, padded_width = image.permute(0, 2, 3, 1), (math.ceil(width / run) + taps - 1) * step
    if padded_width != image.shape[3] or size > 1:
        pixels = _Padded.apply(pixels, size // 2, padded_width)
    runs = pixels.reshape(*pixels.shape[:2], -1, step * inputs).permute(0, 3, 1, 2)
    result = functional.conv2d(runs, _banded(weight, run, stride, taps), stride=(stride, 1))
    return result.permute(0, 2, 3, 1).reshape(len(image), result.shape[2], -1, outputs)[:, :, :width]


def _banded(weight: Tensor, run: int, stride: int, taps: int) -> Tensor:
    """The kernel once for each pixel of a run, each `stride` further right than the one before."""
    if run == stride == 1:
        return weight
    outputs, _, height, size = weight.shape
    span = taps * run * stride
    # Rows that are cut shorter than they were laid down start later and later.
    copies = functional.pad(weight.permute(0, 2, 3, 1), (0, 0, 0, span + stride - size)).repeat(1, 1, run, 1)
    shifted = copies[:, :, : run * span].unflatten(2, (run, span)).movedim(2, 0)
    return shifted.reshape(run * outputs, height, taps, -1).permute(0, 3, 1, 2)


def _biased(pixels: Tensor, bias: Tensor | None) -> Tensor:
    return (pixels if bias is None else pixels + bias.to(pixels.dtype)).permute(0, 3, 1, 2)


class _Padded(torch.autograd.Function):
    """Replicate padding by a margin, and on the right up to a width. What is past the margin must not count.

    Autograd's own gradient would be a scatter, which is slow and adds up in no fixed order.
    """

    @staticmethod
    def forward(context: Any, pixels: Tensor, margin: int, padded_width: int) -> Tensor:
        height, width = pixels.shape[1:3]
        context.margin, context.sizes = margin, (height, width)
        rows = torch.arange(-margin, height + margin, device=pixels.device).clamp(0, height - 1)
        columns = torch.arange(-margin, padded_width - margin, device=pixels.device).clamp(0, width - 1)
        return pixels[:, rows[:, None], columns].contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        margin = context.margin
        for axis, size in enumerate(context.sizes, start=1):
            inner = gradient.narrow(axis, margin, size)
            if margin:
                inner = inner.clone()
                for edge, start in ((0, 0), (size - 1, margin + size)):
                    inner.select(axis, edge).add_(gradient.narrow(axis, start, margin).sum(axis))
            gradient = inner
        return gradient, None, None
