"""The runs that a command line asks for, all checked before the first one starts."""

from __future__ import annotations

import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armkit.agents.common.compiler import check_compiler
from armkit.agents.common.compute import Compute, choose_device
from armkit.agents.methods import built_in, create_agent
from armkit.conf.compose import expand, merge_settings
from armkit.conf.config_file import run_of
from armkit.conf.demo_choice import with_demos
from armkit.conf.estimate import placeholder_spec
from armkit.conf.idle import Use, check_used
from armkit.conf.limits import (
    builds_here,
    check_counts,
    check_memory,
    planned_device,
    room_asked_for,
    weights_within_memory,
)
from armkit.conf.overrides import SBATCH_OPTIONS, expand_sweep, parse_overrides, sbatch_options, shell_lines
from armkit.conf.resumed import find_resumed, resumed_in_place
from armkit.envs.backends import create_env, require_parallel
from armkit.envs.config import EnvConfig
from armkit.envs.user_code import names_code
from armkit.helpers.demos.layout import find_episodes
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.formats import RUN_CONFIG
from armkit.helpers.sentences import require_language
from armkit.helpers.settings import read_value, split_commas
from armkit.runners.train.budget import Budget, check_learns_first
from armkit.runners.train.config import FOLDER_KEYS, FrameworkConfig, RunConfig
from armkit.runners.train.demos import find_demos, vet_demos
from armkit.runners.train.init_from import read_source
from armkit.runners.train.job import Job, share_episodes
from armkit.runners.train.slurm import CLUSTERS, Cluster, SlurmSettings
from armkit.runners.train.wandb_log import check_wandb, require_wandb
from armkit.runners.yarr.requirements import check_requirements

if TYPE_CHECKING:
    from armkit.runners.train.loop import TrainingLoop

_LONGEST_LABEL = 120
_CHOOSE_THE_RUN = {*FOLDER_KEYS, "framework.start_seed", "framework.seeds"}
_NOT_IN_LABELS = _CHOOSE_THE_RUN - {"framework.logdir", "framework.seeds"}


def plan_jobs(
    overrides: Sequence[str],
    *,
    config_file: str | Path | None = None,
    multirun: bool = False,
    cluster: Cluster | None = None,
    env: Any = None,
) -> list[Job]:
    """One job, or with `multirun` one for each combination of the comma-separated values.

    Jobs for a `cluster` may need a GPU, memory or a simulator that this machine lacks.
    """
    jobs: list[Job] = []
    uses: list[Use] = []
    checked: set[EnvConfig] = set()
    merge = partial(merge_settings, config_file=config_file, env=env)
    typed, saved_run = parse_overrides(overrides), run_of(Path(config_file)) if config_file else None
    # The file of a user's own task or backend has to be named again, which does not choose another run.
    names_no_other_run = all(
        names_code(typed[key]) and key.startswith("rlbench.") for key in typed.keys() & _CHOOSE_THE_RUN
    )
    for run_overrides, varied in expand_sweep(overrides) if multirun else [(list(overrides), {})]:
        label, found, in_place = _label(varied), None, None
        try:
            merged = merge(run_overrides, {})
            if read_value("framework.resume", merged.settings["framework.resume"], bool):
                in_place = saved_run if names_no_other_run and not varied else None
                found = resumed_in_place(in_place, merged) if in_place else find_resumed(merged, label, jobs)
            if found and found.former_names:
                run_overrides = [*run_overrides, *found.former_names]
                merged = merge(run_overrides, {})
            if found:
                merged = merge(run_overrides, found.settings_for(merged))
            config = merged.validated()
            loop = _check_machine(config, cluster, is_sweep=multirun)
            # With no run of its own experiment, a job takes the budget of another in the sweep.
            other = jobs[-1].begun if jobs and config.framework.resume else None
            job = Job(config, label, loop, run=in_place, begun=found.run if found else other)
            resumed = job.runs()[0]
            demos_of = (resumed or found.run) if found and found.has_same_demos else None
            config = replace(config, rlbench=with_demos(config, typed, demos_of))
            if config.rlbench not in checked:
                _check_simulator(config, elsewhere=cluster is not None)
                # A resumed run has its demos in its replay, so the folder that it saved may be gone.
                is_saved = config.framework.resume and (saved_run or merged.saved.get("rlbench.demo_path"))
                if not is_saved or "rlbench.demo_path" in typed:
                    _check_demos(config)
                checked.add(config.rlbench)
            _check_method(config, cluster)
            again = partial(merge, saved=merged.saved)
            uses.append(Use.of(config, parse_overrides(run_overrides), varied, resumed, again))
        except ArmkitError as error:
            if not varied:
                source = saved_run or (found.run if found else None)
                hint = _sweep_hint(overrides, error) or _source_hint(source, typed, error)
                raise ArmkitError(f"{error}{hint}") from error
            values = " ".join(f"{key}={value}" for key, value in varied.items())
            raise ArmkitError(f"Nothing was started. In the run with {values}: {error}") from error
        jobs.append(replace(job, config=config))
    jobs = share_episodes(jobs)
    for job in jobs:
        job.planned()  # A conflict with a saved run comes first, since no other setting would mend it.
    check_used(uses)
    return jobs


