"""Training and scoring in a user's environment, and the care that a real robot needs."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest

import armkit
from armkit.cli import main
from armkit.conf.compose import compose_config
from tests.envs import bench
from tests.envs.bench import Bench, GymBench
from tests.runners.toy import outcome, overrides, read_rows

PRECIOUS = f"rlbench.backend={bench.FILE}:Precious"


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return bench.record(tmp_path_factory.mktemp("demos"))


@pytest.fixture
def words(demos, tmp_path, monkeypatch):
    """A tiny run's overrides. A bare keyword is a `framework.` key."""
    monkeypatch.chdir(tmp_path)
    return lambda **changes: overrides(demos, tmp_path / "runs", bench.SETTINGS | changes)


@pytest.fixture(scope="module")
def trained(demos, tmp_path_factory):
    return armkit.train(overrides(demos, tmp_path_factory.mktemp("runs"), bench.SETTINGS), env=bench.make_env)


def events(name):
    return Path("robot.log").read_text().split().count(name)


def test_a_gymnasium_environment_and_a_file_give_the_same_run(trained, words):
    assert trained.parts[-3:] == ("touch", "ARM-fast-custom", "seed0")
    named = [*words(), f"rlbench.backend={bench.FILE}:GymBench"]
    assert outcome(armkit.train(named)) == outcome(trained)


@pytest.mark.parametrize("method", ["ARM", "BC", "C2FARM", "QTE"])
def test_every_method_opens_a_robot_once_stays_in_bounds_and_learns_only_from_success(method, words):
    def make_env(config):
        assert config.cameras == ("kinect",)
        opened.append(Bench())
        return opened[-1]

    opened, small = [], {"method.voxel_sizes": "[4,4]"} if method in ("C2FARM", "QTE") else {}
    run = armkit.train(
        [*words(random_steps=0 if method == "BC" else 3, **small), f"method={method}"], env=make_env
    )
    (env,) = opened
    positions = np.array(env.actions)[:, :3]
    assert (
        env.closings == 1 and (positions >= bench.BOUNDS[:3]).all() and (positions <= bench.BOUNDS[3:]).all()
    )
    spec = armkit.load_policy(run).spec.observation
    with armkit.create_replay(armkit.ReplayConfig(batch_size=200), spec, directory=run / "replay") as replay:
        assert set(replay.sample_transition_batch()["reward"].tolist()) <= {0, 100}


def test_an_installed_backend_is_found_by_name_and_again_by_its_run(tmp_path, monkeypatch, capsys):
    (info := tmp_path / "site" / "bench-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: bench\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[armkit.backends]\nbench = tests.envs.bench:SIMULATED\nbad = no:NO\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    run = armkit.train(overrides(None, tmp_path, {"rlbench.backend": "bench", "rlbench.task": "touch"}))
    assert main(["eval", str(run), "--episodes=2"]) == 0
    assert "backend bench" in capsys.readouterr().out


def test_a_saved_run_never_runs_a_file_until_it_is_named_again(words, capsys):
    run = armkit.train([*words(), PRECIOUS])
    assert "bench.py" not in (run / "config.yaml").read_text()
    longer = ["train", "--config", str(run), "framework.resume=true", "framework.training_iterations=14"]
    for command in (["eval", str(run)], longer):
        assert main(command) == 2
        assert "Name it again" in capsys.readouterr().err
    assert events("open") == 1
    assert main([*longer, PRECIOUS]) == 0
    assert (run / "checkpoints/14").exists()
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("backend: custom", f"backend: {bench.FILE}:Precious"))
    assert main(longer) == 2 and events("open") == 2


