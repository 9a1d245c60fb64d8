"""`armkit check` passes what is right, and gives each mistake its own message."""

import io
import json
import re
import signal

import gymnasium
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armkit
from armkit.cli import main
from armkit.envs.backends import adopt, env_config
from armkit.envs.checks.environment import check_environment
from armkit.helpers.signals import closing_on_signals
from tests.envs import bench
from tests.envs.bench import Bench, GymBench

BOUNDS = f"rlbench.scene_bounds={list(bench.BOUNDS)}"


def reports(key, change):
    class Misreporting(Bench):
        def observe(self):
            observation = super().observe()
            return observation | {key: change(observation.get(key))}

    return Misreporting


def moves(change):
    class Mismoving(Bench):
        def move(self, action):
            super().move(change(action, np.append(self.pose, self.open)))

    return Mismoving


def like(base, **members):
    return type(base.__name__, (base,), members)


class Stale(Bench):
    def step(self, action):
        before = self.observe()
        return armkit.StepResult(**vars(super().step(action)) | {"observation": before})


def shaped(self, action):
    return armkit.StepResult(**vars(Bench.step(self, action)) | {"success": None})


def swapped(action, now):
    return np.hstack([now[:3] + (action - now)[[1, 0, 2]], action[3:]])


def turned_back(action, now):
    given, present = Rotation.from_quat(action[3:7]), Rotation.from_quat(now[3:7])
    return np.hstack([action[:3], (present * given.inv() * present).as_quat(), action[7]])


MISTAKES = [
    (like(Bench, close=None), "interface", "has no `close`"),
    (like(Bench, reset=lambda self: {}), "interface", r"reset\(seed=N\)"),
    (like(Bench, reset=lambda self, seed: np.zeros(3)), "interface", "must be a dict"),
    (
        like(Bench, reset=lambda self, seed: 1 / 0),
        "interface",
        r"ZeroDivisionError at .*test_checks.py, line",
    ),
    (like(GymBench, action_space=gymnasium.spaces.Box(-1, 1, (4,))), "interface", "examples/own_robot.py"),
    (reports("gripper_pose", lambda pose: None), "gripper", "needs 'gripper_pose'"),
    (reports("gripper_pose", lambda pose: pose[:6]), "gripper", r"shape \(7,\)"),
    (reports("gripper_pose", lambda pose: np.append(1000 * pose[:3], pose[3:])), "gripper", "in metres"),
    (reports("gripper_pose", lambda pose: np.append(pose[:3], 2 * pose[3:])), "gripper", "unit quaternion"),
    (reports("kinect_rgb", lambda rgb: rgb / 255), "camera kinect", "must be uint8"),
    (reports("kinect_rgb", lambda rgb: rgb[::2, ::2]), "camera kinect", "aligned"),
    (reports("kinect_depth", lambda depth: 1000 * depth), "camera kinect", "Divide millimetres"),
    (reports("kinect_depth", np.zeros_like), "camera kinect", "no measurement"),
    (reports("kinect_camera_intrinsics", np.transpose), "camera kinect", r"\[fx, 0, cx\]"),
    (reports("kinect_camera_extrinsics", np.transpose), "camera kinect", "a shift in its last column"),
    (reports("kinect_point_cloud", lambda _: np.ones((30, 40, 3))), "camera kinect", "in the world frame"),
    (reports("gripper_pose", lambda pose: pose + np.eye(7)[2]), "bounds", "outside rlbench.scene_bounds"),
    (moves(lambda action, now: action + 0.1 * np.eye(8)[2]), "holding still", "moved 0.100 m"),
    (moves(lambda action, now: action[[0, 1, 2, 4, 5, 6, 3, 7]]), "holding still", "with w last"),
    (like(Bench, step=shaped), "holding still", "if the reward is shaped"),
    (like(Bench, step=lambda self, action: (self.observe(), 0, False, {})), "holding still", "a tuple of 4"),
    (moves(lambda action, now: now), "moving", "Let step drive the arm"),
    (moves(lambda action, now: 0.7 * now + 0.3 * action), "moving", "the whole way"),
    (moves(swapped), "moving", "another direction"),
    (Stale, "moving", "one step later"),
    (moves(turned_back), "turning", "-15.0"),
    (reports("gripper_open", lambda opened: 1 - opened), "gripping", "1 is open"),
    (reports("gripper_open", lambda opened: 1), "gripping", "stays 1"),
    (like(GymBench, success_key="done"), "success", "is_success"),
    (
        like(Bench, reset=lambda self, seed: Bench.reset(self, seed=np.random.RandomState(seed).randint(9))),
        "seeds",
        "default_rng",
    ),
    (
        reports("kinect_camera_extrinsics", lambda pose: pose @ np.diag([1, -1, -1, 1])),
        "calibration",
        "OpenGL",
    ),
    (reports("kinect_depth", lambda depth: depth / 10), "calibration", "Give depth in metres"),
    (like(Bench, close=lambda self: [][0]), "closing", "IndexError"),
]


