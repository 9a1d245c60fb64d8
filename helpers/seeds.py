"""Scene seeds in four streams that cannot overlap, so that a test scene was never trained on."""

from typing import Literal, get_args

import numpy as np

from armkit.helpers.errors import ArmkitError

Stream = Literal["demo", "practice", "validation", "test"]
Use = Literal["exploration", "perturbation", "sentence", "variant"]
"""What is drawn for a scene besides its layout. Their order decides the draws, so a new one goes last."""

DEMO_ATTEMPTS = 10
"""Scenes set aside for each recorded demo, since an expert can fail in one."""

_STREAMS = get_args(Stream)
_SEEDS = 2**32
_SCENES = 2**29


def scene_seed(stream: Stream, seed: int, index: int) -> int:
    """The seed of a run's `index`-th scene in a stream.

    The arguments are the digits of a mixed-radix number below 2**63, so no two calls share a result.
    """
    if not 0 <= seed < _SEEDS:
        raise ArmkitError(f"A seed must be from 0 to {_SEEDS - 1}, not {seed}.")
    if not 0 <= index < _SCENES:
        raise ArmkitError(f"A scene number must be from 0 to {_SCENES - 1}, not {index}.")
    return (int(seed) * _SCENES + int(index)) * len(_STREAMS) + _STREAMS.index(stream)


def stream_of(scene: int) -> Stream:
    return _STREAMS[scene % len(_STREAMS)]


def child_seed(scene: int, use: Use, *key: int) -> np.random.SeedSequence:
    """For draws that a scene's seed repeats, and that are unrelated to its layout and to each other."""
    return np.random.SeedSequence(scene, spawn_key=(get_args(Use).index(use) + 1, *key))
