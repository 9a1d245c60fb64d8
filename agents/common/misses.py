"""Augmentation that turns a step of a success into the step after a miss.

The proprioception, the hand's points and the action change. So a policy learns to tell a miss by its fingers
and by where the gripper is, and nothing has to go wrong in practice for that.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common.augmentation import Noise
from armkit.agents.common.inputs import View, actions_taken, emptiness
from armkit.agents.common.scene import sum_of_three
from armkit.agents.protocol import Batch
from armkit.helpers.observation import FINGER_TRAVEL, ObservationSpec, empty_width

_BEGIN_AGAIN, _GO_BACK = 0.5, 0.25
"""The shares of the steps that can be turned into each of those."""
_SPREAD, _BESIDE = 0.04, 0.03
"""Metres: the usual size of a miss along each axis, and the least that counts as beside a target."""
_LEAST_APPROACH = 0.05
_JITTER = 0.006
_HAND_BEHIND, _HAND_RADIUS = 0.1, 0.12
"""Metres: the hand is what lies in a ball behind the fingertips."""


class Missed(NamedTuple):
    view: View
    action: Tensor
    undone: Tensor
    """(B,): where the action was replaced, so that its reward and next state no longer belong to it."""
    hand_shift: Tensor
    """(B, 3): how far the hand's points were moved."""


def with_misses(batch: Batch, view: View, spec: ObservationSpec, noise: Noise) -> Missed:
    """Some first steps start near their target. Some grasps and last presses fail, and are taken back."""
    low_dim, cloud = view.low_dim, view.cloud
    is_open, pose, fingers, time = low_dim.tensor_split([1, -3, -1], dim=1)
    action, count = batch["action"].float(), len(low_dim)
    first = actions_taken(batch["low_dim_state"], spec)[:, None] == 0
    chance, ends_open = noise.fraction(count, 1), action[:, 7:] > 0.5
    # Where the fingers are not measured, closing on nothing reads just like holding something.
    feels = spec.finger_range != ()
    closes = noise.fraction(count, 1) < 0.75 * feels
    again, back = first & (chance < _BEGIN_AGAIN), torch.zeros_like(first)
    shift = torch.zeros_like(action[:, :3])
    if not spec.include_pose:
        again &= closes & ends_open
    else:
        offset = _SPREAD * noise.normal(count, 3) * (1 + (noise.fraction(count, 1) < 0.3))
        # Otherwise the gripper would be at its target already, or on its way on from there.
        again &= (closes & ends_open) | (offset[:, :2].norm(dim=1, keepdim=True) > _BESIDE)

        approach = pose[:, :3] - action[:, :3]
        grasps = (is_open > 0.5) & feels
        presses = (emptiness(low_dim, spec) > 0.5) & (batch["steps_to_success"][:, None] == 1) & feels
        nears = ~first & ~ends_open & (grasps | presses)
        nears &= approach.norm(dim=1, keepdim=True) > _LEAST_APPROACH
        back = nears & (chance < _GO_BACK)
        sideways = functional.normalize(approach.cross(offset, dim=1), dim=1)
        beside = sideways * (_BESIDE - _JITTER + _SPREAD * noise.fraction(count, 1)) + offset / 4

        across, up = offset.split([2, 1], 1)
        offset = torch.cat([across, 2 * up - 0.02], 1).where(again, offset.where(grasps, beside))
        turned = functional.normalize(action[:, 3:7] + 0.1 * noise.normal(count, 4), dim=1)
        missed = torch.cat([action[:, :3] + offset, turned], 1)
        action = torch.cat([pose, is_open], 1).where(back, action)
        hand, tip = pose[:, :3] + _HAND_BEHIND * functional.normalize(approach, dim=1), pose[:, :3]
        pose = missed.where(again | back, pose + functional.pad(_JITTER * noise.normal(count, 3), (0, 4)))
        shift = (pose[:, :3] - tip) * nears
        cloud = _with_hand_moved(view, hand, shift)
    shut = (again & closes) | back
    # How far a gripper with a `finger_range` closes past its demos' grasp is not known.
    empty = empty_width(spec) - noise.fraction(count, 1) * FINGER_TRAVEL * bool(spec.finger_range)
    low_dim = torch.cat([is_open * ~shut, pose, empty.where(shut, fingers), time], 1)
    return Missed(replace(view, cloud=cloud, low_dim=low_dim), action, back[:, 0], shift)


def _with_hand_moved(view: View, hand: Tensor, shift: Tensor) -> Tensor:
    """Left where it was, it would show the way back, and after a real miss a policy would stay beside it."""
    frames = view.cloud.unflatten(1, (-1, 3))
    hand, shift = hand[:, None, :, None, None], shift[:, None, :, None, None]
    inside = sum_of_three((frames - hand).square_(), 2).lt_(_HAND_RADIUS**2).mul_(view.valid[:, :, None])
    return frames.addcmul(inside, shift).flatten(1, 2)
