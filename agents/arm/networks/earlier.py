"""Networks that no recipe uses now. The first release's weights and settings need them."""

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.points import (
    FINE,
    GAUSSIAN_SIZE,
    LANDMARKS,
    QUIET,
    AnchoredActor,
    PointLayer,
    Points,
    PoseGaussian,
    nearest,
    pool,
    proprioception,
    scaled,
)
from armkit.agents.arm.networks.unet import SmallUNet
from armkit.agents.common.blocks import DenseBlock
from armkit.agents.common.view import Pixels, View
from armkit.agents.protocol import AgentSpec

_COARSE = 0.2
"""Metres that count as 1 across a whole crop."""


class CompactUNet(SmallUNet):
    """Sees colour and world coordinates."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config, spec, 6 * spec.observation.timesteps, relative=False)
        self.pixels = Pixels(spec)

    def forward(self, view: View) -> Tensor:
        return self.unet(self.pixels(view), self.state(view))


class PointActor(AnchoredActor):
    """For a window of the image. Its offset from the anchor is along the world's axes."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config)
        width, activation = config.pose_width, config.activation
        state = proprioception(config, spec).size
        self.coarse = PointLayer(3 + 4 + 2, state, width, activation)
        self.vote = DenseBlock(width, 1)
        self.fine = PointLayer(3 + 4, state, width, activation)
        self.landmark_votes = DenseBlock(width, LANDMARKS)
        self.head = nn.Sequential(
            DenseBlock(2 * width + 3 * LANDMARKS + state, 4 * width, activation, layer_norm=True),
            DenseBlock(4 * width, 2 * width, activation),
        )
        self.output = DenseBlock(2 * width, 3 + 6 + 1 + GAUSSIAN_SIZE, gain=QUIET)
        rows, columns = (torch.linspace(-1, 1, size) for size in config.crop_shape)
        grid = torch.cartesian_prod(rows, columns).repeat(spec.observation.timesteps, 1)
        self.grid = nn.Buffer(grid, persistent=False)

    def forward(self, points: Points) -> PoseGaussian:
        centre = (points.absent.softmax(1) * points.position).sum(1, keepdim=True)
        centred = points.position - centre
        grid = self.grid.expand(len(centre), -1, -1)
        coarse = self.coarse(torch.cat([scaled(centred, _COARSE), points.appearance, grid], 2), points.state)
        votes = (4 * self.vote(coarse) + points.absent).softmax(1).mT
        anchor = centre + votes @ centred
        offsets = scaled(points.position - anchor, FINE)
        fine = self.fine(torch.cat([offsets, points.appearance], 2), points.state)
        near = nearest(points, anchor)
        # Where landmarks lie around the anchor shows how the object is turned.
        landmarks = (self.landmark_votes(fine) + near.absent).mT.softmax(2) @ offsets
        summary = torch.cat([pool(fine, near), (votes @ fine)[:, 0], landmarks.flatten(1), points.state], 1)
        return self.poses(anchor, self.output(self.head(summary)), turns_offset=False)
