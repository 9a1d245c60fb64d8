"""Where ARM looks: the pixel that the attention learns for an action, and what the actor sees there.

Several cameras are one tall image, so a pixel's row also says which camera it is in.
"""

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common import rotations
from armkit.agents.common.augmentation import Noise
from armkit.agents.common.inputs import View
from armkit.agents.common.scene import standing_out
from armkit.agents.protocol import AgentSpec, Batch

NOT_CHOSEN = -1
"""The stored row and column of a camera that the attention did not look through."""
_BELOW = 0.3
"""How much the height of an action above a point counts, since a gripper works from above its object."""
_BARE, _UNSEEN = 0.15, 10.0
"""Metres that are added to the distance of the bare table, and of a pixel that shows nothing in the scene."""
_HAND, _HELD = 0.12, 0.06
"""Metres that are added to that of the hand's own points, and of those around its closed fingers."""
_HAND_RADIUS, _HELD_RADIUS, _PAST_FINGERTIPS = 0.1, 0.12, 0.01
_LABEL_SPREAD, _CROP_SPREAD = 0.012, 0.02
"""Metres over which a point's share of the label, and its chance to be the crop's centre, fall by e."""
_CORE = 0.03
"""Metres from a crop's centre within which points are equally likely to be in it."""
_STRANGE = 0.15
"""Metres."""
_TABLE_THINNING = 60
_GOLDEN_RATIO = 0.618034


def best_pixel(q: Tensor) -> Tensor:
    """The (row, column) of the greatest value in each map (B, H, W)."""
    return _pixel_of(q.flatten(1).argmax(1), q.shape[2])


def strangeness(view: View, spec: AgentSpec) -> Tensor:
    """(B, H, W): by how much a point's log-odds fall for lying horizontally outside the action bounds.

    A goal may have a single demo. Its attention, which sees no depth, then takes the robot's elbow for the
    object in front of it. This settles such near ties, and a clear sight of the object outweighs it.
    """
    x, y = (
        values - values.clamp(spec.action_min[axis], spec.action_max[axis])
        for axis, values in enumerate(view.cloud[:, -3:-1].unbind(1))
    )
    return (x * x + y * y) / (2 * _STRANGE**2)


def stored_pixel(batch: Batch, spec: AgentSpec, view: View, action: Tensor, suffix: str = "") -> Tensor:
    """In the camera that was looked through. For a demo, in the one that shows most nearly the action."""
    pixels = [batch[f"{camera}_pixel_coord{suffix}"].long() for camera in spec.observation.cameras]
    if len(pixels) == 1:
        return pixels[0]
    row, column = torch.stack(pixels, 1).unbind(2)
    tops = spec.observation.image_shape[0] * torch.arange(len(pixels), device=row.device)
    index = (row.clamp(min=0) + tops) * view.rgb.shape[3] + column.clamp(min=0)
    gap = (view.at(index[:, None]).cloud[:, -3:, 0] - action[:, :3, None]).norm(dim=1)
    camera = gap.masked_fill(row == NOT_CHOSEN, torch.inf).argmin(1, keepdim=True)
    return _pixel_of(index.gather(1, camera)[:, 0], view.rgb.shape[3])


def remoteness(view: View, position: Tensor, bare: Tensor) -> Tensor:
    """Metres (B, H, W) from each point to an action's position. The least mark the object that it is for."""
    x, y, z = (view.cloud[:, -3:] - position[:, :, None, None]).unbind(1)
    z = functional.leaky_relu_(z, _BELOW)
    return (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().add_(bare[:, -1], alpha=_BARE)


def carried(view: View, hand: Tensor) -> Tensor:
    """Metres (B, H, W) that are added to the remoteness of what moves with a hand at the pose (B, 7).

    The hand is the nearest thing to a short move in mid-air, and says nothing of where that move leads.
    """
    offsets = view.cloud[:, -3:].flatten(2) - hand[:, :3, None]
    ahead = (rotations.quaternion_to_matrix(hand[:, 3:])[:, None, :, 2] @ offsets)[:, 0]
    x, y, z = offsets.unbind(1)
    square = (x * x).addcmul_(y, y).addcmul_(z, z)
    own = (ahead < _PAST_FINGERTIPS) & (square - ahead * ahead < _HAND_RADIUS**2)
    held = (square < _HELD_RADIUS**2) & (view.low_dim[:, :1] < 0.5)
    return torch.maximum(_HAND * own, _HELD * held).unflatten(1, view.cloud.shape[2:])


def object_target(remote: Tensor, seen: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    """A distribution over the pixels (B, H, W) of that object, and a pixel (B, 2) drawn from about there."""
    remote = remote.sub(seen, alpha=_UNSEEN).flatten(1)
    nearer = remote.amin(1, keepdim=True) - remote
    # Clamped, since a CPU is slow with the tiny numbers that the far points would give.
    label, chance = ((nearer / each).clamp_(min=-40).softmax(1) for each in (_LABEL_SPREAD, _CROP_SPREAD))
    drawn = torch.searchsorted(chance.cumsum(1), 0.5 + noise.uniform(0.499, len(remote), 1))[:, 0]
    return label.view_as(seen), _pixel_of(drawn.clamp(max=remote.shape[1] - 1), seen.shape[2])


def crop_at(view: View, pixel: Tensor, config: ArmConfig) -> View:
    """The window that `conv` and `point` networks see when the attention is on each (row, column)."""
    spans = view.around(pixel, config.crop_shape)
    if config.published_crop:
        wholes = view.rgb.shape[2:]
        spans = [
            (span * (whole - 1) / whole).round().long() for span, whole in zip(spans, wholes, strict=True)
        ]
    return view.take(*spans)


def points_around(view: View, pixel: Tensor, seen: Tensor, count: int, noise: Noise | None) -> View:
    """What `object` networks see: so many of the `seen` pixels as one row, with the given one first.

    They thin out with their distance in space, and on the table. So they show the object in detail and its
    surroundings roughly, whatever the cameras' number, places and resolution.
    """
    cloud = view.cloud[:, -3:].flatten(2)
    centre = pixel[:, :1] * view.rgb.shape[3] + pixel[:, 1:]
    x, y, z = (cloud - cloud.gather(2, centre[:, None].expand(-1, 3, 1))).unbind(1)
    thinning = standing_out(view.relief[:, -1].flatten(1)).mul_(-_TABLE_THINNING).add_(1 + _TABLE_THINNING)
    luck = (torch.arange(cloud.shape[2], device=cloud.device) * _GOLDEN_RATIO).frac_()
    luck = (luck + noise.fraction(1)).frac_() if noise else luck
    rank = (x * x).addcmul_(y, y).addcmul_(z, z).add_(_CORE**2).mul_(thinning).mul_(luck + 0.02)
    rank = rank.div_(seen.flatten(1)).scatter_(1, centre, -1.0)
    return view.at(rank.topk(min(count, rank.shape[1]), largest=False).indices[:, None])


def _pixel_of(index: Tensor, width: int) -> Tensor:
    return torch.stack([index // width, index % width], 1)
