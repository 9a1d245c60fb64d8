"""How observations and episodes become the fixed-size rows and frames that a buffer stores.

An observation becomes a frame (images and other large elements) and a row (everything small, with the action
taken there). Frames are kept apart so that several rows can share one. Depth is packed as 16 bits a
pixel, from which point clouds are rebuilt.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.replay.layout import ROW_FIELDS, Episode, ReplayElement, ReplayLayout

LARGEST_ROW_ELEMENT = 512
"""Bytes. A larger element goes in the frame."""
PackedStep = tuple[NDArray[np.void], NDArray[np.void]]
"""A row and a frame."""
_REWARD = ReplayElement("reward", (), np.float32)
DEPTH_LEVELS = 65_535
FINEST_STEP = 0.000125
"""Metres. It reaches 8.19 m, and is doubled as often as a frame's farthest pixel needs."""


class Packer:
    def __init__(self, layout: ReplayLayout) -> None:
        self.cameras = layout.cameras
        self.per_action = (ReplayElement("action", layout.action_shape, layout.action_type), *layout.extras)
        self.row_observations = tuple(e for e in layout.observations if not _is_large(e))
        self._observations = layout.observations
        self._readings = {
            camera: (
                ReplayElement(f"{camera}_rgb", (3, *layout.image_shape), np.uint8),
                ReplayElement(f"{camera}_depth", layout.image_shape, np.float32),
                ReplayElement(f"{camera}_camera_intrinsics", (3, 3), np.float64),
                ReplayElement(f"{camera}_camera_extrinsics", (4, 4), np.float64),
            )
            for camera in self.cameras
        }
        large = [_field(element) for element in layout.observations if _is_large(element)]
        small = [_field(element) for element in (*self.per_action, *self.row_observations)]
        for camera in self.cameras:
            large.append((f"{camera}_rgb", "|u1", (3, *layout.image_shape)))
            large.append((f"_{camera}_depth", "<u2", layout.image_shape))
            small.append((f"_{camera}_rays", "<f4", (3, 4)))
        self.frame_type = np.dtype(large)
        self.row_type = np.dtype([*ROW_FIELDS, *small])

    def pack_observation(self, observation: Mapping[str, Any]) -> PackedStep:
        """Copy an observation into one row, whose action is still blank, and one frame."""
        row, frame = np.zeros(1, self.row_type), np.zeros(1, self.frame_type)
        for element in self._observations:
            target = frame if element.name in (frame.dtype.names or ()) else row
            target[element.name] = _take(element, observation)
        for camera, readings in self._readings.items():
            rgb, depth, intrinsics, extrinsics = (_take(element, observation) for element in readings)
            frame[f"{camera}_rgb"] = rgb
            frame[f"_{camera}_depth"], row[f"_{camera}_rays"] = pack_depth(
                depth, Camera(intrinsics, extrinsics), camera
            )
        return row, frame

    def pack_step(self, values: Mapping[str, Any]) -> PackedStep:
        """The same for an observation that comes with its action, reward and extras."""
        row, frame = self.pack_observation(values)
        return self._with_outcome(row, values), frame

    def pack_episodes(self, episodes: Sequence[Episode]) -> list[list[PackedStep]]:
        """The steps of each. An observation that several share, as a demo's starts do, is packed once."""
        # Read once, since a demo decodes a new observation each time.
        shown = [list(episode.observations) for episode in episodes]
        distinct = {id(seen): seen for observations in shown for seen in observations}
        packed = {key: self.pack_observation(seen) for key, seen in distinct.items()}
        return [
            self._steps(episode, observations, [packed[id(seen)] for seen in observations])
            for episode, observations in zip(episodes, shown, strict=True)
        ]

    def _steps(
        self, episode: Episode, observations: list[Observation], observed: list[PackedStep]
    ) -> list[PackedStep]:
        count = len(observed) - 1
        if count < 1:
            raise ArmkitError("An episode needs at least one action, and so two observations.")
        given = {**episode.extras, "action": episode.actions, "reward": episode.rewards}
        columns = {name: v if isinstance(v, list | tuple) else np.atleast_1d(v) for name, v in given.items()}
        for name, values in columns.items():
            if len(values) != count:
                raise ArmkitError(f"{count + 1} observations need {count} of '{name}', not {len(values)}.")
        steps = []
        for i, (row, frame) in enumerate(observed[:-1]):
            outcome = {name: values[i] for name, values in columns.items()}
            steps.append((self._with_outcome(row, observations[i] | outcome), frame))
        return [*steps, observed[-1]]

    def _with_outcome(self, blank: NDArray[np.void], values: Mapping[str, Any]) -> NDArray[np.void]:
        row = blank.copy()
        for element in (*self.per_action, _REWARD):
            row[element.name] = _take(element, values)
        if not np.isfinite(row["reward"][0]):
            raise ArmkitError(f"A reward must be a finite number, not {values['reward']}.")
        return row


