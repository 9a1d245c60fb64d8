"""Scoring on a robot: signals stop it, every episode that it began counts, and nothing is overwritten."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import pytest

import armkit
from armkit.helpers.errors import ObservationError
from armkit.runners.evaluate.command import evaluate
from armkit.runners.policy.acting import Policy
from tests.envs import bench
from tests.runners import scripted_robot
from tests.runners.scripted_robot import (
    Robot,
    digests,
    driver,
    protective_stop,
    result_in,
    sending,
    stopping_at,
)
from tests.runners.toy import overrides, read_rows

NAMED = f"{scripted_robot.__file__}:make_env"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    quick = {"training_iterations": 2, "eval_freq": 0, "test_episodes": 1}
    words = overrides(bench.record(folder / "demos"), folder, bench.SETTINGS | quick)
    return armkit.train(words, env=Robot())


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run", symlinks=True)


def failures(score):
    return [episode["failure"] for episode in score.episodes]


def frames_of(video):
    with av.open(str(video), format="mp4") as container:
        return sum(1 for _ in container.decode(video=0))


@pytest.mark.parametrize(
    ("name", "ending", "then"),
    [
        ("SIGINT", KeyboardInterrupt, None),
        ("SIGINT", KeyboardInterrupt, lambda: None),
        ("SIGINT", KeyboardInterrupt, sys.exit),
        ("SIGTERM", SystemExit, lambda: None),
        ("SIGTERM", SystemExit, protective_stop),
    ],
)
@pytest.mark.parametrize("step", [0, 2])
def test_a_signal_reaches_the_driver_and_nothing_moves_after_it(trained, tmp_path, name, ending, then, step):
    robot, handler = Robot({(2, step): sending(name)}), signal.getsignal(getattr(signal, name))
    robot.after_halting = then or robot.after_halting
    with pytest.raises(ending) as stop:
        armkit.evaluate(trained, lambda config: robot, episodes=3, out=tmp_path)
    assert robot.events[-2:] == [step, "halt"] and robot.closings == 1
    assert name == "SIGINT" or stop.value.code == 143
    assert signal.getsignal(getattr(signal, name)) == handler
    score = armkit.evaluate(trained, Robot(), episodes=3, out=tmp_path)
    assert failures(score) == [None, "aborted" if step else None, None]


def test_an_aborted_episode_is_a_failure_with_its_steps_and_its_video(trained, tmp_path):
    with pytest.raises(ConnectionError):
        armkit.evaluate(trained, Robot({(2, 2): protective_stop}), episodes=4, out=tmp_path, video=True)
    assert frames_of(tmp_path / "videos/aborted_1.mp4") > 16
    robot = Robot()
    score = armkit.evaluate(trained, robot, episodes=4, out=tmp_path, video=True)
    assert (score.success_rate, robot.used, result_in(tmp_path)["failures"]["aborted"]) == (0.75, 2, 1)
    assert [row["failure"] for row in read_rows(tmp_path / "episodes.csv")] == ["", "aborted", "", ""]
    assert [bool(step["reached"]) for step in score.episodes[1]["trace"]] == [True, False]
    assert sorted(score.videos) == sorted((tmp_path / "videos").iterdir()) and len(score.videos) == 4


def test_an_episode_with_a_refused_observation_is_run_again(trained, tmp_path, monkeypatch):
    robot, decide = Robot(), Policy.decide

    def refusing(policy, observation, **options):
        if (len(robot.scenes), robot.steps) == (2, 1):
            scripted_robot.refusal()
        return decide(policy, observation, **options)

    monkeypatch.setattr(Policy, "decide", refusing)
    with pytest.raises(ObservationError, match=r"shows nothing.\n.*same evaluation again"):
        armkit.evaluate(trained, robot, episodes=3, out=tmp_path, video=True)
    assert [path.name for path in (tmp_path / "videos").iterdir()] == ["success_0.mp4"]
    assert armkit.evaluate(trained, robot, episodes=3, out=tmp_path).success_rate == 1
    assert robot.scenes[1] == robot.scenes[2] and len(robot.scenes) == 4


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_shell_script_ends_with_the_command_and_the_episode_counts(run, pytestconfig, name):
    script = '"$0" -m armkit eval "$1" --backend "$2" --episodes 3 --video; echo moving again'
    ended = subprocess.run(
        ["bash", "-c", script, sys.executable, run, NAMED],
        env=os.environ | {"SIGNAL": name, "PYTHONPATH": str(pytestconfig.rootpath)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        start_new_session=True,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == -getattr(signal, name) and "moving again" not in ended.stdout
    assert "Traceback" not in ended.stderr
    document = evaluate(run, episodes=3, video=True, backend=NAMED, make_env=lambda config: Robot())
    assert [episode["failure"] for episode in document["episodes"]] == [None, "aborted", None]
    whole = sorted(run.resolve().glob("evaluations/*/videos/*.mp4"))
    assert whole == sorted(map(Path, document["videos"])) and len(whole) == 2 + (name == "SIGINT")
    assert all(map(frames_of, whole))


def test_the_command_gives_each_evaluation_a_folder_and_finishes_the_last(run):
    def score(robot):
        return evaluate(run, episodes=2, video=True, backend=NAMED, make_env=lambda config: robot)

    score(Robot())
    (first,) = (run / "evaluations").iterdir()
    before = digests(first)
    for plan in ((1, 0), (2, 0)):
        with pytest.raises(ConnectionError):
            score(Robot({plan: protective_stop}, success=False))
    assert score(Robot())["success_rate"] == 0.5
    assert digests(first) == before
    assert sorted((run / "evaluations").iterdir()) == [first, first.with_name(f"{first.name}-2")]


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("then", ["robot", "simulator"])
def test_another_evaluation_in_the_same_folder_keeps_the_first(trained, tmp_path, finished, then):
    options = {"episodes": 2, "out": tmp_path, "video": True}
    if finished:
        armkit.evaluate(trained, Robot(success=False), **options)
    else:
        with pytest.raises(ConnectionError):
            armkit.evaluate(trained, Robot({(2, 1): protective_stop}, success=False), **options)
    before = digests(tmp_path)
    backend = armkit.Backend(name="arm", make_env=lambda config: Robot(), simulated=then == "simulator")
    score = armkit.evaluate(trained, backend, seed=0 if finished else 1, **options)
    assert score.success_rate == result_in(tmp_path)["success_rate"] == 1
    assert sorted(score.videos) == sorted((tmp_path / "videos").iterdir())
    assert before <= digests(tmp_path / "earlier/1") and len(before) > 3
    if finished:
        kept = result_in(tmp_path / "earlier/1")
        assert all(Path(path).exists() and "earlier" in path for path in kept["videos"] + kept["films"])


def test_a_simulator_replaces_its_own_result(trained, tmp_path):
    for _ in range(2):
        armkit.evaluate(trained, bench.SIMULATED, episodes=1, out=tmp_path)
    assert not (tmp_path / "earlier").exists()


def test_no_evaluation_takes_the_place_of_a_run_s_test(run):
    with pytest.raises(armkit.ArmkitError, match="holds its own test"):
        armkit.evaluate(run, Robot(), episodes=1, out=run)


def test_an_episode_log_without_the_column_of_aborts_goes_on(trained, tmp_path):
    with pytest.raises(ConnectionError):
        armkit.evaluate(trained, Robot({(2, 0): protective_stop}, success=False), episodes=2, out=tmp_path)
    (tmp_path / "unfinished.json").unlink()
    log = tmp_path / "unfinished.csv"
    log.write_text(log.read_text().replace(",aborted", "").replace(",0,::", ",::"))
    assert failures(armkit.evaluate(trained, Robot(), episodes=2, out=tmp_path)) == ["ended_early", None]


@pytest.mark.parametrize("success", [True, False], ids=["the same code", "other code"])
def test_two_robots_with_files_of_one_name_each_finish_their_own(run, tmp_path, success):
    ur5, franka = driver(tmp_path / "ur5/arm.py"), driver(tmp_path / "franka/arm.py", success)
    with stopping_at(2):
        evaluate(run, episodes=2, backend=ur5)
    (first,) = (run / "evaluations").iterdir()
    before = digests(first)
    assert evaluate(run, episodes=2, backend=franka)["success_rate"] == success
    assert digests(first) == before
    mended = driver(tmp_path / "ur5/arm.py", False)
    assert evaluate(run, episodes=2, backend=mended)["success_rate"] == 0.5
    assert not list(run.glob("evaluations/*/unfinished*"))


def test_an_evaluation_goes_on_in_a_project_that_has_moved(trained, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with stopping_at(2):
        armkit.evaluate(trained, driver(old / "arm.py"), episodes=2, out=old / "scores")
    old.rename(new)
    score = armkit.evaluate(trained, driver(new / "arm.py", False), episodes=2, out=new / "scores")
    assert score.success_rate == 0.5


class UR5(Robot):
    pass


class Franka(Robot):
    pass


@pytest.mark.parametrize(
    ("kind", "limits", "options"),
    [(Franka, {}, {}), (UR5, {"max_step": 0.01}, {}), (UR5, {}, {"task": "wipe"})],
)
def test_episodes_under_other_conditions_are_kept_apart(trained, tmp_path, kind, limits, options):
    with pytest.raises(ConnectionError):
        armkit.evaluate(trained, lambda config: UR5({(2, 1): protective_stop}), episodes=2, out=tmp_path)
    before, robot, policy = digests(tmp_path), kind(), armkit.load_policy(trained, **limits)
    score = armkit.evaluate(policy, lambda config: robot, episodes=2, out=tmp_path, **options)
    assert (score.success_rate, robot.used) == (1, 2)
    assert digests(tmp_path / "earlier/1") == before and (tmp_path / "earlier/1/unfinished.json").exists()


def test_a_checkpoint_without_updates_does_not_drive_a_robot(run, tmp_path):
    blank, robot = run / "checkpoints/0", Robot()
    options = {"episodes": 1, "backend": NAMED, "make_env": lambda config: robot}
    with pytest.raises(armkit.ArmkitError, match="learned nothing"):
        armkit.evaluate(blank, robot, episodes=1)
    for path, which in ((run, 0), (blank, "all")):
        with pytest.raises(armkit.ArmkitError, match="learned nothing"):
            evaluate(path, checkpoint=which, **options)
    assert not robot.events
    scored = evaluate(run, checkpoint="all", **options)["checkpoints"]
    assert [Path(each["checkpoint"]).name for each in scored] == ["2"]
    assert len(armkit.evaluate(blank, bench.SIMULATED, episodes=1).episodes) == 1
    bare = shutil.copytree(blank, tmp_path / "bare", ignore=shutil.ignore_patterns("progress.json"))
    assert armkit.evaluate(bare, robot, episodes=1).success_rate == 1
