"""Augmentation that turns a step of a success into the step after a miss.

The proprioception, the hand's points and the action change. So a policy learns to tell a miss by its fingers
and by where the gripper is, and nothing has to go wrong in practice for that.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common.event_memory import after_miss
from armkit.agents.common.noise import Noise
from armkit.agents.common.proprioception import closed_on_nothing
from armkit.agents.common.scene import sum_of_three
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View
from armkit.helpers.observation import FINGER_TRAVEL, ObservationSpec, empty_width
from armkit.helpers.spaces import Action, ArmState, Pose

_RESTART, _RETREAT = 0.5, 0.25
"""The chances that a first step is shown as a second try, and that an approach is shown as having missed."""
_FALLS_SHORT, _FURTHER = 0.15, 0.007
"""The chance that a last press is shown as made in vain, and the metres by which it then goes on."""
_SPREAD, _BESIDE = 0.04, 0.03
"""Metres: the usual size of a miss along each axis, and the least that counts as beside a target."""
_LEAST_APPROACH = 0.05
_JITTER = 0.006
_HAND_BEHIND, _HAND_RADIUS = 0.1, 0.12
"""Metres: the hand is what lies in a ball behind the fingertips."""


def with_misses(
    batch: Transitions, spec: ObservationSpec, noise: Noise, *, presses_on: bool = False
) -> Transitions:
    """Some first steps start near their target. Some grasps and last presses fail, and are taken back.

    With `presses_on`, others of those presses reach their pose without effect, and go a little further.
    """
    view, action, count = batch.view, batch.action, len(batch)
    arm, target = ArmState.of(view.low_dim), Action.of(action)
    first, ends_open = batch.step[:, None] == 0, target.opens[:, None]
    chance = noise.fraction(count, 1)
    # Where the fingers are not measured, closing on nothing reads just like holding something.
    has_fingers = spec.finger_range != ()
    closes = noise.fraction(count, 1) < 0.75 * has_fingers
    restarts, retreats = first & (chance < _RESTART), torch.zeros_like(first)
    in_vain = retreats
    if not spec.include_pose:
        restarts &= closes & ends_open
    else:
        offset = _SPREAD * noise.normal(count, 3) * (1 + (noise.fraction(count, 1) < 0.3))
        # Otherwise the gripper would be at its target already, or on its way on from there.
        restarts &= (closes & ends_open) | (offset[:, :2].norm(dim=1, keepdim=True) > _BESIDE)

        approach = arm.position - target.position
        grasps = arm.is_open[:, None] & has_fingers
        presses = (closed_on_nothing(arm, spec) > 0.5) & (batch.steps_to_success[:, None] == 1) & has_fingers
        approaches = ~first & ~ends_open & (grasps | presses)
        approaches &= approach.norm(dim=1, keepdim=True) > _LEAST_APPROACH
        retreats = approaches & (chance < _RETREAT)
        in_vain = approaches & presses & ~retreats & (chance < _RETREAT + _FALLS_SHORT * presses_on)
        sideways = functional.normalize(approach.cross(offset, dim=1), dim=1)
        beside = sideways * (_BESIDE - _JITTER + _SPREAD * noise.fraction(count, 1)) + offset / 4

        across, up = offset.split([2, 1], 1)
        offset = torch.cat([across, 2 * up - 0.02], 1).where(restarts, offset.where(grasps, beside))
        turned = functional.normalize(target.quat_xyzw + 0.1 * noise.normal(count, 4), dim=1)
        jittered = arm.position + _JITTER * noise.normal(count, 3)
        position = (target.position + offset).where(restarts | retreats, jittered)
        position = (target.position + (jittered - arm.position) / 2).where(in_vain, position)
        shift = (position - arm.position) * approaches

        further = target._replace(position=target.position - _FURTHER * functional.normalize(approach, dim=1))
        action = torch.cat(further, 1).where(in_vain, action)
        action = torch.cat(Action(arm.position, arm.quat_xyzw, arm.gripper), 1).where(retreats, action)
        view = with_hand_moved(view, batch, shift)
        if view.memory is not None:
            # Other steps are shown as the second try, back from a miss beside their target.
            missed = restarts | retreats
            returned = (chance > 1 - _RETREAT) & (approach.norm(dim=1, keepdim=True) > _LEAST_APPROACH)
            origin = arm.position.where(missed, target.position + beside) - position
            view = replace(view, memory=after_miss(view.memory, missed, returned, origin))
        batch = replace(batch, hand=torch.cat(Pose(arm.position + shift, arm.quat_xyzw), 1))
        arm = arm._replace(position=position, quat_xyzw=turned.where(restarts | retreats, arm.quat_xyzw))
    shut = (restarts & closes) | retreats
    # How far a gripper with a `finger_range` closes past its demos' grasp is not known.
    empty = empty_width(spec) - noise.fraction(count, 1) * FINGER_TRAVEL * bool(spec.finger_range)
    arm = arm._replace(gripper=arm.gripper * ~shut, fingers=empty.where(shut, arm.fingers))
    # The stored reward and next state do not belong to an action that was replaced.
    td_weight = batch.td_weight * ~(retreats | in_vain)[:, 0]
    return replace(batch, view=replace(view, low_dim=torch.cat(arm, 1)), action=action, td_weight=td_weight)


def with_hand_moved(view: View, stored: Transitions, shift: Tensor) -> View:
    """A view of `stored` with the hand's points shifted. Otherwise they would show where a retreat leads."""
    fingertips = ArmState.of(stored.view.low_dim).position
    hand = fingertips + _HAND_BEHIND * functional.normalize(
        fingertips - Action.of(stored.action).position, dim=1
    )
    frames = view.cloud.unflatten(1, (-1, 3))
    hand, shift = hand[:, None, :, None, None], shift[:, None, :, None, None]
    inside = sum_of_three((frames - hand).square_(), 2).lt_(_HAND_RADIUS**2).mul_(view.valid[:, :, None])
    return replace(view, cloud=frames.addcmul(inside, shift).flatten(1, 2))
