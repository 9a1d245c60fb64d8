"""The runs that a command line asks for, all checked before the first one starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.conf.overrides import expand_sweep, parse_overrides, split_commas
from armkit.envs.config import EnvConfig
from armkit.envs.factory import create_env
from armkit.helpers.demo_layout import find_episodes
from armkit.helpers.demo_loading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE
from armkit.runners.config import RunConfig
from armkit.runners.demo_data import find_demos
from armkit.runners.devices import choose_device
from armkit.runners.ray_node import require_ray
from armkit.runners.yarr.requirements import check_requirements

_LONGEST_LABEL = 120
_IN_EVERY_RUNS_PATH = {"rlbench.task", "method.name", "recipe", "rlbench.backend", "framework.start_seed"}


@dataclass(frozen=True)
class Job:
    """One call of `train`. It needs nothing else, so a launcher may send it to another machine."""

    config: RunConfig
    sweep_label: str = ""


def plan_jobs(
    overrides: Sequence[str],
    *,
    config_file: str | Path | None = None,
    multirun: bool = False,
    elsewhere: bool = False,
) -> list[Job]:
    """One job, or with `multirun` one for each combination of the comma-separated values.

    Jobs that run `elsewhere` may need a GPU or a CoppeliaSim that this machine lacks.
    """
    jobs: list[Job] = []
    checked: set[EnvConfig] = set()
    for run_overrides, varied in expand_sweep(overrides) if multirun else [(list(overrides), {})]:
        try:
            config = compose_config(run_overrides, config_file=config_file)
            if not elsewhere:
                choose_device(config.framework.gpu, "framework.gpu")
                choose_device(config.framework.env_gpu, "framework.env_gpu")
            if config.framework.workers == "ray":
                require_ray()
            if config.framework.runner == "yarr":
                check_requirements()
            config = replace(config, rlbench=_with_variation_of_demos(config.rlbench))
            if config.rlbench not in checked:
                _check_scene(config.rlbench, elsewhere)
                checked.add(config.rlbench)
            _check_method(config)
        except ArmkitError as error:
            if not varied:
                raise ArmkitError(f"{error}{_sweep_hint(overrides, error)}") from error
            values = " ".join(f"{key}={value}" for key, value in varied.items())
            raise ArmkitError(f"Nothing was started. In the run with {values}: {error}") from error
        jobs.append(Job(config, _label(varied)))
    return jobs


def _with_variation_of_demos(config: EnvConfig) -> EnvConfig:
    """Saved with the run, so that it is practised and scored in its demos' variation, wherever they are."""
    if config.backend != "coppelia" or config.demo_path is None or config.variation is not None:
        return config
    (demo,) = load_demos(config.demo_path, task=config.task, variation=None, limit=1)
    return replace(config, variation=demo.variation)


def _check_scene(config: EnvConfig, elsewhere: bool) -> None:
    """Have the simulator and the stored demos refuse now what they would refuse at the run's start."""
    if config.backend != "none" and not (elsewhere and config.backend == "coppelia"):
        create_env(config).close()
    if config.demo_path is not None or config.backend == "none":
        find_demos(config, seed=0)
    if config.eval_demo_path is not None:
        find_episodes(config.eval_demo_path)


def _check_method(config: RunConfig) -> None:
    """Have the method refuse now the cameras or sizes that it cannot work with."""
    spec = AgentSpec(
        observation=config.observation_spec,
        action_min=(-1.0,) * ACTION_SIZE,
        action_max=(1.0,) * ACTION_SIZE,
        scene_bounds=config.rlbench.scene_bounds,
    )
    create_agent(config.method, spec)


def _sweep_hint(overrides: Sequence[str], error: ArmkitError) -> str:
    listed = (text for text in parse_overrides(overrides).values() if len(split_commas(text)) > 1)
    return " To run each value in turn, add -m." if any(f"'{text}'" in str(error) for text in listed) else ""


def _label(varied: Mapping[str, str]) -> str:
    """The varied overrides as part of a folder's name, so that different runs get different paths."""
    text = ",".join(f"{key}={value}" for key, value in varied.items() if key not in _IN_EVERY_RUNS_PATH)
    text = re.sub(r"[\[\]]", "", text)
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:_LONGEST_LABEL]
    return safe if safe == text else f"{safe}-{sha256(text.encode()).hexdigest()[:6]}"
