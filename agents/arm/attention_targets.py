"""The pixel that the attention learns to pick for an action.

Several cameras are one tall image, so a pixel's row also says which camera it is in.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.held import from_hand, holds
from armkit.agents.arm.policy import NOT_CHOSEN, pixel_of
from armkit.agents.common.noise import Noise
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import Action, ArmState, Pose

_BELOW = 0.3
"""How much the height of an action above a point counts, since a gripper works from above its object."""
_BARE, _UNSEEN = 0.15, 10.0
"""Metres that are added to the distance of the bare table, and of a pixel that shows nothing in the scene."""
_BARE_BESIDE_MARKS, _CARRIED = 0.5, 0.3
"""The same for an attention that sees marks: for the bare table, and for what moves with the hand."""
_HAND, _HELD = 0.12, 0.06
"""Metres that are added to that of the hand's own points, and of those around its closed fingers."""
_HAND_RADIUS, _HELD_RADIUS, _PAST_FINGERTIPS = 0.1, 0.12, 0.01
_LABEL_SPREAD, _CROP_SPREAD = 0.012, 0.02
"""Metres over which a point's weight in the label, and its chance to be the crop's centre, fall by e."""


def stored_pixel(batch: Batch, spec: AgentSpec, view: View, action: Tensor, suffix: str = "") -> Tensor:
    """In the camera that was looked through. For a demo, in the one that shows most nearly the action."""
    pixels = [batch[f"{camera}_pixel_coord{suffix}"].long() for camera in spec.observation.cameras]
    if len(pixels) == 1:
        return pixels[0]
    row, column = torch.stack(pixels, 1).unbind(2)
    tops = spec.observation.image_shape[0] * torch.arange(len(pixels), device=row.device)
    index = (row.clamp(min=0) + tops) * view.rgb.shape[3] + column.clamp(min=0)
    gap = (view.at(index[:, None]).cloud[:, -3:, 0] - Action.of(action).position[:, :, None]).norm(dim=1)
    camera = gap.masked_fill(row == NOT_CHOSEN, torch.inf).argmin(1, keepdim=True)
    return pixel_of(index.gather(1, camera)[:, 0], view.rgb.shape[3])


def with_object_target(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Labels the pixels of the object that each action is nearest, and makes one of them the target."""
    clean = batch.clean_view or batch.view
    target = Action.of(batch.action).position
    distance = target_distance(clean, target, _BARE_BESIDE_MARKS if config.sees_marks else _BARE)
    if spec.observation.include_pose and config.sees_marks:
        distance += carried_penalty(clean, batch.hand, target, spec.observation)
    if spec.observation.include_pose and spec.follows_path:
        distance += hand_penalty(clean, batch.hand)
    seen = batch.view.inside(spec.scene_bounds)[:, -1]
    label, pixel = object_target(distance, seen, noise)
    # A step that is not cloned teaches only values, so it keeps the pixel that was really chosen.
    samples = torch.arange(len(seen), device=seen.device)
    keeps = (batch.cloning_weight == 0) & (seen[samples, *batch.pixel.T] > 0)
    return replace(batch, pixel_label=label, pixel=batch.pixel.where(keeps[:, None], pixel), clean_view=None)


def target_distance(view: View, position: Tensor, bare: float) -> Tensor:
    """Metres (B, H, W) from each point to an action's position. Its object's points have the least."""
    x, y, z = (view.cloud[:, -3:] - position[:, :, None, None]).unbind(1)
    z = functional.leaky_relu_(z, _BELOW)
    return (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().add_(view.bare_table[:, -1], alpha=bare)


def hand_penalty(view: View, hand: Tensor | None) -> Tensor:
    """Metres (B, H, W) to add to the distance of the hand and of what it holds.

    The hand is the nearest thing to a short move in mid-air, and says nothing of where that move leads.
    """
    ahead, square = from_hand(view.cloud[:, -3:].flatten(2), _hand_seen(view, hand))
    own = (ahead < _PAST_FINGERTIPS) & (square - ahead * ahead < _HAND_RADIUS**2)
    held = (square < _HELD_RADIUS**2) & ~ArmState.of(view.low_dim).is_open[:, None]
    return torch.maximum(_HAND * own, _HELD * held).unflatten(1, view.cloud.shape[2:])


def carried_penalty(view: View, hand: Tensor | None, target: Tensor, spec: ObservationSpec) -> Tensor:
    """Metres (B, H, W) to add to the distance of what moves with the hand, and so shows no place to go.

    When the hand backs away to the `target`, what it holds is spared, since a lift has no other object. If it
    carries that back at a slant, all is spared, since the place that it goes to may lie beside the wrist.
    """
    ahead, square = from_hand(view.cloud[:, -3:].flatten(2), _hand_seen(view, hand))
    aside = square - ahead * ahead
    advance, reach = from_hand(target[:, :, None], _hand_seen(view, hand))
    arm, backs_away = ArmState.of(view.low_dim), advance < -0.02
    slants = holds(arm, spec) & backs_away & (reach - advance * advance > 0.025**2)
    own = (ahead < -0.03) & (aside < 0.12**2) & ~slants
    held = (ahead < 0.03) & (aside < 0.06**2) & ~(arm.is_open[:, None] | backs_away)
    return _CARRIED * (own | held).unflatten(1, view.cloud.shape[2:])


def _hand_seen(view: View, hand: Tensor | None) -> Pose | ArmState:
    return ArmState.of(view.low_dim) if hand is None else Pose.of(hand)


def object_target(distance: Tensor, seen: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    """A distribution over the pixels (B, H, W) of the nearest object, and one pixel (B, 2) drawn near it."""
    distance = distance.sub(seen, alpha=_UNSEEN).flatten(1)
    nearer = distance.amin(1, keepdim=True) - distance
    # Clamped, since a CPU is slow with the tiny numbers that the far points would give.
    label, chance = ((nearer / each).clamp_(min=-40).softmax(1) for each in (_LABEL_SPREAD, _CROP_SPREAD))
    drawn = torch.searchsorted(chance.cumsum(1), 0.5 + noise.uniform(0.499, len(distance), 1))[:, 0]
    return label.view_as(seen), pixel_of(drawn.clamp(max=distance.shape[1] - 1), seen.shape[2])
