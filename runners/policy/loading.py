"""From a checkpoint, or an agent and its metadata, to a `Policy`."""

import os
from collections.abc import Sequence

import numpy as np

from armkit.agents.protocol import Agent
from armkit.helpers.devices import checked_device
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.checkpoints import (
    PolicyMetadata,
    SavedPolicy,
    find_checkpoint,
    read_policy,
    use_encoder,
)
from armkit.runners.policy.runtime import TorchRuntime
from armkit.runners.policy.safety import safeguards, with_safety


def policy_of(agent: Agent, metadata: PolicyMetadata, saved: SavedPolicy | None = None) -> Policy:
    found = None
    if metadata.scene is None:
        # Imported here, since no other checkpoint needs the demo reader.
        from armkit.runners.policy.demo_scene import scene_of_stored_demos

        found = scene_of_stored_demos(metadata)
    expected, limits = safeguards(metadata, found)
    return Policy(
        TorchRuntime(agent),
        metadata.spec,
        expected,
        limits,
        goal_set=metadata.goals,
        demos=metadata.demos,
        lenses=metadata.lenses,
        saved=saved,
    )


def load_policy(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    encoder: str | os.PathLike[str] | None = None,
    scene_bounds: Sequence[float] | None = None,
    max_step: float | None = None,
    max_tilt: float | None = None,
    max_turn: float | None = None,
    check_calibration: bool | None = None,
) -> Policy:
    """The policy in a checkpoint, or in a run's best checkpoint: its last, if it names no best.

    `encoder` is where its sentence encoder is now, if not where it was in training. The arguments after it
    take the place of the run's `rlbench.*` settings. The bounds can only be narrowed.
    """
    checked_device(device)
    settings = {
        "scene_bounds": None if scene_bounds is None else np.ravel(scene_bounds).tolist(),
        "max_step": max_step,
        "max_tilt": max_tilt,
        "max_turn": max_turn,
        "check_calibration": check_calibration,
    }
    saved = read_policy(find_checkpoint(path), device=device)
    saved = with_safety(saved, {key: value for key, value in settings.items() if value is not None})
    use_encoder(saved.metadata, encoder)
    return policy_of(saved.agent, saved.metadata, saved)
