"""`rlbench.backend=mujoco`."""

from contextlib import closing
from importlib import metadata

from armkit.envs.backends import Backend, Expert, Finding, guarded
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.envs.simulator.scene import SIMULATOR
from armkit.envs.tasks import find_task, task_names
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError


def _make_env(config: EnvConfig) -> Env:
    from armkit.envs.simulator.env import MujocoEnv

    return MujocoEnv(config)


def _check_demo(config: EnvConfig, demo: Demo) -> None:
    origin = demo.origin
    assert origin is not None
    if origin.task != config.task:
        raise ArmkitError(
            f"{demo.path} shows {origin.task}, not {config.task}. Use rlbench.task={origin.task}."
        )
    if origin.task_version != (version := find_task(config.task).version):
        raise ArmkitError(
            f"{demo.path} shows version {origin.task_version} of {origin.task}, and this is version "
            f"{version}. Record it again with `armkit demos generate`, or use rlbench.backend=none to learn "
            "from the stored demos alone."
        )


def _render_a_scene() -> list[Finding]:
    with closing(_make_env(EnvConfig(camera_resolution=(8, 8)))) as env:
        env.reset(seed=0)
    return [Finding("MuJoCo", True, f"{metadata.version('mujoco')}; it has rendered a scene")]


BACKEND = Backend(
    name=SIMULATOR,
    title="the embedded simulator",
    make_env=_make_env,
    tasks=task_names,
    expert=Expert(
        demonstrate=lambda env, seed: env.demonstrate(seed=seed),
        label=lambda config: f"v{find_task(config.task).version}",
        advice="Check its waypoints.",
    ),
    owns=lambda origin: origin is not None and origin.simulator == SIMULATOR,
    check_demo=_check_demo,
    diagnose=lambda: guarded("MuJoCo", _render_a_scene),
    repeats_seeds=True,
    restores_scenes=True,
    runs_in_parallel=True,
)
