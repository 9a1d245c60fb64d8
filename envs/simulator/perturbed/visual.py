"""The perturbations of what the cameras see: light, surfaces, depth noise, camera pose and clutter."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from armkit.envs.simulator.cameras import LIGHTS, Mount, Renderer
from armkit.envs.simulator.scene import TABLE_HEIGHT
from armkit.envs.simulator.world import World
from armkit.helpers.camera import Camera, FloatArray

_GAIN, _TINT = (0.5, 1.3), 0.15
_DEPTH_NOISE, _HOLES = 0.005, 0.05
_EDGE, _EDGES_LOST = 0.03, 0.4
"""The second difference of depth, in metres, that marks an edge; and the share of edge pixels lost."""
_TURN_DEGREES, _CALIBRATION_ERROR = (10.0, 20.0), 0.005
_WORKSPACE_CENTRE = np.array([0.25, 0.0, 0.0])
_CONTRAST = 0.25
"""The least distance in RGB from a surface's colour to an object's, which would otherwise vanish."""
_OTHER_HUE = np.radians(30)
"""The least angle in RGB from clutter's colour to an object's, so that dark red counts as red."""
_CLUTTER_LOW, _CLUTTER_HIGH = (0.05, -0.3), (0.45, 0.3)
_CLUTTER_RADIUS, _CLEARANCE = 0.05, 0.05
_DRAWS = 200
_SHAPES = {
    "egg": ['type="ellipsoid" size="0.045 0.028 0.025" pos="0 0 0.025"'],
    "dumbbell": [
        'type="capsule" size="0.009" fromto="-0.03 0 0.02 0.03 0 0.02"',
        *(f'size="0.02" pos="{x} 0 0.02"' for x in (-0.03, 0.03)),
    ],
    "cross": [f'type="box" size="{size} 0.018" pos="0 0 0.018"' for size in ("0.045 0.012", "0.012 0.045")],
    "steps": [f'type="cylinder" size="{0.045 - z * 0.6} 0.01" pos="0 0 {z}"' for z in (0.01, 0.03, 0.05)],
}
CLUTTER = "".join(
    f'<body name="clutter/{name}" mocap="true" pos="0 0 -1">{"".join(f"<geom {g}/>" for g in geoms)}</body>'
    for name, geoms in _SHAPES.items()
)
"""The MJCF of the clutter objects, which stay under the floor until they are placed."""


def object_geoms(world: World) -> NDArray[np.intp]:
    """The geoms of the task's own bodies."""
    model = world.model
    others = [0, model.body("base").id, *(model.body(f"clutter/{name}").id for name in _SHAPES)]
    return np.flatnonzero(~np.isin(model.body_rootid[model.geom_bodyid], others))


@dataclass(frozen=True)
class Surface:
    """Plain, striped or chequered."""

    colours: FloatArray
    """(2, 3)."""
    waves: FloatArray
    """(3, 0 to 2): the direction of each set of stripes, over their width."""

    def at(self, points: FloatArray) -> FloatArray:
        return self.colours[np.floor(points @ self.waves).sum(1).astype(np.intp) % 2]


