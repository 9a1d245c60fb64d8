"""`cluster=slurm`: runs submitted with submitit. Each saves when warned, and resumes when started again."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Any

from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import from_plain, to_plain
from armkit.helpers.signals import handling
from armkit.runners.train.config import RunConfig
from armkit.runners.train.job import Job
from armkit.runners.train.sbatch import ONE_LEARNER, reconciled
from armkit.runners.train.stopping import Stop

WARNING_SECONDS = 60.0
"""How long a job that has saved on SIGTERM waits for the signal that asks for a requeue."""
QUEUE_SECONDS = 10.0
"""How often Slurm's queue is polled."""
_CONTROL = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
"""Control characters, line separators, and bytes that are not UTF-8."""


@dataclass(frozen=True, kw_only=True)
class LocalSettings:
    """The `cluster.*` settings of `cluster=local`, under submitit's names."""

    name: str = "armkit"
    """The job's name."""
    timeout_min: int = 1440
    """Minutes for each start of a job."""
    nodes: int = 1
    """More than 1 is refused, also through other options: each task would train the same run."""
    tasks_per_node: int = 1
    """More than 1 is refused, as for `nodes`."""
    cpus_per_task: int | None = None
    """Cores, for the learner and its workers."""
    gpus_per_node: int | None = None
    """GPUs. `null` asks for none."""
    mem_gb: int | None = None
    """Memory, which holds the replay unless `replay.use_disk=true`. A run too large is not submitted."""
    stderr_to_stdout: bool = False
    """Whether the job has one log file."""


@dataclass(frozen=True, kw_only=True)
class SlurmSettings(LocalSettings):
    """The settings of `cluster=slurm`. submitit's defaults, no GPU and few requeues, would lose a run."""

    cpus_per_task: int | None = 8
    gpus_per_node: int | None = 1
    mem_gb: int | None = 32
    partition: str | None = None
    """`sbatch --partition`."""
    account: str | None = None
    """`sbatch --account`."""
    qos: str | None = None
    """`sbatch --qos`."""
    comment: str | None = None
    """`sbatch --comment`."""
    constraint: str | None = None
    """`sbatch --constraint`."""
    exclude: str | None = None
    """`sbatch --exclude`."""
    gres: str | None = None
    """`sbatch --gres`."""
    cpus_per_gpu: int | None = None
    """`sbatch --cpus-per-gpu`."""
    gpus_per_task: int | None = None
    """`sbatch --gpus-per-task`."""
    mem_per_gpu: str | None = None
    """`sbatch --mem-per-gpu`."""
    mem_per_cpu: str | None = None
    """`sbatch --mem-per-cpu`."""
    signal_delay_s: int = 300
    """Seconds of warning before the time limit."""
    max_num_timeout: int = 20
    """Requeues at the time limit. Pre-emptions are not counted."""
    array_parallelism: int = 256
    """Jobs that may run at once."""
    setup: tuple[str, ...] | None = None
    """Shell lines before the job: `"cluster.setup=['module load cuda']"`."""


CLUSTERS: dict[str, type[LocalSettings]] = {"slurm": SlurmSettings, "local": LocalSettings}


@dataclass(frozen=True)
class Cluster:
    name: str
    settings: LocalSettings
    sbatch_options: Mapping[str, Any]
    """`cluster.additional_parameters`. True is an option that takes no value."""
    check: Callable[[RunConfig], None]
    """Called on the compute node, to refuse a run that does not fit there."""

    @classmethod
    def of(
        cls,
        name: str,
        typed: Mapping[str, Any],
        options: Mapping[str, Any],
        check: Callable[[RunConfig], None],
    ) -> "Cluster":
        """From the `cluster.*` settings and the further options that a user typed."""
        settings = from_plain(CLUSTERS[name], typed, prefix="cluster.")
        unset, options = reconciled({key: getattr(settings, key) for key in typed}, options)
        nothing: dict[str, Any] = dict.fromkeys(unset)
        return cls(name, replace(settings, **nothing), options, check)

    def __post_init__(self) -> None:
        if find_spec("submitit") is None:
            raise ArmkitError(f"cluster={self.name} needs submitit. In a checkout: pip install -e '.[slurm]'")
        options = {f"additional_parameters.{name}": value for name, value in self.sbatch_options.items()}
        for key, value in (to_plain(self.settings) | options).items():
            if key != "setup":
                self._check_text(f"cluster.{key}", str(value))

    @property
    def ram_bytes(self) -> int | None:
        """What each job asks for, if `mem_gb` says so. To Slurm, 0 is all of the node's."""
        return self.settings.mem_gb * 2**30 if self.settings.mem_gb else None

    @property
    def asks_for_gpu(self) -> bool:
        asked = to_plain(self.settings) | dict(self.sbatch_options)
        return any(value and re.match("gpus|gres|tres|exclusive", name) for name, value in asked.items())

    def check_logdir(self, logdir: str) -> None:
        # Slurm and submitit both replace %j and its like in the path of the logs.
        self._check_text("framework.logdir", str(Path(logdir).absolute()), "|%")

    def _check_text(self, key: str, text: str, more: str = "") -> None:
        """submitit quotes values for a shell, but sbatch reads by lines and drops even quoted backslashes."""
        if found := re.search(_CONTROL + more + (r"|\\" if self.name == "slurm" else ""), text):
            raise ArmkitError(f"{key} is {text!r}, and a job script cannot hold its {found[0]!r}. Remove it.")


