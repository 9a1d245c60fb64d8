"""RLBench's five cameras: where they are and what they take in."""

from dataclasses import dataclass

import numpy as np

from armkit.helpers.camera import Camera, FloatArray

NEAR = 0.01
Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Mount:
    position: Vector
    rotation: tuple[Vector, Vector, Vector]
    """By rows, camera to parent."""
    field_of_view: float
    """Degrees across the image's longer side."""
    far: float
    on_tool: bool = False
    """Whether the parent is the tool, not the world."""

    def camera(self, resolution: tuple[int, int]) -> Camera:
        """The calibration at (width, height) in the parent's frame, with RLBench's negative focal lengths."""
        width, height = resolution
        focal = -max(resolution) / (2 * np.tan(np.radians(self.field_of_view) / 2))
        intrinsics = np.array([[focal, 0.0, width / 2], [0.0, focal, height / 2], [0.0, 0.0, 1.0]])
        # The rows are given to four places; this is the nearest true rotation.
        left, _, right = np.linalg.svd(np.array(self.rotation))
        return Camera(intrinsics, rigid_transform(left @ right, np.array(self.position)))


def rigid_transform(rotation: FloatArray, position: FloatArray) -> FloatArray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = rotation, position
    return transform


MOUNTS = {
    "front": Mount((1.35, 0, 1.58), ((0, -0.4226, -0.9063), (-1, 0, 0), (0, 0.9063, -0.4226)), 40, 4.5),
    "left_shoulder": Mount(
        (-0.175, 0.2, 1.98),
        ((0.1736, 0.8925, 0.4162), (0.9848, -0.1574, -0.0734), (0, 0.4226, -0.9063)),
        40,
        3.2,
    ),
    "right_shoulder": Mount(
        (-0.175, -0.2, 1.98),
        ((-0.1736, 0.8925, 0.4162), (0.9848, 0.1574, 0.0734), (0, 0.4226, -0.9063)),
        40,
        3.2,
    ),
    "overhead": Mount((-0.175, 0, 2.43), ((0, 0.9063, 0.4226), (1, 0, 0), (0, 0.4226, -0.9063)), 40, 3.3),
    "wrist": Mount(
        (-0.05, 0.002, -0.0921), ((0, -0.9962, 0.0872), (1, 0, 0), (0, 0.0872, 0.9962)), 60, 3.5, on_tool=True
    ),
}
CAMERAS = tuple(MOUNTS)
