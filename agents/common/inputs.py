"""Replay's raw tensors made ready for networks: images, clouds and proprioception."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.protocol import ActResult, Agent, Batch
from armkit.helpers.observation import FINGER_TRAVEL, ObservationSpec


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
        for key, raw in batch.items():
            value, name = raw.to(self._device), key.removesuffix("_tp1")
            if name.endswith("_rgb"):
                value = value.flatten(1, 2).float().div(127.5).sub_(1.0)
            elif name.endswith("_point_cloud"):
                prepared[key.replace("_point_cloud", "_valid")] = value.sum(2).isfinite()
                value = value.flatten(1, 2).float().nan_to_num(0.0, 0.0, 0.0)
            elif name == "low_dim_state" or name.endswith("_pixel_coord"):
                value = value[:, -1]
            prepared[key] = value
        return prepared


@dataclass(frozen=True)
class View:
    """What the cameras and the arm report. T counts frames: each camera's history, one after another."""

    rgb: Tensor
    """(B, 3T, H, W) in -1..1."""
    cloud: Tensor
    """(B, 3T, H, W) in world metres."""
    valid: Tensor
    """(B, T, H, W), False in holes."""
    low_dim: Tensor

    @classmethod
    def of(cls, batch: Batch, camera: str, suffix: str = "") -> "View":
        keys = (f"{camera}_rgb", f"{camera}_point_cloud", f"{camera}_valid", "low_dim_state")
        return cls(*(batch[key + suffix] for key in keys))

    def take(self, rows: Tensor, columns: Tensor) -> "View":
        """The view at the given rows (B, h) and columns (B, w) of each sample."""
        index = (rows[:, :, None] * self.rgb.shape[3] + columns[:, None, :]).flatten(1)[:, None]
        rgb, cloud, valid = (
            image.flatten(2).gather(2, index.expand(-1, image.shape[1], -1)).unflatten(2, (rows.shape[1], -1))
            for image in (self.rgb, self.cloud, self.valid)
        )
        return View(rgb, cloud, valid, self.low_dim)  # Torch 2.6 cannot compile `dataclasses.replace`.

    def around(self, pixel: Tensor, shape: tuple[int, int]) -> list[Tensor]:
        """The rows and columns of a slice centred on each (row, column), moved to stay inside the image."""
        return [
            (pixel[:, axis, None] - size // 2).clamp(0, whole - size)
            + torch.arange(size, device=pixel.device)
            for axis, (size, whole) in enumerate(zip(shape, self.rgb.shape[2:], strict=True))
        ]


def proprioception_size(spec: ObservationSpec) -> int:
    return spec.low_dim_size - 1 + spec.episode_length


def actions_taken(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    last = spec.episode_length - 1
    return ((1 - low_dim[:, -1]) * last / 2).round().clamp(0, last)


def encode_proprioception(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    """Fingers scaled to 0..1, and the step as a one-hot vector, since neighbouring steps act unalike."""
    arm, fingers, _ = low_dim.tensor_split([-3, -1], dim=1)
    one_hot = actions_taken(low_dim, spec)[:, None] == torch.arange(
        spec.episode_length, device=low_dim.device
    )
    return torch.cat([arm, fingers / FINGER_TRAVEL, one_hot], 1)
