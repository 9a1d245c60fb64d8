"""Cheaper ways to the same result as a replicate-padded `ConvBlock` gives on certain inputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.blocks import ConvBlock, channels_last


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
