"""Observations in the layout that robomimic's dataset_states_to_obs.py writes."""

import json

import h5py
import numpy as np

from armkit.helpers.observation import read_camera
from armkit.helpers.rotations import pose_matrix


def write_robomimic(path, demos, camera="agentview", **storage):
    with h5py.File(path, "w") as file:
        for index, frames in enumerate(demos):
            demo = file.create_group(f"data/demo_{index}")
            rgb, depth, views = zip(*(read_camera(frame, "front") for frame in frames), strict=True)
            poses = np.array([frame["gripper_pose"] for frame in frames])
            demo.create_dataset(f"obs/{camera}_image", data=rgb, **storage)
            demo.create_dataset(f"obs/{camera}_depth", data=np.float32(depth)[..., None], **storage)
            demo["obs/robot0_eef_pos"], demo["obs/robot0_eef_quat"] = poses[:, :3], poses[:, 3:]
            demo["obs/robot0_gripper_qpos"] = np.outer(
                [0.01 + 0.03 * each["gripper_open"] for each in frames], [1, -1]
            )
            stored = views[0].extrinsics @ np.linalg.inv(
                pose_matrix(poses[0]) if "eye_in_hand" in camera else np.eye(4)
            )
            info = {"intrinsics": views[0].intrinsics.tolist(), "extrinsics": stored.tolist()}
            demo.attrs["camera_info"] = json.dumps({camera: info})
    return path
