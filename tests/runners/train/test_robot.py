"""Training on a robot: what it did is counted and kept, and it does no more than was announced."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import armkit
from armkit.cli import main
from armkit.helpers.errors import ObservationError
from armkit.helpers.formats import RUN_CONFIG
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.checkpoints import Checkpoints
from tests.envs import bench
from tests.runners import scripted_robot
from tests.runners.scripted_robot import (
    Robot,
    digests,
    driver,
    protective_stop,
    refusal,
    result_in,
    sending,
    stopping_at,
)
from tests.runners.toy import overrides, read_rows

SHORT = {"training_iterations": 6, "eval_freq": 6, "eval_episodes": 2, "test_episodes": 2, "save_freq": 100}
"""Four episodes of practice, then two of validation and two of test."""


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    return bench.record(tmp_path_factory.mktemp("takes"))


@pytest.fixture
def words(takes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **changes: overrides(takes, tmp_path / "runs", bench.SETTINGS | SHORT | changes)


@pytest.fixture
def train(words):
    return lambda robot, **changes: armkit.train(words(resume=True, **changes), env=lambda config: robot)


def aborts(run):
    """In practice, validation and test."""
    return (
        int(read_rows(run / "train.csv")[-1].get("practice/aborted_episodes", 0)),
        int(read_rows(run / "eval.csv")[-1].get("aborted", 0)),
        result_in(run)["failures"]["aborted"],
    )


@pytest.mark.parametrize(("episode", "counts"), [(2, (1, 0, 0)), (6, (0, 1, 0)), (7, (0, 0, 1))])
@pytest.mark.parametrize("cause", ["error", "swallowed signal", "fault"])
def test_an_aborted_episode_is_a_failure_and_uses_the_budget(words, train, episode, counts, cause):
    robot = Robot({(episode, 2): sending("SIGTERM") if "signal" in cause else protective_stop})
    robot.after_halting = lambda: None
    if cause == "fault":
        backend = armkit.Backend(name="arm", make_env=lambda config: robot, faults=[ConnectionError])
        run = armkit.train(words(max_episodes=8), env=backend)
    else:
        with pytest.raises(ConnectionError if cause == "error" else SystemExit, match=r"protective|143"):
            train(robot, max_episodes=8)
        assert len(robot.scenes) == episode and ("halt" in robot.events) == ("signal" in cause)
        run = train(robot)
    assert aborts(run) == counts and robot.used == len(set(robot.scenes)) == 8
    rates = (
        float(read_rows(run / "train.csv")[-1]["practice/success_rate"]),
        float(read_rows(run / "eval.csv")[-1]["success_rate"]),
        result_in(run)["success_rate"],
    )
    assert rates == tuple(1 - count / episodes for count, episodes in zip(counts, (4, 2, 2), strict=True))
    assert (result_in(run)["label"], result_in(run)["practice_episodes"]) == ("ARM", 4)


def test_aborted_practice_is_counted_once_however_often_the_run_restarts(train):
    robot = Robot(dict.fromkeys(((1, 1), (3, 1), (4, 0)), protective_stop))
    for _ in range(3):
        with pytest.raises(ConnectionError):
            train(robot)
    run = train(robot)
    last = read_rows(run / "train.csv")[-1]
    assert aborts(run) == (2, 0, 0) and int(last["episodes"]) == robot.used - 4 == 5
    assert float(last["practice/success_rate"]) == 3 / 5


@pytest.mark.parametrize("episode", [2, 6, 7])
def test_a_refusal_saves_the_run_and_is_no_episode(train, monkeypatch, tmp_path, episode):
    robot, decide = Robot(), Policy.decide

    def refusing(policy, observation, **options):
        if (len(robot.scenes), robot.steps) == (episode, 1):
            refusal()
        return decide(policy, observation, **options)

    monkeypatch.setattr(Policy, "decide", refusing)
    with pytest.raises(ObservationError, match=r"shows nothing.\nThe run is saved.*framework.resume=true"):
        train(robot)
    (run,) = tmp_path.glob("runs/*/*/seed0")
    assert Checkpoints(run).updates()[-1] >= 3 and len(robot.scenes) == episode
    train(robot)
    first, *_, last = read_rows(run / "train.csv")
    assert aborts(run) == (0, 0, 0) and result_in(run)["success_rate"] == 1
    assert robot.scenes[episode - 1] == robot.scenes[episode] and len(robot.scenes) == 9
    assert int(last["replay/transitions"]) - int(first["replay/transitions"]) == 8


def test_a_signal_while_the_robot_is_opened_stops_it(words):
    robot = Robot({(0, 0): sending("SIGINT")})

    def make_env(config):
        robot.steps, robot.after_halting = 0, lambda: None
        robot.happen()
        return robot

    with pytest.raises(SystemExit, match="130"):
        armkit.train(words(), env=make_env)
    assert robot.events == [0, "halt"] and robot.closings == 1


def test_extending_keeps_each_test_and_counts_it(train):
    robot = Robot({(8, 1): protective_stop, (14, 0): protective_stop})
    with pytest.raises(ConnectionError):
        train(robot, videos=1, max_episodes=8)
    (run,) = Path("runs").glob("*/*/seed0")
    unfinished = digests(run)
    with pytest.raises(armkit.ArmkitError, match=r"besides the 6 used so far. Raise it to 12 "):
        train(robot, videos=1, training_iterations=7, max_episodes=11)
    assert digests(run) == unfinished and not (run / "earlier").exists()
    train(robot, videos=1, training_iterations=7, max_episodes=13)
    assert robot.used == 13 and result_in(run)["success_rate"] == 1
    assert digests(run / "earlier/1") == unfinished
    finished = digests(run)
    with pytest.raises(ConnectionError):
        train(robot, videos=1, training_iterations=12, max_episodes=18)
    assert finished <= digests(run / "earlier") and not (run / "result.json").exists()
    train(robot, videos=1, training_iterations=12)
    assert robot.used == 18 and finished <= digests(run / "earlier")


@pytest.mark.parametrize("runs", [["framework.seeds=3"], ["-m", "framework.start_seed=0,1,2"]])
def test_the_runs_of_a_command_share_one_budget(words, capsys, runs):
    command = [word for word in words(eval_freq=0) if "_episodes=" not in word]
    command = ["train", *command, f"rlbench.backend={bench.FILE}:Precious", *runs]
    assert main([*command, "framework.max_episodes=16", "framework.test_episodes=6"]) == 2
    assert (
        "for all the 3 runs of this command, and one of them needs 6. Raise it to 18"
        in capsys.readouterr().err
    )
    for flags in (["--dry-run"], []):
        assert main([*command, "framework.max_episodes=16", *flags]) == 0
        said = capsys.readouterr().err
        assert (
            "The 3 runs of this command cost at most 15 episodes" in said and "run costs at most 5 " in said
        )
        assert "up to 10 cm from the cloned pose" in said
    assert 6 <= Path("robot.log").read_text().count("reset") <= 15
    assert [len(result_in(run)["episodes"]) for run in Path("runs").glob("*/*/seed*")] == [1, 1, 1]


def test_a_series_that_began_with_the_whole_budget_for_each_run_keeps_it(words, capsys):
    robot = Robot({(3, 0): protective_stop})
    command = [word for word in words(max_episodes=10, resume=True) if "l_episodes" not in word]
    command = [word for word in command if "test_episodes" not in word]
    with pytest.raises(ConnectionError):
        armkit.train(command, env=lambda config: robot)
    runs = armkit.train([*command, "framework.seeds=2"], env=lambda config: robot)
    assert [len(result_in(run)["episodes"]) for run in sorted(runs.iterdir())] == [2, 2]
    assert "The 2 runs of this command cost at most 20 episodes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training_iterations": 2}, "practice begins after framework.demo_iterations=2"),
        ({"train_envs": 0}, "train_envs is 0"),
        ({"max_episodes": 4}, "evaluation takes all of framework.max_episodes"),
    ],
)
def test_a_run_without_practice_is_named_so(train, capsys, changes, cause):
    run = train(Robot(), **changes)
    printed, result = capsys.readouterr(), result_in(run)
    assert printed.out.startswith("ARM (demos only), fast, on touch") and cause in printed.err
    assert "ARM (demos only)" in (run / "train.log").read_text().splitlines()[0]
    assert (result["method"], result["label"], result["practice_episodes"]) == ("ARM", "ARM (demos only)", 0)


@pytest.mark.parametrize(("method", "start"), [("ARM", "ARM (demos only), fast, on"), ("BC", "Weights: ")])
def test_so_is_one_without_an_environment_unless_it_is_bc(takes, tmp_path, capsys, method, start):
    words = [f"{key}={value}" for key, value in bench.SETTINGS.items()]
    words += [f"rlbench.demo_path={takes}", "rlbench.demos=2", "rlbench.camera_resolution=[32,32]"]
    words += [f"framework.logdir={tmp_path}", "framework.training_iterations=1", "rlbench.backend=none"]
    armkit.train([*words, f"method={method}", "framework.tensorboard_logging=false"])
    assert capsys.readouterr().out.startswith(start)


def test_a_test_goes_on_with_its_own_robot_alone_wherever_the_project_is(words, tmp_path):
    def train(project, robot, success=True):
        backend = driver(tmp_path / project / robot / "arm.py", success)
        changes = {"logdir": tmp_path / project / "runs", "rlbench.backend": backend}
        return armkit.train(words(resume=True, training_iterations=2, eval_freq=0, **changes))

    with stopping_at(2):
        train("old", "ur5")
    with pytest.raises(armkit.ArmkitError, match=r"began in .*ur5/arm.py, and this is .*franka/arm.py"):
        train("old", "franka", False)
    (tmp_path / "old").rename(tmp_path / "new")
    assert result_in(train("new", "ur5", False))["success_rate"] == 0.5


@pytest.mark.parametrize(
    "runs", [["framework.seeds=2"], ["-m", "framework.start_seed=0,1"], ["-m", "method.augment_yaw=0,0.3"]]
)
def test_runs_that_had_not_started_keep_the_budget(words, tmp_path, capsys, runs):
    command = [word for word in words(eval_freq=0, resume=True) if "_episodes=" not in word]
    command = ["train", *command, f"rlbench.backend={driver(tmp_path / 'arm.py')}", *runs]
    scripted_robot.STOPS.append((2, 0))
    assert main([*command, "framework.max_episodes=10"]) == 1
    scripted_robot.STOPS.clear()
    for flags in (["--dry-run"], []):
        capsys.readouterr()
        assert main([*command, *flags]) == 0
        assert "The 2 runs of this command cost at most 10 episodes" in capsys.readouterr().err
    results = [result_in(run) for run in Path("runs").glob("*/*/seed*")]
    assert [(each["practice_episodes"], len(each["episodes"])) for each in results] == [(4, 1)] * 2


@pytest.mark.parametrize("runs", [["framework.seeds=2"], ["-m", "framework.start_seed=0,1"]])
def test_a_later_seed_takes_the_demos_and_defaults_of_its_series(words, takes, tmp_path, runs):
    folder = shutil.copytree(takes, tmp_path / "demos")
    changes = {"rlbench.demo_path": folder, "rlbench.backend": "none", "training_iterations": 1}
    dropped = ("rlbench.demos=", "_episodes=", "eval_freq=")
    command = [word for word in words(resume=True, **changes) if not any(each in word for each in dropped)]
    first = RUN_CONFIG.read(armkit.train([*command, "rlbench.keypoints.skip_glitches=false"]))
    episodes = next(folder.rglob("episodes"))
    shutil.copytree(episodes / "episode0", episodes / "episode9")
    assert main(["train", *command, *runs]) == 0
    (second,) = Path("runs").glob("*/*/seed1")
    assert RUN_CONFIG.read(second)["rlbench"] == first["rlbench"]


def test_only_trained_weights_start_a_robot_s_run(train, tmp_path):
    quick = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 0}
    source, robot = train(Robot(), logdir=tmp_path / "source", **quick), Robot()
    with pytest.raises(armkit.ArmkitError, match=r"init_from: .*learned nothing"):
        train(robot, init_from=source / "checkpoints/0", demo_iterations=0, **quick)
    assert not robot.events
    tuned = train(robot, init_from=source, **quick)
    assert armkit.evaluate(tuned / "checkpoints/0", robot, episodes=1).success_rate == 1


def test_a_run_that_would_practise_untrained_may_first_learn_from_its_demos(train, monkeypatch):
    with monkeypatch.context() as unchecked, pytest.raises(ConnectionError):
        unchecked.setattr("armkit.runners.train.start.check_learns_first", lambda config: None)
        train(Robot({(1, 0): protective_stop}), demo_iterations=0)
    with pytest.raises(armkit.ArmkitError, match="learned nothing would drive"):
        train(Robot(), demo_iterations=0)
    assert result_in(train(Robot(), demo_iterations=2))["practice_episodes"] == 4


def test_limits_may_be_narrowed_on_resuming_and_stay_so(train):
    with pytest.raises(ConnectionError):
        train(Robot({(2, 0): protective_stop}))
    with pytest.raises(armkit.ArmkitError, match=r"max_tilt=90.0: its limit is 20, and may only be narrowed"):
        train(Robot(), **{"rlbench.max_tilt": 90})
    robot = Robot({(2, 0): protective_stop})
    with pytest.raises(ConnectionError):
        train(robot, **{"rlbench.max_step": 0.01})
    run = train(robot)
    first, second = np.array(robot.actions)[::2, :3], np.array(robot.actions)[1::2, :3]
    assert robot.used > 4 and np.linalg.norm(second - first, axis=1).max() < 0.0101
    assert armkit.load_policy(run)._limits.step == 0.01


def test_a_narrowed_limit_is_for_the_seeds_that_are_not_finished(train):
    quick = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 1, "seeds": 3}
    for episode, limit in ((2, {}), (1, {"rlbench.max_step": 0.01})):
        with pytest.raises(ConnectionError):
            train(Robot({(episode, 0): protective_stop}), **quick, **limit)
    runs = sorted(train(Robot(), **quick).iterdir())
    assert [RUN_CONFIG.read(run)["rlbench"]["max_step"] for run in runs] == [None, 0.01, 0.01]


def test_a_test_begins_anew_within_narrower_limits_if_the_budget_allows(train):
    quick, narrow = {"training_iterations": 2, "eval_freq": 0}, {"rlbench.max_step": 0.01}
    with pytest.raises(ConnectionError):
        train(Robot({(2, 0): protective_stop}, success=False), max_episodes=2, **quick)
    with pytest.raises(armkit.ArmkitError, match="Raise it to 3 "):
        train(Robot(), **quick, **narrow)
    run = train(Robot(), max_episodes=3, **quick, **narrow)
    assert (result_in(run)["success_rate"], result_in(run)["overrides"]) == (1, narrow)
    assert len(read_rows(run / "earlier/1/unfinished.csv")) == 1


def test_a_driver_that_exits_does_not_end_the_run_as_a_success(train):
    with pytest.raises(SystemExit) as ending:
        train(Robot({(2, 1): lambda: sys.exit(0)}))
    assert ending.value.code == 1 and aborts(train(Robot())) == (1, 0, 0)
