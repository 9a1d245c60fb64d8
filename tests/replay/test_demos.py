from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.helpers.camera import Camera
from armkit.helpers.demos.keypoints import KeypointConfig
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.writing import write_episode
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, camera_elements, low_dim_state
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.demos import fill_replay
from armkit.replay.layout import Episode, ReplayLayout

SPEC = ObservationSpec(cameras=("wrist",), resolution=(16, 12), episode_length=5)
KEYPOINTS = [12, 20, 30]


def frame(i):
    """Frame i has colour i. The gripper moves 2 cm a frame along x, and the camera follows at half that."""
    extrinsics = np.eye(4)
    extrinsics[0, 3] = 0.01 * i
    camera = Camera(np.array([[20.0, 0, 8], [0, 20, 6], [0, 0, 1]]), extrinsics)
    return camera_elements("wrist", np.full((12, 16, 3), i, np.uint8), np.ones((12, 16)), camera) | {
        "gripper_pose": np.array([0.02 * i, -0.1, 1, 0, 0, 0.6, -0.8]),
        "gripper_open": np.array(float(not 12 <= i < 20)),
        "gripper_joint_positions": np.full(2, 0.04),
        "joint_positions": np.zeros(7),
        "joint_velocities": np.ones(7),
    }


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    episode = tmp_path_factory.mktemp("demos") / "slide" / "variation0" / "episodes" / "episode0"
    frames = [frame(i) for i in range(31)]
    write_episode(episode, frames, clip_planes={"wrist": (0.1, 4)}, origin=None, descriptions=["slide"])
    return load_demos(episode, cameras=["wrist"])


def filled(demos, spec=SPEC, directory=None, **options):
    """The summary, and every transition in the order of adding."""
    with create_replay(ReplayConfig(capacity=2), spec, directory=directory) as buffer:
        summary = fill_replay(buffer, demos, spec, **options)
        indices = -1 - np.arange(buffer.add_count)
        return summary, buffer.sample_transition_batch(indices=indices[buffer.get_priority(indices) > 0])


def frame_numbers(rgb):
    return rgb[:, 0, 0, 0, 0].tolist()


def test_every_tenth_frame_but_the_last_starts_an_episode_through_the_later_keypoints(demos):
    summary, batch = filled(demos)
    assert frame_numbers(batch["wrist_rgb"]) == [0, 12, 20, 10, 12, 20, 20]
    assert frame_numbers(batch["wrist_rgb_tp1"]) == [*KEYPOINTS, *KEYPOINTS, 30]
    assert batch["reward"].tolist() == [0, 0, 100, 0, 0, 100, 100]
    assert batch["steps_to_success"].tolist() == [3, 2, 1, 3, 2, 1, 1]
    assert torch.equal(batch["terminal"], batch["reward"] > 0)
    assert batch["demo"].all()
    assert not batch["timeout"].any()
    np.testing.assert_allclose(batch["action"][0], [0.24, -0.1, 1, 0, 0, -0.6, 0.8, 0], atol=1e-6)
    assert (summary.transitions, summary.demo_steps) == (7, 3)


def test_on_a_path_each_keypoint_s_step_is_as_frequent_and_a_later_start_times_out_after_one(demos):
    summary, batch = filled(demos, keypoints=KeypointConfig(rule="path"))
    assert frame_numbers(batch["wrist_rgb"]) == [0, 12, 20] * 4 + [10, 20]
    assert frame_numbers(batch["wrist_rgb_tp1"])[-2:] == [12, 30]
    assert batch["timeout"].tolist() == [False] * 12 + [True, False]
    assert batch["reward"].tolist() == [0, 0, 100] * 4 + [0, 100]
    assert (summary.transitions, summary.demo_steps) == (14, 3)


def test_without_augmentation_only_the_start_does(demos):
    assert frame_numbers(filled(demos, augmentation=False)[1]["wrist_rgb"]) == [0, 12, 20]


@pytest.mark.parametrize("include_pose", [False, True])
def test_an_augmented_start_has_the_time_input_of_a_rollout_at_that_stage(demos, include_pose):
    spec = replace(SPEC, include_pose=include_pose)
    rollout = [low_dim_state(frame(i), actions, spec) for actions, i in enumerate([0, *KEYPOINTS])]
    _, batch = filled(demos, spec, every_n=3)
    targets = frame_numbers(batch["wrist_rgb_tp1"])
    assert {15, 21, 27} < set(frame_numbers(batch["wrist_rgb"]))
    for target, before, after in zip(
        targets, batch["low_dim_state"], batch["low_dim_state_tp1"], strict=True
    ):
        actions_taken = KEYPOINTS.index(target)
        assert before[0, -1] == rollout[actions_taken][-1] == 1 - actions_taken / 2
        np.testing.assert_allclose(after[0], rollout[actions_taken + 1], atol=1e-6)


