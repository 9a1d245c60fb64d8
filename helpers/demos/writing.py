"""Writing an episode in RLBench's format, with no RLBench installed."""

import errno
import pickle
import reprlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import LARGEST_VALUE, Camera, FloatArray, rlbench_size_if_other
from armkit.helpers.demos.images import MILLIMETRE_PLANES, encode_depth, encode_png, encode_png_quickly
from armkit.helpers.demos.layout import (
    DESCRIPTIONS_FILE,
    ELSEWHERE,
    TRAJECTORY_FILE,
    VARIATION_FILE,
    DemoOrigin,
    episodes_folder,
    image_folder,
    next_episode_number,
    variation_folder,
    write_lenses,
)
from armkit.helpers.demos.trajectory import JOINT_KEYS, MAX_FRAMES
from armkit.helpers.errors import ArmkitError, prefixed
from armkit.helpers.files import new_folder, partial_path, writing
from armkit.helpers.formats import DEMO_ORIGIN
from armkit.helpers.lens import Lens
from armkit.helpers.observation import CAMERA_KEYS, Observation, Reading, read_arm, read_camera
from armkit.helpers.observation_check import RecordingCheck, check_pose
from armkit.helpers.spaces import Pose
from armkit.helpers.threads import in_order

ClipPlanes = Mapping[str, tuple[float, float]]
"""The cameras to store, each with the near and far metres that its depth is spread over."""

_EMPTY_FIELDS = (
    *("joint_forces", "gripper_matrix", "gripper_touch_forces", "task_low_dim_state"),
    *(
        f"{camera}_{kind}"
        for camera in ("left_shoulder", "right_shoulder", "overhead", "wrist", "front")
        for kind in ("rgb", "depth", "mask", "point_cloud")
    ),
)
_PROTOCOL = 3
"""The newest protocol that stores class names as plain lines, so that they can be replaced as bytes."""


class _Demo:
    """Pickled as `rlbench.demo.Demo`."""

    def __init__(self, observations: list["_Observation"], attributes: Mapping[str, Any]) -> None:
        vars(self).update(_observations=observations, random_seed=None, num_reset_attempts=None)
        vars(self).update(attributes)


class _Observation:
    """Pickled as `rlbench.backend.observation.Observation`."""

    def __init__(self, recorded: Mapping[str, Any]) -> None:
        vars(self).update(dict.fromkeys(_EMPTY_FIELDS + JOINT_KEYS), **recorded)


_RENAMED = {
    f"{__name__}\n_Demo": "rlbench.demo\nDemo",
    f"{__name__}\n_Observation": "rlbench.backend.observation\nObservation",
    # NumPy 2 reads NumPy 1's name, but not the reverse.
    "numpy._core.multiarray\n_reconstruct": "numpy.core.multiarray\n_reconstruct",
}


def write_demo(
    root: Path | str,
    frames: Iterable[Reading],
    *,
    task: str,
    variation: int = 0,
    descriptions: Sequence[str] | str = (),
    keypoints: Sequence[int] | None = None,
) -> Path:
    """Store one demo as the next episode under `root/task/variation<N>`, and return its folder.

    Args:
        frames: Observations as `policy.act` takes them, with `gripper_pose`. Each is checked and written as
            it comes, so a generator need not fit in memory. The episode appears whole or not at all.
        descriptions: Sentences that say what the demo does.
        keypoints: The frames whose poses are to be learned, in place of those that a rule would find.
    """
    episodes = episodes_folder(Path(root).expanduser(), task, variation)
    if isinstance(descriptions, str) or not isinstance(descriptions, Iterable):
        descriptions = [descriptions]
    descriptions = list(descriptions)
    if not all(isinstance(text, str) for text in descriptions):
        raise ArmkitError(f"descriptions must be a list of sentences, not {descriptions!r}.")
    if isinstance(frames, Mapping) or not isinstance(frames, Iterable):
        raise ArmkitError("frames must be a list or a generator of observations, one for each moment.")
    # Not `new_folder`: the episode's number is chosen only when it is moved into place.
    episode = _Episode(partial_path(episodes / "episode"), encode_png_quickly)
    try:
        with writing(f"in {episodes}"):
            episode.folder.mkdir(parents=True)
        episode.add(frames)
        with writing(f"in {episodes}"):
            episode.finish(DemoOrigin(ELSEWHERE, task, 0, 0), int(variation), descriptions, keypoints)
            write_lenses(episode.folder, episode.lenses)
            return add_episode(episode.folder, episodes)
    finally:
        shutil.rmtree(episode.folder, ignore_errors=True)


