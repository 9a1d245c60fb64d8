"""A picture of what demos teach: each frame that the agent acts from, with the pixel to choose."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.atomic import write_atomically
from armkit.helpers.demo import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.pixel_targets import pixel_target
from armkit.helpers.png import encode_png

Image = NDArray[np.uint8]

_TILE_WIDTH = 256
_TALLEST_TILE = 384
_MOST_KEYPOINTS = 11
_LINE_HEIGHT = 22
_GAP = 8
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_IN_VIEW, _OUT_OF_VIEW = (0, 255, 255), (255, 60, 60)


def draw_contact_sheet(demos: Sequence[tuple[Demo, list[int]]], out_png: Path, *, total: int) -> None:
    """Write a PNG of demos with their keypoints. `total` counts those that are not shown too."""
    if out_png.suffix.lower() != ".png":
        raise ArmkitError(f"The contact sheet is a PNG, so its name must end in .png: {out_png}")
    rows = [_row(demo, keypoints, camera) for demo, keypoints in demos for camera in demo.cameras]
    legend = f"{len(demos)} of {total} episodes. Ring: the next keypoint. Red cross: it is out of view."
    sheet = _join([_text(legend), *rows], axis=0, gap=_GAP)
    sheet = np.pad(sheet, ((_GAP, 0), (_GAP, 0), (0, 0)), constant_values=255)
    try:
        out_png.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out_png, encode_png(sheet))
    except OSError as error:
        raise ArmkitError(f"Cannot write {out_png}: {error.strerror}.") from None


def _row(demo: Demo, keypoints: list[int], camera: str) -> Image:
    shown = keypoints[:_MOST_KEYPOINTS]
    tiles = [
        _tile(demo, camera, frame, target) for frame, target in zip([0, *shown], [*shown, None], strict=True)
    ]
    title = f"{demo.task}, variation {demo.variation}, {demo.path.name}, {camera}"
    if shown != keypoints:
        title += f" (first {len(shown)} of {len(keypoints)} keypoints)"
    return _join([_text(title), _join(tiles, axis=1, gap=_GAP)], axis=0)


def _tile(demo: Demo, camera: str, frame: int, target: int | None) -> Image:
    rgb = np.ascontiguousarray(demo._recordings[camera].rgb(frame))
    height, width = rgb.shape[:2]
    scale = min(_TILE_WIDTH / width, _TALLEST_TILE / height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    tile = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT if scale >= 1 else cv2.INTER_AREA)
    caption = f"frame {frame}"
    if target is not None:
        action = demo.action(target)
        pixel, in_view = pixel_target(action[:3], demo.calibration(camera, frame), (height, width))
        row, column = ((pixel + 0.5) * scale).astype(int).tolist()
        for colour, thickness in ((_INK, 4), (_IN_VIEW if in_view else _OUT_OF_VIEW, 2)):
            if in_view:
                cv2.circle(tile, (column, row), 8, colour, thickness, cv2.LINE_AA)
            else:
                cv2.drawMarker(
                    tile, (column, row), colour, cv2.MARKER_TILTED_CROSS, 24, thickness, cv2.LINE_AA
                )
        caption += f", next {target}: gripper {'open' if action[-1] else 'closed'}"
    return _join([np.asarray(tile, np.uint8), _text(caption)], axis=0)


def _text(text: str) -> Image:
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.42
    (width, _), _ = cv2.getTextSize(text, font, scale, 1)
    line = np.full((_LINE_HEIGHT, width + 2, 3), _PAPER, np.uint8)
    cv2.putText(line, text, (0, _LINE_HEIGHT - 7), font, scale, _INK, 1, cv2.LINE_AA)
    return line


def _join(images: Sequence[Image], *, axis: int, gap: int = 0) -> Image:
    """One under another (axis 0) or side by side (axis 1), each followed by a gap."""
    across = max(image.shape[1 - axis] for image in images)
    padded = []
    for image in images:
        margins = [(0, 0)] * 3
        margins[axis], margins[1 - axis] = (0, gap), (0, across - image.shape[1 - axis])
        padded.append(np.pad(image, margins, constant_values=255))
    return np.concatenate(padded, axis)
