"""From a run's settings to demos in its replay, and knowing those demos again wherever they lie."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from armkit.agents.protocol import AgentSpec
from armkit.envs.backends import check_demos
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.helpers.demos.inspection import check_scene_bounds
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError
from armkit.replay.buffers import UniformReplayBuffer
from armkit.replay.demos import fill_replay, summarise_demos
from armkit.runners.train.config import RunConfig
from armkit.runners.train.learner import SavedState

logger = logging.getLogger(__name__)


def find_demos(config: EnvConfig, seed: int) -> list[Demo]:
    """The stored demos that the settings name, or else the simulator's, checked for use."""
    if config.demo_path is not None:
        path = Path(config.demo_path).expanduser()
    else:
        path = cached_demos(config, seed=seed)
    demos = load_demos(
        path,
        cameras=config.cameras,
        resolution=config.camera_resolution,
        task=config.task,
        variation=config.variation,
        limit=config.demos,
        depth_scale=config.depth_scale,
    )
    check_demos(config, demos)
    for demo in demos:
        check_scene_bounds(demo, config.scene_bounds)
    return demos


def add_demos(replay: UniformReplayBuffer, demos: list[Demo], config: RunConfig) -> tuple[AgentSpec, int]:
    """Fill the replay. Returns what the demos say about the task, and the transitions that they gave."""
    summary = fill_replay(replay, demos, config.observation_spec, **_labelling(config))
    if summary.out_of_view:
        logger.warning(
            f"In {summary.out_of_view} of {summary.transitions} demo transitions the target is out of view, "
            "so a method that picks a pixel learns the nearest on the image's border."
        )
    if summary.demo_steps > config.rlbench.episode_length:
        raise ArmkitError(
            f"A demo has {summary.demo_steps} keypoints, but rlbench.episode_length is "
            f"{config.rlbench.episode_length}. Raise it, or find fewer keypoints with rlbench.keypoints."
        )
    spec = AgentSpec(
        observation=config.observation_spec,
        action_min=summary.action_min,
        action_max=summary.action_max,
        scene_bounds=config.rlbench.scene_bounds,
        demo_steps=summary.demo_steps,
    )
    return spec, summary.transitions


def demo_digest(demos: Sequence[Demo]) -> str:
    digest = sha256()
    for demo in demos:
        for path in demo._files():
            digest.update(path.read_bytes())
    return digest.hexdigest()


def check_same_demos(demos: Sequence[Demo], config: RunConfig, saved: SavedState) -> None:
    if saved.progress.demo_digest is not None:
        same = demo_digest(demos) == saved.progress.demo_digest
    else:
        # A run from before digests knows them by the transitions and action bounds that they gave.
        now, spec = summarise_demos(demos, config.observation_spec, **_labelling(config)), saved.metadata.spec
        same = now.transitions == saved.progress.demo_transitions and np.allclose(
            [now.action_min, now.action_max], [spec.action_min, spec.action_max], rtol=0, atol=1e-6
        )
    if not same:
        raise _other_demos("demo_path", config, saved)


def check_same_held_out(demos: Sequence[Demo], config: RunConfig, saved: SavedState) -> None:
    """Scores on other demos could not be compared with those so far."""
    had_some, digest = saved.metadata.rlbench.eval_demo_path is not None, saved.progress.held_out_digest
    if bool(demos) != had_some or (digest is not None and digest != demo_digest(demos)):
        raise _other_demos("eval_demo_path", config, saved)


def _other_demos(key: str, config: RunConfig, saved: SavedState) -> ArmkitError:
    then, now = (getattr(each.rlbench, key) or "null" for each in (saved.metadata, config))
    return ArmkitError(
        f"rlbench.{key}={now} gives other demos than the run began with, when it was {then}. "
        "Name the folder that holds those now, or leave out framework.resume for a new run."
    )


def _labelling(config: RunConfig) -> dict[str, Any]:
    return {
        "keypoints": config.rlbench.keypoints,
        "augmentation": config.method.demo_augmentation,
        "every_n": config.method.demo_augmentation_every_n,
    }
