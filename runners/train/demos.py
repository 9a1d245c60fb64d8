"""From a run's settings to demos in its replay."""

import logging
from pathlib import Path

from armkit.agents.protocol import AgentSpec
from armkit.envs.backends import check_demos
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.helpers.demos.inspection import check_scene_bounds
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError
from armkit.replay.buffers import UniformReplayBuffer
from armkit.replay.demos import fill_replay
from armkit.runners.train.config import RunConfig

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
    summary = fill_replay(
        replay,
        demos,
        config.observation_spec,
        keypoints=config.rlbench.keypoints,
        augmentation=config.method.demo_augmentation,
        every_n=config.method.demo_augmentation_every_n,
    )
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
