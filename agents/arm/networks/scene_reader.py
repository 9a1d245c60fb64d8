"""The first half of the default actor: what it reads from the points before it considers any heading.

Networks here take only lengths, heights and colours, which stay the same when the scene turns about the
vertical. Every place and direction that they give is a weighted mean of points, and so turns with the scene.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.points import (
    FINE,
    OBJECT,
    QUIET,
    PointCritic,
    PointEncoder,
    PointLayer,
    Points,
    appearance_size,
    length,
    proprioception,
    scaled,
)
from armkit.agents.arm.zoom import WIDE_POINTS
from armkit.agents.common import rotations
from armkit.agents.common.blocks import DenseBlock
from armkit.agents.common.outputs import Values
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import ArmState, xyz_in

PARTNERS = 2
"""How many other places in the scene a pose may depend on."""
PLACES = DIRECTIONS = PARTNERS + 2
SPINS = (1.0, 1.0, 1.0, 2.0, 2.0)
"""How many times as fast as the scene each of a point's horizontal vectors turns. An axis has two like ends,
so it is written at twice its angle."""
_SURFACE = 0.008
"""Metres over which a point's neighbours give the shape of its surface."""
_HELD_LANDMARKS, _IN_HAND = 2, 0.08
_SHAPE_SCALARS = 2


class Scene(NamedTuple):
    near: Points
    """Around the object, the first being the one looked at."""
    wide: Points
    hand_quat_xyzw: Tensor
    table: Tensor
    """(B,): its height."""


class SceneEncoder(PointEncoder):
    """Splits what `zoom` gives. Of the wide points, only the latest frame's are kept."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config, spec)
        self._frames, self._has_pose = spec.observation.timesteps, spec.observation.include_pose

    def forward(self, crop: View) -> Scene:  # type: ignore[override]
        points = super().forward(crop)
        parts = [each.unflatten(1, (self._frames, -1)) for each in points[:3]]
        if self._has_pose:
            hand, quat_xyzw = points.gripper, ArmState.of(crop.low_dim).quat_xyzw
        else:  # A hand that always points down at what is looked at tells the networks nothing.
            hand, quat_xyzw = parts[0][:, -1, :1], rotations.pointing_down(torch.zeros_like(crop.table))
        position, appearance, absent = (each[:, :, :-WIDE_POINTS].flatten(1, 2) for each in parts)
        near = Points(position, appearance, absent, points.state, hand)
        position, appearance, absent = (each[:, -1, -WIDE_POINTS:] for each in parts)
        return Scene(near, Points(position, appearance, absent, points.state, hand), quat_xyzw, crop.table)


class SceneCritic(PointCritic):
    def forward(self, scene: Scene, action: Tensor) -> Values:  # type: ignore[override]
        return super().forward(scene.near, action)


class Reading(NamedTuple):
    """Vectors are along the world's axes. N counts the near points."""

    anchor: Tensor
    """(B, 1, 3): the middle of what matters among the near points."""
    scalars: Tensor
    """(B, N, S): what stays the same of each point when the scene turns. The last is its height."""
    vectors: Tensor
    """(B, N, 10): each point's offset from the anchor, two slopes, its surface's axis and its offset's."""
    fade: Tensor
    """(B, N, 1): 0 near the anchor, and ever more negative further off."""
    state: Tensor
    context: Tensor
    """(B, 2 x width): which step of the task this is."""
    places: Tensor
    """(B, PLACES, 3) from the anchor: the partners, the hand, and the middle of the workspace."""
    directions: Tensor
    """(B, DIRECTIONS, 2): towards the partners, the hand's heading, and the world's x axis."""
    hand: Tensor
    """(B, 1, 3) from the anchor, with no gradient."""


def scalar_count(config: ArmConfig) -> int:
    return appearance_size(config) + _SHAPE_SCALARS + 2


