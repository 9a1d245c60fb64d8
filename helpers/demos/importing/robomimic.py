"""robomimic's HDF5 files as recordings."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import FloatArray, is_rigid
from armkit.helpers.demos.importing.cameras import depth_scales, given_cameras
from armkit.helpers.demos.importing.columns import ArmColumns, GripperColumns, NamedColumns, PoseColumns
from armkit.helpers.demos.importing.decoding import check_side
from armkit.helpers.demos.importing.documents import Keys, numbers
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.intrinsics import Intrinsics, read_intrinsics
from armkit.helpers.demos.importing.kinematics import Chain, joint_columns
from armkit.helpers.demos.importing.recording import (
    CameraTrack,
    Decode,
    Images,
    Recording,
    Source,
    check_length,
    checked_sentences,
    no_depth,
)
from armkit.helpers.demos.trajectory import MAX_FRAMES
from armkit.helpers.errors import ArmkitError, listed, prefixed, unknown_choice
from armkit.helpers.observation import MAX_JOINTS, Observation
from armkit.helpers.rotations import pose_matrix
from armkit.helpers.spaces import Pose

_FINGERS, _JOINTS = "robot0_gripper_qpos", "robot0_joint_pos"
_COLUMN = re.compile(r"(.+)\[(\d+)\]")
_BLOCK_BYTES = 64 * 2**20
"""Of one camera's images that are read at once. HDF5 compresses each patch of many frames together."""


