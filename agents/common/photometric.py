"""Photometric augmentation: a stored view as it might look in another room, through another sensor.

It works on the images alone, so it serves a real robot's recordings as well.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common.noise import Noise
from armkit.agents.common.scene import sum_of_three
from armkit.agents.common.view import View

_CLUTTER_PIECES = 2
_EDGE = 0.08
"""Metres between diagonal neighbours at the edge of an object, summed over the axes."""


def randomise_appearance(view: View, noise: Noise) -> View:
    """Each sample, by chance, with another table, clutter on it, other light, and a worse depth sensor.

    For speed, per-pixel noise is drawn once for the batch. Only its colours and strength vary by sample.
    """
    rgb, cloud = (image.unflatten(1, (-1, 3)) for image in (view.rgb, view.cloud))
    count, _, _, height, width = rgb.shape
    bare = view.bare_table[:, :, None]
    recoloured, patterned, lit, shaded, rough, *cluttered = (
        noise.fraction(5 + _CLUTTER_PIECES, count, 1, 1, 1, 1)
    ).unbind()
    plain, dye, *colours = noise.uniform(1, 2 + _CLUTTER_PIECES, count, 1, 3, 1, 1)

    cloth = (patterned.lt_(0.7) * (dye - plain) * _pattern(height, width, noise)).add_(plain)
    rgb, lift = rgb.lerp(cloth, bare * recoloured.lt_(0.6)), torch.zeros_like(bare)
    for colour, chance in zip(colours, cluttered, strict=True):
        bump = _bump(cloud, bare, chance.lt_(0.5), noise)
        rgb.lerp_(colour, bump.sign())
        lift = torch.maximum(lift, bump)
    gain, shade = _light(count, height, width, noise)
    rgb.add_(1).mul_(gain.mul_(lit.lt_(0.85)).exp_()).mul_((shade * lit * shaded.lt_(0.5)).add_(1))

    chance = _chance_of_holes(cloud).mul_(rough.lt_(0.5) * noise.fraction(count, 1, 1, 1, 1))
    valid = chance.le_(noise.fraction(*bare.shape[1:])).mul_(view.valid[:, :, None])
    # A sensor errs along its rays, whose direction a view does not tell.
    direction = functional.normalize(noise.normal(count, 1, 3, 1, 1), dim=2)
    cloud = torch.addcmul(cloud, noise.normal(*bare.shape[1:]), 0.005 * rough * direction)
    cloud[:, :, 2:].add_(lift)
    rgb, cloud = rgb.sub_(1).clamp_(max=1).flatten(1, 2), cloud.mul_(valid).flatten(1, 2)
    return replace(view, rgb=rgb, cloud=cloud, valid=valid[:, :, 0].bool())


# What the helpers of `randomise_appearance` give broadcasts to frames (B, T, 3, H, W).


def _pattern(height: int, width: int, noise: Noise) -> Tensor:
    """Stripes or checks, from 0 to 1."""
    down, across = noise.normal(2, 3, 1, 1) * noise.uniform(0.8, 1)
    rows, columns = (torch.arange(size, device=down.device) for size in (height, width))
    stripes, crossing, blend = (down * rows[:, None] + across * columns).sin_()
    return (4 * stripes * crossing.where(noise.fraction(1) < 0.5, 1) + blend).sigmoid_()


def _bump(cloud: Tensor, bare: Tensor, present: Tensor, noise: Noise) -> Tensor:
    """The height in metres of an oval thing that stands somewhere on the bare table."""
    count, places = len(cloud), bare[:, -1, 0, ::4, ::4].flatten(1)
    place = (places + noise.fraction(*places.shape)).argmax(1)[:, None, None]
    centre = cloud[:, -1, :2, ::4, ::4].flatten(2).take_along_dim(place, 2)[:, None, :, :, None]
    radii, height = noise.uniform(1, count, 1, 3, 1, 1).split([2, 1], 2)
    x, y = (cloud[:, :, :2] - centre).mul_(1 / (0.04 + 0.025 * radii)).split(1, 2)
    dome = (x * x).addcmul_(y, y).clamp_(max=1).square_().square_().neg_().add_(1)
    return dome.mul_(bare).mul_(present * (0.04 + 0.02 * height))


def _light(count: int, height: int, width: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """The logarithm of a gain of 0.45 to 1.5 with a tint of up to 20%; and patches of shade of up to 30%."""
    gain = noise.uniform(0.6, count, 1, 1, 1, 1) - 0.2 + noise.uniform(0.2, count, 1, 3, 1, 1).log1p_()
    patches = noise.uniform(0.3, 1, 1, height // 3 + 1, width // 3 + 1)
    return gain, functional.interpolate(patches, (height, width))


def _chance_of_holes(cloud: Tensor) -> Tensor:
    """10% anywhere, and 60% at an edge."""
    step = sum_of_three((cloud[..., 1:, 1:] - cloud[..., :-1, :-1]).abs_(), 2)
    step = functional.pad(step, (1, 1, 1, 1))
    return step[..., 1:, 1:].maximum(step[..., :-1, :-1]).gt_(_EDGE).mul_(0.5).add_(0.1)
