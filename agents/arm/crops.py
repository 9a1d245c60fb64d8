"""What the actor and critics see around the pixel that the attention chose."""

from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.zoom import (
    CORE,
    TABLE_THINNING,
    dither,
    overview,
    point_at,
    squared_distance,
    windows,
    zoom,
)
from armkit.agents.common.noise import Noise
from armkit.agents.common.scene import foreground_mask
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec


def crop(view: View, pixel: Tensor, config: ArmConfig, spec: AgentSpec, noise: Noise | None = None) -> View:
    """The kind of crop that the pose network takes, around each (row, column) of the view's `overview`."""
    if config.zooms:
        whole = overview(view, config, spec)
        centre = point_at(whole, pixel)
        return zoom(windows(view, centre, spec), whole, centre, config.crop_points, spec, noise)
    if config.pose_network == "object":
        return points_around(view, pixel, view.inside(spec.scene_bounds)[:, -1], config.crop_points, noise)
    return window_at(view, pixel, config)


def window_at(view: View, pixel: Tensor, config: ArmConfig) -> View:
    """What `conv` and `point` networks see: a rectangle of the image."""
    spans = view.around(pixel, config.crop_shape)
    if config.published_crop:
        wholes = view.rgb.shape[2:]
        spans = [
            (span * (whole - 1) / whole).round().long() for span, whole in zip(spans, wholes, strict=True)
        ]
    return view.take(*spans)


def points_around(view: View, pixel: Tensor, seen: Tensor, count: int, noise: Noise | None) -> View:
    """What `object` networks see: `count` of the `seen` pixels as one row, with the given one first.

    They thin out with their distance in space, and on the table. So they show the object in detail and its
    surroundings roughly, whatever the cameras' number, places and resolution.
    """
    cloud = view.cloud[:, -3:].flatten(2)
    centre = pixel[:, :1] * view.rgb.shape[3] + pixel[:, 1:]
    rank = squared_distance(cloud, point_at(view, pixel)).add_(CORE**2)
    thinning = foreground_mask(view.heights[:, -1].flatten(1)).mul_(-TABLE_THINNING).add_(1 + TABLE_THINNING)
    rank = rank.mul_(thinning).mul_(dither(rank, noise.fraction(1) if noise else None))
    rank = rank.div_(seen.flatten(1)).scatter_(1, centre, -1.0)
    return view.at(rank.topk(min(count, rank.shape[1]), largest=False).indices[:, None])
