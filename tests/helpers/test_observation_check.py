"""What a policy refuses to act on, and what it must not, with scenes from the embedded simulator."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armkit
from armkit.agents.protocol import AgentSpec
from armkit.envs.backends import find_backend
from armkit.envs.config import EnvConfig
from armkit.envs.simulator.env import MujocoEnv
from armkit.helpers.camera import Camera, back_project
from armkit.helpers.errors import ObservationError
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.observation_check import check_observation
from armkit.runners.policy.demo_scene import scene_of
from armkit.runners.policy.safety import expected_of, from_action_bounds

CAMERAS = ("front", "wrist")
CONFIG = EnvConfig(task="pick_up_cup", cameras=CAMERAS, camera_resolution=(64, 64))
RNG = np.random.default_rng(0)


@cache
def episode(seed, *condition, resolution=(64, 64)):
    env = find_backend("mujoco").perturber.make_env(replace(CONFIG, camera_resolution=resolution), condition)
    frames = [env.reset(seed=seed)] + [env.step(action).observation for action in env.expert_actions()]
    return [{key: value for key, value in frame.items() if "cloud" not in key} for frame in frames]


def learned(root, change=lambda frame: frame, cameras=CAMERAS, check_calibration=True):
    """What a new checkpoint expects, and what one without a scene does."""
    for seed in range(3):
        frames = episode(seed)
        armkit.write_demo(root, map(change, frames), task="cup", keypoints=range(1, len(frames)))
    spec = AgentSpec(
        observation=ObservationSpec(cameras=cameras, resolution=(64, 64)),
        action_min=(0.05, -0.3, 0.64, -1, -1, -1, 0, 0),
        action_max=(0.5, 0.3, 1.2, 1, 1, 1, 1, 1),
        start_pose=tuple(episode(0)[0]["gripper_pose"]),
    )
    scene = scene_of(armkit.load_demos(root, cameras=cameras), CONFIG, spec)
    return {
        "new": expected_of(spec, scene, check_calibration=check_calibration),
        "released": expected_of(spec, from_action_bounds(spec), check_calibration=True),
    }


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return learned(tmp_path_factory.mktemp("demos"))


def refusal(frames, expected):
    """The step and the message."""
    seen = None
    for step, frame in enumerate(frames):
        try:
            seen = check_observation(frame, expected, earlier=seen, first=step == 0)
        except ObservationError as error:
            return step, str(error)
    return None


def changed(**changes):
    def change(frame):
        frame = frame | {key: each(frame[key].copy()) for key, each in changes.items()}
        return frame | {key: frame[key].clip(0, 255).astype(np.uint8) for key in changes if "rgb" in key}

    return change


def images(change):
    return changed(front_rgb=change, front_depth=change)


def shifted(*metres):
    return changed(front_camera_extrinsics=lambda pose: pose + np.pad(np.c_[list(metres)], ((0, 1), (3, 0))))


def tilted(degrees):
    def tilt(pose):
        pose[:3, :3] = Rotation.from_euler("y", degrees, degrees=True).as_matrix() @ pose[:3, :3]
        return pose

    return changed(front_camera_extrinsics=tilt)


def with_cloud(frame):
    camera = Camera(frame["front_camera_intrinsics"], frame["front_camera_extrinsics"])
    cloud = back_project(frame["front_depth"], camera).transpose(2, 0, 1)
    return frame | {"front_point_cloud": cloud}


WRONG = {
    "black": (changed(front_rgb=lambda rgb: 0 * rgb), "front_rgb shows nothing"),
    "black wrist": (changed(wrist_rgb=lambda rgb: 0 * rgb), "wrist_rgb shows nothing"),
    "noise": (changed(front_rgb=lambda rgb: RNG.normal(20, 4, rgb.shape)), "front_rgb shows nothing"),
    "static": (changed(front_rgb=lambda rgb: RNG.uniform(0, 255, rgb.shape)), "front_rgb shows nothing"),
    "blur": (changed(front_rgb=lambda rgb: 0 * rgb + np.linspace(40, 160, 64)), "front_rgb shows nothing"),
    "holes": (changed(front_depth=lambda depth: depth * (np.arange(64) < 4)), "no measurement in 9"),
    "covered": (changed(front_depth=lambda depth: RNG.normal(0.03, 0.002, depth.shape)), "Uncover"),
    "one depth": (changed(front_depth=lambda depth: 0 * depth + 1.2), "one value"),
    "depth noise": (changed(front_depth=lambda depth: RNG.uniform(0.3, 3, depth.shape)), "only noise"),
    "a clock": (
        changed(front_rgb=lambda rgb: 0 * rgb + np.pad(np.full((4, 20), 255), ((56, 4), (4, 40)))),
        "of the scene",
    ),
    "half the depth": (changed(front_depth=lambda depth: depth / 2), "no level table"),
    "no cloud": (lambda frame: frame | {"front_point_cloud": np.full((3, 64, 64), np.nan)}, "point_cloud"),
    "transposed": (changed(front_camera_extrinsics=np.transpose), "must be a rotation"),
    "scaled": (changed(front_camera_extrinsics=lambda pose: pose * [2, 2, 2, 1]), "must be a rotation"),
    "reflected": (changed(front_camera_extrinsics=lambda pose: pose * [-1, 1, 1, 1]), "mirror the scene"),
    "inverted": (changed(front_camera_extrinsics=np.linalg.inv), "camera-to-world"),
    "tilted": (tilted(30), "camera-to-world"),
    "raised": (shifted(0, 0, 0.3), "camera-to-world"),
    "halved": (images(lambda image: image[..., ::2, ::2]), "about 64x64"),
    "half a turn": (images(lambda image: image[..., ::-1, ::-1]), "turned"),
    "quarter turn": (images(lambda image: np.rot90(image, 1, (-2, -1))), "turned"),
    "upside down": (images(lambda image: image[..., ::-1, :]), "upside down|flipped"),
    "colour upside down": (changed(front_rgb=lambda rgb: rgb[:, ::-1]), "front_rgb is (upside|turned)"),
    "behind a cloud": (
        lambda frame: images(lambda image: image[..., ::-1, :])(with_cloud(frame)),
        "upside|turned",
    ),
    "millimetres": (changed(gripper_pose=lambda pose: pose * ([1000] * 3 + [1] * 4)), "in metres"),
    "centimetres": (changed(gripper_pose=lambda pose: pose * ([100] * 3 + [1] * 4)), "in metres"),
    "no rotation": (changed(gripper_pose=lambda pose: 0 * pose), "unit quaternion"),
    "w first": (changed(gripper_pose=lambda pose: pose[[0, 1, 2, 6, 3, 4, 5]]), "qx qy qz qw"),
    "no hand": (changed(gripper_pose=lambda pose: np.r_[0.3, 0.25, 1.05, pose[3:]]), "puts the hand at"),
}
UNLIKE_THE_DEMOS = {
    "mirrored": (images(lambda image: image[..., ::-1]), "is mirrored"),
    "zoomed": (changed(front_camera_intrinsics=lambda k: k * (1 + np.diag([0.4, 0.4, 0]))), "1.40 times"),
    "cloud shifted": (
        lambda frame: with_cloud(shifted(0, 0.3, 0)(frame)) | {"front_depth": None},
        "where it was",
    ),
    "BGR": (changed(front_rgb=lambda rgb: rgb[::-1]), "BGR"),
    "shifted": (shifted(0, 0.3, 0), r"0\.30 m from where it was"),
    "base turned": (
        changed(front_camera_extrinsics=lambda pose: np.diag([-1, -1, 1, 1]) @ pose),
        "where it was",
    ),
    "hand aside": (changed(gripper_pose=lambda pose: pose + np.eye(7)[1] / 4), "sees it at"),
}
RIGHT = {
    "as it is": changed(),
    "dark": changed(front_rgb=lambda rgb: 0.05 * rgb, wrist_rgb=lambda rgb: 0.05 * rgb),
    "dark and noisy": changed(front_rgb=lambda rgb: RNG.normal(0.12 * rgb, 2)),
    "a real sensor": changed(
        front_rgb=lambda rgb: RNG.normal(rgb, 6),
        front_depth=lambda depth: RNG.normal(depth, 0.004 * depth**2) * (RNG.random(depth.shape) > 0.4),
    ),
    "tilted": tilted(4),
    "really moved": images(lambda image: np.roll(image, 3, -1)),
    "a cloud too": with_cloud,
    "a cloud alone": lambda frame: with_cloud(frame) | {"front_depth": None},
    "enlarged": changed(
        front_rgb=lambda rgb: rgb.repeat(3, 1).repeat(3, 2),
        front_depth=lambda depth: depth.repeat(3, 0).repeat(3, 1),
        front_camera_intrinsics=lambda k: k * [[3], [3], [1]] + [[0, 0, 1], [0, 0, 1], [0, 0, 0]],
    ),
    "no pose": lambda frame: frame | {"gripper_pose": None},
    **{f"knocked {axis}": shifted(*way) for axis, way in enumerate(0.1 * np.r_[np.eye(3), -np.eye(3)])},
}


@pytest.mark.parametrize("checkpoint", ["new", "released"])
@pytest.mark.parametrize("case", WRONG)
def test_an_observation_that_cannot_be_right_is_refused_before_the_first_action(expected, checkpoint, case):
    change, cause = WRONG[case]
    with pytest.raises(ObservationError, match=cause):
        check_observation(change(episode(7)[0]), expected[checkpoint])


@pytest.mark.parametrize("case", UNLIKE_THE_DEMOS)
def test_the_demos_usual_picture_tells_what_geometry_cannot(expected, case):
    change, cause = UNLIKE_THE_DEMOS[case]
    with pytest.raises(ObservationError, match=cause):
        check_observation(change(episode(7)[0]), expected["new"])


@pytest.mark.parametrize("checkpoint", ["new", "released"])
@pytest.mark.parametrize("case", RIGHT)
def test_an_ordinary_observation_is_not_refused(expected, checkpoint, case):
    for frames in (episode(7), episode(8, "light", "table", "depth", "camera", "clutter")):
        assert refusal(map(RIGHT[case], frames), expected[checkpoint]) is None


@pytest.mark.parametrize("resolution", [(32, 32), (160, 120)])
def test_another_resolution_with_its_own_intrinsics_is_not_refused(expected, resolution):
    assert refusal(episode(7, resolution=resolution), expected["new"]) is None


@pytest.mark.parametrize("factor", [0.5, 0.75, 2])
def test_intrinsics_for_another_size_are_refused_with_positive_focal_lengths_too(expected, factor):
    other = changed(
        front_camera_intrinsics=lambda matrix: abs(matrix) * [[factor], [factor], [1]],
        front_camera_extrinsics=lambda pose: pose @ np.diag([-1, -1, 1, 1]),
    )
    with pytest.raises(ObservationError, match=f"about {64 * factor:.0f}x"):
        check_observation(other(episode(7)[0]), expected["released"])


@pytest.mark.parametrize("checkpoint", ["new", "released"])
@pytest.mark.parametrize(
    "keys", [["front_rgb"], ["front_depth"], ["front_rgb", "front_depth"], ["wrist_rgb", "wrist_depth"]]
)
def test_a_camera_that_stalls_is_refused_at_the_next_step(expected, checkpoint, keys):
    first, second, *_ = episode(7)
    step, message = refusal([first, second | {key: first[key] for key in keys}], expected[checkpoint])
    assert step == 1 and "stalled" in message


def test_short_steps_add_up_to_a_move(expected):
    frame = episode(7)[1]
    creeping = [frame | {"gripper_pose": frame["gripper_pose"] + 0.02 * i * np.eye(7)[2]} for i in range(5)]
    assert refusal([episode(7)[0], *creeping], expected["new"])[0] == 4


@pytest.mark.parametrize("holes", [0, 0.3])
def test_a_hand_out_of_view_may_move_in_a_picture_that_stays(expected, holes):
    frame, sensor = (
        episode(7)[0],
        changed(front_depth=lambda depth: depth * (RNG.random(depth.shape) >= holes)),
    )
    frames = [
        sensor(frame) | {"gripper_pose": np.r_[0.3, y, 1.7, frame["gripper_pose"][3:]]} for y in (0, 0.3)
    ]
    assert refusal(frames, expected["new"]) is None


def test_a_check_that_the_demos_fail_is_off_and_the_others_stay_on(tmp_path, caplog):
    black, upside_down = WRONG["black"][0], WRONG["upside down"][0]
    colourless = learned(tmp_path, black, ("front",))["new"]
    assert "front_rgb shows nothing" in caplog.text
    assert refusal(map(black, episode(7)), colourless) is None
    assert refusal(map(upside_down, episode(7)), colourless)[0] == 0


def test_turning_off_the_calibration_check_does_not_let_a_dead_camera_pass(tmp_path):
    unchecked = learned(tmp_path, check_calibration=False)["new"]
    assert refusal(map(WRONG["raised"][0], episode(7)), unchecked) is None
    assert refusal(map(WRONG["black"][0], episode(7)), unchecked)[0] == 0


@pytest.mark.parametrize("case", ["black", "holes", "covered", "scaled", "no rotation"])
def test_a_recording_is_refused_at_the_frame_where_its_camera_fails(tmp_path, case):
    change, cause = WRONG[case]
    first, second, *_ = episode(7)
    with pytest.raises(armkit.ArmkitError, match=f"^Frame 1: .*{cause}"):
        armkit.write_demo(tmp_path, [first, change(second)], task="cup")


def test_an_episode_may_begin_at_any_frame_of_another(expected):
    assert [refusal([frame], expected["new"]) for frame in episode(7)] == [None] * len(episode(7))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (changed(wrist_depth=lambda depth: 0 * depth), "no measurement"),
        (changed(wrist_depth=lambda depth: RNG.normal(0.03, 0.002, depth.shape)), "Uncover"),
        (changed(wrist_depth=lambda depth: RNG.uniform(0.1, 2, depth.shape)), "only noise"),
        (changed(wrist_rgb=lambda rgb: 0 * rgb + 3), "wrist_rgb shows nothing"),
    ],
)
def test_a_wrist_camera_that_dies_during_an_episode_is_refused(expected, change, cause):
    first, second, *_ = episode(7)
    step, message = refusal([first, change(second)], expected["new"])
    assert step == 1 and cause in message


def test_a_wrist_camera_may_be_pressed_against_a_thing_and_in_a_simulator_into_it(expected):
    first, second, *_ = episode(7)
    against = second | {"wrist_depth": np.tile(np.linspace(0.012, 0.018, 64), (64, 1))}
    inside = second | {"wrist_depth": np.full((64, 64), 0.01)}
    assert refusal([first, against], expected["new"]) is None
    assert refusal([first, inside], expected["new"])[0] == 1
    assert refusal([first, inside], replace(expected["new"], simulated=True)) is None


def test_a_camera_that_never_saw_the_demos_move_is_not_expected_to(tmp_path):
    first, second, *_ = episode(7)

    def far_above(frame):
        return first | {"gripper_pose": frame["gripper_pose"] + 0.7 * np.eye(7)[2]}

    expected = learned(tmp_path, far_above, ("front",), check_calibration=False)["new"]
    assert refusal([first, first | {"gripper_pose": second["gripper_pose"]}], expected) is None


@pytest.mark.parametrize("checkpoint", ["new", "released"])
def test_a_hand_that_points_away_may_be_hidden_by_its_own_forearm(expected, checkpoint):
    env = MujocoEnv(CONFIG)
    env.reset(seed=0)
    for _ in env.carry_out(
        np.tile([0.163, 1.189, 0.288, -1.387, 0.506, 0.769, -0.416], (40, 1)), gripper_open=True
    ):
        pass
    frame = env.observe()
    check_observation(frame, expected[checkpoint], first=False)
    elsewhere = frame | {"gripper_pose": frame["gripper_pose"] + [0.2, -0.55, 0.15, 0, 0, 0, 0]}
    with pytest.raises(ObservationError, match="sees none there"):
        check_observation(elsewhere, expected[checkpoint], first=False)
