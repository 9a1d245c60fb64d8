"""A run goes on only with the task, environment and demos that it began with."""

import shutil
from dataclasses import replace

import pytest

import armkit
from armkit.envs.tasks import find_task
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.report.runs import read_experiments
from armkit.runners.train.provenance import recorded_provenance
from tests.runners.toy import overrides

QUICK = {"eval_freq": 0, "test_episodes": 0, "resume": True, "start_seed": 0}
ROBOT = """
import armkit
from tests.runners.toy import ToyEnv
SPEED = {}
def make_env(config): return SPEED and ToyEnv()
"""


@pytest.fixture
def train(recorded_demos, tmp_path):
    def trained(updates, demos=recorded_demos, **changes):
        settings = QUICK | {"training_iterations": updates} | changes
        return armkit.train(overrides(demos, tmp_path / "runs", settings))

    return trained


def test_a_run_does_not_resume_across_a_new_version_of_its_task(train, monkeypatch, tmp_path):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    run = train(1, None)
    task = find_task("reach_target")
    monkeypatch.setitem(vars(task), "version", task.version + 1)
    with pytest.raises(armkit.ArmkitError, match="the task reach_target has changed since it began"):
        train(2, None)
    assert Checkpoints(run).updates() == [1]


def test_a_robot_s_driver_may_be_mended_but_not_swapped(train, tmp_path):
    def robot(name, speed):
        (tmp_path / name).write_text(ROBOT.format(speed))
        return {"rlbench.backend": tmp_path / name}

    run = train(1, **robot("arm.py", 1))
    first = recorded_provenance(run).environment
    with pytest.raises(armkit.ArmkitError, match="began in the environment arm, and this is twin"):
        train(2, **robot("twin.py", 2))
    train(1, **robot("arm.py", 2))
    assert recorded_provenance(run).environment == first
    train(2, **robot("arm.py", 2))
    mended = recorded_provenance(run).environment
    assert mended != first and replace(mended, digest=first.digest) == first


def test_a_simulator_s_code_may_not_change(train, tmp_path):
    file, backend = (
        tmp_path / "sim.py",
        "BACKEND = armkit.Backend(name='sim', make_env=make_env, simulated=True)",
    )
    file.write_text(ROBOT.format(1) + backend)
    train(1, **{"rlbench.backend": file})
    file.write_text(ROBOT.format(2) + backend)
    with pytest.raises(armkit.ArmkitError, match="the code of the simulator sim has changed"):
        train(2, **{"rlbench.backend": file})


@pytest.mark.parametrize("key", ["demo_path", "eval_demo_path"])
def test_demos_that_were_replaced_are_refused(train, recorded_demos, held_out, tmp_path, key):
    folder = shutil.copytree(held_out, tmp_path / "demos")
    settings = {"rlbench.backend": "none", f"rlbench.{key}": folder, "eval_freq": 1}
    train(1, **settings)
    shutil.copytree(recorded_demos, folder, dirs_exist_ok=True)
    with pytest.raises(armkit.ArmkitError, match=f"rlbench.{key}=.*have been replaced"):
        train(2, **settings)


def test_demos_may_be_added_to_or_gone(train, recorded_demos, tmp_path):
    folder = shutil.copytree(recorded_demos, tmp_path / "demos")
    run = train(1, folder)
    episodes = next(folder.rglob("episodes"))
    shutil.copytree(episodes / "episode0", episodes / "episode9")
    train(2, folder)
    shutil.rmtree(folder / "reach_target")
    armkit.train(["framework.resume=true", "framework.training_iterations=3"], config_file=run)
    assert Checkpoints(run).updates()[-1] == 3


def test_fine_tuned_seeds_are_one_experiment_without_their_sources_or_checkpoints(train, tmp_path):
    for seed in (0, 1):
        source = train(1, start_seed=seed, logdir=tmp_path / "bc", **{"method.name": "BC"})
        source = source.rename(tmp_path / f"imitation {seed}")
        run = train(1, start_seed=seed, init_from=source)
        shutil.rmtree(source), shutil.rmtree(run / "checkpoints")
    (experiment,) = read_experiments([tmp_path / "runs"])
    assert len(experiment.runs) == 2 and experiment.method == "ARM (demos only)"
