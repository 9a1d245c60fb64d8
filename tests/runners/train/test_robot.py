"""Training on a robot: what it did is counted and kept, and it does no more than was announced."""

from pathlib import Path

import pytest

import armkit
from armkit.cli import main
from armkit.helpers.errors import ObservationError
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.checkpoints import Checkpoints
from tests.envs import bench
from tests.runners.scripted_robot import Robot, digests, protective_stop, refusal, result_in, sending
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
    assert 6 <= Path("robot.log").read_text().count("reset") <= 15
    assert [len(result_in(run)["episodes"]) for run in Path("runs").glob("*/*/seed*")] == [1, 1, 1]


def test_a_run_that_began_with_a_budget_of_its_own_keeps_it(words):
    robot = Robot({(3, 0): protective_stop})
    command = [word for word in words(max_episodes=10, resume=True) if "l_episodes" not in word]
    command = [word for word in command if "test_episodes" not in word]
    with pytest.raises(ConnectionError):
        armkit.train(command, env=lambda config: robot)
    runs = armkit.train([*command, "framework.seeds=2"], env=lambda config: robot)
    assert [len(result_in(run)["episodes"]) for run in sorted(runs.iterdir())] == [2, 1]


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