class PerturbedRenderer(Renderer):
    """It renders the unperturbed view until one of its methods perturbs it."""

    def __init__(self, world: World, mount: Mount, resolution: tuple[int, int]) -> None:
        super().__init__(world, mount, resolution)
        self._gain = np.ones(3, np.float32)
        self._surfaces: list[tuple[NDArray[np.intp], Surface]] = []
        self._calibration_error = np.zeros(3)
        self._depth_rng: np.random.Generator | None = None
        self._unmoved = self._mounted, self._rays
        self.geoms = np.empty(0, np.int32)
        """What each pixel of the last image shows."""

    def relight(self, rng: np.random.Generator) -> None:
        self._gain = (rng.uniform(*_GAIN) * rng.uniform(1 - _TINT, 1 + _TINT, 3)).astype(np.float32)
        turn = Rotation.from_euler("yz", [rng.uniform(-20, 20), rng.uniform(30, 330)], degrees=True)
        self._lights = turn.apply(LIGHTS).astype(np.float32)

    def retexture(self, rng: np.random.Generator) -> None:
        """One surface for the table, and one for the rest of the room."""
        model = self._world.model
        taken = model.geom_rgba[object_geoms(self._world), :3]
        room = np.setdiff1d(np.flatnonzero(model.geom_bodyid == 0), self._table)
        self._surfaces = []
        for geoms in (np.array([self._table]), room):
            colours = rng.uniform(0.05, 0.95, (2, _DRAWS, 3))
            contrast = np.linalg.norm(colours[:, :, None] - taken, axis=3).min(2, initial=_CONTRAST)
            waves = Rotation.from_euler("z", rng.uniform(0, np.pi)).as_matrix()[:, : rng.integers(3)]
            waves[2] = 0.5  # So that stripes cross the walls too.
            surface = Surface(colours[(0, 1), contrast.argmax(1)], waves / rng.uniform(0.04, 0.15))
            self._surfaces.append((geoms, surface))

    def add_depth_noise(self, rng: np.random.Generator) -> None:
        self._depth_rng = rng

    def move(self, rng: np.random.Generator, own: np.random.Generator) -> None:
        """`rng` turns all fixed cameras alike, and `own` draws this camera's calibration error."""
        error = own.normal(size=3)
        self._calibration_error = _CALIBRATION_ERROR * error / np.linalg.norm(error)
        if not self._mount.on_tool:
            degrees = rng.choice([-1, 1]) * rng.uniform(*_TURN_DEGREES)
            turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
            mounted, rays = self._unmoved
            extrinsics = mounted.extrinsics.copy()
            extrinsics[:3] = turn @ extrinsics[:3]
            extrinsics[:3, 3] += _WORKSPACE_CENTRE - turn @ _WORKSPACE_CENTRE
            self._mounted, self._rays = replace(mounted, extrinsics=extrinsics), rays @ turn.T

    def render(self) -> tuple[NDArray[np.uint8], FloatArray, Camera]:
        rgb, depth, camera = super().render()
        camera.extrinsics[:3, 3] += self._calibration_error
        if rng := self._depth_rng:
            padded = np.pad(depth, 1, mode="reflect", reflect_type="odd")
            bend = np.maximum(abs(np.diff(padded[1:-1], 2, axis=1)), abs(np.diff(padded[:, 1:-1], 2, axis=0)))
            lost = rng.random(depth.shape) < np.where(bend > _EDGE, _EDGES_LOST, _HOLES)
            depth = np.where(lost, 0.0, depth + rng.normal(0, _DEPTH_NOISE, depth.shape))
        return rgb, depth, camera

    def _colours(self, geoms: NDArray[np.int32], points: FloatArray) -> NDArray[np.float32]:
        self.geoms, colours = geoms.reshape(self._shape), super()._colours(geoms, points)
        for covered, surface in self._surfaces:
            shown = np.isin(geoms, covered)
            colours[shown] = 255 * surface.at(points[shown])
        return colours * self._gain


def add_clutter(world: World, route: FloatArray, rng: np.random.Generator) -> None:
    """Put two things on the table, clear of the task's objects and of the expert's positions (n, 3)."""
    model, geoms = world.model, object_geoms(world)
    places = np.vstack([world.data.geom_xpos[geoms], route])[:, :2]
    radii = np.hstack([model.geom_rbound[geoms], np.full(len(route), _CLEARANCE)])
    own = _directions(world.original_colours[geoms, :3])
    for name in rng.choice(list(_SHAPES), 2, replace=False):
        spots = rng.uniform(_CLUTTER_LOW, _CLUTTER_HIGH, (_DRAWS, 2))
        gaps = np.linalg.norm(spots[:, None] - places, axis=2) - radii - _CLUTTER_RADIUS
        spot = spots[gaps.min(1, initial=_CLEARANCE).argmax()]
        places, radii = np.vstack([places, spot]), np.append(radii, _CLUTTER_RADIUS)
        colours = rng.uniform(0.05, 0.95, (_DRAWS, 3))
        angles = np.arccos((_directions(colours) @ own.T).clip(max=1))
        body, colour = model.body(f"clutter/{name}"), colours[angles.min(1, initial=_OTHER_HUE).argmax()]
        model.geom_rgba[model.geom_bodyid == body.id, :3] = colour
        world.place(body.name, (*spot, TABLE_HEIGHT), yaw=rng.uniform(0, np.pi))


def _directions(colours: FloatArray) -> FloatArray:
    return colours / np.linalg.norm(colours, axis=1, keepdims=True).clip(min=1e-6)
