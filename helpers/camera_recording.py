"""One camera's frames of an episode: checked when it is opened, decoded one at a time."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.demo_layout import frame_pattern
from armkit.helpers.depth_encoding import decode_depth, decode_sensor_depth
from armkit.helpers.errors import ArmkitError
from armkit.helpers.limited_read import check_file
from armkit.helpers.png import MAX_IMAGE_BYTES, png_size, read_png
from armkit.helpers.resizing import resize_depth, resize_intrinsics, resize_rgb
from armkit.helpers.trajectory import Trajectory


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
        self._folders = {kind: episode / f"{name}_{kind}" for kind in ("rgb", "depth")}
        self._patterns = {kind: frame_pattern(folder, kind) for kind, folder in self._folders.items()}
        for kind, folder in self._folders.items():
            for frame in range(len(trajectory)):
                # As text, because making a Path takes longer than the check.
                check_file(f"{folder}/{self._patterns[kind].format(frame)}", MAX_IMAGE_BYTES)
        width, height = png_size(self._path("rgb", 0))
        self._stored_shape = height, width
        self.image_shape = self._stored_shape if resolution is None else (resolution[1], resolution[0])
        self._intrinsics, self._extrinsics = trajectory.calibration(name)
        self._check_calibrated_size()
        self._depth_scale = depth_scale
        self._clip_planes = trajectory.clip_planes(name) if depth_scale is None else None

    def calibration(self, frame: int) -> Camera:
        intrinsics = resize_intrinsics(self._intrinsics[frame], self._stored_shape, self.image_shape)
        return Camera(intrinsics, self._extrinsics[frame].copy())

    def rgb(self, frame: int) -> NDArray[np.uint8]:
        """(H, W, 3)."""
        image = self._read("rgb", frame)
        if image.dtype != np.uint8:
            raise ArmkitError(f"{self._path('rgb', frame)} has 16 bits a channel. Save colour with 8.")
        return resize_rgb(image if image.ndim == 3 else np.dstack([image] * 3), self.image_shape)

    def depth(self, frame: int) -> FloatArray:
        """(H, W) in metres, 0 in a hole."""
        image = self._depth_image(frame)
        if self._depth_scale is not None:
            depth = decode_sensor_depth(image, self._depth_scale)
        elif image.ndim == 3 and self._clip_planes is not None:
            depth = decode_depth(image, *self._clip_planes[frame])
        else:
            cause = "is a grey image" if image.ndim == 2 else "has no near and far planes stored with it"
            raise ArmkitError(
                f"{self._path('depth', frame)} {cause}, so its unit is unknown. "
                "Set rlbench.depth_scale to the counts in a metre: 1000 for millimetres."
            )
        return resize_depth(depth, self.image_shape)

    def verify(self) -> bool:
        """Read every image, and tell whether depth is in RLBench's encoding, whose unit is known."""
        encoded = True
        for frame in range(len(self._intrinsics)):
            self.rgb(frame)
            encoded &= self._depth_image(frame).ndim == 3
        return encoded and self._clip_planes is not None

    def _depth_image(self, frame: int) -> NDArray[Any]:
        image = self._read("depth", frame)
        if image.ndim == 3 and image.dtype != np.uint8:
            raise ArmkitError(f"{self._path('depth', frame)} is 16-bit colour. Save depth as 16-bit grey.")
        return image

    def _path(self, kind: str, frame: int) -> Path:
        return self._folders[kind] / self._patterns[kind].format(frame)

    def _read(self, kind: str, frame: int) -> NDArray[Any]:
        image = read_png(self._path(kind, frame))
        if image.shape[:2] != self._stored_shape:
            height, width = self._stored_shape
            raise ArmkitError(
                f"{self._path(kind, frame)} is {image.shape[1]}x{image.shape[0]}, but the camera's first "
                f"colour frame is {width}x{height}. Colour and depth must share one size and viewpoint."
            )
        return image

    def _check_calibrated_size(self) -> None:
        """RLBench, known by its negative focal lengths, puts the principal point at the image's centre."""
        (fx, _, cx), (_, fy, cy), _ = self._intrinsics[0]
        height, width = self._stored_shape
        # Its two focal lengths are computed apart, and so may differ by rounding.
        if fx < 0 and np.allclose([fx, cx * height], [fy, cy * width]) and abs(cx - width / 2) > 0.5:
            raise ArmkitError(
                f"{self._path('rgb', 0)} is {width}x{height}, but was calibrated at {2 * cx:g}x{2 * cy:g}. "
                "Use the images as they were recorded; rlbench.camera_resolution resizes them correctly."
            )
