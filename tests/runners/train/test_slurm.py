import os
import pickle
import shlex
import signal
import subprocess
import sys

import pytest

from armkit.cli import main
from armkit.conf import limits
from armkit.conf.compose import compose_config
from armkit.runners.train import run, slurm
from tests.runners.toy import outcome, overrides, train, wait_until

SlurmJob = pytest.importorskip("submitit").SlurmJob


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """A Slurm that keeps the script it is given, and refuses it."""
    for name in ("sbatch", "srun"):
        program = tmp_path / name
        program.write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script\necho invalid partition >&2\nexit 1\n')
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "script"


def test_a_sweep_is_one_array_that_asks_for_time_a_gpu_and_requeues(sbatch, tmp_path, capsys):
    sweep = ["-m", "rlbench.task=reach_target,take_lid_off_saucepan", "framework.start_seed=0,1,2"]
    cluster = [
        "cluster=slurm",
        "cluster.partition=a,b",
        "cluster.mem_gb=48",
        "cluster.setup=['module load x']",
    ]
    # The login node need not have the GPU that is named.
    assert main(["train", *sweep, *cluster, "framework.gpu=7"]) == 2
    assert "invalid partition" in capsys.readouterr().err
    lines = sbatch.read_text().splitlines()
    flags = "array=0-5%6 time=1440 gpus-per-node=1 requeue signal=USR2@300 partition=a,b mem=48GB"
    assert {f"#SBATCH --{flag}" for flag in flags.split()} | {"module load x"} <= set(lines)
    assert not list(tmp_path.glob("runs/*/*/seed*"))
    assert {path.name for path in tmp_path.iterdir()} == {"sbatch", "srun", "script", "runs"}


@pytest.mark.parametrize(
    "words",
    [
        ["cluster.additional_parameters={requeue: false, exclusive: true, mail_user: lab}"],
        [f"cluster.additional_parameters.{o}" for o in ("requeue=false", "exclusive=true", "mail_user=lab")],
    ],
)
def test_further_options_reach_sbatch_and_defaults_can_be_dropped(sbatch, words):
    assert main(["train", "cluster=slurm", "cluster.gpus_per_node=null", *words]) == 2
    script = sbatch.read_text()
    assert {"#SBATCH --exclusive", "#SBATCH --mail-user=lab"} <= set(script.splitlines())
    assert "--requeue" not in script and "--gpus" not in script


MORE = "additional_parameters"
RESOURCES = ("mem", "cpus", "gpus", "gres", "tres", "job-name", "requeue", "no-requeue")
DEFAULTS = {"mem=32GB", "cpus-per-task=8", "gpus-per-node=1", "job-name=armkit", "requeue"}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("word", "replaces"),
    [
        ("mem_per_cpu=4G", "mem=32GB"),
        ("mem_per_gpu=4G", "mem=32GB"),
        ("cpus_per_gpu=4", "cpus-per-task=8"),
        ("gres=gpu:a100:2", "gpus-per-node=1"),
        ("gres=scratch:9,gpu", "gpus-per-node=1"),
        ("gres=scratch:9", None),
        ("gpus_per_task=2", "gpus-per-node=1"),
        (f"{MORE}.mem-per-cpu=4G", "mem=32GB"),
        (f"{MORE}.mem_per_gpu=4G", "mem=32GB"),
        (f"{MORE}.mem=4G", "mem=32GB"),
        (f"{MORE}.cpus-per-task=2", "cpus-per-task=8"),
        (f"{MORE}.tres-per-task=cpu=2", "cpus-per-task=8"),
        (f"{MORE}.gres=gpu:2", "gpus-per-node=1"),
        (f"{MORE}.gpus=2", "gpus-per-node=1"),
        (f"{MORE}.gpus-per-node=a100:2", "gpus-per-node=1"),
        (f"{MORE}.job-name=mine", "job-name=armkit"),
        (f"{MORE}.no-requeue=true", "requeue"),
    ],
)
def test_a_default_gives_way_to_an_option_that_slurm_does_not_take_beside_it(sbatch, word, replaces):
    assert main(["train", "cluster=slurm", f"cluster.{word}"]) == 2
    flags = [line.removeprefix("#SBATCH --") for line in sbatch.read_text().splitlines()]
    given = word.removeprefix(f"{MORE}.").replace("_", "-").removesuffix("=true")
    assert sorted(flag for flag in flags if flag.startswith(RESOURCES)) == sorted(
        DEFAULTS - {replaces} | {given}
    )


