"""Recording a backend's expert in RLBench's layout, to a folder or to the cache."""

import functools
import json
import logging
import os
import re
import stat
import tempfile
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import cast

import platformdirs

from armkit.envs.backends import Backend, Demonstration, Expert, create_env, find_backend, retry_on_faults
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.envs.switching import SwitchingEnv, Variant, open_env
from armkit.helpers.demos.layout import DemoOrigin, episodes_folder
from armkit.helpers.demos.writing import write_episode
from armkit.helpers.errors import ArmkitError, users_traceback
from armkit.helpers.files import NO_ROOM
from armkit.helpers.seeds import DEMO_ATTEMPTS, scene_seed
from armkit.helpers.settings import to_plain

logger = logging.getLogger(__name__)

_NOT_IN_DEMOS = (
    "demo_path",
    "demo_counts",
    "eval_demo_path",
    "holdout",
    "depth_scale",
    "gripper_threshold",
    "check_calibration",
    "keypoints",
    "episode_length",
    "scene_bounds",
    "max_step",
    "max_tilt",
    "max_turn",
    "pass_through",
    "tasks",
    "goal_encoder",
)
"""Settings that do not change what is recorded."""
_IN_PATH = ("task", "demos", "cameras", "camera_resolution", "backend", "variation", "render_mode", "goals")
"""Settings that a cache folder's path spells out. Any in neither list goes into a digest in that path."""


def record_demos(config: EnvConfig, out: Path, *, seed: int = 0, backend: Backend | None = None) -> Path:
    """Record `config.demos` successful episodes under the data root `out`, and return the task's folder.

    With goals and `variation=all`, the variations take turns.
    """
    backend = backend or find_backend(config.backend)
    _expert(backend)
    spread = config.goals and config.variation == "all"
    folders = "variation*" if spread else f"variation{config.variation or 0}"
    if taken := next((out / config.task).glob(f"{folders}/episodes/episode*"), None):
        raise ArmkitError(f"{taken.parent} already holds demos. Choose another folder, or remove them.")
    with closing(open_env(functools.partial(create_env, backend=backend), config)) as env:
        count = env.variation_count() if spread and hasattr(env, "variation_count") else 0
        if count > config.demos:
            logger.warning(
                f"{config.task} has {count} variations, and {config.demos} demos show only that many. "
                f"A policy learns and is scored on those alone: {count} demos or more would show all."
            )
        for episode in range(config.demos):
            if count:
                cast(SwitchingEnv, env).choose(Variant(config.task, episode % count))
            demo, scene = demonstrate(backend, env, config, seed=seed, episode=episode)
            store(demo, config, out, episode=episode // (count or 1), scene=scene)
    return out / config.task


def demonstrate(
    backend: Backend, env: Env, config: EnvConfig, *, seed: int, episode: int
) -> tuple[Demonstration, int]:
    """The expert's episode and its scene: the first of the episode's seeds in which the expert succeeds."""
    expert = _expert(backend)
    for attempt in range(DEMO_ATTEMPTS):
        scene = scene_seed("demo", seed, episode * DEMO_ATTEMPTS + attempt)
        run = functools.partial(expert.demonstrate, env, scene)
        demo = retry_on_faults(backend, env, run, f"recording a demo of {config.task}")
        if isinstance(demo, Demonstration):
            return demo, scene
        if not isinstance(demo, str | None):
            raise ArmkitError(
                f"An expert returns an armkit.Demonstration or None, not a {type(demo).__name__}."
            )
    raise ArmkitError(
        f"The expert of {config.task} failed in {DEMO_ATTEMPTS} scenes in a row. {demo or expert.advice}"
    )


def store(demo: Demonstration, config: EnvConfig, out: Path, *, episode: int, scene: int) -> Path:
    """Write one episode under the data root `out`, and return its folder."""
    folder = episodes_folder(out, config.task, demo.variation) / f"episode{episode}"
    origin = DemoOrigin(config.backend, config.task, demo.task_version, scene)
    write_episode(
        folder, demo.frames, clip_planes=demo.clip_planes, origin=origin, descriptions=demo.descriptions
    )
    return folder


def cached_demos(config: EnvConfig, *, seed: int, backend: Backend | None = None) -> Path:
    """The task folder of the demos that a run needs, recorded now unless an earlier run left them."""
    backend = backend or find_backend(config.backend)
    label = re.sub(r"[^\w.+-]", "_", _expert(backend).label(config))
    if not backend.simulated:
        raise ArmkitError(
            "A robot's demos are too costly for a cache. Record them with `armkit demos generate`, and set "
            f"rlbench.demo_path; or if {backend.name} is a simulator, give its Backend simulated=True."
        )
    if not backend.is_default:
        label = f"{backend.name}-{label}"
    cameras, (width, height) = "+".join(sorted(config.cameras)), config.camera_resolution
    key = f"{label}-{cameras.replace('/', '_')}-{width}x{height}-{config.demos}demos-seed{seed}"
    if config.goals:
        key += "-goals"
    if others := {k: value for k, value in to_plain(config).items() if k not in _NOT_IN_DEMOS + _IN_PATH}:
        key += f"-{sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()[:12]}"
    entry = Path("demos", key, config.task)
    logger.info("Recording %d demos, unless they are cached", config.demos)
    target = _cache_folder(entry) / entry
    try:
        if target.is_dir():
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".recording-") as partial:
            record_demos(config, Path(partial), seed=seed, backend=backend).rename(target)
    except OSError as error:
        if users_traceback(error):
            raise
        # Another run may have recorded the same demos concurrently, and renamed its folder first.
        if not os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            raise _unusable(target, error) from None
    except ArmkitError as error:
        # The writer's own message names a folder that is gone by now.
        if isinstance(cause := error.__context__, OSError) and cause.errno in NO_ROOM:
            raise _unusable(target, cause) from None
        raise
    return target


def _cache_folder(entry: Path) -> Path:
    """ARMKIT_CACHE, or the user's cache folder, or a temporary one where there is no home to write in."""
    if chosen := os.environ.get("ARMKIT_CACHE"):
        try:
            return Path(chosen).expanduser()
        except RuntimeError:
            raise ArmkitError(f"ARMKIT_CACHE={chosen} names an unknown home. Give a full path.") from None
    # With no home, platformdirs raises RuntimeError or leaves the "~" in, by version.
    with suppress(OSError, RuntimeError):
        usual = Path(platformdirs.user_cache_dir("armkit"))
        if usual.is_absolute():
            if not (usual / entry).is_dir():
                (usual / entry.parent).mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=usual / entry.parent).close()
            return usual
    try:
        folder = _private_temporary_folder()
    except OSError as error:
        raise _unusable("a temporary folder", error) from None
    logger.info("The home folder cannot hold the cache, so it is in %s. ARMKIT_CACHE moves it.", folder)
    return folder


def _private_temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"armkit-cache-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    # Anyone may have taken the name, to leave demos of their own there.
    ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
    return folder if ours else Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))


def _unusable(where: Path | str, error: OSError) -> ArmkitError:
    return ArmkitError(
        f"Cannot cache demos in {where}: {error.strerror}. Set ARMKIT_CACHE to a writable folder with room."
    )


def _expert(backend: Backend) -> Expert:
    if backend.expert is None:
        raise ArmkitError(
            f"rlbench.backend={backend.name} has no expert, so it needs stored demos. Set rlbench.demo_path."
        )
    return backend.expert
