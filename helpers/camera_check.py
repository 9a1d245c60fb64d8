"""The tests of one camera's part of an observation.

Each needs positive evidence to refuse: a hidden hand, or an image unlike the demos', is not enough.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armkit.helpers.camera import FloatArray, pixel_target, shown
from armkit.helpers.scene import CameraFacts, Check
from armkit.helpers.spaces import Pose
from armkit.helpers.view import CAMERA_SHIFT, GRID, Level, View

_LEAST_MEASURED = 0.12
_NEAREST_SCENE = 0.1
"""Metres. A camera that sees nothing further away is covered."""
_BESIDE_HAND = 0.35
"""Metres within which a camera may be on the hand, or hidden by it."""
MISPLACED = CAMERA_SHIFT + 0.05
"""A position error, in metres, that is too large to come from a bumped camera."""
MOVED = 0.05
"""A move of the hand, in metres, that any camera with the hand in view must see."""


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What is known of the scene. While a demo is recorded, nothing is."""

    cameras: tuple[CameraFacts, ...]
    off: Collection[Check] = ()
    image_shape: tuple[int, int] = (GRID, GRID)
    """The policy's (height, width)."""
    bounds: Sequence[float] | None = None
    """Where the table and the hand are: the least x, y and z, then the greatest."""
    table_heights: tuple[float, float] = (-np.inf, np.inf)
    start_pose: Sequence[float] | None = None
    simulated: bool = False
    """In a simulator, a working camera on the hand can be pushed inside an object, and then sees nothing."""


@dataclass(frozen=True)
class Seen:
    """What the next observation is compared with."""

    hand: FloatArray | None
    views: Mapping[str, View]
    tables: Sequence[float]
    """The height of the table in each view that shows one."""


class Fault(NamedTuple):
    camera: str
    check: Check
    message: str


