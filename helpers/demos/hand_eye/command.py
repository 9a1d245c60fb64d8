"""From demos to a copy with corrected extrinsics, a calibration file and a picture: all of them, or none."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.console import Bar
from armkit.helpers.demos.hand_eye.copying import copy_episode
from armkit.helpers.demos.hand_eye.fit import THOROUGH
from armkit.helpers.demos.hand_eye.picture import LEGEND, before_and_after
from armkit.helpers.demos.hand_eye.placements import Finding, Placement, Placements
from armkit.helpers.demos.images import encode_png
from armkit.helpers.demos.inspection import DemoSettings
from armkit.helpers.demos.layout import episodes_folder, next_episode_number, task_folder
from armkit.helpers.demos.reading import Demo
from armkit.helpers.drawing import sheet_of, text_line
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import output_folder
from armkit.helpers.rotations import pose_matrix

CALIBRATION_FILE, PICTURE_FILE = "calibration.json", "calibration.png"
_MOST_DRAWN = 8
_NOTICEABLE_LAG = 0.5
_RIGID = 0.005


def calibrate_demos(path: Path, settings: DemoSettings, out: Path, bar: Bar) -> dict[str, Any]:
    """Returns what was found for each place of each fixed camera."""
    # A calibration is for images of the size that they were recorded at.
    settings = replace(
        settings, reading={key: value for key, value in settings.reading.items() if key != "resolution"}
    )
    episodes, placements = settings.episodes(path), Placements()
    with output_folder(out, path) as folder:
        bar.begin("Reading", len(episodes))
        for episode in episodes:
            placements.add(settings.open(episode))
            bar.advance()
        if not placements.fixed:
            raise ArmkitError(
                f"Every camera in {path} moves ({', '.join(placements.moving)}), and only a fixed one can "
                "be fitted. Calibrate a camera on the arm with a board."
            )
        rows, corrections, entries = _fit_all(placements, settings, folder, bar)
        if all(row["refusal"] for row in rows):
            refusals = dict.fromkeys(f"Camera {row['camera']}: {row['refusal']}" for row in rows)
            raise ArmkitError("\n".join([*refusals, "Nothing was written."]))
        entries = _wrist_entries(placements.moving, settings) | entries
        (folder / CALIBRATION_FILE).write_text(json.dumps(entries, indent=2) + "\n")
        bar.begin("Copying", len(episodes))
        for episode in episodes:
            demo = settings.open(episode)
            copy_episode(demo, _place_of(demo, folder), corrections.get(episode, {}))
            bar.advance()
    return {"format_version": 1, "path": str(out), "cameras": rows, "moving": list(placements.moving)}


def format_calibration(document: Mapping[str, Any]) -> str:
    lines = []
    for row in document["cameras"]:
        count = len(row["episodes"])
        lines.append(f"{row['camera']}, in {count} episode{'' if count == 1 else 's'}: {_verdict(row)}")
        if not row["in_file"]:
            lines.append(f"  {CALIBRATION_FILE} has another of this camera's places.")
    lines += [
        f"{camera}: left as it was where it moves, as a camera on the arm does."
        for camera in document["moving"]
    ]
    out = Path(document["path"])
    return "\n".join(
        [
            *lines,
            f"Demos: {out}",
            f"Calibration, to use when acting: {out / CALIBRATION_FILE}",
            f"Before and after: {out / PICTURE_FILE}",
        ]
    )


def _fit_all(
    placements: Placements, settings: DemoSettings, folder: Path, bar: Bar
) -> tuple[list[dict[str, Any]], dict[Path, dict[str, FloatArray]], dict[str, Any]]:
    """A row for each placement, each episode's new extrinsics, and the calibration. Draws the picture."""
    rows, pictures = [], [text_line(LEGEND)]
    corrections: dict[Path, dict[str, FloatArray]] = {}
    entries: dict[str, Any] = {}
    bar.begin("Fitting", len(placements.fixed))
    for placement in placements.fixed:
        finding = placement.fit(settings.open, THOROUGH)
        rows.append(row := _describe(placement, finding))
        extrinsics = np.array(row["extrinsics"])
        # Where a camera stood in several places, the last that was fitted is the likeliest now.
        others = [each for each in rows[:-1] if each["camera"] == placement.camera]
        row["in_file"] = not finding.refusal or all(each["refusal"] for each in others)
        if row["in_file"]:
            for other in others:
                other["in_file"] = False
            said = {"extrinsics": row["extrinsics"], "comment": _verdict(row).splitlines()[0]}
            entries[placement.camera] = _intrinsics_entry(finding.demos[-1], placement.camera) | said
        if row["changed"]:
            for episode in placement.episodes:
                corrections.setdefault(episode, {})[placement.camera] = extrinsics
        if not finding.refusal and len(pictures) <= _MOST_DRAWN:
            title = f"{placement.camera}: {_verdict(row).splitlines()[0]}"
            pictures.append(before_and_after(title, finding.surfaces, placement.extrinsics, extrinsics))
        bar.advance()
    (folder / PICTURE_FILE).write_bytes(encode_png(sheet_of(pictures, gap=8)))
    return rows, corrections, entries


