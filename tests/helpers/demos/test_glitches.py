"""Poses that no arm could have reached, and ordinary motions that must not be taken for them."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armkit
from armkit.helpers.demos.glitches import Jumps, too_fast
from tests.helpers.demos.importing.recordings import observations
from tests.helpers.demos.synthetic import inspect

DOWN = [1, 0, 0, 0]
BASE = [0.001, 0.001, 0, *DOWN]
TURNED = Rotation.from_euler("xz", [180, 60], degrees=True).as_quat()


def through(*corners, steps=30):
    legs = [np.linspace(*leg, steps + 1)[1:] for leg in pairwise(corners)]
    positions = np.vstack([corners[0], *legs])
    return np.c_[positions, np.tile(DOWN, (len(positions), 1))]


def clean():
    """Down, a grasp at frame 30, and sideways."""
    return through([0.35, 0, 0.95], [0.35, 0, 0.8], [0.35, 0.2, 0.8])


def with_rows(rows, pose=BASE):
    poses = clean()
    poses[rows] = pose
    return poses


def frames_of(poses):
    view = observations(1)[0]
    return [view | {"gripper_pose": pose, "gripper_open": float(i < 30)} for i, pose in enumerate(poses)]


@pytest.mark.parametrize(
    "rows", [range(12, 13), range(12, 16), range(35, 55), range(1), range(3), range(60, 61), range(58, 61)]
)
def test_a_glitch_is_found_wherever_it_is(rows):
    assert Jumps.of(with_rows(rows)) == Jumps((rows,))


def test_rows_of_nonsense_and_a_wrong_orientation_are_glitches():
    poses = with_rows(range(10, 13), [BASE, [2, 2, 2, *DOWN], [-1, 0.5, 0, *DOWN]])
    poses[40, 3:] = TURNED
    assert Jumps.of(poses).valid_frames(61).tolist() == [i for i in range(61) if i not in (10, 11, 12, 40)]


@pytest.mark.parametrize("start", [3, 8, 25])
@pytest.mark.parametrize(
    "offsets",
    [
        [0.3, 0.6],
        [0.6, 0.3],
        [0.6, 0.1],
        [0.25, 0.5, 0.25],
        [0.3, 0.6, 0.6, 0.6, 0.3],
        [0.5] * 12,
        [0.1] * 25,
        [0.5, -0.4, 0.9, -0.8] * 4,
    ],
)
def test_a_glitch_of_several_rows_is_left_out_and_nothing_else_is(offsets, start):
    poses, rows = clean(), range(start, start + len(offsets))
    poses[rows, 0] += offsets
    assert Jumps.of(poses) == Jumps((rows,))


@pytest.mark.parametrize("rows", [range(2), range(59, 61)])
def test_one_bad_row_does_not_vouch_for_another_at_either_end(rows):
    poses = clean()
    poses[rows, 0] += [0.3, 0.6]
    assert Jumps.of(poses) == Jumps((rows,))


@pytest.mark.parametrize("rows", [[0, 6], [0, 20], [12, 14], [12, 35]])
def test_the_good_frames_between_two_glitches_are_kept(rows):
    assert Jumps.of(with_rows(rows)) == Jumps(tuple(range(row, row + 1) for row in rows))


def test_only_a_clock_can_rule_out_a_quick_poke():
    poses = ordinary_motions()["a quick poke"]
    frames = np.arange(len(poses))
    assert too_fast(poses, frames / 30) == (30, 31)
    assert too_fast(poses, frames / 10) is None


def test_a_clock_allows_for_lost_rows_glitches_bursts_and_made_up_times():
    kept = np.delete(np.arange(61), range(31, 50))
    assert too_fast(clean()[kept], kept / 30) is None
    assert too_fast(clean()[kept], np.arange(len(kept)) / 30) == (30, 31)
    assert too_fast(with_rows(12), np.arange(61) / 30) is None
    poses = ordinary_motions()["a quick poke"]
    seconds = np.arange(len(poses)) / 10
    seconds[31] = seconds[32] - 0.001
    assert too_fast(poses, seconds) is None
    assert too_fast(ordinary_motions()["many key poses"], np.arange(30) / 30) is None


def test_lost_rows_are_a_gap_and_nothing_is_left_out():
    assert Jumps.of(np.delete(clean(), range(35, 48), axis=0)) == Jumps(gaps=(35,))


def ordinary_motions():
    random, key_poses = (
        np.random.default_rng(0),
        through([0.3, 0, 1.3], [0.3, 0, 0.8], [0.3, 0, 1.3], steps=1),
    )
    poke = through([0.35, 0, 0.8], [0.35, 0.25, 0.8], [0.35, 0, 0.8], steps=2)
    dash = clean()
    dash[40:, 0] += np.r_[0.015, 0.05, 0.15, 0.3, 0.15, 0.05, 0.015, [0] * 14].cumsum()
    tremor = np.pad(random.normal(0, 0.001, (41, 3)), ((0, 0), (0, 4)))
    return {
        "key poses": key_poses,
        "key poses with waits": key_poses.repeat([20, 1, 20], axis=0) + tremor,
        "many key poses": through(*random.uniform(0, 0.5, (30, 3)), steps=1),
        "a quick poke": np.vstack([clean()[:30], poke, clean()[30:]]),
        "a fast move with a run-up": dash,
        "a slow pose log": clean()[::10].repeat(10, axis=0),
        "quaternions that change sign": clean()
        * np.c_[np.ones((61, 3)), random.choice([-1, 1], (61, 1)) * np.ones(4)],
    }


@pytest.mark.parametrize("name", ordinary_motions())
def test_an_ordinary_motion_has_no_jump(name):
    assert Jumps.of(ordinary_motions()[name]) == Jumps()


@pytest.mark.parametrize(
    ("row", "keypoints"), [(0, [30, 60]), (10, [30, 60]), (30, [31, 60]), (60, [30, 59])]
)
def test_a_glitch_is_named_and_is_no_keypoint_bound_or_start(tmp_path, row, keypoints):
    frames = frames_of(with_rows(row))
    (demo,) = armkit.load_demos(armkit.write_demo(tmp_path, frames, task="t"), resolution=(8, 8))
    assert armkit.keypoint_discovery(demo) == armkit.keypoint_discovery(frames) == keypoints

    task = inspect(tmp_path)["tasks"]["t"]
    (problem,) = task["problems"]
    assert f"reached the pose in frame {row}:" in problem["message"] and not problem["stops_training"]
    assert task["scene_bounds"][2] >= 0.5

    spec = armkit.ObservationSpec(resolution=(8, 8), include_pose=True)
    with armkit.create_replay(armkit.ReplayConfig(capacity=100), spec) as replay:
        added = []
        replay.add_episodes = added.extend
        assert armkit.fill_replay(replay, [demo], spec).action_min[2] > 0.6
    assert min(seen["gripper_pose"][2] for episode in added for seen in episode.observations) > 0.79


def test_a_given_keypoint_is_taken_at_its_word(tmp_path):
    armkit.write_demo(tmp_path, frames_of(with_rows(12)), task="t", keypoints=[12, 60])
    document = inspect(tmp_path)
    assert document["episodes"][0]["keypoints"] == [12, 60]
    assert [problem["cause"] for problem in document["tasks"]["t"]["problems"]] == ["jump"]


def test_a_run_from_before_keeps_the_keypoints_that_it_had():
    as_before = armkit.KeypointConfig(rule="path", skip_glitches=False)
    assert 12 in armkit.keypoint_discovery(frames_of(with_rows(12)), as_before)
