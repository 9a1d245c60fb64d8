"""Rendering a MuJoCo scene by casting one ray per pixel, which needs no OpenGL, display or system package.

`cast_rays` finds what each pixel shows. `RayCaster` makes images of any model from that. The embedded
simulator shades its own, in `simulator/cameras.py`.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, pixel_rays

Hits = tuple[NDArray[np.int32], FloatArray]
"""The geom that each ray hits first, and the depth there. A ray that hits nothing has geom -1."""

MUJOCO_VERSION = tuple(map(int, mujoco.__version__.split(".")[:2]))
VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
"""As in MuJoCo's viewer, geoms of group 3 and above collide but are not drawn."""
_FIXED, _MOVING, _HIDDEN = 0, 1, 5
_BOX_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_NEAREST = 1e-6
_SKY = (0.5, 0.495, 0.48)
_UNCOLOURED = np.array([0.5, 0.5, 0.5, 1.0], np.float32)
"""The rgba of a geom that names none, which then has its material's."""
_AMBIENT = 0.45
_LIGHTS = np.array([[-1, -1, 1], [1, -1, 1], [0, 1, 1], [0.75, -0.5, 0.7]]) * [[0.17], [0.17], [0.21], [0.2]]


def cast_rays(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    origin: FloatArray,
    rays: FloatArray,
    groups: NDArray[np.uint8] = VISIBLE_GROUPS,
    normals: FloatArray | None = None,
) -> Hits:
    """`rays` (..., 3) are as from `pixel_rays`. MuJoCo 3.5 and later fill `normals` (..., 3), if given."""
    geoms, depth = np.empty(rays.shape[:-1], np.int32), np.empty(rays.shape[:-1])
    normal = None if normals is None else normals.reshape(-1)
    # Distances come in units of each ray's length, and the rays end at depth 1: so they are depths.
    mujoco.mj_multiRay(
        model,
        data,
        pnt=origin,
        vec=rays.reshape(-1),
        geomgroup=groups,
        flg_static=True,
        bodyexclude=-1,
        geomid=geoms.reshape(-1),
        dist=depth.reshape(-1),
        nray=depth.size,
        cutoff=mujoco.mjMAXVAL,
        **({"normal": normal} if MUJOCO_VERSION >= (3, 5) else {}),
    )
    return geoms, depth


class RayCaster:
    """A fixed camera's view of geoms and sites. A texture is drawn as its mean colour, without shadows.

    It moves the model's visible geoms to groups 0 and 1, which decide nothing but whether they are drawn.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        intrinsics: FloatArray,
        extrinsics: FloatArray,
        resolution: tuple[int, int],
    ) -> None:
        """The calibration is as in an observation, and the resolution is (width, height)."""
        self._model, self._data = model, data
        self._origin = np.array(extrinsics[:3, 3], np.float64)
        self._rays = pixel_rays(resolution[::-1], Camera(intrinsics, extrinsics))
        self._projection = intrinsics @ np.linalg.inv(extrinsics[:3, :3])
        self._colours = _geom_colours(model)
        shown, bodies = VISIBLE_GROUPS[model.geom_group] > 0, model.geom_bodyid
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
        """Geoms with no joint move only at a reset, so their rays are cast again only then."""
        fixed = self._model.geom_group == _FIXED
        poses = self._data.geom_xpos[fixed].tobytes() + self._data.geom_xmat[fixed].tobytes()
        if poses != self._fixed_poses:
            self._fixed_poses, self._fixed_hits = poses, self._cast(_FIXED)
        return self._fixed_hits

    def _cast(self, group: int) -> Hits:
        """One geom at a time, through the pixels that its bounding box covers."""
        model, shape = self._model, self._rays.shape[:2]
        geoms, depth = np.full(shape, -1, np.int32), np.full(shape, np.inf)
        windows = self._windows(np.flatnonzero(model.geom_group == group))
        with _unculled_and_hidden(model):
            for geom, window in windows.items():
                model.geom_group[geom] = _FIXED
                hits, distances = cast_rays(model, self._data, self._origin, self._rays[window])
                model.geom_group[geom] = _HIDDEN
                nearer = (hits >= 0) & (distances < depth[window])
                geoms[window][nearer], depth[window][nearer] = geom, distances[nearer]
        return geoms, depth

    def _windows(self, geoms: NDArray[np.intp]) -> dict[int, tuple[slice, slice]]:
        """The rows and columns in which each geom may show. Those out of view are left out."""
        boxes, size = self._model.geom_aabb[geoms, None], np.array(self._rays.shape[1::-1])
        rotations = self._data.geom_xmat[geoms].reshape(-1, 3, 3)
        corners = (boxes[..., :3] + _BOX_CORNERS * boxes[..., 3:]) @ rotations.transpose(0, 2, 1)
        projected = (corners + self._data.geom_xpos[geoms, None] - self._origin) @ self._projection.T
        scaled, depth = projected[..., :2], projected[..., 2:]
        is_outside = ((scaled < -depth).all(axis=1) | (scaled > size * depth).all(axis=1)).any(axis=1)
        is_outside |= (depth <= 0).all(axis=(1, 2))
        # A box that reaches behind the camera may cover any pixel.
        is_ahead = (depth > _NEAREST).all(axis=1)
        pixels = scaled / depth.clip(min=_NEAREST)
        starts = np.where(is_ahead, np.floor(pixels.min(axis=1)), 0).clip(0, size).astype(int)
        stops = np.where(is_ahead, np.ceil(pixels.max(axis=1)) + 1, size).clip(0, size).astype(int)
        return {
            geom: (slice(start[1], stop[1]), slice(start[0], stop[0]))
            for geom, start, stop, outside in zip(geoms, starts, stops, is_outside, strict=True)
            if not outside and (start < stop).all()
        }

    def _draw_sites(self, rgb: FloatArray, depth: FloatArray) -> None:
        """Rays pass through sites, which are drawn all the same: a goal's marker is usually one."""
        model, data, rays = self._model, self._data, self._rays
        for site in np.flatnonzero(VISIBLE_GROUPS[model.site_group] & (model.site_rgba[:, 3] > 0)):
            centre, size = data.site_xpos[site], model.site_size[site]
            *colour, alpha = model.site_rgba[site]
            offset = centre - self._origin
            misses_by_squared = offset @ offset - (rays @ offset) ** 2 / np.einsum("...i,...i", rays, rays)
            for pixel in map(tuple, np.argwhere(misses_by_squared <= size @ size)):
                hit = mujoco.mju_rayGeom(
                    centre, data.site_xmat[site], size, self._origin, rays[pixel], model.site_type[site]
                )
                if hit > 0 and not depth[pixel] < hit:
                    rgb[pixel] += alpha * (np.array(colour) - rgb[pixel])
                    depth[pixel] = hit


@contextmanager
def _unculled_and_hidden(model: mujoco.MjModel) -> Iterator[None]:
    """Hide every geom, and stop `mj_multiRay` from culling by the bodies' bounding volumes.

    In MuJoCo 3.3 that culling drops rays that do hit, and so leaves out parts of a hand or a table.
    """
    groups, volumes = model.geom_group.copy(), model.body_bvhadr.copy()
    model.geom_group[:], model.body_bvhadr[:] = _HIDDEN, -1
    try:
        yield
    finally:
        model.geom_group[:], model.body_bvhadr[:] = groups, volumes


def _geom_colours(model: mujoco.MjModel) -> FloatArray:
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
