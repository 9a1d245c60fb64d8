"""The encoder, actors and critics that take a crop as a set of points, with no world position.

From a few demos, a pose relative to the points carries over to new scenes; world coordinates do not.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common import rotations
from armkit.agents.common.blocks import DenseBlock
from armkit.agents.common.config import Activation
from armkit.agents.common.outputs import ENSEMBLE_SIZE, Values
from armkit.agents.common.proprioception import Proprioception
from armkit.agents.common.scene import foreground_mask, height_range, normalised_colours
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import Action, ArmState

FINE = 0.05
"""Metres that count as 1 near a pose."""
_REACH = 4.0
"""Scaled offsets are clamped to this, so that the far background cannot dominate."""
_NEAR = 0.065
"""Metres past the nearest point at which others fade out."""
OBJECT = 0.085
"""Metres from where an `object` actor looks at which points fade out."""
_ABSENT = -1e4
"""Added to a hole's features and votes, so that pooling and softmax pass it over."""
QUIET = 0.1
"""Outputs start small: values near 0, and poses near the anchor with the gripper down."""
GAUSSIAN_SIZE = 6
LANDMARKS = 8


class Points(NamedTuple):
    position: Tensor
    """(B, N, 3) in world metres."""
    appearance: Tensor
    """(B, N, L): colour, for `object` networks the height above the table, and the age of the frame."""
    absent: Tensor
    """(B, N, 1): 0 for a point, very negative for a hole."""
    state: Tensor
    """(B, S): proprioception, and any goal."""
    gripper: Tensor
    """(B, 1, 3) in world metres, if the proprioception has it."""


def proprioception(config: ArmConfig, spec: AgentSpec) -> Proprioception:
    return Proprioception(spec.observation, config.sees_points, config.include_time)


def appearance_size(config: ArmConfig) -> int:
    return 6 if config.sees_points else 4