def findings(given):
    backend = adopt(given)
    return check_environment(backend, env_config(backend, {"scene_bounds": bench.BOUNDS}), finds_cameras=True)


@pytest.mark.parametrize(("make_env", "name", "message"), MISTAKES)
def test_each_mistake_of_an_environment_has_its_own_message(make_env, name, message):
    (found,) = [finding for finding in findings(make_env) if not finding.ok]
    assert found.name == name and re.search(message, found.detail), found


HALF_TURN = Rotation.from_euler("z", 180, degrees=True)


def rotation(pose):
    return Rotation.from_quat(pose[3:7])


def at(position):
    return moves(lambda action, now: np.hstack([position(action[:3], now[:3]), action[3:]]))


def facing(orientation):
    return moves(
        lambda action, now: np.hstack(
            [action[:3], orientation(rotation(action), rotation(now)).as_quat(), action[7]]
        )
    )


def travel(robot, start=(0.05, 0.1, 0.3, 0, 1, 0, 0)):
    """The failed checks, the actions, and the metres and degrees that the arm truly got from its start."""
    poses, start = [], np.array(start, float)

    class Watched(robot):
        def reset(self, *, seed):
            super().reset(seed=seed)
            self.pose = start.copy()
            return self.observe()

        def move(self, action):
            super().move(action)
            poses.append(self.pose)

    failed = [finding for finding in findings(Watched) if not finding.ok]
    metres = max(np.linalg.norm(pose[:3] - start[:3]) for pose in poses)
    degrees = max(np.degrees((rotation(pose) * rotation(start).inv()).magnitude()) for pose in poses)
    return failed, len(poses), metres, degrees


@pytest.mark.parametrize(
    ("robot", "error"),
    [(Bench, 0), (facing(lambda to, now: now), 0), (at(lambda to, now: to - np.array([0, 0, 0.008])), 0.008)],
    ids=["exact", "fixed wrist", "sagging"],
)
def test_an_arm_that_is_right_stays_within_what_was_announced(robot, error):
    failed, _, metres, degrees = travel(robot)
    assert not failed and 0.03 < metres < 0.0401 + error and degrees <= 15


@pytest.mark.parametrize(
    ("robot", "name", "most_metres", "most_degrees"),
    [
        *(
            (at(lambda to, now, k=k: now + k * (to - now)), "nudging", 0.05, 1)
            for k in (10, 39.37, 100, 1000)
        ),
        (moves(swapped), "moving", 0.02, 1),
        (at(lambda to, now: 2 * now - to), "nudging", 0.025, 1),
        (facing(lambda to, now: (to * now.inv()) ** np.degrees(1) * now), "turning", 0.041, 9),
    ],
)
def test_a_mistake_that_holding_still_hides_is_found_with_a_small_move(
    robot, name, most_metres, most_degrees
):
    (failed,), _, metres, degrees = travel(robot)
    assert failed.name == name and metres < most_metres and degrees < most_degrees


