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


class _PngFolder:
    """A camera's colour or depth images, as a file for each frame."""

    def __init__(self, episode: Path, camera: str, kind: str, trajectory: Trajectory) -> None:
        self._folder = image_folder(episode, camera, kind)
        self._pattern = frame_pattern(self._folder, kind)
        for frame in range(len(trajectory)):
            # As text, because making a Path takes longer than the check.
            check_file(f"{self._folder}/{self._pattern.format(frame)}", MAX_IMAGE_BYTES)

    def where(self, frame: int) -> Path:
        return self._folder / self._pattern.format(frame)

    def first_shape(self) -> tuple[int, int]:
        width, height = png_size(self.where(0))
        return height, width

    def read(self, frame: int) -> NDArray[Any]:
        return read_png(self.where(frame))


class _InThePickle:
    """A camera's colour or depth images, as arrays inside the episode's pickle."""

    def __init__(self, episode: Path, camera: str, kind: str, trajectory: Trajectory) -> None:
        self._file, self._key = episode / TRAJECTORY_FILE, f"{camera}_{kind}"
        self._images = trajectory.images(self._key)

    def where(self, frame: int) -> str:
        return f"{self._key} of frame {frame} in {self._file}"

    def first_shape(self) -> tuple[int, int]:
        return self.read(0).shape[:2]

    def read(self, frame: int) -> NDArray[Any]:
        try:
            image = self._images[frame].load().squeeze()
        except (ValueError, OSError) as error:
            raise ArmkitError(f"{self.where(frame)} is damaged ({error}). Copy or record it again.") from None
        if image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
            image = image.transpose(1, 2, 0)
        is_grey_or_colour = image.ndim == 2 or image.shape[2:] == (3,)
        if not (is_grey_or_colour and image.size and max(image.shape) <= MAX_IMAGE_SIDE):
            raise ArmkitError(f"{self.where(frame)} is no image: its shape is {image.shape}. {OTHER_WAYS}")
        return image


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
        storage = _PngFolder if name in camera_folders(episode) else _InThePickle
        self._rgb, self._depth = (storage(episode, name, kind, trajectory) for kind in ("rgb", "depth"))
        self.stored_shape = self._rgb.first_shape()
        self.image_shape = self.stored_shape if resolution is None else (resolution[1], resolution[0])
        self._intrinsics, self.extrinsics = trajectory.calibration(name)
        if size := rlbench_size_if_other(self._intrinsics[0], self.stored_shape):
            raise ArmkitError(
                f"{self._rgb.where(0)} is {self._size}, but was calibrated at {size}. "
                "Use the images as they were recorded; rlbench.camera_resolution resizes them correctly."
            )
        self.depth_scale = depth_scale
        self._clip_planes = trajectory.clip_planes(name) if depth_scale is None else None

    def files(self) -> Iterator[Path]:
        """Each frame's colour file and then its depth file. There are none for images inside the pickle."""
        folders = [images for images in (self._rgb, self._depth) if isinstance(images, _PngFolder)]
        return (folder.where(frame) for frame in range(len(self.extrinsics)) for folder in folders)

    def calibration(self, frame: int, shape: tuple[int, int] | None = None) -> Camera:
        intrinsics = resize_intrinsics(self._intrinsics[frame], self.stored_shape, shape or self.image_shape)
        return Camera(intrinsics, self.extrinsics[frame].copy())

    def rgb(self, frame: int) -> NDArray[np.uint8]:
        """(H, W, 3)."""
        image = self._read(self._rgb, frame)
        if image.dtype != np.uint8:
            bits = 8 * image.itemsize
            raise ArmkitError(f"{self._rgb.where(frame)} has {bits} bits a channel. Save colour with 8.")
        return resize_rgb(image if image.ndim == 3 else np.dstack([image] * 3), self.image_shape)

    def depth(self, frame: int, shape: tuple[int, int] | None = None) -> FloatArray:
        """(H, W) in metres, 0 in a hole."""
        image = self._depth_image(frame)
        if not self._knows_unit(image):
            cause = "is a grey image" if image.ndim == 2 else "has no near and far planes stored with it"
            raise ArmkitError(
                f"{self._depth.where(frame)} {cause}, so its unit is unknown. "
                "Set rlbench.depth_scale to the counts in a metre: 1000 for millimetres."
            )
        if self.depth_scale is not None or self._clip_planes is None:
            depth = decode_sensor_depth(image, self.depth_scale or 1.0)
        elif image.ndim == 3:
            depth = decode_depth(image, *self._clip_planes[frame])
        else:
            depth, (near, far) = decode_sensor_depth(image, 1.0), self._clip_planes[frame]
            # RLBench's live depth runs from 0 at near to 1 at far, unless it was asked for metres.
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
        image = self._read(self._depth, frame)
        if image.ndim == 3 and image.dtype != np.uint8:
            bits = 8 * image.itemsize
            raise ArmkitError(f"{self._depth.where(frame)} is {bits}-bit colour. Save depth as 16-bit grey.")
        return image

    def _read(self, images: _PngFolder | _InThePickle, frame: int) -> NDArray[Any]:
        image = images.read(frame)
        if image.shape[:2] != self.stored_shape:
            raise ArmkitError(
                f"{images.where(frame)} is {image.shape[1]}x{image.shape[0]}, but the camera's "
                f"first colour frame is {self._size}. Colour and depth must share one size and viewpoint."
            )
        return image
