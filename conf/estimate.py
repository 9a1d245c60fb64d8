"""A lower bound on the memory that a learner takes, worked out from its settings.

Tracing the networks on torch's meta device would add seconds to every start, and not every method allows it.
So the largest terms of the built-in networks are written out here, and tests hold them to the real ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from armkit.agents.methods import find_method
from armkit.replay.footprint import batch_bytes
from armkit.replay.layout import agent_layout
from armkit.replay.packing import Packer
from armkit.runners.train.config import RunConfig

if TYPE_CHECKING:
    import torch

_FLOAT = 4
TRAINED_COPIES = 5
"""Of each weight: itself, its target, its gradient and Adam's two moments."""
_PREPARED_PIXEL = 6 * _FLOAT + 1
"""Bytes that `PreprocessAgent` adds: colour, position and validity."""


@dataclass(frozen=True)
class Network:
    """One that is updated on its own."""

    settings: tuple[str, ...]
    """The `method.*` settings that decide its size."""
    weights: int
    """Floats, every copy counted."""
    activations: int
    """Floats that one sample keeps for the backward pass."""
    pixels: int | None
    """Of a sample, by which the batch is split. None if it stays whole."""
    samples: int | None = None
    """Of a batch, that it learns from. None is all."""


@dataclass(frozen=True)
class Need:
    size: int
    """Bytes."""
    settings: tuple[str, ...]
    """The keys that decide it."""


def learner_needs(config: RunConfig, device: torch.device | str) -> dict[str, Need]:
    """What is held at once during an update. Of a method from outside, only the batch is known."""
    spec, replay, compute = config.observation_spec, config.replay, config.framework.compute
    batch = batch_bytes(replay, Packer(agent_layout(spec)), replay.batch_size)
    shape = ("replay.batch_size", "replay.timesteps", "rlbench.camera_resolution")
    describe = _BUILT_IN.get(getattr(find_method(config.method.name).build, "__module__", ""))
    if describe is None:
        return {"the batch": Need(batch, shape)}
    states = 2 if config.method.trains_a_critic() else 1
    frames = states * replay.batch_size * spec.timesteps * len(spec.cameras)
    networks = describe(config.method, config)
    # bfloat16 halves a float, and the compiler recomputes what is cheap instead of keeping it.
    float_bytes = _FLOAT // (2 if compute.precision == "bf16" else 1) // (2 if compute.compile else 1)

    def kept(network: Network) -> int:
        samples = network.samples or replay.batch_size
        piece = network.pixels and compute.piece_size(device, samples, network.pixels)
        return float_bytes * network.activations * min(piece or samples, samples)

    heaviest, widest = max(networks, key=lambda network: network.weights), max(networks, key=kept)
    return {
        "the batch": Need(batch + frames * math.prod(spec.resolution) * _PREPARED_PIXEL, shape),
        "the networks": Need(
            _FLOAT * sum(network.weights for network in networks),
            tuple(f"method.{name}" for name in heaviest.settings),
        ),
        "activations": Need(
            kept(widest),
            (*(f"method.{name}" for name in widest.settings), *shape, "framework.micro_batch"),
        ),
    }


def _arm(method: Any, config: RunConfig) -> list[Network]:
    filters, width = method.qattention_filters, method.pose_width
    pixels = math.prod(method.learned_shape(config.observation_spec.image_shape)) * len(
        config.rlbench.cameras
    )
    crop, crop_key = math.prod(method.crop_shape), "crop_shape"
    if method.pose_network == "object":
        crop, crop_key = min(method.crop_points, pixels), "crop_points"
    between, within = _products(filters), sum(size**2 for size in filters)
    levels = sum(size * pixels // 4**level for level, size in enumerate(filters, start=1))
    if method.qattention_network == "twin":
        weights, maps = 2 * 25 * 2 * (between + within), 2 * (32 * pixels + 10 * levels)
    else:
        weights, maps = 10 * between + 9 * within, 3 * levels
        maps += filters[0] * pixels * (method.qattention_network == "relief")
    # The weights of actor and critics for each width squared, and their features for each width and pixel.
    if method.pose_network == "conv":
        actor, critics, features = 40, 1008, 96 if method.learn_from_reward else 8
    else:
        actor, critics, features = (
            26 if method.pose_network == "object" else 18,
            6,
            6 * config.replay.timesteps,
        )
    # The actor has no target, and critics that do not learn have nothing else.
    pose = (TRAINED_COPIES - 1) * actor + (TRAINED_COPIES if method.learn_from_reward else 2) * critics
    split = None if method.qattention_norm == "batch" else pixels
    attended = method.attention_samples(config.replay.batch_size)
    return [
        Network(("qattention_filters",), TRAINED_COPIES * weights, maps, split, attended),
        Network(("pose_width", crop_key), pose * width**2, features * width * crop, crop),
    ]


def _c2farm(method: Any, config: RunConfig) -> list[Network]:
    first, *halved = method.filters
    level = 8 * (_products(method.filters) + _products(halved))
    level += 27 * sum(size**2 for size in (*halved, halved[-1]))
    weights = len(method.voxel_sizes) * level + 4 * halved[-1] * 3 * method.angle_bins
    features = sum(
        side**3 * (10 * config.replay.timesteps + first)
        + sum(2 * size * side**3 // 8**depth for depth, size in enumerate(halved, start=1))
        for side in method.voxel_sizes
    )
    settings = ("voxel_sizes", "filters", "rotation_resolution")
    pixels = math.prod(config.rlbench.camera_resolution)
    return [Network(settings, TRAINED_COPIES * weights, features + 3 * method.angle_bins, pixels)]


def _products(sizes: Any) -> int:
    return sum(a * b for a, b in itertools.pairwise(sizes))


_BUILT_IN: dict[str, Callable[[Any, RunConfig], list[Network]]] = {
    "armkit.agents.arm.method": _arm,
    "armkit.agents.c2farm.method": _c2farm,
}
"""By the module that builds the agent, since a plug-in may use our settings for networks of its own."""