@pytest.mark.parametrize("axes", [(1, 1, 1), (0, 0, 1)], ids=["all axes", "one axis"])
@pytest.mark.parametrize("from_last_target", [False, True])
def test_no_gain_takes_the_arm_over_five_centimetres(from_last_target, axes):
    class Magnifying(Bench):
        def reset(self, *, seed):
            observation = super().reset(seed=seed)
            self.last = self.pose[:3]
            return observation

        def move(self, action):
            delta = action[:3] - (self.last if from_last_target else self.pose[:3])
            self.last = action[:3]
            super().move(np.hstack([self.pose[:3] + np.where(axes, gain, 1) * delta, action[3:]]))

    for gain in (*np.geomspace(2, 1000, 25), 3.1, 3.4, 100):
        (failed,), _, metres, _ = travel(Magnifying)
        assert failed.name in ("nudging", "moving") and metres < 0.05, gain


def test_relative_turns_do_not_add_up_where_the_gripper_starts_unturned():
    (failed,), _, _, degrees = travel(facing(lambda to, now: to * now), start=(0.05, 0.1, 0.3, 0, 0, 0, 1))
    assert "absolute qx qy qz qw" in failed.detail and degrees < 30


@pytest.mark.parametrize(
    ("robot", "message", "announced"),
    [
        (at(lambda to, now: now + to), "taken as relative", r"([\d.]+) m if actions are taken as relative"),
        (at(lambda to, now: HALF_TURN.apply(to)), "frame and unit", r"([\d.]+) m in a turned frame"),
        (at(lambda to, now: to / 1000), "frame and unit", "as far as it can reach with another unit"),
        (facing(lambda to, now: to * now), "absolute qx", "180 degrees"),
        (moves(lambda action, now: action[[0, 1, 2, 4, 5, 6, 3, 7]]), "w last", "180 degrees"),
    ],
)
def test_a_mistake_that_no_action_is_safe_from_costs_one_move_that_was_announced(
    robot, message, announced, monkeypatch, capsys
):
    monkeypatch.setattr("sys.stdin", io.StringIO("n"))
    assert main(["check", f"{bench.FILE}:Bench", BOUNDS]) == 2
    said = re.search(announced, capsys.readouterr().err)
    (failed,), actions, metres, _ = travel(robot, start=(0.39, 0.39, 0.49, 0, 1, 0, 0))
    assert said and message in failed.detail and actions == 1
    assert all(metres <= float(limit) for limit in said.groups())


@pytest.mark.parametrize(
    ("robot", "name"),
    [
        (reports("kinect_camera_extrinsics", lambda pose: pose @ np.diag([1, -1, -1, 1])), "calibration"),
        (
            like(
                Bench,
                action_space=gymnasium.spaces.Box(
                    np.float32([-0.05] * 3 + [-1] * 5), np.float32([0.05] * 3 + [1] * 5)
                ),
            ),
            "bounds",
        ),
    ],
)
def test_what_shows_without_a_move_is_found_without_one(robot, name):
    env = robot()
    assert [finding.name for finding in findings(env) if not finding.ok] == [name]
    assert env.actions == []


@pytest.mark.parametrize("passes_it_on", [True, False])
def test_ctrl_c_reaches_the_driver_and_nothing_more_is_sent(passes_it_on):
    class Stopping(Bench):
        def move(self, action):
            try:
                if len(self.actions) == 3:
                    signal.raise_signal(signal.SIGINT)
                super().move(action)
            except KeyboardInterrupt:
                self.stopped = True
                if passes_it_on:
                    raise

    with pytest.raises(KeyboardInterrupt), closing_on_signals():
        findings(env := Stopping())
    assert env.stopped and (len(env.actions), env.closings) == (3, 1)


def test_a_backend_is_held_to_its_promise_to_repeat_a_seed():
    drifting = like(Bench, reset=lambda self, seed: Bench.reset(self, seed=len(self.scenes)))
    assert all(finding.ok for finding in findings(drifting))
    promising = armkit.Backend(name="drifting", make_env=drifting, repeats_seeds=True)
    assert [finding.name for finding in findings(promising) if not finding.ok] == ["seeds"]


