"""Checking demos before anything is trained on them: `armkit demos inspect`, and the test of units."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray, pixel_target
from armkit.helpers.console import text_table
from armkit.helpers.demos.images import encode_png
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.layout import find_episodes
from armkit.helpers.demos.reading import Demo, open_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically

_FORMAT_VERSION = 1
_SHEET_ROWS = 40
_LEAST_SHARE_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""
Image = NDArray[np.uint8]
_TILE_WIDTH = 256
_TALLEST_TILE = 384
_MOST_KEYPOINTS = 11
_LINE_HEIGHT = 22
_GAP = 8
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_IN_VIEW, _OUT_OF_VIEW = (0, 255, 255), (255, 60, 60)


def inspect_demos(path: Path | str) -> dict[str, Any]:
    """Decode every frame under `path` and describe each episode. The error names all that are broken."""
    found = find_episodes(path)
    episodes, faults = [], []
    for episode in found:
        try:
            demo = open_demo(episode)
            episodes.append(_describe(demo, keypoint_discovery(demo)))
        except ArmkitError as error:
            faults.append(str(error))
    if faults:
        heading = [f"{len(faults)} of {len(found)} episodes cannot be used:"] if len(found) > 1 else []
        raise ArmkitError("\n  ".join(heading + list(dict.fromkeys(faults))))
    return {"format_version": _FORMAT_VERSION, "episodes": episodes}


def format_table(document: dict[str, Any]) -> str:
    """The result of `inspect_demos` as text, one line for each camera of each episode."""
    header = ["task", "variation", "episode", "frames", "keypoints", "camera", "size", "pixels (row, column)"]
    rows = []
    unseen = total = 0
    for episode in document["episodes"]:
        name, keypoints = Path(episode["path"]).name, " ".join(map(str, episode["keypoints"]))
        lead = [episode["task"], str(episode["variation"]), name, str(episode["frames"]), keypoints]
        for camera, pixels in episode["pixels"].items():
            shown = " ".join("-" if pixel is None else "({}, {})".format(*pixel) for pixel in pixels)
            rows.append([*lead, camera, "{}x{}".format(*episode["resolutions"][camera]), shown])
            lead = [""] * len(lead)
            unseen, total = unseen + pixels.count(None), total + len(pixels)
    count = len(document["episodes"])
    summary = f"{count} episode{'s' * (count != 1)}, every frame readable."
    if unseen:
        summary += f" Out of view (-): {unseen} of {total} pixel targets."
    if any(episode["needs_depth_scale"] for episode in document["episodes"]):
        summary += (
            "\nThe unit of depth is not stored. To train, set rlbench.depth_scale: 1000 for millimetres."
        )
    return f"{text_table(header, rows)}\n\n{summary}"


def _describe(demo: Demo, keypoints: list[int]) -> dict[str, Any]:
    unit_known = [recording.verify() for recording in demo._recordings.values()]
    pixels: dict[str, list[list[int] | None]] = {camera: [] for camera in demo.cameras}
    # A keypoint is chosen from the frame of the keypoint before it, where a wrist camera stood elsewhere.
    for start, keypoint in zip([0, *keypoints], keypoints, strict=False):
        for camera, recording in demo._recordings.items():
            position = demo.action(keypoint)[:3]
            pixel, in_view = pixel_target(position, recording.calibration(start), recording.image_shape)
            pixels[camera].append(pixel.tolist() if in_view else None)
    return {
        "path": str(demo.path),
        "task": demo.task,
        "variation": demo.variation,
        "frames": len(demo),
        "cameras": list(demo.cameras),
        "resolutions": {name: list(camera.image_shape[::-1]) for name, camera in demo._recordings.items()},
        "needs_depth_scale": not all(unit_known),
        "keypoints": keypoints,
        "pixels": pixels,
    }


def check_scene_bounds(demo: Demo, scene_bounds: Sequence[float]) -> None:
    """Refuse a demo if a camera's first cloud, or the gripper's whole path, lies outside the bounds.

    `scene_bounds` is the lowest x, y, z and then the highest, in metres.
    """
    bounds = np.reshape(scene_bounds, (2, 3))
    observation = demo[0]
    for camera in demo.cameras:
        points = observation[f"{camera}_point_cloud"].reshape(3, -1).T
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) == 0:
            raise ArmkitError(
                f"The first {camera} depth image of {demo.path} is all holes. Use another camera or episode."
            )
        if _inside(points, bounds).mean() < _LEAST_SHARE_INSIDE:
            raise ArmkitError(
                f"The {camera} point cloud of {demo.path} lies outside rlbench.scene_bounds.\n"
                f"  cloud:  {_extent(points)}\n  bounds: {_extent(bounds)}\n"
                "Both must be in metres in the world frame. Check rlbench.depth_scale (1000 for "
                "millimetres) and the camera's extrinsics, or set rlbench.scene_bounds to your workspace."
            )
    positions = demo.arm["gripper_pose"][:, :3]
    if not _inside(positions, bounds).any():
        raise ArmkitError(
            f"The gripper in {demo.path} is never inside rlbench.scene_bounds.\n"
            f"  gripper: {_extent(positions)}\n  bounds:  {_extent(bounds)}\n"
            "Store gripper_pose in metres in the world frame, or set rlbench.scene_bounds to your workspace."
        )


def _inside(points: FloatArray, bounds: FloatArray) -> np.ndarray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _extent(points: FloatArray) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in spans)


def contact_sheet(path: Path | str, out_png: Path | str) -> None:
    """Draw the keypoints and pixel targets of the first episodes: a row for each of their cameras."""
    found = find_episodes(path)
    shown: list[tuple[Demo, list[int]]] = []
    for episode in found:
        if sum(len(demo.cameras) for demo, _ in shown) >= _SHEET_ROWS:
            break
        demo = open_demo(episode)
        shown.append((demo, keypoint_discovery(demo)))
    _draw_contact_sheet(shown, Path(out_png).expanduser(), total=len(found))


def _draw_contact_sheet(demos: Sequence[tuple[Demo, list[int]]], out_png: Path, *, total: int) -> None:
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
