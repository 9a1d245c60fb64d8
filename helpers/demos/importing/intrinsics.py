"""A camera's intrinsics: as written in the calibration, or as ROS, OpenCV or Kalibr saved them."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from armkit.helpers.camera import FloatArray, is_pinhole, is_rigid
from armkit.helpers.demos.importing.documents import Keys, numbers
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.lens import COEFFICIENT_COUNTS, Lens

FOCAL_KEYS = ("fx", "fy", "cx", "cy")
_SHARED_KEYS = ("distortion", "distortion_model", "width", "height")
"""Both a camera and its `intrinsics` may give these."""
INTRINSICS_KEYS = ("intrinsics", *FOCAL_KEYS, *_SHARED_KEYS, "rectified", "extrinsics_of", "kalibr_camera")
_SPELLINGS = {
    "matrix": ("camera_matrix", "k"),
    "projection": ("projection_matrix", "p"),
    "rectification": ("rectification_matrix", "r"),
    "distortion": (
        "distortion",
        "distortion_coefficients",
        "distortion_coeffs",
        "dist_coeffs",
        "d",
        "coeffs",
    ),
    "distortion_model": ("distortion_model",),
    "width": ("width", "image_width"),
    "height": ("height", "image_height"),
    "cx": ("cx", "ppx"),
    "cy": ("cy", "ppy"),
    **{key: (key,) for key in ("fx", "fy", "binning_x", "binning_y", "roi")},
}
_SPELT = [spelling for spellings in _SPELLINGS.values() for spelling in spellings]
_ABOUT_THE_LENS = re.compile(r".*(dist|fisheye|coef).*|[kp]\d")
_MODELS = {"radtan": "plumb_bob", "brown_conrady": "plumb_bob", "fisheye": "equidistant"}
_HARMLESS_ANGLE = 0.003
"""Radians by which a pixel's ray may be in doubt: 3 mm at a metre, as with a good hand-eye calibration."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Intrinsics:
    """The intrinsics of the images as they were saved."""

    matrix: FloatArray
    size: tuple[int, int] | None = None
    """(width, height), if the calibration says for which images it holds."""
    lens: Lens | None = None
    offset: FloatArray = field(default_factory=lambda: np.eye(4))
    """(4, 4), from the frame of the images to that of the extrinsics. They differ in a rectified pair."""

    def check_size(self, camera: str, image: str, width: int, height: int) -> None:
        (_, _, cx), (_, _, cy), _ = self.matrix
        # No real principal point is this far off centre, but one for twice or half the image size is.
        fits = abs(cx / width - 0.5) < 0.24 and abs(cy / height - 0.5) < 0.24
        if self.size is None and not fits:
            raise ArmkitError(
                f"{image} is {width}x{height}, and the principal point of camera {camera} is at ({cx:g}, "
                f"{cy:g}), as if for another size. Give intrinsics for these images, or if they are, add "
                "their width and height to the calibration."
            )
        if self.size is not None and self.size != (width, height):
            raise ArmkitError(
                f"{image} is {width}x{height}, and camera {camera} was calibrated at {self.size[0]}x"
                f"{self.size[1]}. Give intrinsics for these images."
            )


def read_intrinsics(camera: str, entry: Keys) -> Intrinsics:
    """From a camera's keys, where a file's name has become a Path."""
    given = _given(camera, entry)
    corner, binning = _window(given)
    where = entry["intrinsics"] if isinstance(entry.get("intrinsics"), Path) else "its intrinsics"
    for key in (*FOCAL_KEYS, *_SHARED_KEYS):
        if key in entry and not _agree(entry[key], given.setdefault(key, entry[key])):
            fix = "Remove one."
            if key == "distortion":
                fix = 'Remove one, and if the images are rectified, add "rectified": true.'
            raise ArmkitError(f"its {key} is {entry[key]}, and in {where} it is {given[key]}. {fix}")
    size = None
    if given.keys() & {"width", "height"}:
        width, height = given.numbers("width", "height")
        size = int(width), int(height)
    to_image = np.diag([*1 / binning, 1]) @ [[1, 0, -corner[0]], [0, 1, -corner[1]], [0, 0, 1]]
    raw = Intrinsics(matrix=to_image @ _matrix(given), size=size, lens=_lens(given))
    projection = numbers(given.get("projection", [0] * 12), "projection_matrix", 12).reshape(3, 4)
    rectified = entry.boolean("rectified")
    if projection.any():
        projection, rotation = to_image @ projection, _rectification(given)
        _check_pinhole(projection[:, :3], "the left of projection_matrix")
        if rectified:
            offset = _stereo_offset(entry, rotation, projection)
            return replace(raw, matrix=projection[:, :3], lens=None, offset=offset)
        if rectified is None and _rectifying_angle(raw, rotation, projection) > _HARMLESS_ANGLE:
            raise ArmkitError(
                f"{where} describes both raw images (K and D) and rectified ones (P), and they differ. Add "
                '"rectified": false to the camera for those of image_raw, or true for those of image_rect.'
            )
    elif rectified and raw.lens:
        raise ArmkitError(
            "its images are rectified, but it gives distortion and no projection_matrix. Give as intrinsics "
            "the matrix that they were rectified to, and no distortion."
        )
    if "extrinsics_of" in entry:
        raise ArmkitError("extrinsics_of is only for rectified images with a projection_matrix. Remove it.")
    return raw