def test_an_arm_that_reports_nonsense_is_closed_and_never_moved():
    env = reports("kinect_depth", lambda depth: 1000 * depth)()
    findings(env)
    assert (env.actions, env.closings) == ([], 1)


@pytest.mark.parametrize(("answer", "status"), [("", 2), ("\n", 2), ("no\n", 2), ("Y\n", 0)])
def test_a_robot_is_not_even_opened_without_a_yes(answer, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert main(["check", f"{bench.FILE}:Precious", BOUNDS]) == status
    assert "Go on?" in capsys.readouterr().err
    assert (tmp_path / "robot.log").exists() == (status == 0)


def test_json_is_one_document_even_for_a_mistake(capsys):
    assert main(["check", f"{bench.FILE}:Bench", "--yes", "--json"]) == 2
    printed = capsys.readouterr()
    document = json.loads(printed.out)
    (mistake,) = [each for each in document["checks"] if not each["ok"]]
    assert not document["ok"] and printed.err == f"armkit: bounds: {mistake['detail']}\n"


@pytest.fixture
def check_task(pytestconfig, tmp_path, capsys):
    """Checks the manual's task, with one piece of its text replaced."""
    manual = (pytestconfig.rootpath / "docs" / "simulator.md").read_text()
    (source,) = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "TASK =" in code]

    def check(old="", new=""):
        assert old in source
        (tmp_path / "my task.py").write_text(source.replace(old, new))
        return main(["check", str(tmp_path / "my task.py"), "--scenes", "4"]), capsys.readouterr()

    return check


def test_the_manuals_task_passes_with_its_honesty_table(check_task):
    status, printed = check_task()
    assert status == 0 and "ok  blind replay: succeeds in 0% of 4 scenes" in printed.out


SUCCESS = 'world.holding("block") and world.position("block")[2] > TABLE_HEIGHT + 0.12'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LiftBlock()", "LiftBlock", "not its class"),
        ("LiftBlock()", "LiftBlock(", "SyntaxError.*line"),
        ("TASK =", "task =", "defines no TASK"),
        ("version = 1", "", "needs `version`"),
        ('"lift_block"', '"reach_target"', "already a task"),
        ('type="box"', 'type="cube"', "bodies: .*MuJoCo says"),
        ('place("block"', 'place("blok"', "arrange: .*blok"),
        ("rng.uniform(PLACEMENT_LOW", "np.random.uniform(PLACEMENT_LOW", "One seed gave two scenes"),
        (
            "        x, y =",
            "        rng = np.random.default_rng(0)\n        x, y =",
            "Every seed gives the same",
        ),
        (SUCCESS, "True", "before the arm has moved"),
        (SUCCESS, "None", "must return True or False"),
        (SUCCESS, 'world.position("block")[2] - 0.9', "must return True or False"),
        (SUCCESS, "False", "`success` was still false"),
        ("(x, y, z + 0.10)", "(x, y, 0.10)", "Waypoint 0 .*outside the workspace"),
        ("(x, y, z + 0.10)", "(0.69, 0.49, 1.59)", "Waypoint 0 .*cannot reach"),
        ("z + 0.10), yaw=yaw)", "z + 0.10), yaw=yaw)[:7]", r"shape \(7,\) as waypoint 0"),
        (SUCCESS, 'world.position("tool")[2] < TABLE_HEIGHT + 0.3', "blind replay: .*Vary more"),
    ],
)
def test_each_mistake_of_a_task_has_its_own_message(check_task, old, new, message):
    status, printed = check_task(old, new)
    assert status == 2 and re.search(message, printed.err) and "Traceback" not in printed.err, printed.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("reach_targt", "Did you mean 'reach_target'"),
        ("missing.py", "Cannot read"),
        ("none", "has no environment"),
        ("mujoco method=BC", "no use for method"),
    ],
)
def test_what_cannot_be_checked_is_refused(words, message, capsys):
    assert main(["check", *words.split()]) == 2
    assert message in capsys.readouterr().err