def test_pixel_targets_use_the_camera_of_the_frame_that_they_label(demos):
    summary, batch = filled(demos)
    # Column 8 + 20 (0.02 keypoint - 0.01 frame); from frame 20 the last keypoint is at 16, just out of view.
    assert batch["wrist_pixel_coord"][:, 0].tolist() == [[4, c] for c in (13, 14, 15, 11, 14, 15, 15)]
    assert batch["wrist_pixel_coord_tp1"][:3, 0].tolist() == [[4, 14], [4, 15], [4, 14]]
    assert summary.out_of_view == 3


def test_action_bounds_are_moved_outwards_by_a_fifth(demos):
    summary, _ = filled(demos)
    assert summary.action_min == pytest.approx((0.192, -0.12, 0.8, -1, -1, -1, 0, 0))
    assert summary.action_max == pytest.approx((0.72, -0.08, 1.2, 1, 1, 1, 1, 1))


def test_each_image_is_stored_once(demos, tmp_path):
    filled(demos, directory=tmp_path, every_n=1)
    (segment,) = tmp_path.glob("*.segment")
    assert [segment.read_bytes().count(bytes([i]) * 12 * 16 * 3) for i in range(1, 31)] == [1] * 30


def test_demos_that_do_not_suit_are_refused(demos):
    with pytest.raises(ArmkitError, match=r"resolution=\(8, 8\)"):
        filled(demos, replace(SPEC, resolution=(8, 8)))
    with pytest.raises(ArmkitError, match="front"):
        filled(demos, replace(SPEC, cameras=("front",)))
    with pytest.raises(ArmkitError, match="no demos"):
        filled([], SPEC)
    with pytest.raises(ArmkitError, match=r"\[demo\]"):
        filled(demos[0], SPEC)
    with pytest.raises(ArmkitError, match="every_n"):
        filled(demos, SPEC, every_n=0)


def test_a_demo_can_stand_for_an_episodes_observations(demos):
    buffer = create_replay(ReplayConfig(capacity=31), ReplayLayout(cameras="wrist", image_shape=(12, 16)))
    buffer.add_episode(Episode(demos[0], np.zeros((30, 8)), np.zeros(30), timeout=False))
    assert frame_numbers(buffer.sample_transition_batch(indices=[0, 7, 29])["wrist_rgb_tp1"]) == [1, 8, 30]


def test_real_demos_give_the_known_pixels_and_their_own_clouds(check_data):
    demos = load_demos(check_data / "rlbench/peract/open_drawer", cameras=["front"])
    _, batch = filled(demos, ObservationSpec(), augmentation=False)
    pixels = [[48, 99], [48, 87], [32, 118], [65, 85], [64, 73], [65, 106]]
    assert batch["front_pixel_coord"][:, 0].tolist() == pixels
    for cloud, keypoint in zip(batch["front_point_cloud_tp1"][:3, 0].numpy(), (70, 85, 124), strict=True):
        assert np.linalg.norm(cloud - demos[0][keypoint]["front_point_cloud"], axis=0).max() < 2e-4


def test_with_look_ahead_a_start_that_has_all_but_arrived_goes_on_to_the_next_keypoint(tmp_path):
    frames = [frame(i) | {"gripper_open": np.array(float(i < 20))} for i in range(31)]
    frames[12]["joint_velocities"] = np.zeros(7)
    write_episode(
        tmp_path / "episode0", frames, clip_planes={"wrist": (0.1, 4)}, origin=None, descriptions=[]
    )
    demos = load_demos(tmp_path / "episode0", cameras=["wrist"])

    def targets(**options):
        _, sample = filled(demos, every_n=1, keypoints=KeypointConfig(rule="stops"), **options)
        shown = sample["wrist_rgb"][:, 0, 0, 0, 0].tolist()
        target = dict(zip(shown, (sample["action"][:, 0] / 0.02).round().tolist(), strict=True))
        return [target[start] for start in (10, 11, 19, 29)]

    assert targets() == [12, 12, 20, 30]
    # Not where the gripper has yet to close, or at the end.
    assert targets(look_ahead=True) == [12, 20, 20, 30]