def submit(cluster: Cluster, jobs: Sequence[Job]) -> None:
    """Submit one array with a job for each seed of each planned run, and wait for them all."""
    from submitit.core.utils import FailedJobError

    if cluster.name == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
        raise ArmkitError(
            "cluster=slurm needs Slurm's sbatch and srun. Use a login node, or try cluster=local here."
        )
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    logs = Path(jobs[0].config.framework.logdir).absolute() / "cluster" / stamp
    runs = [
        BatchJob(job, folder.absolute(), seed, first_seed, cluster.check)
        for job in jobs
        for folder, seed, first_seed in job.claim()
    ]
    for number, run in enumerate(runs):
        print(f"Job {number}: {run.folder}")
    print(f"Logs: {logs}\nWaiting for the jobs, which go on if you press Ctrl-C.", flush=True)
    try:
        with warnings.catch_warnings():
            # submitit warns without gpus_per_task, but Slurm accepts it with any request for GPUs.
            warnings.filterwarnings("ignore", '"cpus_per_gpu" requires')
            submitted = _executor(cluster, logs).submit_array(runs)
    except FailedJobError as error:
        if not any(logs.glob("*/*_submitted.pkl")):
            for run in runs:  # Slurm accepted none.
                run.free_seed()
        raise ArmkitError(f"A job was refused; see {logs}.\n{error}") from error
    failed = 0
    for number, job in enumerate(submitted):
        if failure := _wait_for(job, cluster):
            failed += 1
            print(f"Job {number} failed: {failure}", file=sys.stderr)
    if failed:
        raise ArmkitError(f"{failed} of {len(runs)} jobs failed. Their logs are in {logs}.")
    print(f"All {len(runs)} job(s) have ended. Compare them with: armkit report {logs.parents[1]}")


def _wait_for(job: Any, cluster: Cluster) -> str | None:
    """Why it failed, if it did."""
    from submitit.core.utils import UncompletedJobError

    if cluster.name == "slurm" and not _leaves_result(job, cluster):
        return (
            f"It has left Slurm's queue unfinished (state: {job.get_info().get('State', 'unknown')}). See "
            f"{job.paths.folder}, and continue with framework.resume=true."
        )
    try:
        return job.results()[0]
    except UncompletedJobError as error:
        return str(error)


def _leaves_result(job: Any, cluster: Cluster) -> bool:
    """Wait through any number of requeues, and say whether the job wrote a result.

    submitit's own wait takes a suspended job as ended, and waits for ever for one cancelled by pre-emption.
    """
    absences, next_poll = 0, 0.0
    while not job.paths.result_pickle.exists():
        if time.monotonic() >= next_poll:
            # It must be absent twice in a row, since a shared file system may show the result late.
            if absences == 2:
                return False
            absences = 0 if _is_queued(job, cluster) else absences + 1
            next_poll = time.monotonic() + QUEUE_SECONDS
        time.sleep(min(1, QUEUE_SECONDS))
    return True


