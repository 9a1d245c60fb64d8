"""Several cameras as one cloud."""

from collections.abc import Iterator

import torch
from torch import Tensor

from armkit.agents.protocol import Batch
from armkit.agents.view import View
from armkit.helpers.observation import ObservationSpec

_MOVING_CAMERA = "wrist"
"""It comes so close that a cube can fill its image, so it is never cropped."""


def joint_view(batch: Batch, spec: ObservationSpec, suffix: str = "") -> View:
    views = [View.of(batch, camera, suffix) for camera in spec.cameras]
    rgb, cloud, valid = map(_joined, zip(*((v.rgb, v.cloud, v.valid) for v in views), strict=True))
    return View(rgb, cloud, valid, views[0].low_dim)


def points_near(
    view: View, centre: Tensor, crop: int | None, spec: ObservationSpec
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each frame of history, all cameras' points (B, 3, N), colours (B, 3, N) and validity (B, N).

    With a `crop`, each fixed camera gives only a square around the pixel that shows what is nearest `centre`.
    """
    images = (image.chunk(len(spec.cameras), 1) for image in (view.rgb, view.cloud, view.valid))
    views = [View(rgb, cloud, valid, view.low_dim) for rgb, cloud, valid in zip(*images, strict=True)]
    if crop and crop < max(spec.image_shape):
        pairs = zip(spec.cameras, views, strict=True)
        views = [each if name == _MOVING_CAMERA else _crop(each, centre, crop) for name, each in pairs]
    cloud, rgb, valid = (
        _joined(tuple(image.flatten(2) for image in images), axis=2)
        for images in zip(*((v.cloud, v.rgb, v.valid) for v in views), strict=True)
    )
    return zip(cloud.split(3, 1), rgb.split(3, 1), valid.unbind(1), strict=True)


def _crop(view: View, centre: Tensor, size: int) -> View:
    height, width = view.rgb.shape[2:]
    distance = (view.cloud[:, -3:] - centre[:, :, None, None]).square().sum(1)
    nearest = distance.where(view.valid[:, -1], torch.inf).flatten(1).argmin(1)
    pixel = torch.stack([nearest // width, nearest % width], 1)
    return view.take(*view.around(pixel, (min(size, height), min(size, width))))


def _joined(tensors: tuple[Tensor, ...], axis: int = 1) -> Tensor:
    """`torch.cat`, which would copy even a single camera's images."""
    return torch.cat(tensors, axis) if len(tensors) > 1 else tensors[0]