def _describe(placement: Placement, finding: Finding) -> dict[str, Any]:
    before, fit = placement.extrinsics, finding.fit
    row = {
        "camera": placement.camera,
        "episodes": list(map(str, placement.episodes)),
        "refusal": finding.refusal,
    }
    if not fit or finding.refusal:
        return row | {"changed": False, "extrinsics": before.tolist()}
    turn = cv2.Rodrigues(fit.extrinsics[:3, :3] @ before[:3, :3].T)[0]
    return row | {
        "changed": not finding.is_right,
        "extrinsics": (before if finding.is_right else fit.extrinsics).tolist(),
        "correction_mm": 1000 * fit.correction,
        "uncertainty_mm": 1000 * fit.uncertainty,
        "pixel_mm": 1000 * finding.pixel,
        "shift_m": (fit.extrinsics - before)[:3, 3].tolist(),
        "turn_degrees": float(np.degrees(np.linalg.norm(turn))),
        "agreement": fit.agreement,
        "lag_frames": float(fit.lag),
    }


def _verdict(row: Mapping[str, Any]) -> str:
    if row["refusal"]:
        return f"NOT CALIBRATED, and left as it was. {row['refusal']}"
    amount = "{correction_mm:.1f} mm, give or take {uncertainty_mm:.1f}".format(**row)
    if row["changed"]:
        text = (
            f"the cloud moves by {amount}.\n  The camera is shifted by {shown(row['shift_m'])} m, and "
            f"turned by {row['turn_degrees']:.2f} degrees."
        )
    else:
        text = (
            f"right, and left as it was.\n  The best fit would move the cloud by {amount}, and a pixel "
            f"covers {row['pixel_mm']:.1f} mm."
        )
    text += f"\n  {row['agreement']:.0%} of the points at the gripper move as its poses say."
    if abs(lag := row["lag_frames"]) > _NOTICEABLE_LAG:
        side = "behind" if lag > 0 else "ahead of"
        text += f"\n  The images are {abs(lag):.1f} frames {side} the poses, in the copy too."
    return text


def _intrinsics_entry(demo: Demo, camera: str) -> dict[str, Any]:
    """As `armkit demos import --calibration` reads it."""
    height, width = demo.recordings[camera].stored_shape
    entry = {"intrinsics": demo.calibration(camera, 0).intrinsics.tolist(), "width": width, "height": height}
    if lens := demo.lenses.get(camera):
        entry |= {"distortion_model": lens.model, "distortion": list(lens.coefficients)}
    return entry


def _wrist_entries(moving: Mapping[str, Path], settings: DemoSettings) -> dict[str, Any]:
    """Those cameras that keep their pose in the gripper, so that the file describes the whole rig."""
    entries = {}
    for camera, episode in moving.items():
        demo = settings.open(episode)
        mounts = np.linalg.inv(pose_matrix(demo.poses)) @ demo.recordings[camera].extrinsics
        if np.median(abs(mounts - mounts[0]).max(axis=(1, 2))) < _RIGID:
            mount = {"extrinsics": mounts[0].round(9).tolist(), "mounted_on": "gripper"}
            entries[camera] = _intrinsics_entry(demo, camera) | mount
    return entries


def _place_of(demo: Demo, root: Path) -> Path:
    """The same folders under the new root, or the usual ones for an episode that lies outside the layout."""
    if task := task_folder(demo.path):
        levels = 3 if demo.path.parents[1].name == task else 4
        return root.joinpath(*demo.path.parts[-levels:])
    episodes = episodes_folder(root, demo.task, demo.variation)
    return episodes / f"episode{next_episode_number(episodes)}"
