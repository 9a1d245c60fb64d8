"""The default actor, whose pose turns and shifts with the scene by construction.

It reads the points in the frame of each of several headings, and gives every heading a score and `MODES`
poses. So where several poses are right, it chooses one and not their mean.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.points import (
    FINE,
    GAUSSIAN_SIZE,
    QUIET,
    GaussianActor,
    PoseGaussian,
    proprioception,
)
from armkit.agents.arm.networks.scene_reader import (
    DIRECTIONS,
    PARTNERS,
    PLACES,
    SPINS,
    Reading,
    Scene,
    SceneReader,
    scalar_count,
)
from armkit.agents.common import rotations
from armkit.agents.common.blocks import DenseBlock
from armkit.agents.protocol import AgentSpec

MODES = 2
_HEADINGS = 12
"""How many it tries when it acts. The best one's own estimate is then tried once more."""
_LANDMARKS = 12
_STEP = 0.1
"""Metres that count as 1 along a direction."""


class Hypotheses(NamedTuple):
    """For K headings of each sample."""

    score: Tensor
    """(B, K): the log-odds that the right heading is near."""
    heading: Tensor
    """(B, K): its estimate of that heading."""
    quat_xyzw: Tensor
    position: Tensor
    """(B, K, MODES, 3)."""
    gripper_logit: Tensor
    """(B, K, MODES)."""
    mode_logit: Tensor
    spread: Tensor
    reliance: Tensor
    """(B,): how far the poses depend on anything but the object. A few demos hold many chance relations."""


class Relations(NamedTuple):
    """How much a step of the task takes from each of a reading's places and directions."""

    shares: Tensor
    """(B, 2, PLACES): the fraction of the way to each place, horizontally and vertically."""
    steps: Tensor
    """(B, MODES, 2 x DIRECTIONS): metres along each direction, and across it."""
    angles: Tensor
    """(B, 4 x DIRECTIONS, 2): what a heading's angle to each direction adds to its score and estimate."""

    def reliance(self) -> Tensor:
        """An L1 norm. The world's own axis is free, so a constant offset costs nothing."""
        level, upright = self.shares.abs().unbind(1)
        shares = 0.1 * (level.sum(1) + level[:, :PARTNERS].sum(1) + upright[:, :PARTNERS].sum(1))
        steps = self.steps.abs().unflatten(2, (2, -1))[..., :-1].sum((2, 3)).mean(1)
        angles = self.angles.abs().unflatten(1, (4, -1))[:, :, :PARTNERS].sum((1, 2, 3))
        return shares + steps + 0.05 * angles


