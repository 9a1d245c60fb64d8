"""Augmentation that shows a stored view as it might look in another room.

It works on the images alone, so it serves a real robot's recordings as well.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common.augmentation import Noise
from armkit.agents.common.inputs import View
from armkit.agents.common.scene import FLAT

_MARK = 0.24
"""How far in some channel, of -1 to 1, a mark on the table is from the table's usual colour."""
_CLUTTER_PIECES = 2
_EDGE = 0.06
"""Metres between neighbouring pixels at the edge of an object, summed over the axes."""


def bare_table(view: View) -> Tensor:
    """The pixels (B, T, H, W) that are level with the table and of its usual colour, so not a mark on it."""
    flat = (view.relief.abs() < FLAT) & view.valid
    rgb = view.rgb.unflatten(1, (-1, 3))
    sampled = rgb[..., ::4, ::4].where(flat[:, :, None, ::4, ::4], torch.nan)
    usual = sampled.flatten(3).nanmedian(3).values.nan_to_num()
    return flat & ((rgb - usual[..., None, None]).abs().amax(2) < _MARK)


def restyle(view: View, bare: Tensor, noise: Noise) -> View:
    """Each sample, by chance, with another table, clutter on it, other light, and a worse depth sensor."""
    rgb, cloud = view.rgb.unflatten(1, (-1, 3)).add(1).mul_(0.5), view.cloud.unflatten(1, (-1, 3))
    bare = bare[:, :, None].float()
    rgb.lerp_(_tablecloth(rgb, noise), bare * _some(0.6, rgb, noise))
    lift = torch.zeros_like(bare)
    for _ in range(_CLUTTER_PIECES):
        bump = _bump(cloud, bare, noise) * _some(0.5, rgb, noise)
        rgb.lerp_(_colour(rgb, noise), bump.sign())
        lift = torch.maximum(lift, bump)
    rgb.mul_(torch.lerp(rgb.new_ones(()), _light(rgb, noise), _some(0.85, rgb, noise))).clamp_(max=1)

    rough = _some(0.5, rgb, noise)
    valid = view.valid[:, :, None] & (noise.fraction(*bare.shape) >= rough * _chance_of_holes(cloud, noise))
    # A sensor errs along its rays, whose direction a view does not tell.
    direction = functional.normalize(noise.normal(len(rgb), 1, 3, 1, 1), dim=2)
    cloud = torch.addcmul(cloud, noise.normal(*bare.shape), 0.005 * rough * direction)
    cloud[:, :, 2:] += lift
    rgb, cloud = rgb.mul_(2).sub_(1).flatten(1, 2), cloud.mul_(valid).flatten(1, 2)
    return replace(view, rgb=rgb, cloud=cloud, valid=valid[:, :, 0])


# The helpers of `restyle` take frames (B, T, 3, H, W), and what they give broadcasts to those.


def _some(share: float, frames: Tensor, noise: Noise) -> Tensor:
    return (noise.fraction(len(frames), 1, 1, 1, 1) < share).float()


def _colour(frames: Tensor, noise: Noise) -> Tensor:
    return noise.fraction(len(frames), 1, 3, 1, 1)


def _tablecloth(frames: Tensor, noise: Noise) -> Tensor:
    """One colour, or two in stripes or checks."""
    rows, columns = (torch.arange(size, device=frames.device) for size in frames.shape[3:])
    waves = noise.normal(2, len(frames), 1, 3, 1, 1) * noise.uniform(0.8, len(frames), 1, 1, 1, 1)
    stripes, across, blend = (waves[0] * rows[:, None] + waves[1] * columns).sin().split(1, 2)
    pattern = (4 * stripes * across.lerp(across.new_ones(()), _some(0.5, frames, noise)) + blend).sigmoid()
    return torch.lerp(_colour(frames, noise), _colour(frames, noise), pattern * _some(0.7, frames, noise))


def _bump(cloud: Tensor, bare: Tensor, noise: Noise) -> Tensor:
    """The height in metres of an oval thing that stands somewhere on the bare table."""
    count, places = len(cloud), bare[:, -1, 0, ::4, ::4].flatten(1)
    place = (places + noise.fraction(*places.shape)).argmax(1)[:, None, None]
    centre = cloud[:, -1, :2, ::4, ::4].flatten(2).take_along_dim(place, 2)[:, None, :, :, None]
    radii = 0.04 + noise.uniform(0.025, count, 1, 2, 1, 1)
    x, y = (cloud[:, :, :2] - centre).div_(radii).square_().split(1, 2)
    return (1 - x - y).clamp_(min=0).sqrt_().sqrt_() * bare * (0.04 + noise.uniform(0.02, count, 1, 1, 1, 1))


def _light(frames: Tensor, noise: Noise) -> Tensor:
    """A gain of 0.45 to 1.5, a tint of up to 20%, and at times patches of shade."""
    count, _, _, height, width = frames.shape
    gain = (noise.uniform(0.6, count, 1, 1, 1, 1) - 0.2).exp() * (1 + noise.uniform(0.2, count, 1, 3, 1, 1))
    patches = noise.uniform(0.3, count, 1, height // 3 + 1, width // 3 + 1) * _some(0.5, frames, noise)[:, 0]
    return gain * functional.interpolate(1 + patches, (height, width))[:, None]


def _chance_of_holes(cloud: Tensor, noise: Noise) -> Tensor:
    """Up to 10% anywhere, and up to 60% at an edge."""
    down = functional.pad(cloud.diff(dim=3).abs_().sum(2, keepdim=True), (0, 0, 1, 1))
    across = functional.pad(cloud.diff(dim=4).abs_().sum(2, keepdim=True), (1, 1))
    step = down[..., 1:, :].maximum(down[..., :-1, :]).maximum(across[..., 1:].maximum(across[..., :-1]))
    return (0.1 + 0.5 * (step > _EDGE)) * noise.fraction(len(cloud), 1, 1, 1, 1)
