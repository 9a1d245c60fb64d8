"""Records the scripted experts' demos in RLBench's layout, to a folder or to the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from armkit.envs.config import EnvConfig
from armkit.envs.demo_cache import cached
from armkit.envs.registry import find_task
from armkit.envs.simulator.cameras import CAMERAS, MOUNTS, NEAR
from armkit.envs.simulator.scene import SIMULATOR
from armkit.helpers.demo_origin import DemoOrigin
from armkit.helpers.demo_writing import write_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import DEMO_ATTEMPTS, scene_seed

if TYPE_CHECKING:
    from armkit.envs.simulator.env import MujocoEnv


def generate_demos(
    task: str,
    episodes: int,
    out: Path,
    *,
    cameras: Sequence[str] = CAMERAS,
    resolution: tuple[int, int] = (128, 128),
    seed: int = 0,
) -> Path:
    """Record successful episodes under `out/<task>/variation0/episodes`, and return the task's folder."""
    from armkit.envs.simulator.env import MujocoEnv

    if episodes < 1:
        raise ArmkitError(f"The number of episodes must be 1 or more, not {episodes}.")
    env = MujocoEnv(EnvConfig(task=task, cameras=tuple(cameras), camera_resolution=resolution))
    folder = Path(out) / task / "variation0" / "episodes"
    if any(folder.glob("episode*")):
        raise ArmkitError(f"{folder} already holds demos. Choose another folder, or remove them.")
    for episode in range(episodes):
        scenes = (
            scene_seed("demo", seed, episode * DEMO_ATTEMPTS + attempt) for attempt in range(DEMO_ATTEMPTS)
        )
        if not any(write_expert_demo(env, folder / f"episode{episode}", seed=scene) for scene in scenes):
            raise ArmkitError(
                f"The expert of {task} failed in {DEMO_ATTEMPTS} scenes in a row. Check its waypoints."
            )
    return Path(out) / task


def write_expert_demo(env: "MujocoEnv", episode: Path, *, seed: int) -> bool:
    """Whether the expert succeeded in the scene that the seed names. Only then is the episode written."""
    frames = env.demonstrate(seed=seed)
    if frames is None:
        return False
    write_demo(
        episode,
        frames,
        clip_planes={name: (NEAR, MOUNTS[name].far) for name in env.cameras},
        origin=DemoOrigin(simulator=SIMULATOR, task=env.task.name, task_version=env.task.version, seed=seed),
        descriptions=env.task.descriptions,
    )
    return True


def cached_demos(config: EnvConfig, *, seed: int) -> Path:
    """The task folder of the demos that a run needs, recorded now unless an earlier run left them."""
    return cached(
        config,
        seed=seed,
        recorder=f"v{find_task(config.task).version}",
        record=lambda out: generate_demos(
            config.task,
            config.demos,
            out,
            cameras=config.cameras,
            resolution=config.camera_resolution,
            seed=seed,
        ),
    )
