"""What the hand holds, told from the points alone, and an augmentation that moves it.

In a demo, a held part hovers exactly above its place. An actor would learn to go down from wherever the part
is, and never correct a small error. So the part is shown a little off, with the same action.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.noise import Noise
from armkit.agents.common.proprioception import closed_on_nothing
from armkit.agents.common.scene import foreground_mask
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import Action, ArmState, Pose

_RADIUS = 0.12
"""Metres from the hand's axis within which the hand and its load lie."""
_SLICE, _SLICES = 0.01, 20
_LOAD = 0.04
"""Metres that a load is taken to reach past the fingertips, where nothing shows its end."""
_SHIFT, _TURN = 0.005, 0.06
"""The standard deviations of the move, in metres and radians."""


def from_hand(points: Tensor, hand: Pose | ArmState) -> tuple[Tensor, Tensor]:
    """How far points (B, 3, N) lie ahead of the fingertips, and their squared distance from them."""
    offsets = points - hand.position[:, :, None]
    ahead = (rotations.quaternion_to_matrix(hand.quat_xyzw)[:, None, :, 2] @ offsets)[:, 0]
    x, y, z = offsets.unbind(1)
    return ahead, (x * x).addcmul_(y, y).addcmul_(z, z)


def holds(arm: ArmState, spec: ObservationSpec) -> Tensor:
    """(B, 1): whether the fingers have closed on something."""
    return ~arm.is_open[:, None] & (closed_on_nothing(arm, spec) < 0.5)


def with_load_moved(
    crop: View, window: View, stored: Transitions, spec: ObservationSpec, noise: Noise
) -> View:
    """The crop with the hand and its load shifted, turned, and lowered part of the way to what lies ahead.

    The load ends at the first empty slice ahead of the fingertips in the `window`. A load that touches
    something has no such end, and is left alone.
    """
    arm, count = ArmState.of(stored.view.low_dim), len(stored)
    end, clearance = _gap(window, arm)
    moves = holds(arm, spec) & (clearance > 0)
    advance = from_hand(Action.of(stored.action).position[:, :, None], arm)[0]
    lowered = torch.minimum(clearance + _SLICE, advance / 2).clamp(min=0) * noise.fraction(count, 1)
    axis = rotations.quaternion_to_matrix(arm.quat_xyzw)[:, :, 2]
    shift = functional.pad(_SHIFT * noise.normal(count, 2), (0, 1)) + lowered * axis
    turn = rotations.rotation_vector_to_quaternion(_TURN * noise.normal(count, 1) * axis)

    points = crop.cloud.unflatten(1, (-1, 3)).transpose(1, 2).flatten(2)
    ahead, square = from_hand(points, arm)
    carried = (
        moves & (ahead < end + _SLICE / 2) & (square - ahead * ahead < _RADIUS**2) & crop.valid.flatten(1)
    )
    centre = arm.position[:, :, None]
    moved = rotations.quaternion_to_matrix(turn) @ (points - centre) + centre + shift[:, :, None]
    cloud = moved.where(carried[:, None], points).unflatten(2, (crop.valid.shape[1], -1)).transpose(1, 2)
    arm = arm._replace(position=arm.position + shift, quat_xyzw=rotations.multiply(turn, arm.quat_xyzw))
    low_dim = torch.cat(arm, 1).where(moves, crop.low_dim)
    return replace(crop, cloud=cloud.reshape(crop.cloud.shape), low_dim=low_dim)


def _gap(window: View, arm: ArmState) -> tuple[Tensor, Tensor]:
    """Metres (B, 1) from the fingertips to the first empty slice ahead, and how far that gap reaches."""
    ahead, square = from_hand(window.cloud[:, -3:].flatten(2), arm)
    counted = (square - ahead * ahead < _RADIUS**2) & (ahead >= 0) & window.valid[:, -1].flatten(1)
    slices = (ahead / _SLICE).long().clamp(0, _SLICES)
    filled = ahead.new_zeros(len(ahead), _SLICES + 1).scatter_add_(1, slices, counted.float())[:, :-1] > 0
    past_load = (~filled).cumsum(1) > 0
    past_gap = (filled & past_load).cumsum(1) > 0
    # Behind a load that stands on a surface, all is hidden, which looks like a gap without an end.
    clearance = (past_load & ~past_gap).sum(1, keepdim=True) * past_gap[:, -1:]
    return _SLICE * (~past_load).sum(1, keepdim=True), _SLICE * clearance


def after_move(view: View, action: Tensor, spec: ObservationSpec) -> View:
    """The view as it would be if the hand and any load had gone to the action's pose. No point is turned."""
    arm, target = ArmState.of(view.low_dim), Action.of(action)
    points = view.cloud.flatten(2)
    ahead, square = from_hand(points, arm)
    reach = _SLICE + _LOAD * holds(arm, spec)
    carried = (ahead < reach) & (square - ahead * ahead < _RADIUS**2) & view.valid.flatten(1)
    carried = carried & (foreground_mask(view.heights).flatten(1) > 0)
    cloud = points + carried[:, None] * (target.position - arm.position)[:, :, None]
    low_dim = torch.cat(arm._replace(position=target.position, quat_xyzw=target.quat_xyzw), 1)
    return replace(view, cloud=cloud.view_as(view.cloud), low_dim=low_dim)