def write_episode(
    folder: Path,
    frames: Iterable[Reading],
    *,
    clip_planes: ClipPlanes | None,
    origin: DemoOrigin | None,
    descriptions: Sequence[str],
) -> None:
    """Write a simulator's episode into a new folder, whole or not at all."""
    if clip_planes is not None and not (
        clip_planes and all(0 <= near < far < np.inf for near, far in clip_planes.values())
    ):
        raise ArmkitError(f"clip_planes must give each camera 0 <= near < far, not {dict(clip_planes)}.")
    with writing(f"in {folder.parent}"), new_folder(folder) as hidden:
        if folder.exists() and any(folder.iterdir()):
            raise ArmkitError(f"{folder} already exists. Choose another folder, or remove it.")
        # A resumed run knows its demos by their bytes, so recording them again needs this encoder.
        episode = _Episode(hidden, encode_png, clip_planes)
        episode.add(frames)
        episode.finish(origin, variation_folder(folder.absolute()) or 0, descriptions, None)


def write_trajectory(
    folder: Path, frames: Iterable[Mapping[str, Any]], attributes: Mapping[str, Any]
) -> None:
    """Pickle the fields of each of RLBench's observations, and the `attributes` of its demo."""
    data = pickle.dumps(_Demo(list(map(_Observation, frames)), attributes), _PROTOCOL)
    for ours, theirs in _RENAMED.items():
        data = data.replace(f"c{ours}\n".encode(), f"c{theirs}\n".encode(), 1)
    (folder / TRAJECTORY_FILE).write_bytes(data)


def add_episode(folder: Path, episodes: Path) -> Path:
    """Move a finished episode to the next free number. If another writer took that, the rename fails."""
    number = next_episode_number(episodes)
    while True:
        try:
            return folder.rename(episodes / f"episode{number}")
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        number += 1


