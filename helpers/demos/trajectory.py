"""An episode's `low_dim_obs.pkl` as checked arrays, each with one row per frame."""

from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.pickles import Stored, read_pickle, stack_alike, to_array
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import FINGER_TRAVEL

MAX_FRAMES = 100_000
_LARGEST_VALUE = 1e9
_UNIT_TOLERANCE = 0.02
_MOST_PLACEMENTS = 1000


class Trajectory:
    """Converts a field only when it is asked for, so a fault in one that is not used does no harm."""

    def __init__(self, path: Path) -> None:
        self._path = path
        content = read_pickle(path)
        self._demo = _attributes(content)
        frames = self._demo.get("_observations", content)
        if not isinstance(frames, list):
            raise self._fault("holds no list of observations")
        if not 2 <= len(frames) <= MAX_FRAMES:
            raise self._fault(f"holds {len(frames)} frames, not 2 to {MAX_FRAMES:,}")
        self._frames = [_attributes(frame) for frame in frames]
        if not all(self._frames):
            raise self._fault("holds something other than observations")
        self._misc = [misc if isinstance(misc := frame.get("misc"), dict) else {} for frame in self._frames]

    def __len__(self) -> int:
        return len(self._frames)

    def calibrated_cameras(self) -> list[str]:
        suffix = "_camera_intrinsics"
        keys = (key for key in self._misc[0] if isinstance(key, str) and key.endswith(suffix))
        cameras = sorted(key.removesuffix(suffix) for key in keys)
        if not cameras:
            raise ArmkitError(
                f"{self._path} stores no camera calibration. Record the demo again with RLBench 1.1 or later."
            )
        return cameras

    def arm(self) -> dict[str, FloatArray]:
        """The arm's keys of an observation. Joint positions and velocities only if they were recorded."""
        opening = self._required(self._frames, "gripper_open", ())
        self._require((opening > -0.1) & (opening < 1.1), "gripper_open is not between 0 and 1")
        is_open = (opening > 0.5).astype(np.float32)
        fingers = self._column(self._frames, "gripper_joint_positions")
        if fingers is None:
            fingers = FINGER_TRAVEL * is_open[:, None]
        arm = {
            "gripper_pose": self._gripper_poses(),
            "gripper_open": is_open,
            # A gripper with one motor has one position for both fingers.
            "gripper_joint_positions": fingers[:, [0, min(1, fingers.shape[1] - 1)]],
        }
        for key in ("joint_positions", "joint_velocities"):
            if (column := self._column(self._frames, key)) is not None:
                arm[key] = column
        return arm

    def calibration(self, camera: str) -> tuple[FloatArray, FloatArray]:
        """Intrinsics (N, 3, 3) and extrinsics (N, 4, 4)."""
        intrinsics = self._camera_column(f"{camera}_camera_intrinsics", (3, 3))
        lower = abs(np.tril(intrinsics) - intrinsics * np.diag([1, 1, 0]) - np.diag([0, 0, 1]))
        pinhole = (lower.max(axis=(1, 2)) < 1e-6) & (abs(intrinsics[:, [0, 1], [0, 1]]).min(axis=1) > 1e-3)
        self._require(pinhole, f"{camera}_camera_intrinsics is not a pinhole matrix")
        extrinsics = self._camera_column(f"{camera}_camera_extrinsics", (4, 4))
        self._require(_is_rigid(extrinsics), f"{camera}_camera_extrinsics is not a rotation and a shift")
        return intrinsics, extrinsics

    def clip_planes(self, camera: str) -> FloatArray | None:
        """Near and far (N, 2) in metres, if they are stored."""
        keys = f"{camera}_camera_near", f"{camera}_camera_far"
        if all(self._misc[0].get(key) is None for key in keys):
            return None
        near, far = (self._camera_column(key, ()) for key in keys)
        self._require((near >= 0) & (near < far), f"{keys[0]} is not between 0 and {keys[1]}")
        return np.stack([near, far], axis=1)

    def keyframes(self) -> tuple[int, ...]:
        """The keypoints that the recorder chose, if any. Frame 0 is a start, never a target."""
        for misc in (self._misc[0], self._misc[-1]):
            if misc.get("keypoint_idxs") is not None:
                frames = self._numbers(misc["keypoint_idxs"], "keypoint_idxs").ravel()
                if not np.isin(frames, np.arange(len(self))).all():
                    raise self._fault(f"has keypoint_idxs that are not frames 0 to {len(self) - 1}")
                # A recorder that gathers them as it goes has none yet on the first frame.
                if targets := tuple(int(frame) for frame in np.unique(frames) if frame > 0):
                    return targets
        return ()

    def variation(self) -> int | None:
        stored = self._misc[0].get("variation_index")
        return None if stored is None else variation_number(stored, self._path)

    def random_state(self) -> tuple[str, Any, int, int, float]:
        """NumPy's global state from just before RLBench drew the episode's scene."""
        try:
            name, stored_key, position, has_gauss, gauss = self._demo["random_seed"]
            key = to_array(stored_key)
            # NumPy does not check the position, and an all-zero key would draw zeros for ever.
            if name == "MT19937" and key.shape == (624,) and key[1:].any() and position in range(625):
                return name, key.astype(np.uint32), int(position), int(bool(has_gauss)), float(gauss)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise self._fault("stores no random_seed that its scene could be drawn from again")

    def reset_attempts(self) -> int | None:
        """How many placements RLBench drew for the scene, if it noted that."""
        attempts = self._demo.get("num_reset_attempts")
        if attempts is not None and not (isinstance(attempts, int) and 1 <= attempts <= _MOST_PLACEMENTS):
            raise self._fault(f"has a num_reset_attempts that is not from 1 to {_MOST_PLACEMENTS}")
        return attempts

    def _gripper_poses(self) -> FloatArray:
        poses = self._column(self._frames, "gripper_pose", (7,))
        # One real-robot recorder fills gripper_pose with a constant and keeps the truth in gripper_matrix.
        if poses is None or (poses == poses[0]).all():
            matrices = self._column(self._frames, "gripper_matrix", (4, 4))
            if matrices is not None and (poses is None or (matrices != matrices[0]).any()):
                from scipy.spatial.transform import Rotation  # Slow to import and rarely needed.

                proper = np.linalg.det(matrices[:, :3, :3]) > 0
                self._require(_is_rigid(matrices) & proper, "gripper_matrix is not a rotation and a shift")
                return np.hstack([matrices[:, :3, 3], Rotation.from_matrix(matrices[:, :3, :3]).as_quat()])
        if poses is None:
            raise self._fault("stores no gripper_pose")
        unit = abs(np.linalg.norm(poses[:, 3:], axis=1) - 1) < _UNIT_TOLERANCE
        self._require(unit, "gripper_pose does not end in a unit quaternion")
        return poses

    def _camera_column(self, key: str, shape: tuple[int, ...]) -> FloatArray:
        # Some recorders store a fixed camera's calibration on the first frame only.
        once = all(misc.get(key) is None for misc in self._misc[1:])
        column = self._required(self._misc[:1] if once else self._misc, key, shape)
        return np.broadcast_to(column, (len(self), *shape))

    def _required(self, frames: list[dict[str, Any]], key: str, shape: tuple[int, ...]) -> FloatArray:
        column = self._column(frames, key, shape)
        if column is None:
            raise self._fault(f"stores no {key}")
        return column

    def _column(
        self, frames: list[dict[str, Any]], key: str, shape: tuple[int, ...] | None = None
    ) -> FloatArray | None:
        """One field of all frames, or None if it was switched off. With no shape, a vector of any length."""
        if all(frame.get(key) is None for frame in frames):
            return None
        values = [frame.get(key) for frame in frames]
        stacked = stack_alike(values)
        rows = []
        # Each is checked before the next is made, since every frame may name one huge value.
        for index, value in enumerate(values if stacked is None else values[:1]):
            row = self._numbers(value, key, index)
            if shape is None:
                shape = (min(max(row.size, 1), 64),)
            if row.shape != shape and row.squeeze().shape != np.empty(shape).squeeze().shape:
                raise self._fault(f"has a {key} of shape {row.shape} in frame {index}, not {shape}")
            rows.append(row.reshape(shape))
        with np.errstate(invalid="ignore"):
            column = np.array(rows if stacked is None else stacked, np.float64).reshape(-1, *rows[0].shape)
        sane = (abs(column) < _LARGEST_VALUE).reshape(len(values), -1).all(axis=1)
        self._require(sane, f"{key} is NaN, infinite or absurdly large")
        return column

    def _numbers(self, value: Any, key: str, frame: int = 0) -> FloatArray:
        try:
            return to_array(value)
        except ValueError:
            raise self._fault(f"has no numbers for {key} in frame {frame}") from None

    def _require(self, holds: Any, fault: str) -> None:
        if not holds.all():
            raise self._fault(f"is wrong in frame {holds.argmin()}: {fault}")

    def _fault(self, cause: str) -> ArmkitError:
        return ArmkitError(f"{self._path} {cause}. Record the episode again, or remove it.")


def variation_number(stored: Any, path: Path) -> int:
    """Check a variation number that was read from `path`."""
    try:
        number = float(to_array(stored).item())
    except ValueError:
        number = -1.0
    if not (number >= 0 and number.is_integer()):
        raise ArmkitError(f"{path} holds no valid variation number. Copy or record the episode again.")
    return int(number)


def _attributes(value: Any) -> dict[str, Any]:
    return value.state if isinstance(value, Stored) and isinstance(value.state, dict) else {}


def _is_rigid(transforms: FloatArray) -> Any:
    rotations = transforms[:, :3, :3]
    skew = abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2))
    return (skew < _UNIT_TOLERANCE) & (abs(transforms[:, 3] - [0, 0, 0, 1]).max(axis=1) < 1e-6)
