"""What `armkit demos inspect` shows: every episode checked in full, with its keypoints and pixel targets."""

from pathlib import Path
from typing import Any

from armkit.helpers.contact_sheet import draw_contact_sheet
from armkit.helpers.demo import Demo
from armkit.helpers.demo_layout import find_episodes
from armkit.helpers.demo_loading import open_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.keypoints import keypoint_discovery
from armkit.helpers.pixel_targets import pixel_target
from armkit.helpers.text_table import align_columns

_FORMAT_VERSION = 1
_SHEET_ROWS = 40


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
    rows = [["task", "variation", "episode", "frames", "keypoints", "camera", "size", "pixels (row, column)"]]
    unseen = total = 0
    for episode in document["episodes"]:
        name, keypoints = Path(episode["path"]).name, " ".join(map(str, episode["keypoints"]))
        lead = [episode["task"], str(episode["variation"]), name, str(episode["frames"]), keypoints]
        for camera, pixels in episode["pixels"].items():
            shown = " ".join("-" if pixel is None else "({}, {})".format(*pixel) for pixel in pixels)
            rows.append([*lead, camera, "{}x{}".format(*episode["resolutions"][camera]), shown])
            lead = [""] * len(lead)
            unseen, total = unseen + pixels.count(None), total + len(pixels)
    lines = align_columns(rows)
    count = len(document["episodes"])
    summary = f"{count} episode{'s' * (count != 1)}, every frame readable."
    if unseen:
        summary += f" Out of view (-): {unseen} of {total} pixel targets."
    if any(episode["needs_depth_scale"] for episode in document["episodes"]):
        summary += (
            "\nThe unit of depth is not stored. To train, set rlbench.depth_scale: 1000 for millimetres."
        )
    return "\n".join([*lines, "", summary])


def contact_sheet(path: Path | str, out_png: Path | str) -> None:
    """Draw the keypoints and pixel targets of the first episodes: a row for each of their cameras."""
    found = find_episodes(path)
    shown: list[tuple[Demo, list[int]]] = []
    for episode in found:
        if sum(len(demo.cameras) for demo, _ in shown) >= _SHEET_ROWS:
            break
        demo = open_demo(episode)
        shown.append((demo, keypoint_discovery(demo)))
    draw_contact_sheet(shown, Path(out_png).expanduser(), total=len(found))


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
