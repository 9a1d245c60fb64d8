"""What a buffer stores for each observation, and how an episode is packed into it.

An observation becomes a frame (images and other large elements) and a row (everything small, with the action
taken there). Frames are kept apart so that several rows can share one.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from armkit.helpers.camera import Camera
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE, ObservationSpec
from armkit.replay.depth import pack_depth
from armkit.replay.episode import Episode

LARGEST_ROW_ELEMENT = 512
"""Bytes."""
PackedStep = tuple[NDArray[np.void], NDArray[np.void]]
"""A row and a frame."""
ROW_FIELDS = [
    ("reward", "<f4"),
    ("_frame", "<i8"),
    ("_position", "<i4"),
    ("_remaining", "<i4"),
    ("_to_success", "<i4"),
    ("_timeout", "?"),
]
SAMPLE_KEYS = (
    "terminal",
    "timeout",
    "demo",
    "steps",
    "steps_to_success",
    "indices",
    "sampling_probabilities",
)
ADD_OPTIONS = ("priority", "writer")


@dataclass(frozen=True)
class ReplayElement:
    name: str
    shape: tuple[int, ...]
    type: DTypeLike
    """Any NumPy number type, bool, or text of a fixed width such as "U80"."""

    def __post_init__(self) -> None:
        dtype = np.dtype(self.type)
        if dtype.kind not in "biufcSU" or dtype.itemsize == 0:
            raise ArmkitError(
                f"Replay element '{self.name}' has type {dtype}, which has no fixed size. "
                "Use a number type, bool, or text of a fixed width such as 'U80'."
            )

    @property
    def field(self) -> tuple[str, str, tuple[int, ...]]:
        return self.name, np.dtype(self.type).str, tuple(self.shape)

    @property
    def is_large(self) -> bool:
        dtype = np.dtype(self.type)
        return dtype.kind not in "SU" and dtype.itemsize * int(np.prod(self.shape)) > LARGEST_ROW_ELEMENT

    def check(self, value: Any) -> NDArray[Any]:
        """The value in this element's type, refused if it has another shape or would be changed."""
        try:
            given = np.asarray(value)
            with np.errstate(invalid="ignore"):
                stored = given.astype(self.type, copy=False)
        except (TypeError, ValueError, OverflowError) as error:
            raise ArmkitError(f"'{self.name}' cannot be stored as {np.dtype(self.type)}: {error}") from error
        if given.shape != tuple(self.shape):
            raise ArmkitError(f"'{self.name}' has shape {given.shape}, but replay expects {self.shape}.")
        if stored is not given and stored.dtype.kind not in "fc" and not np.array_equal(stored, given):
            raise ArmkitError(f"'{self.name}' holds {given.dtype} values that {stored.dtype} cannot keep.")
        return stored

    def take(self, values: Mapping[str, Any]) -> NDArray[Any]:
        if self.name not in values:
            raise ArmkitError(f"Replay needs '{self.name}', but was given only: {', '.join(sorted(values))}.")
        return self.check(values[self.name])


