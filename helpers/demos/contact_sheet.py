"""A picture of demos: their keypoints, pixel targets and the gripper's path, drawn into their images."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, pixel_target, project, to_camera_frame
from armkit.helpers.demos.images import encode_png
from armkit.helpers.demos.reading import Demo
from armkit.helpers.drawing import INK, join_images, sheet_of, text_line
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically, writing
from armkit.helpers.spaces import Action
from armkit.helpers.threads import in_order

Image = NDArray[np.uint8]
_MOST_ROWS = 40
_TILE_WIDTH = 256
_TALLEST_TILE = 384
_MOST_KEYPOINTS = 11
_GAP = 8
_IN_VIEW, _OUT_OF_VIEW, _PATH = (0, 255, 255), (255, 60, 60), (255, 220, 0)


def check_sheet_name(out_png: Path) -> None:
    if out_png.suffix.lower() != ".png":
        raise ArmkitError(f"The contact sheet is a PNG, so its name must end in .png: {out_png}")


def draw_contact_sheet(demos: Iterable[tuple[Demo, list[int]]], out_png: Path, *, total: int) -> None:
    """A row for each camera of the first demos, each with its keypoints. `total` counts the others too."""
    check_sheet_name(out_png)
    rows: list[Image] = []
    shown = 0
    for demo, keypoints in demos:
        rows += [_row(demo, keypoints, camera) for camera in demo.cameras]
        shown += 1
        if len(rows) >= _MOST_ROWS:
            break
    legend = (
        f"{shown} of {total} episodes. Yellow: the gripper's path, with a dot where it is now. "
        "Ring: the next keypoint. Red cross: it is out of view."
    )
    sheet = sheet_of([text_line(legend), *rows], _GAP)
    with writing(out_png):
        out_png.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out_png, encode_png(sheet))


def _row(demo: Demo, keypoints: list[int], camera: str) -> Image:
    shown = keypoints[:_MOST_KEYPOINTS]
    steps = zip([0, *shown], [*shown, None], strict=True)
    tiles = list(in_order(partial(_tile, demo, camera, frame, target) for frame, target in steps))
    title = f"{demo.task}, variation {demo.variation}, {demo.path.name}, {camera}"
    if shown != keypoints:
        title += f" (first {len(shown)} of {len(keypoints)} keypoints)"
    return join_images([text_line(title), join_images(tiles, axis=1, gap=_GAP)], axis=0)


def _tile(demo: Demo, camera: str, frame: int, target: int | None) -> Image:
    rgb = np.ascontiguousarray(demo.recordings[camera].rgb(frame))
    height, width = rgb.shape[:2]
    scale = min(_TILE_WIDTH / width, _TALLEST_TILE / height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    tile = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT if scale >= 1 else cv2.INTER_AREA)
    _draw_path(tile, demo.positions, frame, demo.calibration(camera, frame), scale)
    caption = f"frame {frame}"
    if target is not None:
        action = Action.of(demo.action(target))
        pixel, in_view = pixel_target(action.position, demo.calibration(camera, frame), (height, width))
        row, column = ((pixel + 0.5) * scale).astype(int).tolist()
        for colour, thickness in ((INK, 4), (_IN_VIEW if in_view else _OUT_OF_VIEW, 2)):
            if in_view:
                cv2.circle(tile, (column, row), 8, colour, thickness, cv2.LINE_AA)
            else:
                cv2.drawMarker(
                    tile, (column, row), colour, cv2.MARKER_TILTED_CROSS, 24, thickness, cv2.LINE_AA
                )
        caption += f", next {target}: gripper {'open' if action.opens else 'closed'}"
    return join_images([np.asarray(tile, np.uint8), text_line(caption)], axis=0)


def _draw_path(
    tile: cv2.typing.MatLike, positions: FloatArray, now: int, camera: Camera, scale: float
) -> None:
    ahead = to_camera_frame(positions, camera)[:, 2] > 0.01
    points = np.zeros((len(positions), 2), np.int32)
    points[ahead] = ((project(positions[ahead], camera)[:, ::-1] + 0.5) * scale).clip(-(2**15), 2**15)
    steps = list(np.stack([points[:-1], points[1:]], axis=1)[ahead[:-1] & ahead[1:]])
    for colour, thickness, radius in ((INK, 2, 4), (_PATH, 1, 3)):
        cv2.polylines(tile, steps, False, colour, thickness, cv2.LINE_AA)
        if ahead[now]:
            cv2.circle(tile, points[now].tolist(), radius, colour, cv2.FILLED, cv2.LINE_AA)
