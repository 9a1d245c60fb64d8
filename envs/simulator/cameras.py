"""RLBench's five cameras, and the lighting and wooden table of the embedded simulator's images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from armkit.envs.ray_casting import cast_rays
from armkit.envs.simulator.world import World
from armkit.helpers.camera import Camera, FloatArray, pixel_rays

NEAR = 0.01
Vector = tuple[float, float, float]
_AMBIENT = 0.42
LIGHTS = np.array([[0.48, -0.36, 0.80], [0.60, 0.80, 0.0]], np.float32)
_LIGHT_STRENGTHS = np.array([0.58, 0.16], np.float32)
_PLANK_WIDTH = 0.11
_PLANK_TONES = np.array([1.0, 0.95, 1.02, 0.97, 1.03, 0.96, 1.01, 0.94, 1.0, 0.97], np.float32)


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


class Renderer:
    """One camera's view of a world."""

    def __init__(self, world: World, mount: Mount, resolution: tuple[int, int]) -> None:
        self._world = world
        self._mount = mount
        self._shape = resolution[1], resolution[0]
        self._mounted = mount.camera(resolution)
        self._rays = np.ascontiguousarray(pixel_rays(self._shape, self._mounted).reshape(-1, 3))
        self._table = world.model.geom("table").id
        self._lights = LIGHTS

    def render(self) -> tuple[NDArray[np.uint8], FloatArray, Camera]:
        """RGB (H, W, 3), depth (H, W) in metres along the optical axis, and the calibration."""
        world, rays, extrinsics = self._world, self._rays, self._mounted.extrinsics.copy()
        if self._mount.on_tool:
            tool = rigid_transform(world.rotation("tool"), world.position("tool"))
            rays, extrinsics = rays @ tool[:3, :3].T, tool @ extrinsics
        origin = extrinsics[:3, 3].copy()
        normals = np.empty(rays.shape)
        geoms, depth = cast_rays(world.model, world.data, origin, rays, normals=normals)
        rgb = self._shade(geoms, normals, origin + rays * depth[:, None])
        depth = np.clip(depth, NEAR, self._mount.far)
        camera = Camera(self._mounted.intrinsics.copy(), extrinsics)
        return rgb.reshape(*self._shape, 3), depth.reshape(self._shape), camera

    def _shade(self, geoms: NDArray[np.int32], normals: FloatArray, points: FloatArray) -> NDArray[np.uint8]:
        light = _AMBIENT + np.maximum(normals.astype(np.float32) @ self._lights.T, 0.0) @ _LIGHT_STRENGTHS
        # The offset keeps the seams off y = 0, where rounding would speckle the front camera's middle column.
        planks = (points[:, 1] / _PLANK_WIDTH + 5.5).astype(np.intp)
        light *= np.where(geoms == self._table, _PLANK_TONES.take(planks, mode="wrap"), np.float32(1.0))
        return np.minimum(self._colours(geoms, points) * light[:, None], 255).astype(np.uint8)

    def _colours(self, geoms: NDArray[np.int32], points: FloatArray) -> NDArray[np.float32]:
        return (255 * self._world.model.geom_rgba[:, :3]).take(geoms, axis=0)