@dataclass(frozen=True)
class CameraCheck:
    """One camera's images and their context. Each test returns a message if it fails, and else None."""

    facts: CameraFacts
    expected: Expected
    view: View
    rgb: NDArray[np.uint8]
    depth: NDArray[Any] | None
    hand: FloatArray | None
    earlier: Seen | None
    first: bool

    def faults(self) -> Iterator[Fault]:
        """The tests that fail, the most specific cause first."""
        tests: dict[Check, Callable[[], str | None]] = {
            "depth": self._no_depth,
            "relief": self._flat_depth,
            "colour": self._blank_colour,
            "size": self._other_size,
            "mirror": self._mirroring_extrinsics,
            "motion": self._stalled,
            "start": self._conflicts_with_demo_start,
            "alignment": self._colour_flipped,
            "table": self._no_table,
            "hand": self._no_hand,
        }
        for check, test in tests.items():
            if self._is_on(check) and (message := test()):
                yield Fault(self.name, check, message)

    def _is_on(self, check: Check) -> bool:
        if self.expected.simulated and check in ("depth", "relief", "colour") and self._is_beside_hand:
            return False
        return check not in self.expected.off and check not in self.facts.fails

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def _key(self) -> str:
        return f"{self.name}_point_cloud" if self.depth is None else f"{self.name}_depth"

    @cached_property
    def table(self) -> Level | None:
        if self.expected.bounds is None:
            return None
        x0, y0, _, x1, y1, _ = self.expected.bounds
        low, high = self.expected.table_heights
        region = (x0 - CAMERA_SHIFT, y0 - CAMERA_SHIFT, low, x1 + CAMERA_SHIFT, y1 + CAMERA_SHIFT, high)
        levels = self.view.levels(region)
        # The floor, or a bench beneath the table, may fill more of the view.
        return max((each for each in levels if each.share > levels[0].share / 4), default=None)

    @property
    def _above_table(self) -> float:
        """The height above which to look for the hand, since the table itself is near any low position."""
        return self.table.height + 0.025 if self.table else -np.inf

    @cached_property
    def _is_beside_hand(self) -> bool:
        """Whether the camera is so near the hand that it may see no table, or just one surface."""
        hand = self.hand
        start = self.expected.start_pose if self.first else None
        if start is not None and (hand is None or is_within(hand, Pose.of(start).position, MISPLACED)):
            return False  # From the usual start, it sees the whole scene.
        if self.view.camera is not None and hand is not None:
            return is_within(self.view.camera.extrinsics[:3, 3], hand, _BESIDE_HAND)
        return self._is_on_hand

    @cached_property
    def _is_on_hand(self) -> bool:
        """Judged by the demos, or else by its name, since an observation may lack the pose or extrinsics."""
        if (start := self.facts.start) is not None:
            return is_within(np.reshape(start.extrinsics, (4, 4))[:3, 3], start.hand, _BESIDE_HAND)
        return "wrist" in self.name

    def _no_depth(self) -> str | None:
        view, share = self.view, self.view.measured.mean()
        if share < _LEAST_MEASURED:
            # Many sensors measure nothing close up. While recording, there are no demos to say if this does.
            if self.expected.bounds is None and self._is_beside_hand:
                return None
            return f"{self._key} holds no measurement in {1 - share:.0%} of its pixels. Check the camera."
        if view.depth_is_noise:
            return f"{self._key} shows no surface, only noise. Check the camera."
        if view.depth is None or (view.depth > _NEAREST_SCENE).mean() >= _LEAST_MEASURED * share:
            return None
        # A camera on the hand can be this near to a thing, whose shape then shows through the sensor's noise.
        noise = np.nanmean(abs(np.diff(view.depth)))
        if self._is_beside_hand and noise < 0.5 * np.nanstd(view.depth):
            return None
        return (
            f"{self._key} shows nothing beyond {_NEAREST_SCENE:g} m. Uncover the camera. Give depth in "
            "metres."
        )

    def _flat_depth(self) -> str | None:
        if self.view.depth_is_flat and not self.table:
            return f"{self._key} shows nothing: it has one value everywhere. Check the camera."
        return None

    def _blank_colour(self) -> str | None:
        view = self.view
        if view.colour_is_blank:
            is_bare_table = view.depth_is_flat and (self.table or not self._is_on("relief"))
            is_one_surface = self._is_beside_hand and not view.has_edges
            if view.rgb.any() and (is_bare_table or is_one_surface):
                return None
        elif self.expected.bounds is None or not view.colour_misses_the_scene:
            return None
        return (
            f"{self.name}_rgb shows nothing of the scene, and has a mean of {view.rgb.mean():.0f} of 255. "
            "Check the camera and the light."
        )

    def _other_size(self) -> str | None:
        """The principal point lies near the middle of an image, or where it did in the demos."""
        view, start = self.view, self.facts.start
        if view.camera is None:
            return None
        centre = view.camera.intrinsics[[1, 0], 2]
        usual = [np.full(2, 0.5)]
        if start is not None:
            usual.append(np.reshape(start.intrinsics, (3, 3))[[1, 0], 2] / start.size)
        if any(abs((centre + 0.25) / view.size - each).max() < 0.11 for each in usual):
            return None
        return (
            f"{self.name}_camera_intrinsics are for images of about {2 * centre[1]:.0f}x{2 * centre[0]:.0f}, "
            f"and these are {view.size[1]}x{view.size[0]}. Scale them with the images."
        )

    def _mirroring_extrinsics(self) -> str | None:
        if self.view.camera is None or np.linalg.det(self.view.camera.extrinsics[:3, :3]) > 0:
            return None
        return f"{self.name}_camera_extrinsics mirror the scene, so they are no rotation. Check their signs."

    def _stalled(self) -> str | None:
        earlier, view = self.earlier, self.view
        if earlier is None or earlier.hand is None or self.hand is None or self.name not in earlier.views:
            return None
        before = earlier.views[self.name]
        if (moved := np.linalg.norm(self.hand - earlier.hand)) < MOVED:
            return None
        in_view = any(
            _shows_hand(*each, self._above_table) for each in ((before, earlier.hand), (view, self.hand))
        )
        has_depth = self._is_on("relief") and not view.depth_is_flat
        if in_view and has_depth and view.depth_stays(before):
            key = self._key
        elif (
            np.array_equal(view.rgb, before.rgb)
            and self._is_on("colour")
            and not view.colour_is_blank
            and (in_view or view.has_moved(before))
        ):
            key = f"{self.name}_rgb"
        elif has_depth and _moved_with_same_depth(view, before):
            key = self._key
        else:
            return None
        return (
            f"The hand has moved {100 * moved:.0f} cm in view, and {key} has stayed the same. The camera has "
            "stalled: restart it, and read it only once the arm has stopped."
        )

    def _conflicts_with_demo_start(self) -> str | None:
        start = self.facts.start
        is_at_start = start is not None and self.hand is not None and is_within(self.hand, start.hand, MOVED)
        if start is None or not (self.first or is_at_start):
            return None
        turns = {} if self.view.colour_is_blank else {f"{self.name}_rgb": start.colour_flip(self.rgb)}
        if self.depth is not None:
            turns[self._key] = start.depth_flip(self.depth)
        for key, turn in turns.items():
            if turn:
                return f"Compared with the demos, {key} is {turn}. Give the images as they were recorded."
        # A camera on the hand may begin elsewhere over a bare table, and see just the same.
        if (shift := start.shift_of_scene(self.view)) > MISPLACED and (is_at_start or not self._is_on_hand):
            return (
                f"The {self.name} camera sees what it saw in the demos, but its calibration puts that "
                f"{shift:.2f} m from where it was. Give its intrinsics, and its pose camera-to-world in the "
                "demos' frame."
            )
        if not 0.85 < (zoom := start.zoom_of(self.view)) < 1.18:
            return (
                f"The {self.name} camera sees what it saw in the demos, but its focal length is "
                f"{zoom:.2f} times theirs. Give the intrinsics of these images."
            )
        if self.hand is None or self.view.camera is None or self._is_on_hand:
            return None
        in_image = pixel_target(self.hand, self.view.camera, self.view.size)[1]
        seen = start.hand_in(self.view) if in_image else None
        if seen is not None and np.linalg.norm(seen - self.hand) > MISPLACED:
            return (
                f"gripper_pose puts the hand at {shown(self.hand)}, and the {self.name} camera sees it at "
                f"{shown(seen)}. Give the pose and the extrinsics in the demos' frame."
            )
        return None

    def _colour_flipped(self) -> str | None:
        if turn := self.view.colour_flip():
            return f"{self.name}_rgb is {turn} relative to {self._key}. Give both as the camera takes them."
        return None

    def _no_table(self) -> str | None:
        if self.expected.bounds is None or self.table or self._is_beside_hand:
            return None
        low, high = self.expected.table_heights
        return (
            f"{self._key} shows no level table inside rlbench.scene_bounds, at z from {low:.2f} to "
            f"{high:.2f}. Check that the images are not turned or flipped, that depth is in metres, and that "
            "the extrinsics are camera-to-world in the demos' frame."
        )

    def _no_hand(self) -> str | None:
        # With room for the palm, since thin fingers may fall between the pixels.
        if self.hand is None or not self.view.would_show(self.hand, self._above_table, margin=MISPLACED):
            return None
        if self.view.gap_to(self.hand, self._above_table) <= CAMERA_SHIFT + 0.02:
            return None
        if self.view.hides(self.hand, self._above_table):
            return None
        return (
            f"gripper_pose puts the hand at {shown(self.hand)}, and the {self.name} camera sees none there. "
            "Check that the images are new and not flipped, and that the pose and the extrinsics are in the "
            "demos' frame."
        )


def is_within(one: ArrayLike, other: ArrayLike, metres: float) -> bool:
    return bool(np.linalg.norm(np.subtract(one, other)) < metres)


def _shows_hand(view: View, hand: FloatArray, above: float) -> bool:
    return view.would_show(hand, above) if view.camera else view.gap_to(hand, above) == 0


def _moved_with_same_depth(view: View, before: View) -> bool:
    if view.camera is None or before.camera is None:
        return False
    moved = np.linalg.norm((view.camera.extrinsics - before.camera.extrinsics)[:3, 3]) > MOVED
    return bool(moved) and np.array_equal(np.asarray(view.depth), np.asarray(before.depth), equal_nan=True)
