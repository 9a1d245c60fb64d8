"""A whole demo of the embedded simulator, stored again with one mistake, or with a real rig's faults."""

import re

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armkit
from armkit.helpers.camera import Camera, back_project, project, to_camera_frame
from armkit.helpers.rotations import pose_matrix
from tests.envs.experts import generate_demos
from tests.helpers.demos.importing.recordings import observations
from tests.helpers.demos.synthetic import inspect, rlbench_pickle

KEYS = ("rgb", "depth", "camera_intrinsics", "camera_extrinsics")
CAMERA_LINK = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """By camera: each key's values in every frame, with positive focal lengths, as a real camera has."""
    root = generate_demos("pick_up_cup", 1, tmp_path_factory.mktemp("demos"), resolution=(64, 64), seed=5)
    frames = list(armkit.load_demos(root, cameras=["front", "wrist", "overhead"])[0])
    found = {}
    for name in ("front", "wrist", "overhead"):
        rgb, depth, intrinsics, extrinsics = (np.array([f[f"{name}_{key}"] for f in frames]) for key in KEYS)
        found[name] = {
            "rgb": rgb.transpose(0, 2, 3, 1),
            "depth": depth,
            "camera_intrinsics": abs(intrinsics),
            "camera_extrinsics": extrinsics @ np.diag([-1, -1, 1, 1]),
            **{key: np.array([frame[key] for frame in frames]) for key in ("gripper_pose", "gripper_open")},
        }
    return found


def write(root, **cameras):
    columns = {
        f"{name}_{key}" if key in KEYS else key: value
        for name, recording in cameras.items()
        for key, value in recording.items()
    }
    rows = zip(*columns.values(), strict=True)
    return armkit.write_demo(root, (dict(zip(columns, row, strict=True)) for row in rows), task="cup")


def problems(root):
    return inspect(root)["tasks"]["cup"]["problems"]


def rigid(shift=(0, 0, 0), degrees=(0, 0, 0)):
    return pose_matrix(np.r_[shift, Rotation.from_rotvec(degrees, degrees=True).as_quat()][None])[0]


def extrinsics(change):
    return lambda recording: {"camera_extrinsics": change(recording["camera_extrinsics"])}


def images(change, keys=("rgb", "depth")):
    return lambda recording: {key: np.array([change(image) for image in recording[key]]) for key in keys}


def shown(frame, keys=("rgb", "depth")):
    return lambda recording: {
        key: recording[key][[frame(i) for i in range(len(recording[key]))]] for key in keys
    }


def moved_hand(recording, before=None, after=None):
    hands = pose_matrix(recording["gripper_pose"])
    hands = hands @ after if before is None else before @ hands
    return {"gripper_pose": np.c_[hands[:, :3, 3], Rotation.from_matrix(hands[:, :3, :3]).as_quat()]}


def world(*degrees):
    turn = rigid(degrees=degrees)
    return lambda recording: (
        moved_hand(recording, before=turn) | {"camera_extrinsics": turn @ recording["camera_extrinsics"]}
    )


def zoomed(image, zoom=615 / 385):
    matrix = np.array([[zoom, 0, 32 * (1 - zoom)], [0, zoom, 32 * (1 - zoom)]])
    return cv2.warpAffine(image, matrix, (64, 64), flags=cv2.INTER_NEAREST)


def knocked(recording):
    """From frame 35, the camera looks about 9 degrees to one side."""
    return {
        key: np.r_[recording[key][:35], np.roll(recording[key][35:], 14, axis=2)] for key in ("rgb", "depth")
    }


def sensor(recording):
    random, depth = np.random.default_rng(0), recording["depth"]
    lost = (random.random(depth.shape) < 0.2) | (depth < 0.15) | (depth > 2.5)
    return {
        "depth": np.where(lost, 0, depth * random.normal(1.005, 0.005, depth.shape)),
        "rgb": random.normal(recording["rgb"], 4).clip(0, 255).astype(np.uint8),
    }


def noisy_stall(recording):
    return sensor(recording | shown(lambda i: min(i, 20))(recording))


def black_gripper(recording):
    cameras = map(Camera, recording["camera_intrinsics"], recording["camera_extrinsics"])
    clouds = np.array(list(map(back_project, recording["depth"], cameras)))
    near = np.linalg.norm(clouds - recording["gripper_pose"][:, None, None, :3], axis=-1) < 0.12
    return {"depth": np.where(near, 0, recording["depth"])}


def screened(recording):
    rgb, depth = recording["rgb"].copy(), recording["depth"].copy()
    rgb[:, :48, 12:52], depth[:, :48, 12:52] = 70, 0.6
    return {"rgb": rgb, "depth": depth}


def in_the_hand_s_frame(recording):
    return {
        "camera_extrinsics": np.linalg.inv(pose_matrix(recording["gripper_pose"]))
        @ recording["camera_extrinsics"]
    }


def on_the_hand(recording):
    return {"camera_extrinsics": pose_matrix(recording["gripper_pose"]) @ recording["camera_extrinsics"]}


def wxyz(recording):
    return {"gripper_pose": recording["gripper_pose"][:, [0, 1, 2, 6, 3, 4, 5]]}


