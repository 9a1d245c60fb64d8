import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import armkit
from armkit.agents.protocol import ActResult
from armkit.helpers.demos.layout import write_lenses
from armkit.helpers.lens import Lens
from armkit.helpers.observation import ObservationSpec, gripper_state
from armkit.helpers.observation_check import check_gripper
from armkit.runners.policy.limits import Limits
from armkit.runners.policy.loading import policy_of

DOWN = Rotation.from_quat([0, 1, 0, 0])
SHOWN = Rotation.concatenate([DOWN, Rotation.from_euler("zy", [40, 80], degrees=True) * DOWN])
LIMITS = Limits(
    bounds=(-0.3, -0.5, 0.6, 0.7, 0.5, 1.6),
    lowest=0.8,
    table=0.75,
    step=0.3,
    orientations=SHOWN.as_quat(),
    tilt=20,
    turn=60,
)
HAND = np.array([0.2, 0, 0.9])


class Wild:
    """Upside down, far away and under the table."""

    def __init__(self):
        self.seen = []

    def act(self, observation, *, generator=None):
        self.seen.append(observation)
        return ActResult(action=np.array([0.7, 0.5, 0.6, 0, 0, 0, 1, 0]))


@pytest.fixture
def start(recorded_demos):
    return armkit.load_demos(recorded_demos)[0][0]


def tilt(quat, shown):
    """In degrees, from the nearest."""
    up, ups = (each.inv().apply([0, 0, 1]) for each in (Rotation.from_quat(quat), shown))
    return np.degrees(np.arccos(np.clip(np.reshape(ups, (-1, 3)) @ up, -1, 1))).min()


@given(st.integers(0, 2**32))
def test_any_action_ends_inside_every_limit(seed):
    rng = np.random.default_rng(seed)
    wild = np.r_[rng.uniform(-1, 2, 3), Rotation.random(random_state=rng).as_quat(), 0]
    action, _ = LIMITS.apply(wild, HAND, True, None)
    assert action[2] >= 0.74 and np.linalg.norm(action[:3] - HAND) < 0.3001
    assert tilt(action[3:7], SHOWN) < 20.5
    assert np.degrees((SHOWN.inv() * Rotation.from_quat(action[3:7])).magnitude()).min() < 60.1


def test_an_action_inside_the_limits_is_left_as_it_is():
    action = np.r_[0.3, 0.1, 0.745, (Rotation.from_euler("zx", [-45, 10], degrees=True) * DOWN).as_quat(), 0]
    limited, met = LIMITS.apply(action, HAND, True, None)
    assert met is None and (limited == action.astype(np.float32)).all()


@pytest.mark.parametrize("is_open", [True, False])
def test_a_step_that_is_cut_short_leaves_the_gripper_as_it_was(is_open):
    action, met = LIMITS.apply(np.array([0.2, 0.5, 0.9, 0, 1, 0, 0, not is_open]), HAND, is_open, None)
    assert met == "rlbench.max_step"
    assert_allclose(action, [0.2, 0.3, 0.9, 0, 1, 0, 0, is_open], atol=1e-6)


@pytest.mark.parametrize(
    ("known", "seen", "floor"),
    [
        ({}, 0.6, 0.74),
        ({"lowest": 0.7}, None, 0.69),
        ({"table": None}, 0.72, 0.71),
        ({"table": None, "least_table": 0.75}, 0.65, 0.74),
        ({"table": None}, None, 0.79),
    ],
)
def test_no_target_is_over_a_centimetre_below_both_the_table_and_the_lowest_pose(known, seen, floor):
    action, _ = replace(LIMITS, **known).apply(np.array([0.2, 0, 0, 0, 1, 0, 0, 1]), HAND, True, seen)
    assert floor <= action[2] < floor + 0.001


def test_tilt_and_step_are_limited_unless_the_arm_is_simulated(finished, start):
    metadata = armkit.load_policy(finished).saved.metadata
    on_robot = policy_of(Wild(), metadata).act(start)
    assert tilt(on_robot[3:7], DOWN) < 35
    length = np.linalg.norm(on_robot[:3] - start["gripper_pose"][:3])
    assert length == pytest.approx(1.25 * metadata.scene.longest_step + 0.05, abs=1e-4)
    simulated = policy_of(Wild(), replace(metadata, simulated=True)).act(start)
    assert_allclose(simulated, [0.7, 0.5, 0.74, 0, 0, 0, 1, 0], atol=1e-3)


def test_narrower_limits_clip_an_action_and_change_nothing_else(finished, start):
    usual = armkit.load_policy(finished).act(start)
    bounds = [-0.3, -0.5, usual[2] + 0.01, 0.7, 0.5, 1.6]
    narrowed = armkit.load_policy(finished, scene_bounds=bounds)
    assert_allclose(narrowed.act(start), usual + 0.01 * np.eye(8)[2], atol=1e-5)
    assert narrowed.clipped == 1
    slow = armkit.load_policy(finished, max_step=0.05).act(start)
    assert np.linalg.norm(slow[:3] - start["gripper_pose"][:3]) == pytest.approx(0.05, abs=1e-5)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"scene_bounds": [-1, -0.5, 0.6, 0.7, 0.5, 1.6]}, "Narrow them"),
        ({"max_step": 0}, "max_step must be"),
        ({"max_tilt": 200}, "from 0 to 180"),
    ],
)
def test_limits_that_cannot_be_meant_are_refused(finished, limit, message):
    with pytest.raises(armkit.ArmkitError, match=message):
        armkit.load_policy(finished, **limit)


