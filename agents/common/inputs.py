"""Replay's raw tensors made ready for networks: images, clouds and proprioception."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.blocks import channels_last
from armkit.agents.common.scene import sum_of_three, table_height, within
from armkit.agents.protocol import ActResult, Agent, AgentSpec, Batch
from armkit.helpers.observation import FINGER_TRAVEL, THINNEST, ObservationSpec, empty_width


class PreprocessAgent:
    """Wraps an agent, which then sees float tensors on its device.

    RGB is scaled to -1..1 and history is stacked on channels, oldest first. Clouds stay in world metres, with
    holes at 0 and marked False in `<camera>_valid` (batch, timesteps, H, W). Proprioception and pixels are
    the latest frame's.
    """

    def __init__(self, agent: Agent, *, device: torch.device | str = "cpu") -> None:
        self._agent = agent
        self._device = torch.device(device)

    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        return self._agent.act(self._prepare(observation), generator=generator)

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        return self._agent.update(step, self._prepare(batch))

    def pictures(self) -> dict[str, NDArray[Any]]:
        return self._agent.pictures()

    def policy_state(self) -> dict[str, Tensor]:
        return self._agent.policy_state()

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        self._agent.load_policy_state(state)

    def training_state(self) -> dict[str, Tensor]:
        return self._agent.training_state()

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        self._agent.load_training_state(state)

    def _prepare(self, batch: Batch) -> Batch:
        prepared = {}
        reads_next_state = getattr(self._agent, "_reads_next_state", True)
        for key, raw in batch.items():
            value, name = raw.to(self._device), key.removesuffix("_tp1")
            if name != key and not reads_next_state:
                continue
            if name.endswith("_rgb"):
                value = value.flatten(1, 2).to(torch.float32, copy=True).div_(127.5).sub_(1.0)
            elif name.endswith("_point_cloud"):
                prepared[key.replace("_point_cloud", "_valid")] = (
                    sum_of_three(value, 2)[:, :, 0].abs_() < torch.inf
                )
                value = value.flatten(1, 2).float().nan_to_num(0.0, 0.0, 0.0)
            elif name == "low_dim_state" or name.endswith("_pixel_coord"):
                value = value[:, -1]
            prepared[key] = value
        return prepared


@dataclass(frozen=True)
class View:
    """What the cameras and the arm report. T counts frames, oldest first."""

    rgb: Tensor
    """(B, 3T, H, W) in -1..1."""
    cloud: Tensor
    """(B, 3T, H, W) in world metres."""
    valid: Tensor
    """(B, T, H, W), False in holes."""
    low_dim: Tensor
    table: Tensor
    """(B,): the height of the table, as it is seen."""
    goal: Tensor | None = None
    """(B, G), for a policy that is told one."""

    @classmethod
    def of(cls, batch: Batch, spec: AgentSpec, suffix: str = "", *, axis: int, timed: bool) -> "View":
        """The cameras joined as further frames (axis 1) or rows (2). If not `timed`, it is always step 0."""
        rgb, cloud, valid = (
            joined([batch[f"{camera}_{key}{suffix}"] for camera in spec.observation.cameras], axis)
            for key in ("rgb", "point_cloud", "valid")
        )
        low_dim = batch[f"low_dim_state{suffix}"]
        if not timed:
            low_dim = functional.pad(low_dim[:, :-1], (0, 1), value=1.0)
        return cls(
            rgb, cloud, valid, low_dim, table_height(cloud, valid, spec.scene_bounds), batch.get("goal")
        )

    @property
    def relief(self) -> Tensor:
        """(B, T, H, W): heights above the table."""
        return self.cloud[:, 2::3] - self.table[:, None, None, None]

    def with_goal(self, state: Tensor) -> Tensor:
        return state if self.goal is None else torch.cat([state, self.goal], 1)

    def inside(self, bounds: tuple[float, ...]) -> Tensor:
        """(B, T, H, W): 1 for the pixels that show a point within the bounds, and 0 for the rest."""
        return within(self.cloud, bounds).mul_(self.valid)

    def take(self, rows: Tensor, columns: Tensor) -> "View":
        """The view at the given rows (B, h) and columns (B, w) of each sample."""
        return self.at(rows[:, :, None] * self.rgb.shape[3] + columns[:, None, :])

    def at(self, index: Tensor) -> "View":
        """The view at the pixels (B, h, w), which are numbered along the rows."""
        flat = index.flatten(1)[:, None]
        rgb, cloud, valid = (
            image.flatten(2).gather(2, flat.expand(-1, image.shape[1], -1)).unflatten(2, index.shape[1:])
            for image in (self.rgb, self.cloud, self.valid)
        )
        # Torch 2.6 cannot compile `replace`.
        return View(rgb, cloud, valid, self.low_dim, self.table, self.goal)

    def around(self, pixel: Tensor, shape: tuple[int, int]) -> list[Tensor]:
        """The rows and columns of a slice centred on each (row, column), moved to stay inside the image."""
        return [
            (pixel[:, axis, None] - size // 2).clamp(0, whole - size)
            + torch.arange(size, device=pixel.device)
            for axis, (size, whole) in enumerate(zip(shape, self.rgb.shape[2:], strict=True))
        ]


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """`torch.cat`, which would copy even a single camera's images."""
    return torch.cat(list(tensors), axis) if len(tensors) > 1 else tensors[0]