def _check_machine(
    config: RunConfig, cluster: Cluster | None, *, is_sweep: bool
) -> type[TrainingLoop] | None:
    """Refuse a run that cannot have the devices, memory, workers or packages it needs. Returns its loop."""
    framework = config.framework
    if cluster:
        cluster.check_logdir(framework.logdir)
    else:
        _check_devices(framework)
    check_counts(config)
    check_memory(config, room_asked_for(config, cluster) if cluster and _is_remote(cluster) else None)
    if framework.workers == "ray":
        from armkit.runners.ray_node import require_ray

        require_ray()
    loop = find_loop(framework.runner)
    if framework.has_workers or (loop and framework.train_envs):
        require_parallel(config.backend, "framework.workers and framework.runner")
    if (is_sweep or framework.seeds > 1) and config.code.is_open:
        raise ArmkitError("Each run closes its environment, so several need a function that makes one.")
    if cluster or framework.has_workers:
        pickle.dumps(config.code)
    if config.backend.has_env and not framework.resume:
        Budget(framework).check()
    if config.rlbench.goals and not (framework.resume or _is_remote(cluster)):
        require_language()
    if framework.wandb_logging:
        check_wandb(framework)
        if not _is_remote(cluster):
            require_wandb()
    return loop


def _is_remote(cluster: Cluster | None) -> bool:
    return cluster is not None and isinstance(cluster.settings, SlurmSettings)


def split_cluster(overrides: Sequence[str]) -> tuple[Cluster | None, list[str]]:
    """The cluster that the overrides name, checked, and the overrides that are about the runs."""
    given = parse_overrides(overrides)
    rest = [f"{key}={value}" for key, value in given.items() if key.partition(".")[0] != "cluster"]
    texts = {key: text for key, text in given.items() if key.startswith("cluster.")}
    if "cluster" not in given:
        if texts:
            raise ArmkitError(f"{next(iter(texts))} needs a cluster. Add cluster=slurm.")
        return None, list(overrides)
    name = given["cluster"].lower()
    if name not in CLUSTERS:
        raise unknown_choice("cluster", given["cluster"], CLUSTERS)
    options: dict[str, Any] = {}
    if CLUSTERS[name] is SlurmSettings:
        keys = [key for key in texts if f"{key}.".startswith(f"{SBATCH_OPTIONS}.")]
        options = expand(sbatch_options({key: texts.pop(key) for key in keys}))
    values = expand(
        {
            key.removeprefix("cluster."): shell_lines(key, text) if text.startswith("[") else text
            for key, text in texts.items()
        }
    )
    return Cluster.of(name, values, options, check_memory), rest


def find_loop(runner: str) -> type[TrainingLoop] | None:
    if runner != "yarr":
        return None
    check_requirements()
    from armkit.runners.yarr.loop import YarrLoop

    return YarrLoop


def _check_devices(framework: FrameworkConfig) -> None:
    device = planned_device(framework)
    choose_device(framework.env_gpu, "framework.env_gpu")
    if framework.compile:
        import torch

        check_compiler(torch.device(device))


def _check_simulator(config: RunConfig, *, elsewhere: bool) -> None:
    """Open and close a simulator, so that it refuses bad settings now. A robot is not opened early."""
    backend = config.backend
    if backend.has_env and backend.simulated and not (elsewhere and backend.needs_own_install):
        for each in config.rlbench.each_task:
            create_env(each, backend).close()


def _check_demos(config: RunConfig) -> None:
    if config.rlbench.demo_path is not None or config.backend.expert is None or config.backend.is_robot:
        # A resumed run has already passed the calibration check. If it starts afresh, it checks then.
        env = replace(config.rlbench, check_calibration=False) if config.framework.resume else config.rlbench
        vet_demos(find_demos(config, seed=0), env)
    if config.rlbench.eval_demo_path is not None:
        find_episodes(config.rlbench.eval_demo_path)


def _check_method(config: RunConfig, cluster: Cluster | None) -> None:
    """Refuse cameras, sizes or first weights that the method cannot work with."""
    is_new = not config.framework.resume
    if not _is_remote(cluster) or builds_here(config):
        if config.method.name.upper() in built_in():
            config.method.check_image_shape(config.observation_spec.image_shape)
        else:
            with weights_within_memory():
                create_agent(config.method, placeholder_spec(config), compute=Compute(acts_only=True))
        if is_new:
            read_source(config)
    if is_new:
        check_learns_first(config)


def _sweep_hint(overrides: Sequence[str], error: ArmkitError) -> str:
    listed = (text for text in parse_overrides(overrides).values() if len(split_commas(text)) > 1)
    return " To run each value in turn, add -m." if any(f"'{text}'" in str(error) for text in listed) else ""


def _source_hint(saved_run: Path | None, given: Mapping[str, str], error: ArmkitError) -> str:
    """Name the saved config in an error that is not about a typed setting."""
    if saved_run is None or any(word in str(error) for word in (RUN_CONFIG.file, *given)):
        return ""
    return f" The settings come from {saved_run / RUN_CONFIG.file}."


def _label(varied: Mapping[str, str]) -> str:
    """The varied overrides as part of a folder's name, so that different runs get different paths."""
    text = ",".join(f"{key}={value}" for key, value in varied.items() if key not in _NOT_IN_LABELS)
    text = re.sub(r"[\[\]]", "", text)
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:_LONGEST_LABEL]
    return safe if safe == text else f"{safe}-{sha256(text.encode()).hexdigest()[:6]}"
