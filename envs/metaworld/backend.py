"""`rlbench.backend=metaworld`."""

from contextlib import closing
from importlib import metadata
from typing import Any

from armkit import ArmkitError, Backend, Env, EnvConfig, Expert

NAME = "metaworld"
CAMERA = "corner2"
AFTER_SUCCESS = 20
"""Control steps that a demo goes on for."""
_TASK = "box_close"


def _task_name(text: str) -> str:
    return text.lower().replace("-", "_").removesuffix("_v3")


def _installed_version() -> str:
    try:
        return metadata.version("metaworld")
    except metadata.PackageNotFoundError:
        raise ArmkitError(
            "Meta-World is not installed here. It needs its own environment: run `make metaworld`, then "
            "`source .venv-metaworld/bin/activate`."
        ) from None


def _tasks() -> list[str]:
    _installed_version()
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    return sorted(map(_task_name, ALL_V3_ENVIRONMENTS))


def _make_env(config: EnvConfig) -> Env:
    task = _task_name(config.task)
    if task not in _tasks():
        raise ArmkitError(f"Meta-World has no task '{config.task}'. Available: {', '.join(_tasks())}.")
    if config.cameras != (CAMERA,):
        raise ArmkitError(
            f"Meta-World is seen through the camera {CAMERA} alone, not {list(config.cameras)}."
        )
    if config.variation not in (None, 0, "all"):
        raise ArmkitError(f"Meta-World's tasks have only rlbench.variation=0, not {config.variation}.")
    from armkit.envs.metaworld.env import MetaWorldEnv

    return MetaWorldEnv(task, config)


def _label(config: EnvConfig) -> str:
    installed = _installed_version()
    from armkit.envs.metaworld.env import VERSION

    return f"{installed}-v{VERSION}"


def _check_demo(config: EnvConfig, demo: Any) -> None:
    if demo.origin.task != config.task:
        raise ArmkitError(f"{demo.path} shows {demo.origin.task}. Use rlbench.task={demo.origin.task}.")


def _render_a_scene() -> list[tuple[str, bool, str]]:
    with closing(_make_env(EnvConfig(task=_TASK, cameras=(CAMERA,), camera_resolution=(8, 8)))) as env:
        env.reset(seed=0)
    return [("Meta-World", True, f"{_installed_version()}; it has rendered a scene")]


BACKEND = Backend(
    name=NAME,
    title="Meta-World",
    make_env=_make_env,
    settings={
        "rlbench.task": _TASK,
        "rlbench.cameras": (CAMERA,),
        "rlbench.camera_resolution": (128, 128),
        "rlbench.scene_bounds": (-0.6, 0.3, -0.15, 0.6, 1.1, 0.6),
        "rlbench.episode_length": 30,
        "rlbench.pass_through": True,
        "method.augment_yaw": 0.0,  # The hand never turns.
        "framework.test_episodes": 50,
    },
    tasks=_tasks,
    task_name=_task_name,
    expert=Expert(
        demonstrate=lambda env, seed: env.demonstrate(seed),
        label=_label,
        advice="Try another seed.",
        control_steps=lambda demo: len(demo) - AFTER_SUCCESS,
    ),
    owns=lambda origin: origin is not None and origin.simulator == NAME,
    check_demo=_check_demo,
    diagnose=_render_a_scene,
    simulated=True,
    repeats_seeds=True,
    restores_scenes=True,
    runs_in_parallel=True,
    has_render_modes=False,
)