class RobomimicSource(Source):
    kind = "a robomimic file"

    def __init__(self, path: Path, flags: Flags) -> None:
        self.path = path
        with prefixed(str(path)), _opened(path) as file:
            names = _demo_names(file, split := flags.take("split"))
            self._names = {Path(f"{path}:{name}"): name for name in names}
            self.episodes = list(self._names)
            splits = ", ".join(file.get("mask", ()))
            self._split = (
                [f"Split: {split or 'none, so every demo'} (--split, of {splits})"] if splits else []
            )
            first = file["data"][names[0]]
            cameras = _camera_names(first)
            self._given, self._scales = given_cameras(flags, cameras), depth_scales(flags, cameras)
            is_told = "gripper_column" in flags or "gripper_range" in flags
            self._command = None if is_told else _gripper_command(first)
            self.knows_gripper = self._command is not None
            self._arm = _arm_columns(flags, first["obs"], by_command=self.knows_gripper)

    def describe(self) -> list[str]:
        gripper = [f"Gripper: number {self._command} of each action (--gripper-column)"]
        given = [line for camera in self._given.values() for line in camera.describe()]
        return [
            *self._split,
            f"Cameras: {', '.join(self._given)}",
            *given,
            *self._arm.hand.describe(),
            *(self._arm.gripper.describe() if self._command is None else gripper),
        ]

    def open(self, episode: Path) -> Recording:
        with prefixed(str(episode)), _opened(self.path) as file:
            demo = file["data"][self._names[episode]]
            count = _frame_count(demo["obs"], list(self._given))
            arm = self._arm.read(NamedColumns(episode, count, partial(self._column, demo["obs"], count)))
            if self._command is not None:
                if len(commands := demo["actions"][:count, self._command]) < count - 1:
                    raise ArmkitError(f"it has {len(commands)} actions for {count} images. Extract it again.")
                # An observation shows the result of the action before it.
                arm["gripper_open"] = (np.r_[commands[0], commands[: count - 1]] <= 0).astype(float)
            if (fingers := arm.get("gripper_joint_positions")) is not None and fingers.shape[1] == 2:
                arm["gripper_joint_positions"] = abs(fingers)  # A Panda's second finger reads below 0.
            return Recording(
                path=episode,
                arm=arm,
                cameras=[self._track(demo, name, arm) for name in self._given],
                images=partial(self._jobs, episode),
                sentences=checked_sentences(partial(_instruction, demo), f"The lang of {episode}"),
            )

    def _column(self, obs: h5py.Group, count: int, name: str) -> FloatArray:
        key, index = parts.groups() if (parts := _COLUMN.fullmatch(name)) else (name, 0)
        if key not in obs or obs[key].shape[:1] != (count,) or obs[key].size > count * MAX_JOINTS:
            there = [each for each in obs if obs[each].ndim <= 2]
            raise ArmkitError(
                f"obs has no {key} with a row for each of {count} images, among {listed(there, 40)}. "
                f"{self._arm.advice([name])} A column is written as {_JOINTS}[0]."
            )
        if int(index) >= (values := obs[key][()].reshape(count, -1)).shape[1]:
            raise ArmkitError(f"obs/{key} has {values.shape[1]} columns, so there is no {name}.")
        return values[:, int(index)]

    def _track(self, demo: h5py.Group, name: str, arm: Observation) -> CameraTrack:
        info = json.loads(demo.attrs.get("camera_info", "{}")).get(name) or {}
        poses, (height, width) = arm["gripper_pose"], demo["obs"][f"{name}_image"].shape[1:3]

        def intrinsics() -> Intrinsics | None:
            if "intrinsics" not in info:
                return None
            matrix = numbers(info["intrinsics"], f"The intrinsics of {name}", 9).reshape(3, 3)
            if "model_file" in demo.attrs and matrix[:2, 2].tolist() == [width / 2, height / 2]:
                # robosuite counts from the image's corner, and not its first pixel's centre.
                matrix[:2, 2] -= 0.5
            return read_intrinsics(name, Keys(intrinsics=matrix.tolist()))

        def extrinsics() -> FloatArray | None:
            if "extrinsics" not in info:
                return None
            stored = numbers(info["extrinsics"], f"The extrinsics of {name}", 16).reshape(4, 4)
            if not is_rigid(stored):
                raise ArmkitError(
                    f"the extrinsics of {name} are not a rotation and a shift. Check camera_info."
                )
            if "eye_in_hand" not in name:
                return np.broadcast_to(stored, (len(poses), 4, 4))
            # This is the first world pose times the inverse of the grip site's, which is no mounting.
            hands = pose_matrix(poses)
            return hands @ np.linalg.inv(hands[0]) @ stored @ _first_site_pose(demo, poses[0])

        return self._given[name].track(poses, self._scales.get(name), intrinsics, extrinsics)

    def _jobs(self, episode: Path) -> Iterator[Decode]:
        with prefixed(str(episode)), _opened(self.path) as file:
            obs = file["data"][self._names[episode]]["obs"]
            keys = [(f"{name}_image", f"{name}_depth") for name in self._given]
            streams = [zip(_frames(obs[colour]), _frames(obs[depth]), strict=True) for colour, depth in keys]
            for frame, pairs in enumerate(zip(*streams, strict=True)):
                images = [
                    Images(rgb, depth.reshape(depth.shape[:2]), *(f"{key} of frame {frame}" for key in names))
                    for (rgb, depth), names in zip(pairs, keys, strict=True)
                ]
                yield images.copy


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        # A lock would be a change to the source, and fails on some network drives.
        with h5py.File(path, "r", locking=False, rdcc_nbytes=0) as file:
            yield file
    except PermissionError:
        raise
    except (OSError, RuntimeError) as error:
        raise ArmkitError(f"the file is cut off or damaged ({error}). Copy it again.") from None
    except (KeyError, ValueError, TypeError, AttributeError, IndexError, ElementTree.ParseError) as error:
        raise ArmkitError(
            f"it is not laid out as robomimic's files are ({error}). Extract it again."
        ) from None


def _demo_names(file: h5py.File, split: str | None) -> list[str]:
    if not isinstance(file.get("data"), h5py.Group) or not len(file["data"]):
        raise ArmkitError(
            f"it has no data/demo_0, as robomimic's files have, only {listed(list(file), 10) or 'nothing'}. "
            "Load it with its own tool, and pass the frames to armkit.write_demo."
        )
    names = list(file["data"])
    if split is not None:
        if split not in file.get("mask", ()):
            raise unknown_choice("split", split, file.get("mask", ()))
        chosen = set(file["mask"][split].asstr()[()])
        if not (names := [name for name in names if name in chosen]):
            raise ArmkitError(f"its split {split} names none of its demos. Choose another.")
    return sorted(names, key=lambda name: (len(name), name))


def _camera_names(demo: h5py.Group) -> list[str]:
    obs = demo.get("obs", {})
    colours = [key.removesuffix("_image") for key in obs if key.endswith("_image")]
    if any(key.startswith("robot1_") for key in obs):
        raise ArmkitError("it has two arms (robot0 and robot1). Only demos of one arm are supported.")
    if not (names := [name for name in colours if f"{name}_depth" in obs]):
        error = no_depth(listed([f"{name}_image" for name in colours], 10) or "states")
        raise ArmkitError(
            f"{error} robomimic's dataset_states_to_obs.py does so with --depth and --camera_names."
        )
    return names