class EquivariantActor(GaussianActor):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config)
        width, activation = config.pose_width, config.activation
        self.reader = SceneReader(config, spec)
        self.spins = nn.Buffer(torch.tensor(SPINS), persistent=False)
        self._relation_sizes = [2 * PLACES, MODES * 2 * DIRECTIONS, 4 * DIRECTIONS * 2]
        self.relations = DenseBlock(2 * width, sum(self._relation_sizes), gain=0.02)

        self.of_scalars = DenseBlock(scalar_count(config), width)
        self.of_state = DenseBlock(proprioception(config, spec).size, width)
        self.of_vectors = nn.Parameter(0.3 * torch.randn(width, len(SPINS), 2))
        self.fine = DenseBlock(width, width, activation)
        self.landmark_votes = DenseBlock(width, _LANDMARKS)
        self.head = nn.Sequential(
            DenseBlock(width + 7 * _LANDMARKS + 2 * width + 2, 4 * width, activation, layer_norm=True),
            DenseBlock(4 * width, 4 * width, activation),
        )
        self.output = DenseBlock(4 * width, 1 + 3 + GAUSSIAN_SIZE + 2 * MODES, gain=QUIET)
        nn.init.normal_(self.output.linear.bias[-2 * MODES :], std=0.1)  # Or the modes would never part.

        self.last_hidden = DenseBlock(4 * width, 2 * width)
        self.last_gap = DenseBlock(3 + MODES, 2 * width)
        self.last = DenseBlock(2 * width, 3, gain=QUIET)
        self.gap_scales = nn.Buffer(torch.tensor([0.015, 0.04, 0.1]), persistent=False)

    def forward(self, scene: Scene) -> PoseGaussian:
        reading = self.reader(scene)
        with torch.no_grad():
            headings = torch.arange(_HEADINGS, device=scene.table.device) * (2 * math.pi / _HEADINGS)
            tried = self.at(reading, headings.expand(len(scene.table), -1))
        best = self.at(reading, tried.heading.gather(1, tried.score.argmax(1, keepdim=True)))
        mode = best.mode_logit[:, 0].argmax(1, keepdim=True)
        return PoseGaussian(
            position=best.position[:, 0].take_along_dim(mode[:, :, None], 1)[:, 0],
            frame=rotations.quaternion_to_matrix(best.quat_xyzw[:, 0]),
            gripper_logit=best.gripper_logit[:, 0].gather(1, mode)[:, 0],
            spread=best.spread[:, 0],
            base_std=self.base_std,
        )

    def at(self, reading: Reading, heading: Tensor) -> Hypotheses:
        """For the headings (B, K), in radians."""
        hidden, base = self._look_along(reading, heading)
        score, turn, spread, offset = self.output(hidden).split([1, 3, GAUSSIAN_SIZE, 2 * MODES], 2)
        shares, steps, angles = self.relations(reading.context).split(self._relation_sizes, 1)
        relations = Relations(
            shares.unflatten(1, (2, -1)),
            _STEP * steps.unflatten(1, (MODES, -1)),
            angles.unflatten(1, (-1, 2)),
        )
        x, y = _turned(reading.directions[:, None], -heading[:, :, None]).unbind(3)
        to_score, to_yaw = (torch.cat([x, y, x * x - y * y, 2 * x * y], 2) @ relations.angles).unbind(2)
        yaw = heading + turn[..., 0] + to_yaw

        level, upright = relations.shares.unbind(1)
        pulls = torch.stack([level, level, upright], 2)[:, None] * (
            reading.places[:, None] - base[:, :, None]
        )
        centre = (reading.anchor + base + pulls.sum(2))[:, :, None]
        across = torch.stack([-reading.directions[..., 1], reading.directions[..., 0]], 2)
        xy = centre[..., :2] + (relations.steps @ torch.cat([reading.directions, across], 1))[:, None]
        xy = xy + _turned(FINE * offset.unflatten(2, (MODES, 2)), yaw.detach()[:, :, None])
        z, gripper, mode = self._on_arrival(
            hidden, (xy - (reading.hand + reading.anchor)[:, None, :, :2]).detach()
        )

        tilt = rotations.rotation_vector_to_quaternion(functional.pad(turn[..., 1:], (0, 1)).flatten(0, 1))
        quat_xyzw = rotations.multiply(rotations.pointing_down(yaw.flatten()), tilt)
        return Hypotheses(
            score=4 * (score[..., 0] + to_score),
            heading=yaw,
            quat_xyzw=quat_xyzw.unflatten(0, heading.shape),
            position=torch.cat([xy, centre[..., 2:] + 2 * FINE * z[..., None]], 3),
            gripper_logit=4 * gripper,
            mode_logit=4 * mode,
            spread=spread,
            reliance=relations.reliance(),
        )

    def _look_along(self, reading: Reading, heading: Tensor) -> tuple[Tensor, Tensor]:
        """Features (B, K, 4 x width) of the near points in each heading's frame, and a place (B, K, 3) there.

        Each coordinate of the place is the mean of its own landmarks, as one edge fixes only one coordinate.
        """
        # Turning the layer's weights is the same as turning every point, and far cheaper.
        weights = _turned(self.of_vectors, heading[:, :, None, None] * self.spins).flatten(3).mT
        fixed = self.of_scalars(reading.scalars) + self.of_state(reading.state)[:, None]
        features = self.fine((reading.vectors[:, None] @ weights + fixed[:, None]).relu_())
        fade = reading.fade[:, None]
        pooled = (features + fade).max(2).values.clamp(min=-4)

        votes = (self.landmark_votes(features) + fade).mT.softmax(3).flatten(1, 2)
        values = torch.cat(
            [reading.vectors[:, :, :2], reading.vectors[:, :, 6:], reading.scalars[:, :, -1:]], 2
        )
        flat, height = (votes @ values).unflatten(1, (-1, _LANDMARKS)).split([6, 1], 3)
        flat = _turned(flat.unflatten(3, (3, 2)), -heading[:, :, None, None] * self.spins[2:]).flatten(3)
        landmarks = torch.cat([flat[..., :2], height, flat[..., 2:]], 3)
        place = FINE * landmarks[..., :3].unflatten(2, (-1, 3)).diagonal(dim1=3, dim2=4).mean(2)

        hand = reading.hand[:, :, :2]
        hand = _turned(hand / FINE * (-hand.square().sum(2, keepdim=True) / 0.12**2).exp(), -heading)
        context = reading.context[:, None].expand(-1, heading.shape[1], -1)
        hidden = self.head(torch.cat([pooled, landmarks.flatten(2), context, hand], 2))
        return hidden, torch.cat([_turned(place[..., :2], heading), place[..., 2:]], 2)

    def _on_arrival(self, hidden: Tensor, left: Tensor) -> tuple[Tensor, ...]:
        """Each mode's height, gripper and log-odds, given the horizontal way (B, K, MODES, 2) left to it.

        Whether to hover or go down depends on whether the hand is there already, so this comes last.
        """
        gaps = 4 * (left.norm(dim=3, keepdim=True) / self.gap_scales).tanh() - 2
        which = 0.3 * torch.eye(MODES, device=left.device).expand(*left.shape[:2], -1, -1)
        last = self.last_hidden(hidden)[:, :, None] + self.last_gap(torch.cat([gaps, which], 3))
        return self.last(last.relu()).unbind(3)


def _turned(vectors: Tensor, angle: Tensor) -> Tensor:
    """Horizontal vectors (..., 2), anticlockwise."""
    x, y = vectors.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)
