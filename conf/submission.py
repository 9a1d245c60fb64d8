"""`cluster=slurm`: the planned runs, submitted through Hydra's submitit launcher."""

import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from hydra import compose, initialize_config_module
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from armkit.conf.overrides import parse_overrides
from armkit.conf.plan import Job
from armkit.helpers.errors import ArmkitError, unknown_choice

if TYPE_CHECKING:
    from armkit.runners.batch_job import BatchJob

_CLUSTERS = ("slurm", "local")
_QUIET = (
    "hydra/job_logging=none",
    "hydra.output_subdir=null",
    "hydra.job.name=armkit",
    "hydra.sweep.subdir=.",
)


@dataclass(frozen=True)
class Cluster:
    name: str
    settings: Mapping[str, str]
    """The text of each `cluster.*` override, by the launcher's name for it."""


def split_cluster(overrides: Sequence[str]) -> tuple[Cluster | None, list[str]]:
    """The cluster that the overrides name, checked, and the overrides that are about the runs."""
    given = parse_overrides(overrides)
    rest = [f"{key}={value}" for key, value in given.items() if key.partition(".")[0] != "cluster"]
    settings = {
        key.removeprefix("cluster."): text for key, text in given.items() if key.startswith("cluster.")
    }
    if "cluster" not in given:
        if settings:
            raise ArmkitError(f"cluster.{next(iter(settings))} needs a cluster. Add cluster=slurm.")
        return None, list(overrides)
    cluster = Cluster(given["cluster"].lower(), settings)
    if cluster.name not in _CLUSTERS:
        raise unknown_choice("cluster", given["cluster"], _CLUSTERS)
    if find_spec("hydra_plugins") is None or find_spec("hydra_plugins.hydra_submitit_launcher") is None:
        raise ArmkitError(f"cluster={cluster.name} needs submitit. In a checkout: pip install -e '.[slurm]'")
    with _composed(cluster, Path()):
        return cluster, rest


def submit(cluster: Cluster, jobs: Sequence[Job]) -> None:
    """Submit one job for each seed of each planned run, and wait for them all."""
    from submitit.core.utils import FailedJobError, UncompletedJobError

    from armkit.runners.batch_job import claim_runs

    if cluster.name == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
        raise ArmkitError(
            "cluster=slurm needs Slurm's sbatch and srun. Use a login node, or try cluster=local here."
        )
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    logs = Path(jobs[0].config.framework.logdir).absolute() / "cluster" / stamp
    runs = [run for job in jobs for run in claim_runs(job.config, job.sweep_label)]
    for number, run in enumerate(runs):
        print(f"Job {number}: {run.folder}")
    print(f"Logs: {logs}\nWaiting for the jobs, which go on if you press Ctrl-C.", flush=True)
    try:
        results = _launch(cluster, runs, logs)
    except (FailedJobError, UncompletedJobError) as error:
        if not any(logs.glob("*/*_submitted.pkl")):
            # Nothing was accepted, so leave no empty run to take up a seed.
            for run in runs:
                with suppress(OSError):
                    run.folder.rmdir()
        raise ArmkitError(f"A job was refused or did not finish; see {logs}.\n{error}") from error
    failed = [number for number, result in enumerate(results) if result.status != JobStatus.COMPLETED]
    for number in failed:
        try:
            results[number].return_value  # noqa: B018 (reading it raises the job's error)
        except Exception as error:
            print(f"Job {number} failed: {error}", file=sys.stderr)
    if failed:
        raise ArmkitError(f"{len(failed)} of {len(runs)} jobs failed. Their logs are in {logs}.")
    print(f"All {len(runs)} job(s) have ended. Compare them with: armkit report {logs.parents[1]}")


def _launch(cluster: Cluster, runs: Sequence["BatchJob"], logs: Path) -> Sequence[JobReturn]:
    with _composed(cluster, logs) as config:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(GlobalHydra.instance().config_loader(), Callbacks()),
            task_function=partial(_run, runs),
            config=config,
        )
        # Hydra's grammar cannot carry every path, so a job is told only which of the checked runs is its own.
        return launcher.launch([[f"+run={number}"] for number in range(len(runs))], initial_job_idx=0)


def _run(runs: Sequence["BatchJob"], config: DictConfig) -> None:
    runs[config.run].run()


@contextmanager
def _composed(cluster: Cluster, logs: Path) -> Iterator[DictConfig]:
    overrides = [
        *_QUIET,
        f"hydra.sweep.dir={_quoted(str(logs))}",
        f"hydra.launcher.submitit_folder={_quoted(str(logs / '%j'))}",
    ]
    load = partial(compose, f"cluster/{cluster.name}", return_hydra_config=True)
    with initialize_config_module("armkit.conf", version_base="1.3"):
        config = load(overrides)
        known = [
            f"cluster.{key}" for key in config.hydra.launcher if key not in ("_target_", "submitit_folder")
        ]
        for key, text in cluster.settings.items():
            if f"cluster.{key.partition('.')[0]}" not in known:
                raise unknown_choice("setting", f"cluster.{key}", known)
            plain = text == "null" or text.startswith(("[", "{", "'", '"'))
            overrides.append(f"++hydra.launcher.{key}={text if plain else _quoted(text)}")
            try:
                config = load(overrides)
            except HydraException as error:
                cause = str(error.__cause__ or error).splitlines()[0]
                raise ArmkitError(f"Cannot use cluster.{key}={text}: {cause}") from error
        yield config


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