@pytest.mark.parametrize(
    ("fault", "status"),
    [("raise", 1), ("SIGINT", -signal.SIGINT), ("SIGTERM", 143), ("SIGKILL", -signal.SIGKILL)],
)
def test_no_finished_episode_of_practice_is_lost(fault, status, words, run_python, monkeypatch):
    command = [*words(save_freq=100, eval_freq=0, test_episodes=0), PRECIOUS]
    monkeypatch.setenv("FAULT", f"{fault}@4")
    stopped = run_python("-m", "armkit", "train", *command)
    assert stopped.returncode == status, stopped.stderr
    assert (events("reset"), events("close")) == (4, fault != "SIGKILL")
    if fault == "raise":
        assert 'raise ConnectionError("the arm' in stopped.stderr and "rollout.py" not in stopped.stderr
    monkeypatch.delenv("FAULT")
    last = read_rows(armkit.train([*command, "framework.resume=true"]) / "train.csv")[-1]
    assert (int(last["episodes"]), int(last["env_steps"])) == (events("reset") - 1, events("step"))


def test_an_interrupted_evaluation_runs_no_episode_twice(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(trained, tmp_path / "run", symlinks=True)
    command = ["eval", str(run), "--episodes=5", "--backend", f"{bench.FILE}:Precious"]
    monkeypatch.setenv("FAULT", "raise@4")
    assert main(command) == 1
    monkeypatch.delenv("FAULT")
    assert main(command) == 0
    (folder,) = (run / "evaluations").iterdir()
    assert (events("reset"), events("close"), len(read_rows(folder / "episodes.csv"))) == (6, 2, 5)
    assert not (folder / "unfinished.csv").exists()


def test_the_cost_is_said_before_the_robot_is_opened_and_a_budget_is_kept(words, tmp_path, capsys):
    command = [word for word in words(max_episodes=10) if "_episodes=" not in word or "max_" in word]
    assert main(["train", "--dry-run", *command, PRECIOUS]) == 0
    assert "at most 10 episodes" in capsys.readouterr().err and not (tmp_path / "robot.log").exists()
    run = armkit.train([*command, PRECIOUS])
    assert events("reset") == 10 and len(read_rows(run / "episodes.csv")) == 2
    assert main(["train", *words(max_episodes=10), PRECIOUS]) == 2
    assert "Raise it to 13 or more" in capsys.readouterr().err


def test_a_budget_holds_when_resuming_with_nothing_to_resume(words, tmp_path):
    with pytest.raises(armkit.ArmkitError, match="Raise it to 13 or more"):
        armkit.train([*words(max_episodes=5, resume=True), PRECIOUS])
    assert not (tmp_path / "robot.log").exists()


def test_a_budget_can_be_set_after_a_first_ctrl_c_which_ends_the_script(words, monkeypatch):
    command = [*(word for word in words() if "_episodes=" not in word), PRECIOUS]
    monkeypatch.setenv("FAULT", "SIGINT@2")
    with pytest.raises(SystemExit):
        armkit.train(command)
    monkeypatch.delenv("FAULT")
    for _ in range(2):  # A run that is finished leaves the robot alone.
        armkit.train([*command, "framework.resume=true", "framework.max_episodes=10"])
    assert (events("reset") - 1, events("open"), events("close")) == (10, 2, 2)


def test_what_would_use_a_robot_unaccounted_for_is_refused(words):
    robot = Bench()
    with pytest.raises(armkit.ArmkitError, match="several need a function"):
        armkit.train(words(seeds=2), env=robot)
    guided = replace(bench.SIMULATED, make_env=lambda config: robot, simulated=False)
    with pytest.raises(armkit.ArmkitError, match="armkit demos generate"):
        armkit.train([*words(), "rlbench.demo_path=null"], env=guided)
    assert robot.scenes == []


def test_an_error_of_an_expert_is_not_blamed_on_the_cache(words, tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FAULT", "raise@2")
    with pytest.raises(ConnectionError):
        armkit.train(
            [*words(), "rlbench.demo_path=null"], env=replace(bench.SIMULATED, make_env=bench.Precious)
        )


def test_an_episode_is_kept_though_its_last_image_is_not(words):
    class Blinded(Bench):
        def step(self, action):
            observation = super().step(action).observation | {"kinect_depth": np.zeros((30, 40))}
            return armkit.StepResult(observation=observation, reward=1, terminated=True)

    assert (
        float(read_rows(armkit.train(words(), env=Blinded) / "train.csv")[-1]["practice/success_rate"]) == 1
    )


def test_scores_in_two_environments_are_kept_apart(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", symlinks=True)
    for name in ("Bench", "GymBench"):
        assert main(["eval", str(run), "--episodes=1", "--backend", f"{bench.FILE}:{name}"]) == 0
    assert len(list(run.glob("evaluations/*/result.json"))) == 2


def test_evaluate_closes_a_robot_on_sigterm(trained, words, monkeypatch):
    monkeypatch.setenv("FAULT", "SIGTERM@2")
    with pytest.raises(SystemExit):
        armkit.evaluate(trained, bench.Precious)
    assert events("close") == 1


def test_evaluate_scores_as_the_run_did_and_closes_only_what_it_opened(trained):
    result, env = json.loads((trained / "result.json").read_text()), Bench()
    score = armkit.evaluate(armkit.load_policy(trained), env, episodes=4)
    assert (score.episodes, list(score.interval)) == (result["episodes"], result["interval"])
    assert env.closings == 0 and env.scenes == [episode["seed"] for episode in score.episodes]
    assert armkit.evaluate(trained, lambda config: env, episodes=4) == score and env.closings == 1
    assert armkit.evaluate(trained, GymBench(), episodes=4, seed=1).episodes != score.episodes


def test_a_robot_s_video_comes_from_its_camera_and_costs_no_episode(trained, tmp_path):
    env = Bench()
    score = armkit.evaluate(trained, env, episodes=2, out=tmp_path, video=True)
    assert len(env.scenes) == len(score.videos) == len(read_rows(tmp_path / "episodes.csv")) == 2
    with av.open(score.videos[0]) as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    assert ((frame[..., 0] > 200) & (frame[..., 1] < 60)).any()


def test_a_wrong_frame_is_refused_before_the_arm_moves(trained):
    class Elsewhere(Bench):
        def observe(self):
            observation = super().observe()
            observation["kinect_camera_extrinsics"][2, 3] += 0.75
            return observation

    env = Elsewhere()
    with pytest.raises(armkit.ArmkitError, match=r"kinect camera .* 0\.75 m"):
        armkit.evaluate(trained, env, episodes=2)
    assert env.actions == []


def test_the_default_observation_of_our_gymnasium_environment_is_accepted(finished):
    env = gymnasium.make("armkit/reach_target-v0")
    assert len(armkit.evaluate(finished, env, episodes=1).episodes) == 1


def test_a_task_file_is_trained_with_a_worker_and_must_be_named_again(
    tiny, pytestconfig, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    source = (pytestconfig.rootpath / "envs/tasks/reach_target.py").read_text()
    (tmp_path / "my_task.py").write_text(source.replace('"reach_target"', '"my_reach"'))
    run = armkit.train(
        [*tiny, "rlbench.task=my_task.py", "framework.workers=process", "framework.train_envs=0"]
    )
    assert run.parts[-3] == "my_reach"
    assert main(["eval", str(run), "--episodes=1"]) == 2
    assert "--task" in capsys.readouterr().err
    assert main(["eval", str(run), "--episodes=1", "--task", "my_task.py"]) == 0
    assert len(armkit.evaluate(run, "mujoco", task="my_task.py", episodes=1).episodes) == 1


def test_no_network_practises_on_a_robot_before_it_has_been_trained(words):
    paper = [word for word in words() if "demo_iterations" not in word] + ["recipe=paper"]
    assert compose_config(paper, env=Bench).framework.demo_iterations == 2000
    assert compose_config(paper, env=bench.SIMULATED).framework.demo_iterations == 0
    with pytest.raises(armkit.ArmkitError, match="networks that have learned nothing would drive"):
        armkit.train(words(demo_iterations=0), env=lambda config: pytest.fail("The robot was opened."))


def test_random_and_untrained_actions_keep_the_demos_orientation_on_a_robot(words):
    robot = Bench()
    armkit.train([*words(random_steps=12), "recipe=paper"], env=lambda config: robot)
    x, y = np.array(robot.actions)[:, 3:5].T
    assert len(x) > 12 and np.degrees(np.arccos(np.clip(2 * (x**2 + y**2) - 1, -1, 1))).max() < 20.1