class SceneReader(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width, activation, appearance = config.pose_width, config.activation, appearance_size(config)
        state, self._frames = proprioception(config, spec).size, spec.observation.timesteps
        # Saved with the weights, since a run that starts from them may have other bounds.
        self.middle = nn.Buffer(
            torch.tensor([xyz_in(spec.action_min), xyz_in(spec.action_max)]).float().mean(0)
        )
        self.near = PointLayer(appearance + _SHAPE_SCALARS + 4, state, width, activation)
        self.vote = DenseBlock(width, 1, gain=QUIET)
        self.wide = DenseBlock(appearance + 3, width, activation)
        self.held = DenseBlock(width, _HELD_LANDMARKS, gain=QUIET)
        self.context = nn.Sequential(
            DenseBlock(state + width + 4 + 3 * _HELD_LANDMARKS, 2 * width, activation, layer_norm=True),
            DenseBlock(2 * width, 2 * width, activation),
        )
        self.queries = DenseBlock(2 * width, PARTNERS * width, gain=0.3)

    def forward(self, scene: Scene) -> Reading:
        near, wide, hand = scene.near, scene.wide, scene.near.gripper
        centre = near.position.chunk(self._frames, 1)[-1][:, :1]
        centred = near.position - centre
        shape, shape_vectors = local_shape(centred, near.absent)
        distance, (across, up) = length(centred), (near.position - hand).split([2, 1], 2)
        lengths = (torch.cat([distance, centred[:, :, 2:], length(across), up], 2) / 0.1).tanh()
        features = self.near(torch.cat([near.appearance, shape, lengths], 2), near.state)
        votes = 4 * self.vote(features) + near.absent - (distance / OBJECT).clamp(max=5.0).square()
        votes = votes.softmax(1).mT
        anchor = centre + votes @ centred
        fixed = anchor.detach()

        from_hand = wide.position - hand
        to_hand = length(from_hand)
        lengths = torch.cat([length(wide.position - fixed), to_hand, length(from_hand[:, :, :2])], 2)
        others = self.wide(torch.cat([wide.appearance, (lengths / 0.06).tanh()], 2))
        in_hand = 4 * self.held(others) + wide.absent - (to_hand / _IN_HAND).clamp(max=5.0).square()
        held = in_hand.mT.softmax(2) @ from_hand @ rotations.quaternion_to_matrix(scene.hand_quat_xyzw)
        is_closed = near.state[:, :1] < 0
        summary = [near.state, (votes @ features)[:, 0], _gaps(hand - fixed, fixed[:, 0, 2] - scene.table)]
        context = self.context(torch.cat([*summary, (held / 0.03).tanh().flatten(1) * is_closed], 1))

        queries = self.queries(context).unflatten(1, (PARTNERS, -1))
        partners = (queries @ others.mT + wide.absent.mT).softmax(2) @ wide.position
        middle = torch.cat([self.middle[:2].expand(len(hand), 2), scene.table[:, None]], 1)[:, None]
        places = torch.cat([partners, hand, middle], 1) - anchor

        offsets = scaled(near.position - anchor, FINE)
        x, y, _ = offsets.detach().split(1, 2)
        radius = (x * x + y * y + 1e-4).sqrt()
        return Reading(
            anchor=anchor,
            scalars=torch.cat([near.appearance, shape, radius, offsets[:, :, 2:]], 2),
            vectors=torch.cat(
                [offsets[:, :, :2], shape_vectors, (x * x - y * y) / radius, 2 * x * y / radius], 2
            ),
            fade=near.absent - (length(near.position - fixed) / OBJECT).clamp(max=2.5).square().square(),
            state=near.state,
            context=context,
            places=places,
            directions=_directions(places[:, :PARTNERS, :2], scene.hand_quat_xyzw),
            hand=hand - fixed,
        )


def _gaps(hand: Tensor, height: Tensor) -> Tensor:
    """(B, 4), from the hand's offset (B, 1, 3) from the anchor, and the anchor's height above the table."""
    across, up = hand[:, 0].split([2, 1], 1)
    gaps = [
        2 * (up / 0.1).tanh(),
        (across.norm(dim=1, keepdim=True) / 0.03).clamp(max=3),
        (hand.norm(dim=2) / 0.05).clamp(max=4),
        (height[:, None] / 0.1).clamp(-3, 6),
    ]
    return torch.cat(gaps, 1)


def _directions(partners: Tensor, hand_quat_xyzw: Tensor) -> Tensor:
    """Unit vectors, but for a partner so near that its direction means little."""
    towards = partners / (partners.square().sum(2, keepdim=True) + 0.02**2).sqrt()
    heading = rotations.heading_of(hand_quat_xyzw)
    angles = torch.stack([heading, torch.zeros_like(heading)], 1)
    return torch.cat([towards, torch.stack([angles.cos(), angles.sin()], 2)], 1)


@torch.no_grad()
def local_shape(offsets: Tensor, absent: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance of each point's neighbours: 2 scalars, and 3 horizontal vectors.

    They tell an edge from a face and give the direction of each, which a single point cannot.
    """
    points = offsets / _SURFACE
    x, y, z = points.unbind(2)
    logits = torch.baddbmm((absent[:, :, 0] - (x * x + y * y + z * z) / 2)[:, None], points, points.mT)
    # Clamped, since a CPU is slow with the tiny numbers that the far points would give.
    weights = logits.sub_(logits.amax(2, keepdim=True)).clamp_(min=-30).softmax(2)
    moments = torch.stack([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z], 1) @ weights.mT
    mx, my, mz, xx, yy, zz, xy, xz, yz = moments.unbind(1)
    xx, yy, zz, xy, xz, yz = (
        xx - mx * mx,
        yy - my * my,
        zz - mz * mz,
        xy - mx * my,
        xz - mx * mz,
        yz - my * mz,
    )
    gain = 2 / (xx + yy + zz + 0.2).clamp(min=0.2)
    scalars = torch.stack([mz - z, zz * gain - 0.5], 2)
    vectors = torch.stack([mx - x, my - y, 2 * xz * gain, 2 * yz * gain, (xx - yy) * gain, 2 * xy * gain], 2)
    return scalars.clamp(-3, 3), vectors.clamp(-3, 3)