def _is_queued(job: Any, cluster: Cluster) -> bool:
    """Whether it is running, or will run again."""
    command = ["squeue", "--noheader", "--jobs", job.job_id, "--format", "%i"]
    if clusters := cluster.sbatch_options.get("clusters"):
        command.append(f"--clusters={clusters}")
    with suppress(OSError):
        answer = subprocess.run(command, capture_output=True, text=True)
        if answer.returncode == 0 or "Invalid job id" in answer.stderr:
            return any(not line.startswith("CLUSTER") for line in answer.stdout.splitlines())
    # A controller that is restarting says nothing of the job.
    return not job.done(force_check=True)


def _executor(cluster: Cluster, logs: Path) -> Any:
    import submitit

    # submitit wants Slurm's own settings under a prefix, and takes max_num_timeout only in its constructor.
    general = {field.name for field in fields(LocalSettings)}
    settings = {k if k in general else f"slurm_{k}": v for k, v in to_plain(cluster.settings).items()}
    if cluster.sbatch_options:
        settings["slurm_additional_parameters"] = dict(cluster.sbatch_options)
    requeues = {key: settings.pop(key) for key in settings.keys() & {"slurm_max_num_timeout"}}
    executor = submitit.AutoExecutor(logs / "%j", cluster=cluster.name, **requeues)
    executor.update_parameters(**settings)
    return executor


@dataclass(frozen=True)
class BatchJob:
    job: Job
    folder: Path
    """Chosen at submission, so that every start of the job finds its own run and no other."""
    seed: int
    first_seed: int
    check: Callable[[RunConfig], None]

    def __call__(self) -> str | None:
        """The message of a user's mistake, which is returned so that it comes back without a traceback."""
        stop = Stop(self.job.config.framework.max_minutes)
        try:
            self._check()
            self._run(stop)
        except ArmkitError as error:
            print(f"armkit: {error}", file=sys.stderr)
            if stop.signal and _is_on_slurm():
                # Slurm may requeue it, and a result would tell the waiting command that it is over.
                raise SystemExit(128 + stop.signal) from error
            return str(error)
        return None

    def checkpoint(self) -> Any:
        """What submitit requeues. Without this it would not requeue at the time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def free_seed(self) -> None:
        """Remove the run's folder if it is empty, so that its seed can be used again."""
        with suppress(OSError):
            self.folder.rmdir()

    def _check(self) -> None:
        from submitit import JobEnvironment

        try:
            # Slurm also takes options from the environment, from `cluster.setup` and by abbreviation.
            if _is_on_slurm() and (tasks := JobEnvironment().num_tasks) > 1:
                raise ArmkitError(f"Slurm has started {tasks} tasks for this job. {ONE_LEARNER}")
            self.check(self.job.config)
        except ArmkitError:
            self.free_seed()
            raise

    def _run(self, stop: Stop) -> None:
        from submitit import JobEnvironment

        from armkit.runners.train.run import train_in

        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        warned = False

        def save_first(number: int, frame: FrameType | None) -> None:
            nonlocal warned
            warned = True
            stop.handle(number, frame)

        # submitit's own handler requeues and exits at once, in the middle of an update.
        with handling({warning: save_first}):
            with stop.on_signals():
                train_in(self.folder, self.job, seed=self.seed, first_seed=self.first_seed, stop=stop)
            if stop.signal == signal.SIGTERM and _is_in_grace_time():
                warned = True
            # Where a cluster sends the warning after SIGTERM, only that tells pre-emption from cancelling.
            deadline = time.monotonic() + WARNING_SECONDS
            while stop.signal == signal.SIGTERM and not warned and time.monotonic() < deadline:
                time.sleep(0.1)
        if warned:
            # `scontrol requeue` fails for a job that Slurm has requeued already.
            with suppress(subprocess.CalledProcessError):
                signal.raise_signal(warning)
        if stop.signal:
            raise ArmkitError(f"Stopped by {stop.signal.name}. Continue with framework.resume=true.")


def _is_on_slurm() -> bool:
    return os.environ.get("SUBMITIT_EXECUTOR") == "slurm"


def _is_in_grace_time() -> bool:
    """Whether Slurm is about to pre-empt this job. Older versions do not requeue one that ends by then."""
    if not _is_on_slurm():
        return False
    with suppress(OSError):
        command = ["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]
        shown = subprocess.run(command, capture_output=True, text=True).stdout
        return "JobState=RUNNING" in shown and bool(re.search(r"\bPreemptTime=(?!None)", shown))
    return False