def proprioception_size(spec: ObservationSpec) -> int:
    return spec.low_dim_size - 1 + spec.episode_length


def actions_taken(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    last = spec.episode_length - 1
    return ((1 - low_dim[:, -1]) * last / 2).round().clamp(0, last)


def steps_one_hot(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    return actions_taken(low_dim, spec)[:, None] == torch.arange(spec.episode_length, device=low_dim.device)


def encode_proprioception(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    """Fingers scaled to 0..1, and the step as a one-hot vector, since neighbouring steps act unalike."""
    arm, fingers, _ = low_dim.tensor_split([-3, -1], dim=1)
    return torch.cat([arm, fingers / FINGER_TRAVEL, steps_one_hot(low_dim, spec)], 1)


class Pixels(nn.Module):
    """A view as one image in -1..1: its colours, and its points as shares of the scene."""

    def __init__(self, spec: AgentSpec, cameras_in_channels: int = 1) -> None:
        super().__init__()
        frames = spec.observation.timesteps * cameras_in_channels
        low, high = torch.tensor(spec.scene_bounds).view(2, 3).repeat(1, frames)[:, :, None, None]
        self.centre = nn.Buffer((low + high) / 2, persistent=False)
        self.half_size = nn.Buffer((high - low) / 2, persistent=False)

    def forward(self, view: View) -> Tensor:
        cloud = (view.cloud - self.centre).div_(self.half_size).clamp_(-1.0, 1.0)
        return channels_last(torch.cat([view.rgb, cloud], 1))


@dataclass(frozen=True)
class Proprioception:
    """The arm's state, and any goal, as a network's input."""

    spec: ObservationSpec
    relative: bool = False
    """Whether it leaves out where the gripper is over the table, and which way it faces."""
    timed: bool = True

    @property
    def size(self) -> int:
        if not self.relative:
            return proprioception_size(self.spec) + self.spec.goal_size
        return 3 + 5 * self.spec.include_pose + self.spec.episode_length * self.timed + self.spec.goal_size

    def __call__(self, view: View) -> Tensor:
        low_dim, spec = view.low_dim, self.spec
        if not self.relative:
            return view.with_goal(encode_proprioception(low_dim, spec))
        width = low_dim[:, -3:-1].mean(1, keepdim=True)
        # Holding something thin is only millimetres from holding nothing, so that gets a number of its own.
        state = [2 * low_dim[:, :1] - 1, width / FINGER_TRAVEL, 2 * emptiness(low_dim, spec)]
        if spec.include_pose:
            height = (low_dim[:, 3:4] - view.table[:, None]) / 0.1 - 1
            up = rotations.quaternion_to_matrix(low_dim[:, 4:8])[:, 2]
            state += [height.clamp(-3, 3 * headroom(spec)), (2 * height).tanh(), up]
        return view.with_goal(torch.cat([*state, steps_one_hot(low_dim, spec)] if self.timed else state, 1))


def headroom(spec: ObservationSpec) -> int:
    """Heights are told apart up to 0.3 m times this. A goal may name one, as that of a drawer."""
    return 2 if spec.goal_size else 1


def emptiness(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    """(B, 1): 1 where the fingers have closed on nothing, and 0 where they are open or hold something."""
    return 1 - ((low_dim[:, -3:-1].mean(1, keepdim=True) - empty_width(spec)) / THINNEST).clamp(0, 1)
