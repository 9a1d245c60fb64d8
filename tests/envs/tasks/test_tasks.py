import mujoco
import numpy as np
import pytest

from armkit.envs import task_names
from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.envs.task import pointing_down, scatter
from armkit.envs.tasks import find_task
from benchmarks.honesty import honesty_table


def start(task, seed=0):
    env = create_env(EnvConfig(task=task, camera_resolution=(8, 8)))
    env.reset(seed=seed)
    return env


def changed(action, *, up=0.0, gripper_open=None):
    return np.hstack(
        [action[:2], action[2] + up, action[3:7], action[7] if gripper_open is None else gripper_open]
    )


@pytest.mark.parametrize("task", task_names())
def test_a_short_honesty_table(task):
    scenes = 10
    for score in honesty_table(task, scenes=scenes):
        # So few scenes cannot resolve 2%: a policy that may be lucky at all may be lucky once.
        # Blind replay leaves out the scene that it copies.
        most = max(score.most, 1 / (scenes - 1)) if score.most else 0
        assert score.least <= score.success_rate <= most, score


@pytest.mark.parametrize(
    ("outcome", "met"), [(True, [True] * 2 + [False] * 2), (False, [False] * 2 + [True] * 2)]
)
def test_the_table_catches_a_trivial_task_and_an_impossible_one(monkeypatch, outcome, met):
    monkeypatch.setattr(find_task("reach_target"), "success", lambda world: outcome)
    table = {score.policy: score.met for score in honesty_table("reach_target", scenes=2)}
    assert [table[row] for row in ("expert", "discovered keypoints", "blind replay", "doing nothing")] == met


@pytest.mark.parametrize(
    ("task", "body", "spans"),
    [
        ("reach_target", "target", (0.3, 0.5, 0.25, 0)),
        ("take_lid_off_saucepan", "pan", (0.3, 0.5, 0, np.pi / 2)),
        ("push_button", "target", (0.3, 0.5, 0, np.pi / 2)),
        ("pick_up_cup", "cup", (0.3, 0.5, 0, 0)),
        ("pick_and_lift", "block", (0.3, 0.5, 0, np.pi / 2)),
        ("pick_and_lift", "target", (0.3, 0.5, 0.15, 0)),
        ("put_rubbish_in_bin", "rubbish", (0.3, 0.5, 0, np.pi / 2)),
        ("put_rubbish_in_bin", "bin", (0.3, 0.5, 0, np.pi / 2)),
        ("open_drawer", "cabinet", (0.15, 0.3, 0, np.pi / 2)),
        ("stack_wine", "bottle", (0.3, 0.5, 0, 0)),
        ("stack_wine", "rack", (0.15, 0.3, 0, np.pi / 2)),
    ],
)
def test_objects_are_spread_over_the_whole_range(task, body, spans):
    env, placements = start(task), []
    for seed in range(300):
        env.reset(seed=seed)
        placements.append([*env.world.position(body), env.world.yaw(body)])
    assert np.ptp(placements, axis=0) == pytest.approx(spans, rel=0.04)


@pytest.mark.parametrize(
    ("ball", "gap", "success"), [("target", 0.023, True), ("target", 0.027, False), ("distractor0", 0, False)]
)
def test_only_the_red_ball_counts_and_only_within_25_mm(ball, gap, success):
    env = start("reach_target")
    above = env.world.position(ball) + np.array([0, 0, gap])
    assert env.step(pointing_down(above + np.array([0, 0, 0.05]))).reward == 0
    assert (env.step(pointing_down(above)).reward > 0) == success


def test_the_lid_must_rise_10_cm():
    env = start("take_lid_off_saucepan")
    hover, grasp, _ = env.task.waypoints(env.world)
    for action in (hover, grasp, changed(grasp, up=0.095)):
        assert env.step(action).reward == 0
    assert env.world.holding("lid")
    assert env.step(changed(grasp, up=0.105)).reward > 0


def test_the_lid_falls_when_let_go():
    env = start("take_lid_off_saucepan")
    resting = env.world.position("lid")
    hover, grasp, _ = env.task.waypoints(env.world)
    for action in (hover, grasp, changed(grasp, up=0.05, gripper_open=True)):
        env.step(action)
    assert not env.world.holding("lid")
    assert env.world.position("lid")[2] == pytest.approx(resting[2], abs=0.002)


def test_a_lid_in_the_air_is_no_success_unless_held():
    env = start("take_lid_off_saucepan")
    env.world.place("lid", env.world.position("lid") + np.array([0, 0, 0.2]))
    assert not env.task.success(env.world)


def test_closed_fingers_that_press_on_the_knob_do_not_hold_it():
    env = start("take_lid_off_saucepan")
    hover, grasp, lift = env.task.waypoints(env.world)
    env.step(changed(hover, gripper_open=False))
    env.step(grasp)
    touching = set(env.world.data.contact.geom.ravel())
    assert {env.world.model.geom(finger).id for finger in ("left_finger", "right_finger")} <= touching
    assert not env.world.holding("lid")
    assert env.step(lift).reward == 0


def test_one_finger_does_not_hold():
    env = start("take_lid_off_saucepan")
    world = env.world
    hover, grasp, _ = env.task.waypoints(world)
    env.step(hover)
    env.step(changed(grasp, gripper_open=True))
    world.place("lid", world.position("lid") + 0.022 * world.rotation("tool")[:, 1])
    world.command_gripper(False)
    fingers = {world.model.geom(finger).id for finger in ("left_finger", "right_finger")}
    seen = set()
    for _ in range(60):
        mujoco.mj_step(world.model, world.data)
        seen.add((len(fingers & set(world.data.contact.geom.ravel())), world.holding("lid")))
    assert {(1, False), (2, True)} <= seen
    assert (1, True) not in seen


def test_scatter_keeps_points_apart_or_says_that_it_cannot():
    rng = np.random.default_rng(0)
    for _ in range(50):
        first, second = scatter(rng, 2, (0, 0), (1, 1), apart=0.7)
        assert np.linalg.norm(first - second) >= 0.7
    with pytest.raises(ValueError, match="do not fit"):
        scatter(rng, 2, (0, 0), (1, 1), apart=2)
