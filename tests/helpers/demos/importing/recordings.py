"""Observations saved as a robot's own recorder would: images, a CSV and a calibration file."""

import json

import numpy as np
from numpy.testing import assert_allclose
from PIL import Image

from armkit.helpers.camera import Camera, back_project
from armkit.helpers.observation import read_camera
from armkit.helpers.rotations import pose_matrix
from tests.helpers.demos.synthetic import look_at, table_depth

SIZE = (40, 30)
CAMERA = look_at(size=SIZE, focal=45)
HEADER = ["x", "y", "z", "qx", "qy", "qz", "qw", "gripper"]


def observations(count=12, camera=CAMERA, name="front"):
    """Down to the table while turning, a grasp, and up. A frame's red is its number."""
    frames = []
    for i in range(count):
        height = 0.77 + 0.02 * abs(i - count // 2)
        quat = np.array([0.6 * np.cos(i / 30), 0.6 * np.sin(i / 30), 0.48, 0.64])
        view = camera(i) if callable(camera) else camera
        frames.append(
            {
                "gripper_pose": np.r_[0.25 + 0.01 * i, -0.05, height, quat],
                "gripper_open": float(i < count // 2),
                f"{name}_rgb": np.full((SIZE[1], SIZE[0], 3), (i, 100, 200), np.uint8),
                f"{name}_depth": table_depth(view, SIZE),
                f"{name}_camera_intrinsics": view.intrinsics,
                f"{name}_camera_extrinsics": view.extrinsics,
            }
        )
    return frames


def rows_of(frames):
    return [[*frame["gripper_pose"], frame["gripper_open"]] for frame in frames]


def csv_text(rows, header=HEADER):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows])


def save(root, frames, *, episode="take1", names=None, suffix=".png", counts=1000, camera="front"):
    folder = root / episode
    for kind in ("rgb", "depth"):
        (folder / f"{camera}_{kind}").mkdir(parents=True)
    for name, frame in zip(names or [f"frame_{i}" for i in range(len(frames))], frames, strict=True):
        rgb = frame[f"{camera}_rgb"]
        Image.fromarray(rgb if rgb.shape[2] == 3 else rgb.transpose(1, 2, 0)).save(
            folder / f"{camera}_rgb/{name}{suffix}"
        )
        depth = np.rint(frame[f"{camera}_depth"] * counts).astype(np.uint16)
        Image.fromarray(depth).save(folder / f"{camera}_depth/{name}.png")
    (folder / "poses.csv").write_text(csv_text(rows_of(frames)))
    calibrate(
        root, Camera(*(frames[0][f"{camera}_camera_{key}"] for key in ("intrinsics", "extrinsics"))), camera
    )
    return folder


def calibrate(root, camera=CAMERA, name="front", **entry):
    entry = {"intrinsics": camera.intrinsics, "extrinsics": camera.extrinsics} | entry
    (root / "calibration.json").write_text(json.dumps({name: entry}, default=np.ndarray.tolist))


def assert_same(demo, frames, *, camera="front", name=None, colour=0, metres=1e-3):
    """The demo has these observations' poses, gripper, colour, holes and points."""
    assert len(demo) == len(frames)
    for read, frame in zip(demo, frames, strict=True):
        assert_allclose(read["gripper_pose"][:3], frame["gripper_pose"][:3], atol=1e-5)
        assert abs(read["gripper_pose"][3:] @ frame["gripper_pose"][3:]) > 1 - 1e-6
        assert read["gripper_open"] == frame["gripper_open"]
        rgb, depth, view = read_camera(frame, camera)
        assert abs(read[f"{name or camera}_rgb"].transpose(1, 2, 0) - rgb.astype(float)).mean() <= colour
        cloud = read[f"{name or camera}_point_cloud"].transpose(1, 2, 0)
        assert_allclose(cloud, back_project(depth, view), atol=metres)


def with_hole(frames):
    for frame in frames:
        frame["front_depth"][2:5, 3:9] = 0
    return frames


def on_the_wrist(count=12):
    """Observations of a camera that the gripper carries, and its pose in the gripper."""
    poses = pose_matrix(np.array([frame["gripper_pose"] for frame in observations(count)]))
    first = look_at((0.45, 0.0, 1.3), size=SIZE, focal=45)
    mount = np.linalg.inv(poses[0]) @ first.extrinsics
    return observations(count, lambda i: Camera(first.intrinsics, poses[i] @ mount)), mount
