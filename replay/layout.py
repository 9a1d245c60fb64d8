"""What a buffer stores for each observation and each action, and the episodes that it is handed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from armkit.helpers.camera import camera_names
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, ObservationSpec
from armkit.helpers.spaces import ACTION_SIZE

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
    """A NumPy number type that torch has too, bool, or text of a fixed width such as "U80"."""

    def __post_init__(self) -> None:
        dtype = np.dtype(self.type)
        if dtype.kind not in "biufcSU" or dtype.itemsize == 0:
            raise ArmkitError(
                f"Replay element '{self.name}' has type {dtype}, which has no fixed size. "
                "Use a number type, bool, or text of a fixed width such as 'U80'."
            )
        if dtype.kind not in "SU" and (dtype.char in "gG" or not dtype.isnative):
            raise ArmkitError(
                f"Replay element '{self.name}' has type {dtype}, which torch has no tensors of. "
                "Use a type of this machine's byte order, no more precise than float64."
            )
        if np.ndim(self.shape) != 1:
            raise ArmkitError(
                f"The shape of replay element '{self.name}' must be a tuple such as (3,), not {self.shape}."
            )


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
        object.__setattr__(self, "cameras", camera_names(self.cameras))
        observed = [element.name for element in self.observations]
        observed += [f"{camera}_{part}" for camera in self.cameras for part in ("rgb", "point_cloud")]
        names = [*observed, *(f"{name}_tp1" for name in observed), *SAMPLE_KEYS, *ADD_OPTIONS, "action"]
        names += [element.name for element in self.extras] + [name for name, _ in ROW_FIELDS]
        if taken := [name for name, count in Counter(names).items() if count > 1]:
            raise ArmkitError(f"The replay element name '{taken[0]}' is already in use. Rename or drop it.")


def agent_layout(spec: ObservationSpec) -> ReplayLayout:
    """The layout that the agents learn from."""
    pixels = (ReplayElement(f"{camera}_pixel_coord", (2,), np.int32) for camera in spec.cameras)
    low_dim = ReplayElement("low_dim_state", (spec.low_dim_size,), np.float32)
    memory = [ReplayElement("memory", (spec.memory_size,), np.float32)] if spec.memory_size else []
    goal = ReplayElement("goal", (spec.goal_size,), np.float32), ReplayElement("goal_steps", (), np.int32)
    choice = (
        ReplayElement("choice", (spec.choice_size,), np.float32),
        ReplayElement("duration", (), np.float32),
    )
    return ReplayLayout(
        cameras=spec.cameras,
        image_shape=spec.image_shape,
        observations=(low_dim, *pixels, *memory),
        extras=(*(goal if spec.goal_size else ()), *(choice if spec.choice_size else ())),
    )


@dataclass(frozen=True)
class Episode:
    observations: Sequence[Observation]
    """One more than there are actions. Keys that the buffer does not store are ignored."""
    actions: ArrayLike
    """(n, ...)."""
    rewards: ArrayLike
    """(n,)."""
    timeout: bool
    """The time limit cut it short, so its last observation still has a value."""
    demo: bool = False
    """Demos are never evicted."""
    extras: Mapping[str, ArrayLike] = field(default_factory=dict)
    """(n, ...) for each of the layout's extra elements."""
