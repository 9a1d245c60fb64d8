"""`rlbench.backend=mujoco`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from importlib import metadata

from armkit.envs.backends import Backend, Expert, Finding, guarded
from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import Condition, Perturber
from armkit.envs.protocol import Env
from armkit.envs.simulator.scene import SIMULATOR
from armkit.envs.task import FIRST_SHARED_VERSION, Task
from armkit.envs.tasks import code_of, episode_length_of, find_task, task_names
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError


def _with_task(task: Task) -> Backend:
    """For a task from a user's file."""
    backend = _backend(lambda name: task)
    return replace(
        backend,
        task_name=lambda text: task.name,
        tasks=lambda: [task.name],
        episode_length=lambda name: episode_length_of(task),
    )


def _episode_length(name: str) -> int:
    """An unknown task is refused later, by whatever opens it."""
    return episode_length_of(find_task(name)) if name in task_names() else EnvConfig.episode_length


def _backend(task_called: Callable[[str], Task]) -> Backend:
    def make_env(config: EnvConfig) -> Env:
        from armkit.envs.simulator.env import MujocoEnv

        return MujocoEnv(config, task_called(config.task))

    def make_perturbed(config: EnvConfig, condition: Condition) -> Env:
        from armkit.envs.simulator.perturbed.env import PerturbedEnv

        return PerturbedEnv(config, task_called(config.task), condition)

    def factors(config: EnvConfig) -> list[str]:
        from armkit.envs.simulator.perturbed.env import factors_of

        return factors_of(config, task_called(config.task))

    def render_a_scene() -> list[Finding]:
        with closing(make_env(EnvConfig(camera_resolution=(8, 8)))) as env:
            env.reset(seed=0)
        return [Finding("MuJoCo", True, f"{metadata.version('mujoco')}; it has rendered a scene")]

    return Backend(
        name=SIMULATOR,
        title="the embedded simulator",
        make_env=make_env,
        tasks=task_names,
        episode_length=_episode_length,
        expert=Expert(
            demonstrate=lambda env, seed: env.demonstrate(seed=seed) or env.expert_failure,
            label=lambda config: _version(task_called(config.task)) + _of_variation(config),
        ),
        owns=lambda origin: origin is not None and origin.simulator == SIMULATOR,
        check_demo=lambda config, demo: _check_demo(task_called(config.task), demo),
        diagnose=lambda: guarded("MuJoCo", render_a_scene),
        simulated=True,
        repeats_seeds=True,
        restores_scenes=True,
        runs_in_parallel=True,
        has_variations=True,
        defaults_to_variation_0=True,
        perturber=Perturber(factors, make_perturbed),
        with_task=_with_task,
        has_render_modes=False,
    )


def _version(task: Task) -> str:
    code = code_of(task)
    return f"v{task.version}-{code}" if code else f"v{task.version}"


def _of_variation(config: EnvConfig) -> str:
    is_first = not config.variation or (config.variation == "all" and not config.goals)
    return "" if is_first else f"-variation{config.variation}"


def _check_demo(task: Task, demo: Demo) -> None:
    origin = demo.origin
    assert origin is not None
    if origin.task != task.name:
        raise ArmkitError(
            f"{demo.path} shows {origin.task}, not {task.name}. Use rlbench.task={origin.task}."
        )
    if origin.task_version < FIRST_SHARED_VERSION <= task.version and code_of(task) is None:
        raise ArmkitError(
            f"{demo.path} shows a {task.name} of your own, not the built-in task. Name its file in "
            "rlbench.task, or register it."
        )
    if origin.task_version != task.version:
        raise ArmkitError(
            f"{demo.path} shows version {origin.task_version} of {origin.task}, and this is version "
            f"{task.version}. Record it again with `armkit demos generate`, or use rlbench.backend=none to "
            "learn from the stored demos alone."
        )


BACKEND = _backend(find_task)