def _given(camera: str, entry: Keys) -> Keys:
    """What `intrinsics` holds or names, under the names of `_SPELLINGS`."""
    value = entry.get("intrinsics", {})
    keys = Keys.of(value)
    if chain := {name: each for name, each in keys.items() if re.fullmatch(r"cam\d+", name)}:
        return _kalibr_camera(chain, str(entry.get("kalibr_camera", camera if camera in chain else "")))
    if "kalibr_camera" in entry:
        raise ArmkitError("kalibr_camera is only for intrinsics that name a Kalibr chain. Remove it.")
    if not isinstance(value, Path | dict) or "data" in keys:
        return Keys(matrix=value)
    given = keys.renamed(_SPELLINGS)
    if isinstance(value, Path) and not given.keys() & {"matrix", "fx"}:
        raise ArmkitError(f"{value} has no camera_matrix, K, fx or cam0, so it gives no intrinsics.")
    if isinstance(value, dict) and "matrix" not in given:
        keys.refuse_unknown([*_SPELT, "model"])
    else:
        # A tool's own keys are passed over, unless they would change the geometry.
        about_the_lens = {key: each for key, each in keys.items() if _ABOUT_THE_LENS.fullmatch(key) and each}
        Keys(about_the_lens).refuse_unknown(_SPELT)
    if not given.get("distortion_model"):
        given.pop("distortion_model", None)
        # RealSense says `model` beside `coeffs`, and some of ROS's tools `camera_model`.
        if (model := keys.get("model" if "coeffs" in keys else "camera_model", "pinhole")) != "pinhole":
            given["distortion_model"] = model
    return given


def _kalibr_camera(chain: dict[str, Any], name: str) -> Keys:
    if not name and len(chain) > 1:
        cameras = ", ".join(
            f"{key} ({Keys.of(each).get('rostopic', 'no topic')})" for key, each in chain.items()
        )
        raise ArmkitError(f'its Kalibr chain has {cameras}. Say which it is, as in "kalibr_camera": "cam0".')
    if name and name not in chain:
        raise unknown_choice("kalibr_camera", name, chain)
    keys = Keys.of(chain[name or next(iter(chain))])
    if (model := keys.get("camera_model", "pinhole")) != "pinhole":
        raise ArmkitError(
            f"Kalibr's camera model {model} is not supported. Calibrate as pinhole-radtan or pinhole-equi."
        )
    given = keys.renamed(_SPELLINGS)
    given.update(zip(FOCAL_KEYS, numbers(keys.get("intrinsics"), "Kalibr's intrinsics", 4), strict=True))
    if "resolution" in keys:
        given["width"], given["height"] = map(int, numbers(keys["resolution"], "resolution", 2))
    return given


def _window(given: Keys) -> tuple[FloatArray, FloatArray]:
    """The corner (x, y) of the region of interest, and the binning. Makes the size that of the images."""
    binning = numbers([given.get(f"binning_{axis}") or 1 for axis in "xy"], "binning_x, binning_y", 2)
    roi = Keys.of(given.get("roi"))
    region = numbers([roi.get(key, 0) for key in ("x_offset", "y_offset", "width", "height")], "roi", 4)
    if (binning < 1).any() or (region < 0).any() or ("roi" in given and not roi):
        raise ArmkitError("binning and roi must be as in a CameraInfo message, and not negative.")
    for key, side, factor in zip(("width", "height"), region[2:], binning, strict=True):
        if side or key in given:
            given[key] = int((side or given.numbers(key)[0]) // factor)
    return region[:2], binning


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return _model(one) == _model(other)
    counts = range(15)
    ours, theirs = (np.trim_zeros(numbers(each, "a repeated key", *counts), "b") for each in (one, other))
    return ours.shape == theirs.shape and np.allclose(ours, theirs)


def _matrix(given: Keys) -> FloatArray:
    matrices = [numbers(given["matrix"], "intrinsics", 9).reshape(3, 3)] if "matrix" in given else []
    if given.keys() & FOCAL_KEYS or not matrices:
        fx, fy, cx, cy = given.numbers(*FOCAL_KEYS)
        matrices.append(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]))
    if not np.allclose(matrices[0], matrices[-1]):
        raise ArmkitError("its fx, fy, cx and cy are not those of its matrix. Remove one or the other.")
    if not matrices[0].any():
        raise ArmkitError("its intrinsics are all 0, as an uncalibrated camera's are. Calibrate it.")
    _check_pinhole(matrices[0], "intrinsics")
    return matrices[0]


