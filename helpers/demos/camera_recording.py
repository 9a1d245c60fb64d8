"""One camera's frames of a stored episode: checked when it is opened, decoded one at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import (
    MAX_IMAGE_SIDE,
    Camera,
    FloatArray,
    resize_depth,
    resize_intrinsics,
    resize_rgb,
    rlbench_size_if_other,
)
from armkit.helpers.demos.images import MAX_IMAGE_BYTES, decode_depth, decode_sensor_depth, png_size, read_png
from armkit.helpers.demos.layout import TRAJECTORY_FILE, camera_folders, frame_pattern, image_folder
from armkit.helpers.demos.pickles import OTHER_WAYS
from armkit.helpers.demos.trajectory import Trajectory
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import check_file

_KINDS = ("rgb", "depth")


class _PngFolders:
    def __init__(self, episode: Path, camera: str, frames: int) -> None:
        self._frames = frames
        self._folders = {kind: image_folder(episode, camera, kind) for kind in _KINDS}
        self._patterns = {kind: frame_pattern(folder, kind) for kind, folder in self._folders.items()}
        for kind, folder in self._folders.items():
            for frame in range(frames):
                # As text, because making a Path takes longer than the check.
                check_file(f"{folder}/{self._patterns[kind].format(frame)}", MAX_IMAGE_BYTES)
        width, height = png_size(self.where("rgb", 0))
        self.shape = height, width

    def where(self, kind: str, frame: int) -> Path:
        return self._folders[kind] / self._patterns[kind].format(frame)

    def read(self, kind: str, frame: int) -> NDArray[Any]:
        return read_png(self.where(kind, frame))

    def files(self) -> Iterator[Path]:
        return (self.where(kind, frame) for frame in range(self._frames) for kind in _KINDS)


class _InThePickle:
    def __init__(self, episode: Path, camera: str, trajectory: Trajectory) -> None:
        self._file, self._camera = episode / TRAJECTORY_FILE, camera
        self._images = {kind: trajectory.images(f"{camera}_{kind}") for kind in _KINDS}
        height, width = self.read("rgb", 0).shape[:2]
        self.shape = height, width

    def where(self, kind: str, frame: int) -> str:
        return f"{self._camera}_{kind} of frame {frame} in {self._file}"

    def read(self, kind: str, frame: int) -> NDArray[Any]:
        try:
            image = self._images[kind][frame].load().squeeze()
        except (ValueError, OSError) as error:
            raise ArmkitError(
                f"{self.where(kind, frame)} is damaged ({error}). Copy or record it again."
            ) from None
        if image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
            image = image.transpose(1, 2, 0)
        if (
            image.ndim < 2
            or image.shape[2:] not in ((), (3,))
            or not 0 < min(image.shape) <= max(image.shape) <= MAX_IMAGE_SIDE
        ):
            raise ArmkitError(
                f"{self.where(kind, frame)} has shape {image.shape}, which no image has. {OTHER_WAYS}"
            )
        return image

    def files(self) -> Iterator[Path]:
        return iter(())


class CameraRecording:
    def __init__(
        self,
        episode: Path,
        name: str,
        trajectory: Trajectory,
        *,
        resolution: tuple[int, int] | None,
        depth_scale: float | None,
    ) -> None:
        self._images = (
            _PngFolders(episode, name, len(trajectory))
            if name in camera_folders(episode)
            else _InThePickle(episode, name, trajectory)
        )
        self.stored_shape = self._images.shape
        self.image_shape = self.stored_shape if resolution is None else (resolution[1], resolution[0])
        self._intrinsics, self.extrinsics = trajectory.calibration(name)
        if size := rlbench_size_if_other(self._intrinsics[0], self.stored_shape):
            raise ArmkitError(
                f"{self._images.where('rgb', 0)} is {self._size}, but was calibrated at {size}. "
                "Use the images as they were recorded; rlbench.camera_resolution resizes them correctly."
            )
        self.depth_scale = depth_scale
        self._clip_planes = trajectory.clip_planes(name) if depth_scale is None else None

    def files(self) -> Iterator[Path]:
        return self._images.files()

    def calibration(self, frame: int, shape: tuple[int, int] | None = None) -> Camera:
        intrinsics = resize_intrinsics(self._intrinsics[frame], self.stored_shape, shape or self.image_shape)
        return Camera(intrinsics, self.extrinsics[frame].copy())

    def rgb(self, frame: int) -> NDArray[np.uint8]:
        """(H, W, 3)."""
        image = self._read("rgb", frame)
        if image.dtype != np.uint8:
            raise ArmkitError(
                f"{self._images.where('rgb', frame)} has {8 * image.itemsize} bits a channel. Save colour "
                "with 8."
            )
        return resize_rgb(image if image.ndim == 3 else np.dstack([image] * 3), self.image_shape)

    def depth(self, frame: int, shape: tuple[int, int] | None = None) -> FloatArray:
        """(H, W) in metres, 0 in a hole."""
        image = self._depth_image(frame)
        if not self._knows_unit(image):
            cause = "is a grey image" if image.ndim == 2 else "has no near and far planes stored with it"
            raise ArmkitError(
                f"{self._images.where('depth', frame)} {cause}, so its unit is unknown. "
                "Set rlbench.depth_scale to the counts in a metre: 1000 for millimetres."
            )
        if self.depth_scale is not None or self._clip_planes is None:
            depth = decode_sensor_depth(image, self.depth_scale or 1.0)
        elif image.ndim == 3:
            depth = decode_depth(image, *self._clip_planes[frame])
        else:
            depth, (near, far) = decode_sensor_depth(image, 1.0), self._clip_planes[frame]
            # RLBench's live depth is the share of the way from near to far, unless it was asked for metres.
            depth = np.where(depth > 0, near + depth * (far - near), 0.0) if depth.max() <= 1 else depth
        return resize_depth(depth, shape or self.image_shape)

    def verify(self) -> bool:
        """Read every image, and tell whether the unit of depth is known."""
        known = True
        for frame in range(len(self._intrinsics)):
            self.rgb(frame)
            known &= self._knows_unit(self._depth_image(frame))
        return known

    @property
    def _size(self) -> str:
        return "{1}x{0}".format(*self.stored_shape)

    def _knows_unit(self, image: NDArray[Any]) -> bool:
        is_rlbench_encoding = image.ndim == 3 and self._clip_planes is not None
        return self.depth_scale is not None or image.dtype.kind == "f" or is_rlbench_encoding

    def _depth_image(self, frame: int) -> NDArray[Any]:
        image = self._read("depth", frame)
        if image.ndim == 3 and image.dtype != np.uint8:
            raise ArmkitError(
                f"{self._images.where('depth', frame)} is {8 * image.itemsize}-bit colour. Save depth as "
                "16-bit grey."
            )
        return image

    def _read(self, kind: str, frame: int) -> NDArray[Any]:
        image = self._images.read(kind, frame)
        if image.shape[:2] != self.stored_shape:
            raise ArmkitError(
                f"{self._images.where(kind, frame)} is {image.shape[1]}x{image.shape[0]}, but the camera's "
                f"first colour frame is {self._size}. Colour and depth must share one size and viewpoint."
            )
        return image