class _Episode:
    """Fills a folder frame by frame. Without `clip_planes`, it stores every camera that the frames have."""

    def __init__(
        self, folder: Path, encode: Callable[[NDArray[Any]], bytes], clip_planes: ClipPlanes | None = None
    ) -> None:
        self.folder, self._encode = folder, encode
        self._clip_planes, self._finds_cameras = dict(clip_planes or {}), clip_planes is None
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._camera_check = RecordingCheck()
        self.lenses: dict[str, Lens] = {}
        """Those that the frames of an imported demo carry."""
        self._arm: dict[str, bytearray] = defaultdict(bytearray)
        """Each key's numbers, packed so that a long episode takes hardly more memory than a short one."""
        self._calibrations: list[dict[str, Any]] = []
        """Each frame's cameras, as RLBench keeps them in `misc`."""

    def add(self, frames: Iterable[Reading]) -> None:
        for _ in in_order(map(self._accept, frames)):
            pass

    def _accept(self, frame: Reading) -> Callable[[], None]:
        """Check a frame and keep its numbers. Returns the job that stores its images."""
        index = len(self._calibrations)
        with prefixed(f"Frame {index}"):
            if not isinstance(frame, Mapping):
                raise ArmkitError(f"It must be a dict of arrays, not a {type(frame).__name__}.")
            if index == MAX_FRAMES:
                raise ArmkitError(f"An episode may have {MAX_FRAMES:,} frames. Record fewer a second.")
            if self._finds_cameras:
                self._clip_planes |= dict.fromkeys(cameras_of(frame), MILLIMETRE_PLANES)
            arm = checked_arm(frame)
            readings = {name: read_camera(frame, name) for name in self._clip_planes}
            shapes = {key: value.shape for key, value in arm.items()}
            shapes |= {f"{name}_depth": depth.shape for name, (_, depth, _) in readings.items()}
            self._check_like_the_first(shapes)
            for name, (_, depth, camera) in readings.items():
                check_rlbench_size(name, camera, depth.shape)
            self._camera_check.check(readings, Pose.of(arm["gripper_pose"]).position)
        for name in readings:
            if frame.get(f"{name}_undistorted") and f"{name}_lens" in frame:
                self.lenses[name] = Lens.of_array(frame[f"{name}_lens"])
        for key, value in arm.items():
            self._arm[key] += value.tobytes()
        self._add_calibration({name: camera for name, (_, _, camera) in readings.items()})
        # A driver may write its next image into the same array. Depth is a copy already.
        images = {name: (rgb.copy(), depth) for name, (rgb, depth, _) in readings.items()}
        return partial(self._store, index, images)

    def _store(self, index: int, images: Mapping[str, tuple[NDArray[np.uint8], FloatArray]]) -> None:
        with writing(f"in {self.folder.parent}"):
            for name, (rgb, depth) in images.items():
                for kind, image in (("rgb", rgb), ("depth", encode_depth(depth, *self._clip_planes[name]))):
                    folder = image_folder(self.folder, name, kind)
                    folder.mkdir(exist_ok=True)
                    (folder / f"{index}.png").write_bytes(self._encode(image))

    def finish(
        self,
        origin: DemoOrigin | None,
        variation: int,
        descriptions: Sequence[str],
        keypoints: Sequence[int] | None,
    ) -> None:
        if (count := len(self._calibrations)) < 2:
            raise ArmkitError(f"A demo needs at least 2 frames, not {count}.")
        miscs = [{"variation_index": variation} | calibration for calibration in self._calibrations]
        if keypoints is not None:
            miscs[0]["keypoint_idxs"] = _checked_keypoints(keypoints, count)
        arm = {key: np.frombuffer(data).reshape(count, *self._shapes[key]) for key, data in self._arm.items()}
        columns = arm | {"gripper_open": arm["gripper_open"].tolist(), "misc": miscs}
        write_trajectory(self.folder, ({key: columns[key][i] for key in columns} for i in range(count)), {})
        (self.folder / VARIATION_FILE).write_bytes(pickle.dumps(variation, _PROTOCOL))
        (self.folder / DESCRIPTIONS_FILE).write_bytes(pickle.dumps(list(map(str, descriptions)), _PROTOCOL))
        if origin is not None:
            DEMO_ORIGIN.write(self.folder, asdict(origin) | {"seed": int(origin.seed)})

    def _check_like_the_first(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self._shapes = self._shapes or shapes
        for key in self._shapes | shapes:
            if shapes.get(key) != self._shapes.get(key):
                now, then = (
                    f"has shape {each[key]}" if key in each else "is absent"
                    for each in (shapes, self._shapes)
                )
                raise ArmkitError(f"{key} {now} here, and {then} in frame 0. Give every frame the same.")

    def _add_calibration(self, cameras: Mapping[str, Camera]) -> None:
        """A value that is unchanged since the last frame is shared with it, and so pickled once."""
        calibration = dict(self._calibrations[-1]) if self._calibrations else {}
        for name, (near, far) in self._clip_planes.items():
            values = vars(cameras[name]) | {"near": float(near), "far": float(far)}
            for field, value in values.items():
                key = f"{name}_camera_{field}"
                if key not in calibration or not np.array_equal(value, calibration[key]):
                    calibration[key] = value
        self._calibrations.append(calibration)


def cameras_of(frame: Reading) -> list[str]:
    """A frame's cameras. A name with only one of a camera's keys, as a webcam has, is ignored."""
    keys = [key for key, value in frame.items() if isinstance(key, str) and value is not None]
    counts = Counter(
        key.removesuffix(f"_{kind}") for key in keys for kind in CAMERA_KEYS if key.endswith(f"_{kind}")
    )
    if not counts:
        wanted = ", ".join(f"'<name>_{kind}'" for kind in CAMERA_KEYS)
        raise ArmkitError(f"It has no camera, only {', '.join(keys)}. Give {wanted}.")
    return [name for name, count in counts.items() if count > 1] or list(counts)


def checked_arm(frame: Reading) -> Observation:
    arm = read_arm(frame, ("gripper_pose", "gripper_open"), JOINT_KEYS)
    check_pose(arm["gripper_pose"])
    for key, value in arm.items():
        if abs(value).max() >= LARGEST_VALUE:
            raise ArmkitError(f"{key} is absurdly large: {value.tolist()}.")
    return arm


def check_rlbench_size(name: str, camera: Camera, shape: tuple[int, ...]) -> None:
    """Refuse now what reading would refuse later."""
    if calibrated := rlbench_size_if_other(camera.intrinsics, shape):
        raise ArmkitError(
            f"{name}_camera_intrinsics are for {calibrated}, and the images are {shape[1]}x{shape[0]}."
        )


def _checked_keypoints(keypoints: Sequence[int], frames: int) -> Any:
    numbers = list(keypoints) if isinstance(keypoints, Iterable) else [keypoints]
    are_frames = all(isinstance(frame, Integral) and 0 <= int(frame) < frames for frame in numbers)
    if not (are_frames and any(numbers)):
        raise ArmkitError(
            f"keypoints must be frame numbers from 1 to {frames - 1}, or None, not {reprlib.repr(keypoints)}."
        )
    return np.array(numbers, np.int64)
