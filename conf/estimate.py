"""The memory that a learner takes, measured by an update on torch's meta device, which holds no data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from armkit.agents.common.compute import Compute
from armkit.agents.methods import built_in, create_agent
from armkit.agents.protocol import AgentSpec
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.spaces import ACTION_SIZE
from armkit.replay.config import ReplayConfig
from armkit.replay.footprint import batch_bytes
from armkit.replay.layout import agent_layout
from armkit.replay.packing import Packer
from armkit.runners.train.config import RunConfig

if TYPE_CHECKING:
    from torch import Tensor

PUBLISHED_BYTES = 2_500 * 10**6
"""More than any built-in method needs under its published settings."""
LIBRARY_BYTES = 200 * 10**6
"""Less than the private memory of a process that has imported torch and made an update."""
TRAINED_COPIES = 4
"""Of each trained weight: itself, its gradient and Adam's two moments."""
_PREPARED_PIXEL = 6 * 4 + 1
"""Bytes that `PreprocessAgent` adds: colour and position as floats, and validity."""
_BATCH_KEYS = ("replay.batch_size", "replay.timesteps", "rlbench.camera_resolution")


@dataclass(frozen=True)
class Need:
    size: int
    """Bytes."""
    settings: tuple[str, ...]
    """The keys that decide it."""


def batch_need(config: RunConfig) -> Need:
    batch_size = config.replay.batch_size
    size = batch_bytes(config.replay, Packer(agent_layout(config.observation_spec)), batch_size)
    if _is_built_in(config):
        states = 2 if config.method.trains_a_critic() else 1
        size += states * batch_size * _pixels(config) * _PREPARED_PIXEL
    return Need(size, _BATCH_KEYS)


def may_need_over(config: RunConfig, room: int) -> bool:
    """Whether to measure, which takes seconds. This scales the published need generously to the run's sizes.

    A plug-in is never measured, since its code may not work without data.
    """
    if not _is_built_in(config):
        return False
    sizes = config.method.sizes_of_networks().values()
    growth = [Fraction(max(size, published), published) ** 2 for size, published in sizes]
    growth.append(max(Fraction(_pixels(config), math.prod(EnvConfig.camera_resolution)), Fraction(1)))
    # The weights do not shrink with the batch.
    growth.append(max(Fraction(config.replay.batch_size, ReplayConfig.batch_size), Fraction(1, 16)))
    return LIBRARY_BYTES + PUBLISHED_BYTES * math.prod(growth) > room


def learner_needs(config: RunConfig, device: str) -> dict[str, Need]:
    """What a built-in method holds at once during an update: a lower bound."""
    compute, sizing = config.framework.compute, tuple(config.method.sizes_of_networks())
    try:
        weights, activations = _measure(config, device)
    except (RuntimeError, TypeError, OverflowError) as error:
        if "overflow" not in repr(error).lower():
            raise
        raise ArmkitError(
            f"The networks are too large for torch. Lower one of {', '.join(sizing)}."
        ) from error
    # bfloat16 halves a float, and the compiler recomputes what is cheap instead of keeping it.
    activations //= (2 if compute.precision == "bf16" else 1) * (2 if compute.compile else 1)
    return {
        "the libraries": Need(LIBRARY_BYTES if device == "cpu" else 0, ()),
        "the batch": batch_need(config),
        "the networks": Need(weights, sizing),
        "activations": Need(activations, (*sizing, *_BATCH_KEYS, "framework.micro_batch")),
    }


def placeholder_spec(config: RunConfig) -> AgentSpec:
    """Enough to build the networks before the demos are read."""
    return AgentSpec(
        observation=config.observation_spec,
        action_min=(-1.0,) * ACTION_SIZE,
        action_max=(1.0,) * ACTION_SIZE,
        scene_bounds=config.rlbench.scene_bounds,
    )


def _measure(config: RunConfig, device: str) -> tuple[int, int]:
    """Bytes of the weights that an update uses, and the most that autograd saves for one backward pass."""
    import torch
    from torch.nn.modules.module import register_module_forward_pre_hook

    weights: set[Tensor] = set()
    passes: list[dict[Any, float]] = [{}]
    share = 1.0

    class InOnePiece(Compute):
        """Tracing every micro-batch could take hours, so this traces all at once and counts one's share."""

        def piece_size(self, _: Any, batch_size: int, pixels: int) -> int:
            nonlocal share
            share = min(config.framework.compute.piece_size(device, batch_size, pixels) / batch_size, 1)
            return batch_size

    def save(tensor: Tensor) -> Tensor:
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            passes[-1][tensor.untyped_storage()] = share * tensor.untyped_storage().nbytes()
        return tensor

    def use(tensor: Tensor) -> Tensor:
        nonlocal share
        share = 1.0
        passes.append({})
        return tensor

    with torch.device("meta"):
        agent = create_agent(config.method, placeholder_spec(config), device="meta", compute=InOnePiece())
        batch = _empty_batch(config)
    with (
        register_module_forward_pre_hook(lambda module, _: weights.update(module.parameters())),
        torch.autograd.graph.saved_tensors_hooks(save, use),
    ):
        agent.update(0, batch)
    held = sum(each.nbytes * (TRAINED_COPIES if each.requires_grad else 1) for each in weights)
    return held, int(max(sum(saved.values()) for saved in passes))


def _empty_batch(config: RunConfig) -> dict[str, Tensor]:
    """Shaped like a sample of the replay."""
    import torch

    def empty(dtype: Any, *shape: int) -> Tensor:
        like = torch.from_numpy(np.empty(0, dtype))
        return torch.empty(config.replay.batch_size, *shape, dtype=like.dtype)

    layout, frames = agent_layout(config.observation_spec), config.replay.timesteps
    batch = {each.name: empty(each.type, frames, *each.shape) for each in layout.observations}
    for camera in layout.cameras:
        batch[f"{camera}_rgb"] = empty(np.uint8, frames, 3, *layout.image_shape)
        batch[f"{camera}_point_cloud"] = empty(np.float32, frames, 3, *layout.image_shape)
    batch |= {f"{key}_tp1": value for key, value in batch.items()}
    batch |= {each.name: empty(each.type, *each.shape) for each in layout.extras}
    batch |= {key: empty(bool) for key in ("terminal", "timeout", "demo")}
    batch |= {key: empty(np.int64) for key in ("steps", "steps_to_success")}
    return batch | {"action": empty(np.float32, *layout.action_shape), "reward": empty(np.float32)}


def _pixels(config: RunConfig) -> int:
    """Of one observation."""
    return config.replay.timesteps * len(config.rlbench.cameras) * math.prod(config.rlbench.camera_resolution)


def _is_built_in(config: RunConfig) -> bool:
    return config.method.name.upper() in built_in()