@dataclass(frozen=True, kw_only=True)
class ReplayLayout:
    cameras: tuple[str, ...] = ()
    """Each is given as RGB, depth and calibration, and sampled as RGB and a point cloud."""
    image_shape: tuple[int, int] = (128, 128)
    """(height, width) of every camera."""
    observations: tuple[ReplayElement, ...] = ()
    """Other parts of an observation, sampled with history and again with the suffix `_tp1`."""
    extras: tuple[ReplayElement, ...] = ()
    """Stored with each action, and sampled as they are."""
    action_shape: tuple[int, ...] = (ACTION_SIZE,)
    action_type: DTypeLike = np.float32

    def __post_init__(self) -> None:
        observed = [element.name for element in self.observations]
        observed += [f"{camera}_{part}" for camera in self.cameras for part in ("rgb", "point_cloud")]
        names = [*observed, *(f"{name}_tp1" for name in observed), *SAMPLE_KEYS, *ADD_OPTIONS, "action"]
        names += [element.name for element in self.extras] + [name for name, _ in ROW_FIELDS]
        if taken := [name for name, count in Counter(names).items() if count > 1]:
            raise ArmkitError(f"The replay element name '{taken[0]}' is already in use. Rename or drop it.")

    @classmethod
    def from_spec(cls, spec: ObservationSpec) -> "ReplayLayout":
        """The layout that the agents learn from."""
        pixels = (ReplayElement(f"{camera}_pixel_coord", (2,), np.int32) for camera in spec.cameras)
        low_dim = ReplayElement("low_dim_state", (spec.low_dim_size,), np.float32)
        return cls(cameras=spec.cameras, image_shape=spec.image_shape, observations=(low_dim, *pixels))

    @cached_property
    def action(self) -> ReplayElement:
        return ReplayElement("action", self.action_shape, self.action_type)

    @cached_property
    def frame_type(self) -> np.dtype[np.void]:
        fields = [element.field for element in self.observations if element.is_large]
        for camera in self.cameras:
            fields.append((f"{camera}_rgb", "|u1", (3, *self.image_shape)))
            fields.append((f"_{camera}_depth", "<u2", self.image_shape))
        return np.dtype(fields)

    @cached_property
    def row_observations(self) -> tuple[ReplayElement, ...]:
        return tuple(element for element in self.observations if not element.is_large)

    @cached_property
    def row_type(self) -> np.dtype[np.void]:
        elements = (self.action, *self.extras, *self.row_observations)
        rays = [(f"_{camera}_rays", "<f4", (3, 4)) for camera in self.cameras]
        return np.dtype([*ROW_FIELDS, *(element.field for element in elements), *rays])

    def pack_observation(self, observation: Mapping[str, Any]) -> tuple[NDArray[np.void], NDArray[np.void]]:
        """Copy an observation into one row, whose action is still blank, and one frame."""
        row, frame = np.zeros(1, self.row_type), np.zeros(1, self.frame_type)
        for element in self.observations:
            (frame if element.name in (frame.dtype.names or ()) else row)[element.name] = element.take(
                observation
            )
        for camera in self.cameras:
            rgb, depth, intrinsics, extrinsics = (e.take(observation) for e in self._camera_elements[camera])
            frame[f"{camera}_rgb"] = rgb
            frame[f"_{camera}_depth"], row[f"_{camera}_rays"] = pack_depth(
                depth, Camera(intrinsics, extrinsics), camera
            )
        return row, frame

    def pack_step(self, values: Mapping[str, Any]) -> tuple[NDArray[np.void], NDArray[np.void]]:
        """The same for an observation that comes with its action, reward and extras."""
        row, frame = self.pack_observation(values)
        return self._with_outcome(row, values), frame

    def _with_outcome(self, blank: NDArray[np.void], values: Mapping[str, Any]) -> NDArray[np.void]:
        row = blank.copy()
        for element in (self.action, ReplayElement("reward", (), np.float32), *self.extras):
            row[element.name] = element.take(values)
        if not np.isfinite(row["reward"][0]):
            raise ArmkitError(f"A reward must be a finite number, not {values['reward']}.")
        return row

    def pack_episodes(self, episodes: Sequence[Episode]) -> list[list[PackedStep]]:
        """The steps of each. An observation that several share, as a demo's starts do, is packed once."""
        distinct = {id(seen): seen for episode in episodes for seen in episode.observations}
        packed = {key: self.pack_observation(seen) for key, seen in distinct.items()}
        return [
            self._steps(episode, [packed[id(seen)] for seen in episode.observations]) for episode in episodes
        ]

    def _steps(self, episode: Episode, observed: list[PackedStep]) -> list[PackedStep]:
        count = len(episode.observations) - 1
        if count < 1:
            raise ArmkitError("An episode needs at least one action, and so two observations.")
        given = {**episode.extras, "action": episode.actions, "reward": episode.rewards}
        columns = {name: np.atleast_1d(values) for name, values in given.items()}
        for name, values in columns.items():
            if len(values) != count:
                raise ArmkitError(f"{count + 1} observations need {count} of '{name}', not {len(values)}.")
        steps = [
            (
                self._with_outcome(
                    row, episode.observations[i] | {name: values[i] for name, values in columns.items()}
                ),
                frame,
            )
            for i, (row, frame) in enumerate(observed[:-1])
        ]
        return [*steps, observed[-1]]

    @cached_property
    def _camera_elements(self) -> dict[str, tuple[ReplayElement, ...]]:
        return {
            camera: (
                ReplayElement(f"{camera}_rgb", (3, *self.image_shape), np.uint8),
                ReplayElement(f"{camera}_depth", self.image_shape, np.float32),
                ReplayElement(f"{camera}_camera_intrinsics", (3, 3), np.float64),
                ReplayElement(f"{camera}_camera_extrinsics", (4, 4), np.float64),
            )
            for camera in self.cameras
        }


def link_rows(rows: NDArray[np.void], *, timeout: bool) -> None:
    """Tell each row of an episode where it stands in it."""
    position = np.arange(len(rows))
    rows["_position"] = position
    rows["_remaining"] = position[::-1]
    rows["_timeout"] = timeout
    rewarded = np.flatnonzero(rows["reward"] > 0)
    if len(rewarded):
        ahead = position[: rewarded[-1] + 1]
        rows["_to_success"][ahead] = rewarded[np.searchsorted(rewarded, ahead)] - ahead + 1
