"""Copies of demos with a wrong calibration and a sensor's noise, and a calibration's error."""

import numpy as np
from scipy.spatial.transform import Rotation

import armkit


def knocked(extrinsics, seed, metres=0.05, degrees=5):
    """Shifted, and turned about its own centre, in random directions."""
    shift, axis = (each / np.linalg.norm(each) for each in np.random.default_rng(seed).normal(size=(2, 3)))
    wrong = extrinsics.copy()
    wrong[:3, :3] = Rotation.from_rotvec(np.radians(degrees) * axis).as_matrix() @ extrinsics[:3, :3]
    wrong[:3, 3] += metres * shift
    return wrong


def write_copy(demos, out, extrinsics, *, camera="front", noise=0.003, lag=0, every=1):
    """With noise, 2% of the depth is holes too. `lag` is the frames by which the images are behind."""
    random = np.random.default_rng(0)

    def frames(demo):
        for index in range(0, len(demo), every):
            frame = demo.without_clouds(max(index - lag, 0)) | {
                key: column[index] for key, column in demo.arm.items()
            }
            depth = frame[f"{camera}_depth"]
            is_seen = (depth > 0) & (random.random(depth.shape) >= (0.02 if noise else 0))
            noisy = np.where(is_seen, depth + noise * random.normal(size=depth.shape), 0)
            yield frame | {f"{camera}_depth": noisy, f"{camera}_camera_extrinsics": extrinsics}

    for demo in demos:
        armkit.write_demo(out, frames(demo), task=demo.task, descriptions=demo.descriptions)
    return out


def cloud_error(demo, extrinsics, camera="front"):
    """The mean metres between the demo's points over the table, and where these extrinsics would put them."""
    points = demo[0][f"{camera}_point_cloud"].reshape(3, -1).T
    points = points[(np.linalg.norm(points[:, :2] - [0.25, 0], axis=1) < 0.6) & (points[:, 2] > 0.7)]
    change = extrinsics @ np.linalg.inv(demo.calibration(camera, 0).extrinsics) - np.eye(4)
    return np.linalg.norm(points @ change[:3, :3].T + change[:3, 3], axis=1).mean()
