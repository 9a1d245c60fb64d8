"""`rlbench.backend=robosuite`."""

from contextlib import closing
from importlib import metadata
from typing import Any

from armkit import ArmkitError, Backend, Env, EnvConfig, Expert

NAME = "robosuite"
CAMERAS = ("agentview", "robot0_eye_in_hand")
SCENES = {"can": "PickPlaceCan", "square": "NutAssemblySquare", "stack": "Stack"}
"""robosuite's name for each task."""
_TASK = "stack"


def _task_name(text: str) -> str:
    by_scene = {scene.lower(): task for task, scene in SCENES.items()}
    return by_scene.get(text.lower(), text.lower())


def _installed_version() -> str:
    try:
        return metadata.version("robosuite")
    except metadata.PackageNotFoundError:
        raise ArmkitError(
            "robosuite is not installed here. It needs its own environment: run `make robosuite`, then "
            "`source .venv-robosuite/bin/activate`."
        ) from None


def _tasks() -> list[str]:
    _installed_version()
    return list(SCENES)


def _make_env(config: EnvConfig) -> Env:
    task = _task_name(config.task)
    if task not in _tasks():
        raise ArmkitError(
            f"The robosuite backend has no task '{config.task}'. Available: {', '.join(SCENES)}."
        )
    for camera in config.cameras:
        if camera not in CAMERAS:
            raise ArmkitError(
                f"The robosuite backend has no camera '{camera}'. Available: {', '.join(CAMERAS)}."
            )
    if config.variation not in (None, 0, "all"):
        raise ArmkitError(f"robosuite's tasks have only rlbench.variation=0, not {config.variation}.")
    from armkit.envs.robosuite.env import RobosuiteEnv

    return RobosuiteEnv(task, SCENES[task], config)


def _label(config: EnvConfig) -> str:
    installed = _installed_version()
    from armkit.envs.robosuite.env import VERSION

    return f"{installed}-v{VERSION}"


def _check_demo(config: EnvConfig, demo: Any) -> None:
    if demo.origin.task != config.task:
        raise ArmkitError(f"{demo.path} shows {demo.origin.task}. Use rlbench.task={demo.origin.task}.")


def _render_a_scene() -> list[tuple[str, bool, str]]:
    with closing(_make_env(EnvConfig(task=_TASK, cameras=CAMERAS, camera_resolution=(8, 8)))) as env:
        env.reset(seed=0)
    return [(NAME, True, f"{_installed_version()}; it has rendered a scene")]


BACKEND = Backend(
    name=NAME,
    make_env=_make_env,
    settings={
        "rlbench.task": _TASK,
        "rlbench.cameras": CAMERAS[:1],
        "rlbench.scene_bounds": (-0.35, -0.55, 0.75, 0.4, 0.55, 1.25),
        "rlbench.episode_length": 15,
        "framework.test_episodes": 50,
        # An action costs as much as five updates here.
        "framework.replay_ratio": 64,
        "framework.eval_freq": 1000,
        "framework.max_iterations": 6000,
    },
    tasks=_tasks,
    task_name=_task_name,
    expert=Expert(
        demonstrate=lambda env, seed: env.demonstrate(seed),
        label=_label,
        advice="Try another seed.",
        control_steps=lambda demo: len(demo) - 1,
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