class PointEncoder(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self._state, self._dims_table = proprioception(config, spec), not config.zooms

    def forward(self, crop: View) -> Points:
        frames = crop.valid.shape[1]
        age = torch.arange(frames - 1, -1, -1, device=crop.rgb.device)[:, None, None].expand_as(crop.valid)
        rgb, others = crop.rgb, [age]
        if self._state.relative:
            heights = crop.heights
            foreground = foreground_mask(heights)
            height = (heights / 0.1).clamp(-3, 3 * height_range(self._state.spec))
            rgb = normalised_colours(rgb, foreground if self._dims_table else torch.ones_like(foreground))
            others = [foreground, height, age]
        position, colour = (
            image.flatten(2).unflatten(1, (-1, 3)).mT.flatten(1, 2) for image in (crop.cloud, rgb)
        )
        appearance = torch.cat([colour, *(each.flatten(1)[:, :, None] for each in others)], 2)
        absent = ~crop.valid.flatten(1)[:, :, None] * _ABSENT
        return Points(
            position, appearance, absent, self._state(crop), ArmState.of(crop.low_dim).position[:, None]
        )


class PointLayer(nn.Module):
    """The same two dense layers on each point, the second also given one vector about the whole set."""

    def __init__(self, inputs: int, context: int, width: int, activation: Activation) -> None:
        super().__init__()
        self.first = DenseBlock(inputs, width, activation)
        self.context = DenseBlock(context, width)
        self.second = DenseBlock(width, width, activation)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        return self.second(self.first(features) + self.context(context)[:, None])


def pool(features: Tensor, points: Points) -> Tensor:
    return (features + points.absent).max(1).values.clamp(min=-_REACH)


def nearest(points: Points, place: Tensor) -> Points:
    """The points with all faded out but those nearest the place (B, 1, 3).

    The background and the crop's outline show where the camera is. From them an actor would read the turn
    that augmentation made, and a critic how hard the scene is, and neither would look at the object.
    """
    distance = (points.position - place.detach()).norm(dim=2, keepdim=True) - points.absent
    beyond = distance - distance.amin(1, keepdim=True)
    absent = points.absent - (beyond / _NEAR).clamp(max=10.0) ** 4
    return _faded(points, absent)


def _faded(points: Points, absent: Tensor) -> Points:
    # Torch 2.6 cannot compile `_replace`.
    return Points(points.position, points.appearance, absent, points.state, points.gripper)


def length(vectors: Tensor) -> Tensor:
    """(B, N, 1). `norm` is slow along so short an axis."""
    return (vectors.square() @ vectors.new_ones(vectors.shape[2], 1)).sqrt()


def scaled(offset: Tensor, unit: float) -> Tensor:
    return functional.hardtanh(offset / unit, -_REACH, _REACH)


class PointCritic(nn.Module):
    """Values a pose by how the points lie in that pose's own frame."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width, context = config.pose_width, proprioception(config, spec).size + 1
        self.bodies = nn.ModuleList(
            PointLayer(3 + appearance_size(config), context, width, config.activation)
            for _ in range(ENSEMBLE_SIZE)
        )
        self.heads = nn.ModuleList(
            nn.Sequential(
                DenseBlock(width + context + 3, 2 * width, config.activation, layer_norm=True),
                DenseBlock(2 * width, 1, gain=QUIET),
            )
            for _ in range(ENSEMBLE_SIZE)
        )

    def forward(self, points: Points, action: Tensor) -> Values:
        position, quat_xyzw, gripper = Action.of(action)
        frame = rotations.quaternion_to_matrix(quat_xyzw)
        features = torch.cat(
            [scaled((points.position - position[:, None]) @ frame, FINE), points.appearance], 2
        )
        context, up = torch.cat([points.state, gripper], 1), frame[:, 2]
        near = nearest(points, position[:, None])
        values = [
            head(torch.cat([pool(body(features, context), near), context, up], 1))
            for body, head in zip(self.bodies, self.heads, strict=True)
        ]
        return Values(torch.stack(values, 1).float())


@dataclass(frozen=True)
class PoseGaussian:
    """Gaussian in position and in a small turn from the mean rotation; Bernoulli in the gripper.

    Log-probabilities are those of the pose, in units of `base_std`.
    """

    position: Tensor
    frame: Tensor
    """(B, 3, 3): the mean rotation."""
    gripper_logit: Tensor
    spread: Tensor
    """Squashed, it is the logarithm of the standard deviation."""
    base_std: Tensor

    def mode(self) -> Tensor:
        quaternion = rotations.matrix_to_quaternion(self.frame)
        return torch.cat(Action(self.position, quaternion, self.gripper_logit[:, None] > 0), 1)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        pose_noise, log_std = noise[:, :GAUSSIAN_SIZE], self.spread.tanh()
        shift, turn = (pose_noise * log_std.exp() * self.base_std).chunk(2, 1)
        mean = rotations.matrix_to_quaternion(self.frame)
        quaternion = rotations.multiply(mean, rotations.rotation_vector_to_quaternion(turn))
        chance = self.gripper_logit[:, None].sigmoid()
        # The critics know only 0 and 1, so they get a draw, and its gradient goes straight to the chance.
        gripper = (torch.special.ndtr(Action.of(noise).gripper) < chance) + (chance - chance.detach())
        log_prob = (-pose_noise.square() / 2 - log_std - math.log(2 * math.pi) / 2).sum(1)
        return torch.cat(Action(self.position + shift, quaternion, gripper), 1), log_prob

    def radians_from(self, quat_xyzw: Tensor) -> Tensor:
        return rotations.angle_between_matrices(self.frame, rotations.quaternion_to_matrix(quat_xyzw))


class GaussianActor(nn.Module):
    """An actor that gives a `PoseGaussian`."""

    target_entropy = GAUSSIAN_SIZE * math.log(2 * math.pi * math.e) / 2

    def __init__(self, config: ArmConfig) -> None:
        super().__init__()
        std = torch.tensor([config.position_noise, config.rotation_noise]).repeat_interleave(3)
        self.base_std = nn.Buffer(std, persistent=False)


class AnchoredActor(GaussianActor):
    """Points vote for an anchor among themselves; a second pass, centred there, gives the pose."""

    def __init__(self, config: ArmConfig) -> None:
        super().__init__(config)
        self.gripper_down = nn.Buffer(torch.tensor([0.0, 0, -1, -1, 0, 0]), persistent=False)

    def poses(self, anchor: Tensor, output: Tensor, *, turns_offset: bool) -> PoseGaussian:
        offset, axes, gripper, spread = output.split([3, 6, 1, GAUSSIAN_SIZE], 1)
        frame = rotations.axes_to_matrix(self.gripper_down + axes)
        if turns_offset:
            offset = (frame * offset[:, None]).sum(2)
        position = anchor.squeeze(1).add(offset, alpha=FINE)
        return PoseGaussian(position, frame, 4 * gripper.squeeze(1), spread, self.base_std)


class ObjectActor(AnchoredActor):
    """For the points around an object, the first being the one looked at.

    Its offset from the anchor is along the axes of the pose that it gives. That is the same offset however
    the object is turned, so only the turn is left to be read from the points.
    """

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config)
        width, activation, appearance = config.pose_width, config.activation, appearance_size(config)
        state, self._has_pose = proprioception(config, spec).size, spec.observation.include_pose
        self._frames = spec.observation.timesteps
        self.coarse = PointLayer(3 + appearance + 1 + 2 * self._has_pose, state, width, activation)
        self.vote = DenseBlock(width, 1, gain=QUIET)
        self.fine = PointLayer(3 + appearance + 3, state, width, activation)
        self.landmark_votes = DenseBlock(width, LANDMARKS)
        summary = 2 * width + 5 * LANDMARKS + state + 5 * self._has_pose
        self.head = nn.Sequential(
            DenseBlock(summary, 4 * width, activation, layer_norm=True),
            DenseBlock(4 * width, 4 * width, activation),
        )
        self.output = DenseBlock(4 * width, 3 + 6 + 1 + GAUSSIAN_SIZE, gain=QUIET)

    def forward(self, points: Points) -> PoseGaussian:
        centre = points.position.chunk(self._frames, 1)[-1][:, :1]
        centred = points.position - centre
        distances = [length(centred)]
        if self._has_pose:
            across, up = (points.position - points.gripper).split([2, 1], 2)
            distances += [length(across), up]
        features = [scaled(centred, 0.1), points.appearance, (torch.cat(distances, 2) / 0.1).tanh()]
        votes = 4 * self.vote(self.coarse(torch.cat(features, 2), points.state)) + points.absent
        votes = (votes - (distances[0] / OBJECT).clamp(max=5.0).square()).softmax(1).mT
        anchor = centre + votes @ centred

        offsets = scaled(points.position - anchor, FINE)
        x, y, _ = offsets.detach().split(1, 2)
        radius = (x * x + y * y + 1e-4).sqrt()
        # At twice the angle, so that the two ends of a long object add up instead of cancelling.
        axis = torch.cat([x * x - y * y, 2 * x * y], 2) / radius
        fine = self.fine(torch.cat([offsets, points.appearance, radius, axis], 2), points.state)
        away = length(points.position - anchor.detach())
        near = _faded(points, points.absent - (away / OBJECT).clamp(max=2.5).square().square())
        landmarks = (self.landmark_votes(fine) + near.absent).mT.softmax(2) @ torch.cat([offsets, axis], 2)
        summary = [pool(fine, near), (votes @ fine).squeeze(1), landmarks.flatten(1), points.state]
        if self._has_pose:
            gap = (points.gripper - anchor.detach())[:, 0]
            summary += [
                2 * (gap / 0.1).tanh(),
                (gap[:, :2].norm(dim=1, keepdim=True) / 0.03).clamp(max=3),
                (gap.norm(dim=1, keepdim=True) / 0.05).clamp(max=4),
            ]
        return self.poses(anchor, self.output(self.head(torch.cat(summary, 1))), turns_offset=True)
