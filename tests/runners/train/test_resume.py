import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from armkit.conf.compose import compose_config
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.train.run_folder import hold
from armkit.runners.train.trainer import Trainer
from tests.runners.toy import Faulty, ToyEnv, fails_at, outcome, overrides, read_rows, train

QUICK = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 0}


def test_the_saved_config_alone_repeats_a_run_in_a_new_folder(finished):
    before = outcome(finished)
    (again,) = train(compose_config([], config_file=finished / "config.yaml"), make_env=ToyEnv)
    assert again == finished.with_name("seed0-2")
    assert outcome(again) == before == outcome(finished)


def test_another_seed_gives_other_weights(run_toy, finished):
    weights = "last/policy.safetensors"
    assert outcome(run_toy(start_seed=1))[weights] != outcome(finished)[weights]


def test_a_run_killed_again_and_again_ends_bit_identical(run_toy, recorded_demos, tmp_path, pytestconfig):
    # Small enough to evict, and prioritized, so that all of the replay's state matters.
    settings = {"replay.prioritisation": True, "replay.capacity": 12, "method.actor_q_start": 3}
    arguments = overrides(recorded_demos, tmp_path / "killed", {"resume": True, **settings})
    command = [sys.executable, "-m", "tests.runners.train.kill_and_resume", *arguments]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert int(re.search(r"kills: (\d+)", process.stdout)[1]) >= 10
    assert len(set(re.findall(r"Resuming from update (\d+)", process.stderr))) >= 3
    (killed,) = tmp_path.glob("killed/*/*/seed*")
    assert outcome(killed) == outcome(run_toy(**settings))


@pytest.mark.parametrize(("name", "episode"), [("SIGINT", 1), ("SIGTERM", 4), ("SIGHUP", 9)])
def test_a_signal_saves_and_the_run_resumes_bit_identical(
    run_toy, finished, tmp_path, request, name, episode
):
    # The tests themselves may run under nohup.
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL)))
    handler = signal.getsignal(getattr(signal, name))
    run = run_toy(Faulty(name, tmp_path, at=episode))
    assert signal.getsignal(getattr(signal, name)) is handler
    assert f"Stopped by {name}" in (run / "train.log").read_text()
    assert 0 < Checkpoints(run).updates()[-1] < 12 and not (run / "result.json").exists()
    assert run_toy(resume=True) == run
    assert outcome(run) == outcome(finished)


def test_a_signal_ends_a_sweep_too(configure, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        train(configure(), sweep_label="a=1", more_follows=True, make_env=Faulty("SIGTERM", tmp_path))
    assert list(tmp_path.glob("runs/*/ARM-fast-mujoco-a=1/seed0/checkpoints/last"))


def test_max_minutes_saves_and_skips_later_seeds(configure, run_toy, finished):
    (run,) = train(configure(max_minutes=1e-6, seeds=2), make_env=ToyEnv)
    assert Checkpoints(run).updates() == [0]
    assert outcome(run_toy(resume=True)) == outcome(finished)


def test_a_larger_budget_extends_a_finished_run(run_toy, finished):
    run = run_toy(training_iterations=8)
    assert run_toy(resume=True) == run
    assert outcome(run) == outcome(finished)


def test_resuming_a_finished_run_only_repeats_its_result(run_toy, capsys):
    run_toy(training_iterations=4)
    first, env = capsys.readouterr().out, ToyEnv()
    run_toy(lambda _: env, training_iterations=4, resume=True)
    assert capsys.readouterr().out == first and not env.scenes


@pytest.mark.parametrize("key", ["replay.batch_size", "method.discount", "framework.training_iterations"])
def test_other_changes_are_refused_and_change_nothing(run_toy, key):
    run = run_toy(training_iterations=2)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(ArmkitError, match=rf"{key} was \S+ and is now 1"):
        run_toy(**{"training_iterations": 2, "resume": True, key: 1})
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_a_crash_doubles_no_log_row(run_toy, monkeypatch):
    update = Trainer.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Trainer,
            "update",
            lambda self, watch: 1 / 0 if self.progress.update == 11 else update(self, watch),
        )
        run_toy(tensorboard_logging=True)
    run = run_toy(tensorboard_logging=True, resume=True)
    steps = [event.step for event in EventAccumulator(str(run)).Reload().Scalars("env_steps")]
    assert steps == [int(row["update"]) for row in read_rows(run / "train.csv")] == [2, 4, 6, 8, 10, 12]