def logged(change):
    """Other poses for the same images. A camera on the arm is placed by them."""

    def changed(recording):
        poses, cameras = change(recording["gripper_pose"].copy()), recording["camera_extrinsics"]
        if np.ptp(cameras, axis=0).max() > 0.01:
            cameras = pose_matrix(poses) @ in_the_hand_s_frame(recording)["camera_extrinsics"]
        return {"gripper_pose": poses, "camera_extrinsics": cameras}

    return changed


def frozen(first, stop=None):
    def change(poses):
        poses[first:stop] = poses[first]
        return poses

    return logged(change)


def offset(first, stop=None):
    def change(poses):
        poses[first:stop, 1] += 0.3
        return poses

    return logged(change)


def waiting(event, frame=30, frames=16):
    """The arm waits, and `event` draws into each depth image of that time, from 0 to 1."""

    def change(recording):
        rows = np.sort(np.r_[np.arange(len(recording["depth"])), [frame] * frames])
        recording = {key: column[rows] for key, column in recording.items()}
        camera = Camera(recording["camera_intrinsics"][frame], recording["camera_extrinsics"][frame])
        for step in range(frames):
            event(
                recording["depth"][frame + step], step / frames, camera, recording["gripper_pose"][frame, :3]
            )
        return recording | sensor(recording)

    return change


def person(depth, time, camera, hand):
    left = int(100 * time) - 40
    body = depth[:, max(left, 0) : max(left + 40, 0)]
    np.minimum(body, 0.35 + 0.1 * time, out=body)


def ball(*velocity):
    def draw(depth, time, camera, hand):
        centre = hand + np.multiply(velocity, time) - [0, 0, 0.06]
        (row, column), own = project(centre, camera), to_camera_frame(centre, camera)[2]
        rows, columns = np.indices(depth.shape)
        inside = np.hypot(rows - row, columns - column) < 0.05 * camera.intrinsics[0, 0] / own
        depth[inside] = np.minimum(depth[inside], own)

    return draw


