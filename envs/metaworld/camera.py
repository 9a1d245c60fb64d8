"""Meta-World's camera, rendered by casting one ray per pixel, which needs no OpenGL or system package.

Shapes and markers are where Meta-World's own renderer has them. A texture is drawn as its mean colour, and
there are no shadows.
"""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Hits = tuple[NDArray[np.int32], FloatArray]
"""Each pixel's geom and depth: -1 and infinity where there is none."""

POSITION = np.array([0.75, 0.075, 0.7])
_UPRIGHT_OPENCV_AXES = np.diag([-1.0, 1.0, -1.0])
"""From MuJoCo's axes, in which `corner2` hangs upside down."""
_VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
_FIXED, _MOVING = 0, 1
_SKY = (0.5, 0.495, 0.48)
_UNCOLOURED = np.array([0.5, 0.5, 0.5, 1.0], np.float32)
"""The rgba of a geom that names none, which then has its material's."""
_AMBIENT = 0.45
_LIGHTS = np.array([[-1, -1, 1], [1, -1, 1], [0, 1, 1], [0.75, -0.5, 0.7]]) * [[0.17], [0.17], [0.21], [0.2]]


class Camera:
    def __init__(self, model: Any, data: Any, name: str, resolution: tuple[int, int]) -> None:
        self._model, self._data = model, data
        width, height = resolution
        focal = height / (2 * np.tan(np.radians(model.camera(name).fovy[0]) / 2))
        self.intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        self.extrinsics = np.eye(4)
        self.extrinsics[:3, :3] = data.camera(name).xmat.reshape(3, 3) @ _UPRIGHT_OPENCV_AXES
        self.extrinsics[:3, 3] = POSITION
        rows, columns = np.indices((height, width))
        pixels = np.stack([columns, rows, np.ones_like(rows)], axis=-1)
        self._rays = pixels @ (self.extrinsics[:3, :3] @ np.linalg.inv(self.intrinsics)).T
        self._colours = _geom_colours(model)
        # A geom's group decides only whether it is drawn.
        shown, bodies = _VISIBLE_GROUPS[model.geom_group] > 0, model.geom_bodyid
        moves = (model.body_weldid[bodies] > 0) | (model.body_mocapid[bodies] >= 0)
        model.geom_group[shown] = np.where(moves, _MOVING, _FIXED)[shown]
        self._fixed_poses = b""

    def render(self) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """RGB (H, W, 3), and depth (H, W) in metres along the optical axis, 0 in the sky."""
        (geoms, depth), (fixed_geoms, fixed_depth) = self._cast(_MOVING), self._background()
        geoms, depth = np.where(depth < fixed_depth, geoms, fixed_geoms), np.minimum(depth, fixed_depth)
        depth[geoms < 0] = np.nan
        light = _AMBIENT + np.maximum(_normals(self._rays * depth[..., None]) @ _LIGHTS.T, 0).sum(axis=-1)
        rgb = np.where(geoms[..., None] < 0, _SKY, self._colours[geoms] * light[..., None])
        self._draw_sites(rgb, depth)
        return (255 * rgb.clip(0, 1)).astype(np.uint8), np.nan_to_num(depth).astype(np.float32)

    def _background(self) -> Hits:
        """What has no joint moves only at a reset."""
        fixed = self._model.geom_group == _FIXED
        poses = self._data.geom_xpos[fixed].tobytes() + self._data.geom_xmat[fixed].tobytes()
        if poses != self._fixed_poses:
            self._fixed_poses, self._fixed_hits = poses, self._cast(_FIXED)
        return self._fixed_hits

    def _cast(self, group: int) -> Hits:
        geoms, depth = np.empty(self._rays.shape[:2], np.int32), np.empty(self._rays.shape[:2])
        # Distances come in units of each ray's length, and the rays end at depth 1: so they are depths.
        mujoco.mj_multiRay(
            self._model,
            self._data,
            pnt=POSITION,
            vec=self._rays.reshape(-1),
            geomgroup=(np.arange(mujoco.mjNGROUP) == group).astype(np.uint8),
            flg_static=True,
            bodyexclude=-1,
            geomid=geoms.reshape(-1),
            dist=depth.reshape(-1),
            nray=depth.size,
            cutoff=mujoco.mjMAXVAL,
        )
        depth[geoms < 0] = np.inf
        return geoms, depth

    def _draw_sites(self, rgb: FloatArray, depth: FloatArray) -> None:
        """Rays pass through sites, and the goal marker is one."""
        model, data, rays = self._model, self._data, self._rays
        for site in np.flatnonzero(_VISIBLE_GROUPS[model.site_group] & (model.site_rgba[:, 3] > 0)):
            centre, size, (*colour, alpha) = (
                data.site_xpos[site],
                model.site_size[site],
                model.site_rgba[site],
            )
            offset = centre - POSITION
            misses_by_squared = offset @ offset - (rays @ offset) ** 2 / np.einsum("...i,...i", rays, rays)
            for pixel in map(tuple, np.argwhere(misses_by_squared <= size @ size)):
                hit = mujoco.mju_rayGeom(
                    centre, data.site_xmat[site], size, POSITION, rays[pixel], model.site_type[site]
                )
                if hit > 0 and not depth[pixel] < hit:
                    rgb[pixel] += alpha * (np.array(colour) - rgb[pixel])
                    depth[pixel] = hit


def _geom_colours(model: Any) -> FloatArray:
    colours = model.geom_rgba[:, :3].astype(np.float64)
    for geom in np.flatnonzero(model.geom_matid >= 0):
        material = model.geom_matid[geom]
        if (model.geom_rgba[geom] == _UNCOLOURED).all():
            colours[geom] = model.mat_rgba[material, :3]
        if (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
            channels, start = model.tex_nchannel[texture], model.tex_adr[texture]
            end = start + model.tex_height[texture] * model.tex_width[texture] * channels
            colours[geom] *= model.tex_data[start:end].reshape(-1, channels)[::97, :3].mean(axis=0) / 255
    return colours


def _normals(points: FloatArray) -> FloatArray:
    """Towards the camera, from each point's nearer neighbours, so that an edge does not tilt a surface."""
    padded = np.pad(points, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    tangents = []
    for before, after in ((padded[:-2, 1:-1], padded[2:, 1:-1]), (padded[1:-1, :-2], padded[1:-1, 2:])):
        behind, ahead = points - before, after - points
        lengths = (np.nan_to_num(np.linalg.norm(step, axis=-1), nan=np.inf) for step in (behind, ahead))
        tangents.append(np.where(np.less(*lengths)[..., None], behind, ahead))
    normals = np.cross(tangents[0], tangents[1])
    return np.nan_to_num(normals / np.linalg.norm(normals, axis=-1, keepdims=True).clip(min=1e-12))
