"""An episode's `low_dim_obs.pkl` as checked arrays, each with one row per frame."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.camera import LARGEST_VALUE, FloatArray, is_pinhole, is_rigid, is_unit
from armkit.helpers.demos.layout import TRAJECTORY_FILE, check_episode
from armkit.helpers.demos.pickles import (
    OTHER_WAYS,
    StoredArray,
    fields,
    kind_of,
    members,
    read_pickle,
    stack_alike,
    stored_array,
    to_array,
)
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import MAX_JOINTS
from armkit.helpers.rotations import matrix_pose
from armkit.helpers.spaces import POSE_SIZE, Pose

MAX_FRAMES = 100_000
JOINT_KEYS = ("gripper_joint_positions", "joint_positions", "joint_velocities")
_MOST_PLACEMENTS = 1000
_IN_MISC = re.compile(r"_camera_(intrinsics|extrinsics|near|far)$|^keypoint_idxs$|^variation_index$")


class Trajectory:
    """Converts a field only when it is asked for, so a fault in one that is not used does no harm."""

    def __init__(self, path: Path) -> None:
        self._path = path
        content = read_pickle(path)
        frames = members(content)
        self._demo = fields(content)
        if not frames:
            lists = (members(value) for value in self._demo.values())
            frames = members(self._demo.get("_observations")) or next(filter(_are_frames, lists), ())
        if not frames:
            raise self._unreadable(f"holds no list of observations, but {_described(content)}")
        if not 2 <= len(frames) <= MAX_FRAMES:
            raise self._fault(f"holds {len(frames)} frames, not 2 to {MAX_FRAMES:,}")
        self._frames = [fields(frame) for frame in frames]
        if not all(self._frames):
            other = next(frame for frame in frames if not fields(frame))
            raise self._unreadable(f"holds something other than observations: {_described(other)}")
        # A plain dict in the form that a policy takes has its calibration beside the rest.
        is_flat = any(key.endswith("_camera_intrinsics") for key in self._frames[0])
        self._misc = self._frames if is_flat else [fields(frame.get("misc")) for frame in self._frames]

    def __len__(self) -> int:
        return len(self._frames)

    def calibrated_cameras(self) -> list[str]:
        suffix = "_camera_intrinsics"
        keys = (key for key in self._misc[0] if isinstance(key, str) and key.endswith(suffix))
        cameras = sorted(key.removesuffix(suffix) for key in keys)
        if not cameras:
            raise ArmkitError(
                f"{self._path} stores no camera calibration. Record the demo again with RLBench 1.1 or "
                "later, or pass its frames and their calibration to armkit.write_demo."
            )
        return cameras

    def arm(self) -> dict[str, FloatArray]:
        """The arm's keys of an observation, as they were recorded. Those of joints may be absent."""
        arm = {
            "gripper_pose": self._gripper_poses(),
            "gripper_open": self._required(self._frames, "gripper_open", ()),
        }
        return arm | {
            key: column for key in JOINT_KEYS if (column := self._column(self._frames, key)) is not None
        }

    def calibration(self, camera: str) -> tuple[FloatArray, FloatArray]:
        """Intrinsics (N, 3, 3) and extrinsics (N, 4, 4)."""
        intrinsics = self._camera_column(f"{camera}_camera_intrinsics", (3, 3))
        self._require(is_pinhole(intrinsics), f"{camera}_camera_intrinsics is not a pinhole matrix")
        extrinsics = self._camera_column(f"{camera}_camera_extrinsics", (4, 4))
        self._require(is_rigid(extrinsics), f"{camera}_camera_extrinsics is not a rotation and a translation")
        return intrinsics, extrinsics

    def has_images(self, camera: str) -> bool:
        return all(self._frames[0].get(f"{camera}_{kind}") is not None for kind in ("rgb", "depth"))

    def images(self, key: str) -> list[StoredArray]:
        """The images that are stored inside the pickle, not yet read."""
        values = (frame.get(key) for frame in self._frames)
        return [self._converted(stored_array, value, key, index) for index, value in enumerate(values)]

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
                frames = self._converted(to_array, misc["keypoint_idxs"], "keypoint_idxs").ravel()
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

    def is_from_rlbench(self) -> bool:
        """Other recorders use RLBench's classes too, but only it stores NumPy's random state."""
        state = members(self._demo.get("random_seed"))
        return len(state) == 5 and state[0] == "MT19937"

    def reset_attempts(self) -> int | None:
        """How many placements RLBench drew for the scene, if it noted that."""
        attempts = self._demo.get("num_reset_attempts")
        if attempts is not None and not (isinstance(attempts, int) and 1 <= attempts <= _MOST_PLACEMENTS):
            raise self._fault(f"has a num_reset_attempts that is not from 1 to {_MOST_PLACEMENTS}")
        return attempts

    def plain(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """What a copy can keep: the numbers and text of each frame with its `misc`, and of the demo."""
        frames = []
        for frame, misc in zip(self._frames, self._misc, strict=True):
            if misc is frame:
                misc = {key: value for key, value in frame.items() if _IN_MISC.search(str(key))}
                frame = {key: value for key, value in frame.items() if key not in misc}
            frames.append(_plain(frame) | {"misc": _plain(misc)})
        attributes = _plain({key: value for key, value in self._demo.items() if key != "random_seed"})
        return frames, attributes | ({"random_seed": self.random_state()} if self.is_from_rlbench() else {})

    def _gripper_poses(self) -> FloatArray:
        poses = self._column(self._frames, "gripper_pose", (POSE_SIZE,))
        # One real-robot recorder fills gripper_pose with a constant and keeps the truth in gripper_matrix.
        if poses is None or (poses == poses[0]).all():
            matrices = self._column(self._frames, "gripper_matrix", (4, 4))
            if matrices is not None and (poses is None or (matrices != matrices[0]).any()):
                proper = np.linalg.det(matrices[:, :3, :3]) > 0
                self._require(
                    is_rigid(matrices) & proper, "gripper_matrix is not a rotation and a translation"
                )
                return matrix_pose(matrices)
        if poses is None:
            raise self._lacks(self._frames, "gripper_pose")
        self._require(is_unit(Pose.of(poses).quat_xyzw), "gripper_pose does not end in a unit quaternion")
        return poses

    def _camera_column(self, key: str, shape: tuple[int, ...]) -> FloatArray:
        # Some recorders store a fixed camera's calibration on the first frame only.
        once = all(misc.get(key) is None for misc in self._misc[1:])
        column = self._required(self._misc[:1] if once else self._misc, key, shape)
        return np.broadcast_to(column, (len(self), *shape))

    def _required(self, frames: list[dict[str, Any]], key: str, shape: tuple[int, ...]) -> FloatArray:
        column = self._column(frames, key, shape)
        if column is None:
            raise self._lacks(frames, key)
        return column

    def _column(
        self, frames: list[dict[str, Any]], key: str, shape: tuple[int, ...] | None = None
    ) -> FloatArray | None:
        """One field of all frames, or None if it was switched off. With no shape, a vector of any length."""
        values = [frame.get(key) for frame in frames]
        if all(map(_is_absent, values)):
            return None
        stacked = stack_alike(values)
        rows = []
        # Check each row before converting the next, since all frames may refer to one huge value.
        for index, value in enumerate(values if stacked is None else values[:1]):
            row = self._converted(to_array, value, key, index)
            if shape is None:
                shape = (min(max(row.size, 1), MAX_JOINTS),)
            if row.shape != shape and row.squeeze().shape != np.empty(shape).squeeze().shape:
                raise self._fault(f"has a {key} of shape {row.shape} in frame {index}, not {shape}")
            rows.append(row.reshape(shape))
        with np.errstate(invalid="ignore"):
            column = np.array(rows if stacked is None else stacked, np.float64).reshape(-1, *rows[0].shape)
        sane = (abs(column) < LARGEST_VALUE).reshape(len(values), -1).all(axis=1)
        self._require(sane, f"{key} is NaN, infinite or absurdly large")
        return column

    def _converted(self, convert: Callable[[Any], Any], value: Any, key: str, frame: int = 0) -> Any:
        try:
            return convert(value)
        except ValueError:
            cause = f"has no numbers for {key} in frame {frame}"
        raise self._fault(cause) if value is None else self._unreadable(f"{cause}, but {_described(value)}")

    def _lacks(self, frames: list[dict[str, Any]], key: str) -> ArmkitError:
        return self._unreadable(f"stores no {key}: its first frame is {_described(frames[0])}")

    def _require(self, holds: Any, fault: str) -> None:
        if not holds.all():
            raise self._fault(f"is wrong in frame {holds.argmin()}: {fault}")

    def _fault(self, cause: str) -> ArmkitError:
        return ArmkitError(f"{self._path} {cause}. Record the episode again, or remove it.")

    def _unreadable(self, cause: str) -> ArmkitError:
        """The error for a fault that recording again with the same tool would repeat."""
        return ArmkitError(f"{self._path} {cause}. {OTHER_WAYS}")


def read_trajectory(episode: Path) -> Trajectory:
    check_episode(episode)
    return Trajectory(episode / TRAJECTORY_FILE)


def variation_number(stored: Any, path: Path) -> int:
    """Check a variation number that was read from `path`."""
    try:
        number = float(to_array(stored).item())
    except ValueError:
        number = -1.0
    if not (number >= 0 and number.is_integer()):
        raise ArmkitError(f"{path} holds no valid variation number. Copy or record the episode again.")
    return int(number)


def _plain(stored: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {
        key: value for key, value in stored.items() if value is None or isinstance(value, str | int | float)
    }
    for key in stored.keys() - kept.keys():
        with suppress(ValueError):
            array = to_array(stored[key])
            kept[key] = array if array.ndim else array.item()
    return {key: kept[key] for key in stored if key in kept}


def _are_frames(values: Any) -> bool:
    return bool(values) and any(key in fields(values[0]) for key in ("gripper_pose", "gripper_matrix"))


def _is_absent(value: Any) -> bool:
    """A recorder that cannot measure something stores None, an empty list or an empty array."""
    if value is None or isinstance(value, list | tuple):
        return not value
    try:
        return stored_array(value).data in (b"", "")
    except ValueError:
        return False


def _described(value: Any) -> str:
    names = [name[:40] for name in itertools.islice(fields(value), 12)]
    if len(fields(value)) > 12:
        names.append("...")
    return f"a {kind_of(value)}" + (f" with {', '.join(names)}" if names else "")
