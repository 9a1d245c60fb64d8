"""ARM's policy: the attention picks a pixel, and the actor gives a pose from the crop around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.arm.networks import ACTORS, ENCODERS
from armkit.agents.arm.zoom import overview, point_at, stride_of
from armkit.agents.common.noise import with_gumbel_noise
from armkit.agents.common.outputs import Decision, PoseDistribution, action_from
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.observation import SUCCESS_REWARD
from armkit.helpers.spaces import xyz_in

NOT_CHOSEN = -1
"""The stored row and column of a camera that the attention did not look through."""
CLONING_TEMPERATURE = 0.1
"""Turns Q values into a distribution over pixels, as a fraction of the best return."""
_BOUNDS_SPREAD = 0.15
"""Metres outside the action bounds at which a point's log-odds have fallen by a half."""


class Proposal(NamedTuple):
    """What the two networks make of a view."""

    pixel: Tensor
    q: Tensor
    looked_at: Tensor
    """(3,): the point at the first sample's pixel."""
    crop: View
    poses: PoseDistribution


class ArmPolicy(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec, attention: nn.Module) -> None:
        super().__init__()
        config.check_image_shape(spec.observation.image_shape)
        self._config, self._spec = config, spec
        self.attention = attention
        self.encoder = ENCODERS[config.pose_network](config, spec)
        self.actor = ACTORS[config.pose_network](config, spec)

    def forward(self, observation: Batch, generator: torch.Generator | None = None) -> Decision:
        config, view = self._config, self.view(observation)
        if generator and config.noisy_share < 1 and torch.rand((), generator=generator) >= config.noisy_share:
            generator = None
        proposal = self.propose(view, generator, temperature=config.attention_noise)
        # Without a critic, the maps are only log-odds.
        q, pixel = proposal.q, proposal.pixel
        value = q[torch.arange(len(q), device=q.device), *pixel.T] if config.learn_from_reward else None
        return self.decision(view, proposal, action_from(proposal.poses, generator), value)

    def propose(
        self, view: View, generator: torch.Generator | None = None, temperature: float = 0.0
    ) -> Proposal:
        """With a generator, the pixel is drawn at this temperature, a fraction of the best return."""
        config, spec = self._config, self._spec
        whole = overview(view, config, spec)
        pixel, q = attend(self.attention, whole, config, spec, generator, temperature)
        seen = crop(view, pixel, config, spec)
        return Proposal(pixel, q, point_at(whole, pixel)[0, :, 0], seen, self.actor(self.encoder(seen)))

    def decision(self, view: View, proposal: Proposal, action: Tensor, value: Tensor | None) -> Decision:
        stride, (rows, columns) = stride_of(self._config, self._spec), view.rgb.shape[2:]
        heat = heat_map(proposal.q).repeat_interleave(stride, 1).repeat_interleave(stride, 2)
        return Decision(
            action,
            value=value,
            pixels=self._by_camera(proposal.pixel * stride),
            attention=heat[:, :rows, :columns].unflatten(1, (len(self._spec.observation.cameras), -1)),
        )

    def view(self, batch: Batch, suffix: str = "", *, offset: Tensor | None = None) -> View:
        """All cameras as one tall image, less any `offset`. The suffix `_tp1` gives the next state's."""
        return View.of(batch, self._spec, suffix, axis=2, timed=self._config.include_time, offset=offset)

    def _by_camera(self, pixel: Tensor) -> Tensor:
        height, (row, column) = self._spec.observation.image_shape[0], pixel.split(1, 1)
        chosen = row // height == torch.arange(len(self._spec.observation.cameras), device=pixel.device)
        return torch.stack([row % height, column], 2).where(chosen[:, :, None], NOT_CHOSEN).int()


def best_return(config: ArmConfig) -> float:
    return SUCCESS_REWARD * config.reward_scale


def attend(
    network: nn.Module,
    view: View,
    config: ArmConfig,
    spec: AgentSpec,
    generator: torch.Generator | None = None,
    temperature: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Each sample's chosen (row, column), and the values (B, H, W) of all: the lesser of the two Q maps."""
    q = network(view)[:, :2].amin(1)
    if config.attention_target == "object":
        if spec.observation.goal_size:
            q = q - CLONING_TEMPERATURE * best_return(config) * _out_of_bounds_penalty(view, spec)
        q = q.masked_fill(view.inside(spec.scene_bounds)[:, -1] == 0, -torch.inf)
    return best_pixel(with_gumbel_noise(q, temperature * best_return(config), generator)), q


def best_pixel(q: Tensor) -> Tensor:
    """The (row, column) of the greatest value in each map (B, H, W)."""
    return pixel_of(q.flatten(1).argmax(1), q.shape[2])


def pixel_of(index: Tensor, width: int) -> Tensor:
    return torch.stack([index // width, index % width], 1)


def heat_map(q: Tensor) -> Tensor:
    """Values (B, H, W) as a picture: 0 up to their median, and 1 at their best."""
    median = q.where(q.isfinite(), torch.nan).flatten(1).nanmedian(1).values.nan_to_num()
    above_median = (q - median[:, None, None]).clamp(min=0)
    return (above_median / above_median.amax((1, 2), keepdim=True).clamp(min=1e-12)) ** 2


def _out_of_bounds_penalty(view: View, spec: AgentSpec) -> Tensor:
    """(B, H, W): by how much a point's log-odds fall for lying horizontally outside the action bounds.

    A goal may have a single demo. The attention, which sees no depth, may then take the robot's elbow for the
    object in front of it. This settles such near ties, and a clear sight of the object outweighs it.
    """
    low, high = xyz_in(spec.action_min), xyz_in(spec.action_max)
    x, y = (
        values - values.clamp(low[axis], high[axis])
        for axis, values in enumerate(view.cloud[:, -3:-1].unbind(1))
    )
    return (x * x + y * y) / (2 * _BOUNDS_SPREAD**2)