def test_setup_lines_may_hold_escaped_quotes_and_commas(sbatch):
    assert main(["train", "cluster=slurm", r"cluster.setup=['echo \'hi\'',echo a\,b]"]) == 2
    assert {"echo 'hi'", "echo a,b"} <= set(sbatch.read_text().splitlines())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cluster=slrum", "Did you mean 'slurm'"),
        (
            "cluster=slurm cluster.mem_gb=1 recipe=paper replay.use_gpu=false",
            "cluster.mem_gb asks for 1.1 GB",
        ),
        ("cluster=slurm cluster.mem_gb=32 cluster.mem_per_cpu=4G", "cluster.mem_gb or cluster.mem_per_cpu"),
        (f"cluster=slurm cluster.cpus_per_gpu=2 cluster.{MORE}.cpus-per-task=2", "not both"),
        ("cluster=slurm cluster.gpus_per_node=1 cluster.gres=gpu:1", "not both"),
        ("cluster=slurm cluster.nodes=2", "Leave out cluster.nodes=2"),
        ("cluster=local cluster.tasks_per_node=2", "one task on one node"),
        *(
            (f"cluster=slurm cluster.{MORE}.{option}", "one task on one node")
            for option in ("nodes=1-4", "ntasks=2", "ntasks_per_node=2", "ntasks-per-gpu=2")
        ),
        ("cluster.partition=gpu", "Add cluster=slurm"),
        ("cluster=slurm cluster.partiton=gpu", "Did you mean 'cluster.partition'"),
        ("cluster=slurm cluster.timeout_min=long", "cluster.timeout_min must be a whole number, not 'long'"),
        (
            "cluster=slurm cluster.additional_parameters=exclusive",
            "additional_parameters.NAME=VALUE",
        ),
        ("-m cluster=slurm rlbench.task=reach_target,reach_targt", "Nothing was started"),
    ],
)
def test_mistakes_are_refused_before_anything_is_submitted(sbatch, capsys, words, message):
    assert main(["train", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not sbatch.exists()


TEXT_KEYS = ["framework.logdir", "cluster.name", "cluster.comment", "cluster.additional_parameters.mail_user"]


@pytest.mark.parametrize("key", TEXT_KEYS)
@pytest.mark.parametrize("text", ["a\ntouch b", "a\rb", "a\x1bb", "a\\b", "a\udcffb", "${oc.env:TWO_LINES}"])
def test_text_that_a_job_script_cannot_hold_is_refused(sbatch, capsys, monkeypatch, key, text):
    monkeypatch.setenv("TWO_LINES", "a\nb")
    assert main(["train", "cluster=slurm", f"{key}={text}"]) == 2
    assert f"{key} is '" in capsys.readouterr().err
    assert {path.name for path in sbatch.parent.iterdir()} == {"sbatch", "srun"}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("framework.logdir=runs%j", "cannot hold its '%'"),
        ("cluster.additional_parameters.a\nb=1", "is no sbatch option"),
        ("cluster.additional_parameters.a --b=1", "is no sbatch option"),
        ("cluster.additional_parameters={a$b: 1}", "is no sbatch option"),
        ("cluster.additional_parameters={comment: 'a\nb'}", "cannot hold its '\\n'"),
    ],
)
def test_patterns_in_logdir_and_odd_option_names_are_refused(sbatch, capsys, word, message):
    assert main(["train", "cluster=slurm", word]) == 2
    assert message in capsys.readouterr().err
    assert not sbatch.exists()


def test_other_special_characters_stay_text(sbatch, tmp_path):
    text = """é it's "a" #1; $(touch made) `touch made` $HOME & *"""
    assert main(["train", "cluster=slurm", *(f"{key}={text}" for key in TEXT_KEYS)]) == 2
    options = [shlex.split(line) for line in sbatch.read_text().splitlines() if line.startswith("#SBATCH")]
    assert all(["#SBATCH", f"--{name}={text}"] in options for name in ("job-name", "comment", "mail-user"))
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    arguments = subprocess.run(["bash", sbatch], capture_output=True, text=True).stdout.splitlines()
    assert sum(word.startswith(f"{tmp_path / text}/cluster/") for word in arguments) == 3
    assert not (tmp_path / "made").exists()


def test_a_job_checks_its_memory_again_where_it_runs(sbatch, tmp_path, monkeypatch):
    assert main(["train", "cluster=slurm", "framework.gpu=null", "framework.seeds=2"]) == 2
    job = pickle.loads(next(tmp_path.glob("runs/cluster/*/*.pkl")).read_bytes()).function
    job.folder.mkdir()
    monkeypatch.setattr(limits, "ram_limit", lambda: 10**6)
    assert "this process may use 1.0 MB" in job()
    assert not job.folder.exists()


@pytest.fixture
def job(sbatch, tmp_path, monkeypatch):
    """As Slurm would start it."""
    assert main(["train", "cluster=slurm", "framework.gpu=null", "framework.seeds=2"]) == 2
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\ncat {tmp_path}/shown\n")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setattr(slurm, "WARNING_SECONDS", 0)
    return pickle.loads(next(tmp_path.glob("runs/cluster/*/*.pkl")).read_bytes()).function