def _check_pinhole(matrix: FloatArray, what: str) -> None:
    if not is_pinhole(matrix):
        hint = " It looks transposed: write it row by row." if is_pinhole(matrix.T) else ""
        raise ArmkitError(f"{what} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].{hint}")


def _model(name: Any) -> str:
    """RealSense's names print as `distortion.brown_conrady`."""
    model = str(name or "plumb_bob").lower().removeprefix("distortion.")
    return _MODELS.get(model, model)


def _lens(given: Keys) -> Lens | None:
    model = _model(given.get("distortion_model"))
    value = given.get("distortion", None if given.get("distortion_model") and model != "none" else [])
    value = value.get("data", value) if isinstance(value, dict) else value
    # With no coefficients a fisheye still bends its rays, and so do models that are not known here.
    is_polynomial = model in ("plumb_bob", "rational_polynomial", "none") or model.endswith("brown_conrady")
    if value == [] or (is_polynomial and isinstance(value, list) and all(each == 0 for each in value)):
        return None
    if model not in COEFFICIENT_COUNTS:
        raise unknown_choice("distortion_model", model, COEFFICIENT_COUNTS)
    coefficients = numbers(value, f"the distortion coefficients of {model}", *COEFFICIENT_COUNTS[model])
    return Lens(model, tuple(coefficients)) if coefficients.any() or not is_polynomial else None


def _rectification(given: Keys) -> FloatArray:
    """(4, 4), from the camera's frame to the rectified one."""
    rotation = np.eye(4)
    if (values := numbers(given.get("rectification", [0] * 9), "rectification_matrix", 9)).any():
        rotation[:3, :3] = values.reshape(3, 3)
    if not is_rigid(rotation):
        raise ArmkitError("rectification_matrix must be a rotation. Check its digits.")
    return rotation


def _rectifying_angle(raw: Intrinsics, rotation: FloatArray, projection: FloatArray) -> float:
    """About the most that rectifying moves a pixel, in radians."""
    matrix, lens = raw.matrix, raw.lens
    width, height = raw.size or 2 * matrix[:2, 2]
    pixels = np.reshape(np.meshgrid(np.linspace(0, width, 9), np.linspace(0, height, 9)), (2, -1)).T
    rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(projection[:, :3]).T @ rotation[:3, :3]
    project = cv2.fisheye.projectPoints if lens and lens.model == "equidistant" else cv2.projectPoints
    coefficients = np.array(lens.coefficients) if lens else np.zeros(4)
    distorted = project(rays[:, None], np.zeros(3), np.zeros(3), matrix, coefficients)[0].reshape(-1, 2)
    return float(np.linalg.norm((distorted - pixels) / matrix.diagonal()[:2], axis=1).max())


def _stereo_offset(entry: Keys, rotation: FloatArray, projection: FloatArray) -> FloatArray:
    """Rectifying a pair turns each camera by R, and P projects from the first camera's rectified frame."""
    shift = np.eye(4)
    shift[:3, 3] = -np.linalg.solve(projection[:, :3], projection[:, 3])
    offsets = {"raw": rotation.T, "rectified": shift}
    if "extrinsics_of" not in entry and abs(rotation.T - shift).max() > _HARMLESS_ANGLE:
        raise ArmkitError(
            'it is one of a rectified stereo pair, which has two frames. Add "extrinsics_of": "raw" if its '
            'extrinsics are of its own optical frame, or "rectified" if they are of the frame that P '
            "projects from, as when they were calibrated on rectified images."
        )
    if (frame := str(entry.get("extrinsics_of", "rectified")).lower()) not in offsets:
        raise unknown_choice("extrinsics_of", frame, offsets)
    return offsets[frame]