def _gripper_command(demo: h5py.Group) -> int | None:
    """Its place in robosuite's actions. The fingers start half closed, so they alone would show a grasp."""
    if "model_file" not in demo.attrs or "actions" not in demo or _FINGERS not in demo["obs"]:
        return None
    # After the arm's six or seven numbers, it is the first that is only ever 1 (close) or -1.
    is_switch = (abs(demo["actions"][:MAX_FRAMES]) == 1).mean(axis=0) > 0.8
    return next((place for place in range(6, len(is_switch)) if is_switch[place]), None)


def _arm_columns(flags: Flags, obs: h5py.Group, by_command: bool) -> ArmColumns:
    def columns(key: str, count: int) -> list[str]:
        return [f"{key}[{index}]" for index in range(count)]

    def joints(chain: Chain) -> list[str]:
        return columns(_JOINTS, obs[_JOINTS].shape[1] if _JOINTS in obs else len(chain.names))

    pose: dict[str, Any] = {"position_columns": columns("robot0_eef_pos", 3)}
    if "rotation_columns" not in flags:
        pose |= {"rotation": "xyzw", "rotation_columns": columns("robot0_eef_quat", 4)}
    fingers = columns(_FINGERS, obs[_FINGERS].shape[1]) if _FINGERS in obs else []
    gripper = flags.group(
        GripperColumns, gripper_column="none" if by_command else f"{_FINGERS}[0]", finger_columns=fingers
    )
    return ArmColumns(joint_columns(flags, joints) or flags.group(PoseColumns, **pose), gripper)


def _frame_count(obs: h5py.Group, cameras: Sequence[str]) -> int:
    count = len(obs[f"{cameras[0]}_image"])
    check_length(count)
    for name in cameras:
        rgb, depth = obs[f"{name}_image"], obs[f"{name}_depth"]
        shape = (count, *rgb.shape[1:3])
        if rgb.shape != (*shape, 3) or rgb.dtype != np.uint8 or depth.shape not in (shape, (*shape, 1)):
            raise ArmkitError(
                f"{name}_image is {rgb.dtype} {rgb.shape} and {name}_depth is {depth.shape}. They must be "
                f"uint8 ({count}, height, width, 3) and ({count}, height, width, 1)."
            )
        check_side(f"{name}_image", shape[2], shape[1])
    return count


def _frames(images: h5py.Dataset) -> Iterator[Any]:
    """Copies, so that one in use does not keep its whole block in memory."""
    most = max(_BLOCK_BYTES * len(images) // max(images.nbytes, 1), 1)
    step = min(images.chunks[0], most) if images.chunks else 1
    for start in range(0, len(images), step):
        yield from map(np.array, images[start : start + step])


def _first_site_pose(demo: h5py.Group, hand: FloatArray) -> FloatArray:
    """The grip site is at robot0_eef_pos, but robot0_eef_quat is the rotation of the wrist that holds it."""
    obs = demo["obs"]
    if "robot0_eef_pos" not in obs or "robot0_eef_quat" not in obs:
        return pose_matrix(hand)
    if "robot0_eef_quat_site" in obs:
        quat = obs["robot0_eef_quat_site"][0]
    else:
        quat = (Rotation.from_quat(obs["robot0_eef_quat"][0]) * _site_in_wrist(demo)).as_quat()
    return pose_matrix(np.r_[obs["robot0_eef_pos"][0], quat])


def _site_in_wrist(demo: h5py.Group) -> Rotation:
    """From the scene's MuJoCo model, since robosuite before 1.5 does not record it."""
    model, turn = ElementTree.fromstring(demo.attrs.get("model_file", "<mujoco/>")), Rotation.identity()
    parents = {child: parent for parent in model.iter() for child in parent}
    element = next(
        (site for site in model.iter("site") if re.fullmatch(r"gripper0_.*grip_site", site.get("name", ""))),
        None,
    )
    while element is not None and element.get("name") != "robot0_right_hand":
        quat_wxyz = np.array(element.get("quat", "1 0 0 0").split(), float)
        turn, element = (
            Rotation.from_quat(Pose.from_wxyz(None, quat_wxyz).quat_xyzw) * turn,
            parents.get(element),
        )
    return turn


def _instruction(demo: h5py.Group) -> list[Any]:
    """RoboCasa keeps one in each demo."""
    return [Keys.of(json.loads(demo.attrs.get("ep_meta") or "{}")).get("lang")]
