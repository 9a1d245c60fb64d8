"""What every source gives: its episodes as recordings, whose images are decoded on use."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.glitches import too_fast
from armkit.helpers.demos.images import decode_sensor_depth
from armkit.helpers.demos.importing.intrinsics import Intrinsics
from armkit.helpers.demos.trajectory import MAX_FRAMES
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited
from armkit.helpers.lens import Lens
from armkit.helpers.observation import MAX_MEDIAN_DEPTH, Observation
from armkit.helpers.rotations import step_lengths
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.tables import text_lines
from armkit.helpers.threads import in_order

logger = logging.getLogger(__name__)


class Images(NamedTuple):
    """One camera's part of a frame, as it is stored."""

    rgb: NDArray[np.uint8]
    counts: NDArray[Any]
    """Depth (H, W), in the camera's `depth_scale`."""
    colour_name: str
    depth_name: str


Decode = Callable[[], Sequence[Images]]
"""A job, for any thread, that gives the images of each camera in one frame."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CameraTrack:
    """A camera in one episode."""

    name: str
    intrinsics: Intrinsics
    extrinsics: FloatArray
    """(N, 4, 4), camera to world."""
    depth_scale: float | None
    """Counts in a metre. None takes whole numbers for millimetres, and floats for metres."""
    undone_lens: Lens | None = None
    """For images that are undistorted already: the lens that a policy will have to undo."""
    register: Callable[[FloatArray, tuple[int, ...]], FloatArray] | None = None
    """For depth from another viewpoint: gives the depth in an undistorted colour image of some shape."""

    def elements(self, images: Images, frame: int, undistort: bool) -> Observation:
        """The camera's keys of an observation."""
        rgb, depth, lens = images.rgb, self._metres(images), self.intrinsics.lens
        self.intrinsics.check_size(self.name, images.colour_name, rgb.shape[1], rgb.shape[0])
        if self.register:
            depth = self.register(depth, rgb.shape[:2])
        if depth.shape != rgb.shape[:2]:
            raise ArmkitError(
                "{} is {}x{}, and {} is {}x{}. Save depth aligned to the colour image.".format(
                    images.depth_name, *depth.shape[::-1], images.colour_name, *rgb.shape[1::-1]
                )
            )
        if lens and undistort:
            rgb, undistorted = lens.undistort(rgb, depth, self.intrinsics.matrix)
            depth = depth if self.register else undistorted
        elements = {
            "rgb": rgb,
            "depth": depth,
            "camera_intrinsics": self.intrinsics.matrix,
            "camera_extrinsics": self.extrinsics[frame],
        }
        if undone := (lens if undistort else None) or self.undone_lens:
            elements |= {"undistorted": np.array(True), "lens": undone.as_array()}
        return {f"{self.name}_{key}": value for key, value in elements.items()}

    def _metres(self, images: Images) -> FloatArray:
        scale = self.depth_scale or (1 if images.counts.dtype.kind == "f" else 1000)
        metres = decode_sensor_depth(images.counts, scale, np.float32)
        sample = metres[:: len(metres) // 40 + 1, :: len(metres) // 40 + 1]
        if sample.any() and not 0.02 < (median := np.median(sample[sample > 0])) <= MAX_MEDIAN_DEPTH:
            raise ArmkitError(
                f"At --depth-scale {scale:g}, the median depth in {images.depth_name} is {median:.3g} m. "
                "Give the counts in a metre: 1000 for millimetres, 1 for metres."
            )
        return metres


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """One episode, with its poses and images matched."""

    path: Path
    arm: Observation
    """With one row for each frame."""
    cameras: Sequence[CameraTrack]
    images: Callable[[], Iterator[Decode]]
    """Gives a job for each frame, and can be called again."""
    sentences: Sequence[str] = ()
    variation: int = 0
    keypoints: Sequence[int] = ()
    notes: Sequence[str] = ()
    """How it was read, for the log."""
    warnings: Sequence[str] = ()
    """What is left out of it."""

    @property
    def lenses(self) -> dict[str, Lens]:
        """Those that importing undoes."""
        return {camera.name: lens for camera in self.cameras if (lens := camera.intrinsics.lens)}

    def describe(self) -> list[str]:
        return [*self.notes, *(f"Lens distortion is undone for {name}" for name in self.lenses)]

    def observations(self, *, undistort: bool = True) -> Generator[Observation, None, None]:
        jobs = enumerate(self.images())
        yield from in_order(partial(self._observation, frame, job, undistort) for frame, job in jobs)

    def _observation(self, frame: int, decode: Decode, undistort: bool) -> Observation:
        observation = {key: column[frame] for key, column in self.arm.items()}
        for camera, images in zip(self.cameras, decode(), strict=True):
            observation |= camera.elements(images, frame, undistort)
        return observation


class Source(ABC):
    """What `armkit demos import` reads. Its constructor takes a path and the `Flags`."""

    kind: str
    """For messages, as in "ROS bags"."""
    path: Path
    episodes: Sequence[Path]
    """A name for each. One that is no file or folder of its own is `<the source's path>:<its name>`."""
    knows_gripper = False
    """Whether more is known to mean wider in the gripper's reading."""

    @abstractmethod
    def describe(self) -> list[str]:
        """How it is read, for the log."""

    @abstractmethod
    def open(self, episode: Path) -> Recording: ...

    def refuse_unused_flags(self) -> None:  # noqa: B027
        """Called once every episode has been opened."""


def no_depth(has: str) -> ArmkitError:
    return ArmkitError(
        f"it has no depth, only {has or 'other data'}. armkit learns from point clouds, so record each "
        "camera's depth and calibration with its colour."
    )


def check_length(frames: int) -> None:
    if not 2 <= frames <= MAX_FRAMES:
        raise ArmkitError(f"it has {frames:,} frames, and an episode may have 2 to {MAX_FRAMES:,}.")


def check_speed(poses: FloatArray, seconds: FloatArray, where: Callable[[int], str]) -> None:
    """A demo stores no timestamps, so a pose that only they show to be wrong must be refused now."""
    if step := too_fast(poses, seconds):
        before, frame = step
        raise ArmkitError(
            f"{where(frame)}: no arm could have reached the pose of frame {frame}, "
            f"{step_lengths(poses[[before, frame]])[0]:.2f} m from that of frame {before} in "
            f"{seconds[frame] - seconds[before]:.3g} s. Correct the poses, or remove the episode."
        )


def checked_sentences(lines: Callable[[], Sequence[Any]], name: str) -> list[str]:
    """Those of the lines that are not blank. A bad one is only a warning, as only goals need them."""
    try:
        return [checked_sentence(line, name) for line in lines() if line and str(line).strip()]
    except ArmkitError as error:
        logger.warning(f"Its descriptions are left out: {error}")
        return []


def sentences_in(file: Path | None) -> list[str]:
    """An episode's descriptions, one to a line."""
    if not file:
        return []
    return checked_sentences(lambda: text_lines(read_limited(file, 2**20)), f"A line of {file}")