def test_a_job_that_was_given_several_tasks_after_all_trains_in_none(job, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    assert "started 2 tasks" in job()
    assert not job.folder.exists()


@pytest.mark.parametrize(
    ("signals", "shown", "requeues"),
    [
        ([signal.SIGTERM], "JobState=COMPLETING PreemptTime=None", False),
        ([signal.SIGTERM], "JobState=RUNNING PreemptTime=None", False),
        ([signal.SIGTERM], "JobState=RUNNING PreemptTime=2026-01-02T12:20:49", True),
        ([signal.SIGUSR2, signal.SIGTERM], "", True),
    ],
)
def test_a_stopped_job_asks_for_a_requeue_only_if_it_must_and_leaves_no_result(
    job, tmp_path, monkeypatch, signals, shown, requeues
):
    def requeued_already(number, frame):
        asked.append(number)
        raise subprocess.CalledProcessError(1, "scontrol requeue")

    (tmp_path / "shown").write_text(shown)
    monkeypatch.setattr(run, "train_in", lambda *_, **__: list(map(signal.raise_signal, signals)))
    asked, before = [], signal.signal(signal.SIGUSR2, requeued_already)
    try:
        with pytest.raises(SystemExit) as ended:
            job()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert (ended.value.code, bool(asked)) == (128 + signals[0], requeues)


@pytest.mark.parametrize(
    ("answers", "state", "finishes"),
    [
        (["echo 7"] * 4, "SUSPENDED", True),
        (["echo 7", "true", "echo 7", "true"], "PREEMPTED", True),
        (["echo Unable to contact slurm controller >&2; exit 1"] * 4, "PENDING", True),
        (["echo 7", "true", "true", "true"], "PREEMPTED", False),
        (["echo Invalid job id specified >&2; exit 1"] * 4, "CANCELLED by 0", False),
    ],
)
def test_the_command_waits_for_as_long_as_slurm_has_the_job(
    sbatch, tmp_path, monkeypatch, capsys, answers, state, finishes
):
    """Each look at the queue gets the next answer, and with the last the job finishes."""
    (tmp_path / "finished").write_bytes(pickle.dumps(("success", None)))
    programs = {
        "sbatch": "echo Submitted batch job 7",
        "sacct": f"echo 'JobID|State'; echo '7|{state}'",
        "squeue": "echo >> looks; n=$(wc -l < looks)\n"
        f"[ $n = {len(answers)} ] && cp finished $(echo runs/cluster/*/7)/7_0_result.pkl\n"
        "sed -n ${n}p answers | sh",
    }
    (tmp_path / "answers").write_text("\n".join(answers))
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 0.01)
    SlurmJob.watcher.clear()
    assert main(["train", "cluster=slurm"]) == (0 if finishes else 2)
    assert (f"unfinished (state: {state})" in capsys.readouterr().err) != finishes


def test_a_preempted_job_saves_is_requeued_and_ends_as_if_undisturbed(recorded_demos, tmp_path, pytestconfig):
    logdir = tmp_path / "é runs"
    changes = {"training_iterations": 30, "save_freq": 1000, "eval_freq": 30, "start_seed": 0}
    settings = overrides(
        recorded_demos, logdir, changes | {"eval_episodes": 1, "test_episodes": 1, "replay_ratio": 8}
    )
    (undisturbed,) = train(compose_config(settings))
    log = undisturbed.with_name("seed0-2") / "train.log"
    # Each start of the job notes its process id, which a scheduler would know.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib\n"
        "if 'SUBMITIT_LOCAL_JOB_ID' in os.environ and 'SUBMITIT_FOLDER' not in os.environ:\n"
        f"    pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))\n"
    )
    launcher = subprocess.Popen(
        [sys.executable, pytestconfig.rootpath / "launch.py", "-m", "cluster=local", *settings],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(pytestconfig.rootpath)])},
    )
    try:
        wait_until(lambda: launcher.poll() is not None or (log.exists() and "Update 4/" in log.read_text()))
        job = int((tmp_path / "pid").read_text())
        # A pre-emption with a grace time, within which the warning follows.
        os.kill(job, signal.SIGTERM)
        wait_until(lambda: "Stopped by" in log.read_text())
        os.kill(job, signal.SIGUSR2)
        wait_until(lambda: "Update 16/" in log.read_text())
        # Its warning of the time limit comes alone.
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGUSR2)
        assert launcher.wait(120) == 0
    finally:
        launcher.kill()
    text = log.read_text()
    assert "Stopped by SIGUSR2" in text
    assert text.count("Saved at update") == text.count("Resuming from update") == 2
    assert outcome(log.parent) == outcome(undisturbed)