@pytest.mark.parametrize("fixture", ["v1/runs/reach_target/ARM-fast-mujoco/seed0", "v10/run"])
def test_a_released_checkpoint_makes_the_checks_unless_its_run_turned_them_off(
    fixture, pytestconfig, tmp_path
):
    stored = pytestconfig.rootpath / "tests/release/stored"
    frame = armkit.load_demos(stored / "v1/demos")[0][0]
    lifted = frame | {"front_point_cloud": frame["front_point_cloud"] + [[[0]], [[0]], [[0.4]]]}
    with pytest.raises(armkit.ArmkitError, match="camera-to-world"):
        armkit.load_policy(stored / fixture).act(lifted)
    assert armkit.load_policy(stored / fixture, check_calibration=False).act(lifted).shape == (8,)
    checkpoint = shutil.copytree(stored / fixture / "checkpoints/4", tmp_path / "4")
    document = json.loads((checkpoint / "policy.json").read_text()) | {"checksums": {}}
    document["rlbench"]["check_calibration"] = False
    (checkpoint / "policy.json").write_text(json.dumps(document))
    assert armkit.load_policy(checkpoint).act(lifted).shape == (8,)


def test_a_policy_undistorts_raw_images_as_its_demos_were_and_only_once(finished, start):
    lens, metadata = Lens("equidistant", (0.1, 0, 0, 0)), armkit.load_policy(finished).saved.metadata
    cameras = (replace(metadata.scene.cameras[0], lens=lens, start=None),)
    policy = policy_of(agent := Wild(), replace(metadata, scene=replace(metadata.scene, cameras=cameras)))
    rgb, depth = lens.undistort(
        start["front_rgb"].transpose(1, 2, 0).copy(), start["front_depth"], start["front_camera_intrinsics"]
    )
    done = {"front_rgb": rgb, "front_depth": depth, "front_point_cloud": None, "front_undistorted": True}
    for observation in (start, start | done):
        policy.reset()
        policy.act(observation)
    for key in ("front_rgb", "front_point_cloud"):
        assert_allclose(agent.seen[0][key], agent.seen[1][key], atol=1e-6)
    assert not np.array_equal(agent.seen[0]["front_rgb"][0, 0], start["front_rgb"])


@pytest.mark.parametrize(
    ("reading", "state"), [(0, "closed"), (1, "closed"), (2, "closed"), (80, "open"), (True, "open")]
)
def test_a_gripper_s_reading_is_judged_on_the_demos_scale(reading, state):
    assert gripper_state({"gripper_open": reading}, ObservationSpec(open_above=57)) == state


def test_a_stored_frame_of_a_measured_gripper_is_read_as_it_was(start, tmp_path):
    armkit.write_demo(tmp_path, [start | {"gripper_open": width} for width in (85, 85, 30, 30)], task="t")
    frames = [frame | {"gripper_joint_positions": None} for frame in armkit.load_demos(tmp_path)[0]]
    states = [gripper_state(frame, ObservationSpec(open_above=57)) for frame in frames]
    assert states == ["open", "open", "closed", "closed"]


@pytest.mark.parametrize(
    ("open_above", "reading"),
    [
        (None, {"gripper_open": 85}),
        (None, {"gripper_open": 0.08}),
        (0.05, {"gripper_open": 85}),
        (57, {"gripper_open": 0.085}),
        (None, {"gripper_open": 1, "gripper_joint_positions": [40, 40]}),
    ],
)
def test_a_gripper_s_reading_in_another_unit_is_refused(finished, open_above, reading):
    facts = [replace(each, grasps=True) for each in armkit.load_policy(finished).saved.metadata.demos]
    with pytest.raises(armkit.ArmkitError, match="in the demos"):
        check_gripper(reading, ObservationSpec(open_above=open_above), facts, first=True)


def test_eval_narrows_a_policy_and_keeps_that_score_apart(finished, armkit, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    armkit("eval", run, "--episodes=1")
    document = json.loads(armkit("eval", run, "--episodes=1", "rlbench.max_step=0.05", "--json").out)
    heights = [step["action"][2] for step in document["episodes"][0]["trace"]]
    assert min(heights) > 1.3 and document["overrides"] == {"rlbench.max_step": 0.05}
    assert len(list(run.glob("evaluations/*/result.json"))) == 2
    assert "from the checkpoint" in armkit("eval", run, "rlbench.demos=3", status=2).err


def test_from_outside_the_bounds_a_step_enters_them_or_is_refused():
    action, _ = LIMITS.apply(np.array([0.6, 0, 0.8, 0, 1, 0, 0, 1]), [0.2, 0, 1.8], True, None)
    assert action[2] <= 1.6 and np.linalg.norm(action[:3] - [0.2, 0, 1.8]) == pytest.approx(0.3, abs=1e-5)
    with pytest.raises(armkit.ArmkitError, match=r"0\.40 m outside the bounds"):
        LIMITS.apply(action, [0.2, 0, 2.0], True, None)


def test_the_lens_follows_a_demo_s_frames_into_a_policy(recorded_demos, run_toy, tmp_path):
    lens, (demo, _) = Lens("plumb_bob", (0.1, 0, 0, 0)), armkit.load_demos(recorded_demos)
    write_lenses(armkit.write_demo(tmp_path / "whole", demo, task="reach_target"), {"front": lens})
    armkit.write_demo(
        tmp_path / "cut", list(armkit.load_demos(tmp_path / "whole")[0])[2:], task="reach_target"
    )
    settings = {"rlbench.demo_path": tmp_path / "cut", "rlbench.demos": 1, "rlbench.backend": "none"}
    policy = armkit.load_policy(run_toy(training_iterations=1, **settings))
    assert policy.lenses == {"front": lens}
    with pytest.raises(armkit.ArmkitError, match="a point cloud cannot be"):
        policy.act(demo[0] | {"front_depth": None})