def link_rows(rows: NDArray[np.void], *, timeout: bool) -> None:
    """Fill in each row's position in its episode, and its steps to the end and to the next reward."""
    position = np.arange(len(rows))
    rows["_position"] = position
    rows["_remaining"] = position[::-1]
    rows["_timeout"] = timeout
    rewarded = np.flatnonzero(rows["reward"] > 0)
    if len(rewarded):
        ahead = position[: rewarded[-1] + 1]
        rows["_to_success"][ahead] = rewarded[np.searchsorted(rewarded, ahead)] - ahead + 1


def _field(element: ReplayElement) -> tuple[str, str, tuple[int, ...]]:
    return element.name, np.dtype(element.type).str, tuple(element.shape)


def _is_large(element: ReplayElement) -> bool:
    dtype = np.dtype(element.type)
    return dtype.kind not in "SU" and dtype.itemsize * int(np.prod(element.shape)) > LARGEST_ROW_ELEMENT


def _take(element: ReplayElement, values: Mapping[str, Any]) -> NDArray[Any]:
    """The element's value in its type, refused if it has another shape or would be changed."""
    name = element.name
    if name not in values:
        raise ArmkitError(f"Replay needs '{name}', but was given only: {', '.join(sorted(values))}.")
    try:
        given = np.asarray(values[name])
        with np.errstate(invalid="ignore", over="raise"):
            stored = given.astype(element.type, copy=False)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArmkitError(f"'{name}' cannot be stored as {np.dtype(element.type)}: {error}") from error
    if given.shape != tuple(element.shape):
        raise ArmkitError(f"'{name}' has shape {given.shape}, but replay expects {element.shape}.")
    if stored is not given and not _keeps(stored, given):
        raise ArmkitError(f"'{name}' holds {given.dtype} values that {stored.dtype} cannot keep.")
    return stored


def _keeps(stored: NDArray[Any], given: NDArray[Any]) -> bool:
    """Floats may be rounded. But NumPy would also turn None or a complex number into a float."""
    if stored.dtype.kind in "fc":
        return given.dtype.kind in "biuf" + stored.dtype.kind
    return np.array_equal(stored, given)


def pack_depth(depth: FloatArray, camera: Camera, name: str) -> tuple[NDArray[np.uint16], FloatArray]:
    """Quantised depth levels (H, W), 0 in a hole, and rays (3, 4).

    A pixel's world point is `rays @ [column * level, row * level, level, 1]`.
    """
    finite = np.isfinite(camera.intrinsics).all() and np.isfinite(camera.extrinsics).all()
    if not finite or np.linalg.det(camera.intrinsics) == 0:
        raise ArmkitError(f"Camera '{name}' needs a finite calibration with focal lengths that are not 0.")
    seen = np.isfinite(depth) & (depth > 0)
    depth = np.where(seen, depth, 0)
    step = FINEST_STEP * 2 ** math.ceil(math.log2(max(float(depth.max()) / FINEST_STEP / DEPTH_LEVELS, 1)))
    rays = camera.extrinsics[:3].copy()
    rays[:, :3] = rays[:, :3] @ np.linalg.inv(camera.intrinsics) * step
    return np.maximum(np.rint(depth / step), seen).astype(np.uint16), rays