MISTAKES = {
    "camera_link": ("front", extrinsics(lambda pose: pose @ CAMERA_LINK), "camera_link.*--camera-axes ros"),
    "camera_link, inverted": (
        "front",
        extrinsics(lambda pose: np.linalg.inv(pose @ CAMERA_LINK)),
        "Invert.* ros",
    ),
    "half a turn": (
        "front",
        extrinsics(lambda pose: rigid(degrees=(0, 0, 180)) @ pose),
        "half a turn about z",
    ),
    "a quarter turn": ("front", extrinsics(lambda pose: rigid(degrees=(0, 0, 90)) @ pose), "a quarter turn"),
    "shifted nearer": ("front", extrinsics(lambda pose: rigid((-0.3, 0, 0)) @ pose), "sees no hand"),
    "shifted away": (
        "front",
        extrinsics(lambda pose: rigid((0.3, 0, 0)) @ pose),
        r"about 0\.[23] m from where",
    ),
    "upside down": ("front", images(np.flipud), "images are upside down"),
    "mirrored": ("front", images(np.fliplr), "images are mirrored"),
    "turned": ("wrist", images(np.rot90), "images are turned anticlockwise"),
    "depth upside down": ("front", images(np.flipud, ["depth"]), "depth does not fit its colour"),
    "colour mirrored": ("front", images(np.fliplr, ["rgb"]), "one is mirrored"),
    "not aligned": ("front", images(zoomed, ["rgb"]), r"not aligned.* scaled by 1\.6"),
    "stalled": ("front", shown(lambda i: min(i, 3)), "images stop changing at frame 3,"),
    "never started": ("front", shown(lambda i: 0), "stop changing at frame 0,"),
    "stalled for a while": (
        "overhead",
        shown(lambda i: 20 if 20 < i < 30 else i),
        "at frame 20,.* until frame 29",
    ),
    "colour stalled": (
        "wrist",
        shown(lambda i: min(i, 15), ["rgb"]),
        "colour images stop changing at frame 15",
    ),
    "stalled under noise": ("front", noisy_stall, "stop changing at frame 20,"),
    "poses reversed": (
        "front",
        lambda recording: {"gripper_pose": recording["gripper_pose"][::-1]},
        "reverse order",
    ),
    "poses frozen": ("front", frozen(22), "poses stop changing at frame 22,.* log froze"),
    "poses frozen for a while": ("overhead", frozen(15, 40), "poses stop .* frame 15,.* until frame 39"),
    "poses frozen, on the arm": ("wrist", frozen(22), "poses stop changing at frame 22,"),
    "poses frozen out of view": ("front", frozen(3), "poses stop changing at frame [23],"),
    "poses that never move": ("wrist", frozen(0), "poses stop changing at frame 0,"),
    "poses offset to the end": ("front", offset(45), "jump by 0.30 m in frame 45,"),
    "most poses offset": ("wrist", offset(12, 50), "jump by 0.30 m in frame (12|50),"),
    "knocked": ("front", knocked, "camera probably moved"),
    "not mounted": ("wrist", in_the_hand_s_frame, '"mounted_on": "gripper"'),
    "mounted": ("front", on_the_hand, "stands still.*mounted_on"),
    "wxyz": ("front", wxyz, "w comes first"),
    "y up": ("front", world(-90, 0, 0), "tilted by 90 degrees.* z points up"),
    "z down": ("wrist", world(180, 0, 0), "tilted by 180 degrees.* z points up"),
    "leaning": ("front", world(0, 10, 0), "tilted by 10 degrees"),
}
ORDINARY = {
    "as recorded": lambda recording: {},
    "noise and holes": sensor,
    "a dark room": images(lambda image: image // 8, ["rgb"]),
    "a few centimetres off": extrinsics(lambda pose: pose @ rigid((0.02, -0.02, 0.02), (1, 1, 0))),
    "a slow camera": shown(lambda i: i - i % 4),
    "a gripper that depth does not show": black_gripper,
    "the flange's pose": lambda recording: moved_hand(recording, after=rigid((0, 0, -0.2))),
    "a hand whose z points back": lambda recording: moved_hand(recording, after=rigid(degrees=(180, 0, 0))),
    "a world turned about z": world(0, 0, 90),
    "a wait while a person passes": waiting(person),
    "a wait while an object falls": waiting(ball(0, 0, -0.25)),
    "a wait while an object slides": waiting(ball(0, 0.3, 0)),
    "a slow pose log": logged(lambda poses: poses[np.arange(len(poses)) // 2 * 2]),
    "a narrow view": images(lambda image: image[:, :24]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_wrong_recording_is_refused_with_its_cause(tmp_path, recordings, name):
    camera, change, message = MISTAKES[name]
    (found,) = problems(write(tmp_path, cam=recordings[camera] | change(recordings[camera])))
    assert found["stops_training"] and re.search(message, found["message"]), found["message"]


@pytest.mark.parametrize("camera", ["front", "wrist"])
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_recording_has_no_problem(tmp_path, recordings, name, camera):
    assert problems(write(tmp_path, cam=recordings[camera] | ORDINARY[name](recordings[camera]))) == []


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_frames_that_were_lost_with_their_poses_are_only_a_warning(tmp_path, recordings, camera):
    recording = {key: np.delete(column, range(20, 32), axis=0) for key, column in recordings[camera].items()}
    (found,) = problems(write(tmp_path, cam=recording))
    assert found["cause"] == "jump" and not found["stops_training"]


def test_a_frozen_log_is_reported_once_and_no_camera_is_blamed(tmp_path, recordings):
    cameras = {name: recording | frozen(15)(recording) for name, recording in recordings.items()}
    assert [found["cause"] for found in problems(write(tmp_path, **cameras))] == ["frozen_poses"]


def test_a_hand_behind_a_screen_is_no_stall_and_no_wrong_depth(tmp_path, recordings):
    assert problems(write(tmp_path, cam=recordings["front"] | screened(recordings["front"]))) == []


def test_swapped_cameras_are_named(tmp_path, recordings):
    front, overhead = (
        {key: recordings[name][key] for key in ("rgb", "depth")} for name in ("front", "overhead")
    )
    found = problems(
        write(tmp_path, front=recordings["front"] | overhead, overhead=recordings["overhead"] | front)
    )
    assert [each["cause"] for each in found] == ["swapped"] * 2
    assert "with the overhead camera's calibration" in found[0]["message"]


def test_one_stalled_recording_among_right_ones_stops_training(tmp_path, recordings):
    recording = recordings["front"]
    paths = [
        write(tmp_path, cam=recording | change) for change in ({}, shown(lambda i: min(i, 30))(recording), {})
    ]
    (found,) = problems(tmp_path)
    assert found["episodes"] == [str(paths[1])] and found["stops_training"]


def test_images_that_change_on_disk_are_judged_again(tmp_path, recordings):
    path = write(tmp_path, cam=recordings["front"])
    assert problems(tmp_path) == []
    for frame in range(11, 30):
        (path / f"cam_rgb/{frame}.png").write_bytes((path / "cam_rgb/10.png").read_bytes())
    assert "at frame 10," in problems(tmp_path)[0]["message"]


def test_a_stall_is_found_in_images_inside_the_pickle(tmp_path, recordings):
    recording = recordings["front"] | shown(lambda i: min(i, 30))(recordings["front"])
    states = [
        {f"cam_{key}" if key in KEYS else key: column[frame] for key, column in recording.items()}
        for frame in range(len(recording["rgb"]))
    ]
    (episode := tmp_path / "cup/variation0/episodes/episode0").mkdir(parents=True)
    (episode / "low_dim_obs.pkl").write_bytes(rlbench_pickle(states))
    assert "at frame 30," in problems(tmp_path)[0]["message"]


def test_a_drawn_scene_with_no_arm_in_it_is_no_stall(tmp_path):
    frames = observations(12)
    for frame in frames:
        frame["front_rgb"][:] = (
            np.random.default_rng(0).integers(255, size=(3, 4, 3)).repeat(10, 0).repeat(10, 1)
        )
        frame["front_depth"][:12, :12] = 0.9
    assert problems(armkit.write_demo(tmp_path, frames, task="cup")) == []