def test_each_new_run_takes_the_next_free_seed(configure):
    runs = train(configure(seeds=2, **QUICK), make_env=ToyEnv) + train(configure(**QUICK), make_env=ToyEnv)
    assert [run.name for run in runs] == ["seed0", "seed1", "seed2"]
    saved = compose_config([], config_file=runs[1] / "config.yaml").framework
    assert (saved.start_seed, saved.seeds) == (1, 1)
    assert train(configure(resume=True, **QUICK), make_env=ToyEnv) == runs[2:]


def test_a_requeued_job_finishes_its_own_seeds(configure, run_toy):
    run_toy(**QUICK)
    started = train(configure(seeds=3, **QUICK), make_env=ToyEnv)
    shutil.rmtree(started[-1])
    assert train(configure(seeds=3, resume=True, **QUICK), make_env=ToyEnv) == started


def test_a_second_writer_is_refused(run_toy):
    with hold(run_toy(**QUICK)), pytest.raises(ArmkitError, match="Another process is training"):
        run_toy(resume=True, **QUICK)


def test_a_damaged_result_is_named_on_resume(run_toy):
    (run_toy(training_iterations=1) / "result.json").write_text("{}")
    with pytest.raises(ArmkitError, match=r"result.json is damaged .* Restore or remove it"):
        run_toy(training_iterations=1, resume=True)


MACHINE = {
    "gpu": -1,
    "env_gpu": -1,
    "threads": 2,
    "micro_batch": 2,
    "workers": "process",
    "train_envs": 2,
    "worker_restarts": 9,
    "log_freq": 1,
    "save_freq": 1,
    "keep_checkpoints": None,
    "replay.use_gpu": False,
    "replay.use_disk": True,
}


def test_settings_of_the_machine_and_of_logging_may_change(run_toy):
    run = run_toy(training_iterations=4, eval_envs=0, test_episodes=0)
    assert run_toy(resume=True, training_iterations=6, eval_envs=0, test_episodes=0, **MACHINE) == run
    assert [row["update"] for row in read_rows(run / "train.csv")] == ["2", "4", "5", "6"]
    assert compose_config([], config_file=run).framework.workers == "process"


@pytest.mark.parametrize("key", ["train_envs", "eval_envs"])
def test_turning_practice_or_validation_off_is_another_experiment(run_toy, key):
    run_toy(**QUICK)
    with pytest.raises(ArmkitError, match=f"{key} was 1 and is now 0"):
        run_toy(resume=True, **QUICK, **{key: 0})


def test_a_simulator_that_raises_inline_is_restarted_and_changes_nothing(run_toy, finished):
    run = run_toy(fails_at(2, 9, 30))
    assert (run / "train.log").read_text().count("Restarting the simulator") == 3
    assert outcome(run) == outcome(finished)


@pytest.mark.parametrize(
    ("error", "message"),
    [(RuntimeError, "(?s)after 0 restarts.*V-REP side"), (ArmkitError, "^The call failed")],
)
def test_a_simulator_that_ends_the_run_costs_no_work(run_toy, finished, tmp_path, error, message):
    with pytest.raises(ArmkitError, match=message):
        run_toy(fails_at(1, error=error), worker_restarts=0, save_freq=100)
    (log,) = tmp_path.glob("runs/*/*/*/train.log")
    assert "Saved at update 2." in log.read_text()
    assert outcome(run_toy(resume=True)) == outcome(finished)


def test_after_a_signal_the_run_is_saved_before_the_simulator_is_called_again(run_toy, tmp_path):
    saved_at_later_calls = []

    class LosesItsDisplay(ToyEnv):
        def reset(self, *, seed):
            with suppress(Exception):
                signal.raise_signal(signal.SIGTERM)
            return super().reset(seed=seed)

        def step(self, action):
            self.close()
            return super().step(action)

        def close(self):
            saved_at_later_calls.append(any(tmp_path.glob("runs/*/*/*/checkpoints/2")))

    run_toy(LosesItsDisplay)
    assert saved_at_later_calls == [True]


def test_nohup_is_obeyed(run_toy, finished, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert outcome(run_toy(Faulty("SIGHUP", tmp_path))) == outcome(finished)
    finally:
        signal.signal(signal.SIGHUP, before)


def test_more_updates_leave_the_schedule_as_it_was_first_fixed(recorded_demos, tmp_path):
    def train_to(updates, folder, *more):
        words = overrides(recorded_demos, tmp_path / folder, {"training_iterations": updates, "resume": True})
        words = [word for word in words if "lr_decay" not in word]
        return train(compose_config([*words, *more]), make_env=ToyEnv)[0]

    train_to(8, "extended")
    extended, weights = train_to(12, "extended"), "last/policy.safetensors"
    assert outcome(extended)[weights] == outcome(train_to(12, "same", "method.lr_decay_updates=8"))[weights]
    assert outcome(extended)[weights] != outcome(train_to(12, "longer"))[weights]
