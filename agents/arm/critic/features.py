"""What the critic is told of a choice: the step of the task, and how the pose lies among the points.

No network computes these, so they stay true in replay while the networks learn. Each is divided by the
distance over which the critic generalises.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.scene import foreground_mask
from armkit.agents.common.view import View
from armkit.helpers.spaces import Action, ArmState

STAGE_SIZE, POSE_FEATURES = 13, 7
FEATURE_SIZE = STAGE_SIZE + POSE_FEATURES + 2
MOST_SKIPS = 2
"""Cloned poses that one action may leave out."""
_AROUND_POSE, _AROUND_HAND = 0.05, 0.04
"""Metres."""
_GOAL_PARTS = 3


class Features(NamedTuple):
    stage: Tensor
    """(..., STAGE_SIZE): the arm's state and the cloned action, which together tell the step of the task."""
    pose: Tensor
    edited: Tensor
    """(..., 1): from 0 for the cloned pose to 1 for an edit that would spoil a tight fit."""
    skips: Tensor
    """(..., 1): 1 if the cloned pose is left out."""

    @classmethod
    def of(cls, vector: Tensor) -> "Features":
        return cls(*vector.split([STAGE_SIZE, POSE_FEATURES, 1, 1], -1))


class Choice(NamedTuple):
    """What replay keeps of an action's making."""

    offset: Tensor
    """(..., 3): the metres that were taken from the cameras' points."""
    table_gap: Tensor
    """(..., 1): the metres by which the cameras showed the table above where it was in the demos."""
    is_wide: Tensor
    """(..., 1): 1 if its episode explored widely."""
    features: Tensor
    """(..., MOST_SKIPS + 1, FEATURE_SIZE): a row for each pose left out, one for the pose taken, then 0s."""

    @classmethod
    def of(cls, vector: Tensor) -> "Choice":
        offset, table_gap, is_wide, rows = vector.tensor_split([3, 4, 5], -1)
        return cls(offset, table_gap, is_wide, rows.unflatten(-1, (-1, FEATURE_SIZE)))

    def vector(self) -> Tensor:
        rows = functional.pad(self.features, (0, 0, 0, MOST_SKIPS + 1 - len(self.features)))
        return torch.cat([self.offset, self.table_gap, self.is_wide, rows.flatten()])


def describe(crop: View, looked_at: Tensor, cloned: Tensor, edits: Tensor) -> Tensor:
    """(K, FEATURE_SIZE) for one `cloned` action (8,), moved by each of the `edits` (K, 3)."""
    arm, action, table = ArmState.of(crop.low_dim[0]), Action.of(cloned), crop.table
    hand = arm.position if len(arm.position) else action.position
    points = crop.cloud[0, -3:].flatten(1).T
    weights = foreground_mask(crop.heights[0, -1].flatten()) * crop.valid[0, -1].flatten()
    move, frame = action.position - hand, heading_frame(action.quat_xyzw)
    stage = [
        3 * arm.gripper,
        3 * action.gripper,
        arm.fingers.mean(0, keepdim=True) / 0.01,
        (hand[2:] - table) / 0.1,
        (action.position[2:] - table) / 0.06,
        move[2:] / 0.07,
        move[:2].norm(dim=0, keepdim=True) / 0.08,
        (action.position - looked_at)[:2].norm(dim=0, keepdim=True).clamp(max=0.2) / 0.06,
        _centroid(points, weights, hand[None], _AROUND_HAND).norm(dim=1) / 0.04,
        table.new_zeros(1) if crop.memory is None else 2 * crop.memory[0, :1],
        table.new_zeros(_GOAL_PARTS) if crop.goal is None else _goal_summary(crop.goal[0]),
    ]
    positions = action.position + edits
    pose = [
        _centroid(points, weights, positions, _AROUND_POSE) @ frame / 0.03,
        (positions[:, 2:] - table) / 0.015,
        (edits @ frame)[:, :2] / 0.025,
        edits @ functional.normalize(move, dim=0)[:, None] / 0.04,
        (edits.norm(dim=1, keepdim=True) / 0.012).tanh(),
    ]
    return torch.cat([torch.cat(stage).expand(len(edits), -1), *pose, edits.new_zeros(len(edits), 1)], 1)


def skipping(features: Tensor) -> Tensor:
    """The same choices (..., FEATURE_SIZE), with the pose left out."""
    parts = Features.of(features)
    return torch.cat(parts._replace(skips=torch.ones_like(parts.skips)), -1)


def heading_frame(quat_xyzw: Tensor) -> Tensor:
    """(3, 3): upright axes, as columns, that turn with the gripper (4,)."""
    turn = functional.pad(rotations.heading_of(quat_xyzw[None])[:, None], (2, 0))
    return rotations.quaternion_to_matrix(rotations.rotation_vector_to_quaternion(turn))[0]


def _centroid(points: Tensor, weights: Tensor, places: Tensor, radius: float) -> Tensor:
    """The offsets (K, 3) from each place to the middle of the points near it; 0 where there are none."""
    offsets = points - places[:, None]
    near = weights * (offsets.square().sum(2) / (-2 * radius**2)).clamp(min=-30).exp()
    return (near[:, None] @ offsets)[:, 0] / (near.sum(1, keepdim=True) + 0.5)


def _goal_summary(goal: Tensor) -> Tensor:
    """A fixed projection, by which unlike goals are likely to lie far apart."""
    index = torch.arange(1, len(goal) * _GOAL_PARTS + 1, device=goal.device)
    signs = 2.0 * (index * index * index % 1009 % 2) - 1
    return 3 * functional.normalize(goal, dim=0) @ signs.view(-1, _GOAL_PARTS)
