"""What a data set's features mean, by their names: its cameras, their calibration, and the arm's columns."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from armkit.helpers.demos.importing.cameras import UNNAMED, CameraImages
from armkit.helpers.demos.importing.columns import ArmColumns, GripperColumns, PoseColumns
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.kinematics import Chain, joint_columns
from armkit.helpers.demos.importing.lerobot.dataset import Feature
from armkit.helpers.demos.importing.recording import no_depth
from armkit.helpers.demos.layout import unescaped
from armkit.helpers.demos.lerobot_format import IMAGES, JOINT_FEATURES, STATE, calibration_feature
from armkit.helpers.errors import ArmkitError, listed, unknown_choice
from armkit.helpers.observation import MAX_JOINTS

_FILLER = re.compile(
    r"(?<![^._])(observation|images?|rgb|colou?r|depths?|depth_map|camera(?=_(in|ex)trinsic)|calibration|(in|ex)trinsics?)(?![^._])"
)
_ROTATIONS = {
    "xyzw": (("qx", "qy", "qz", "qw"), ("quat_x", "quat_y", "quat_z", "quat_w")),
    "rotvec": (("wx", "wy", "wz"),),  # As LeRobot's own kinematics names it, in radians.
}
_MOST_LISTED = 40


def find_cameras(features: Mapping[str, Feature], named: Sequence[CameraImages]) -> Sequence[CameraImages]:
    """Those of `--camera`, or else each depth feature with the colour feature that is named like it."""
    images = [key for key, feature in features.items() if _is_grid(feature)]
    for key in (key for camera in named for key in (camera.colour, camera.depth) if key not in images):
        raise unknown_choice("feature with images", key, images)
    if named:
        return named
    marked = [key for key in images if features[key].about("is_depth_map")]
    depths = marked or [key for key in images if "depth" in key.lower()]
    colours = [key for key in images if features[key].is_image and key not in depths]
    if not depths:
        raise no_depth(listed(colours, _MOST_LISTED))
    cameras: dict[str, CameraImages] = {}
    for depth in depths:
        # As LeRobot's robots name them, or else by what is left of the names without words such as "images".
        alike = [key for key in colours if f"{key}_depth" == depth]
        alike = alike or [key for key in colours if _stem(key) == _stem(depth)]
        alike = alike or (colours if len(depths) == 1 else [])
        if len(alike) != 1 or (name := _camera_name(alike[0], depth)) in cameras:
            raise ArmkitError(
                f"it is unclear which colour belongs to {depth}, among "
                f"{listed(colours, _MOST_LISTED) or 'none'}. Name each camera and its features, as in "
                f"--camera front {(colours or ['COLOUR'])[0]} {depth}"
            )
        cameras[name] = CameraImages(name, alike[0], depth)
    return list(cameras.values())


def calibration_features(
    features: Mapping[str, Feature], camera: CameraImages, is_alone: bool
) -> dict[str, str]:
    """The camera's "intrinsics" and "extrinsics", where the data set has them."""
    found = {}
    for part in ("intrinsics", "extrinsics"):
        keys = [key for key, feature in features.items() if part[:-1] in key.lower() and feature.is_numeric]
        own = [key for key in keys if key == calibration_feature(camera.colour.removeprefix(IMAGES), part)]
        own = own or [
            key for key in keys if _stem(key) == _stem(camera.colour) or (is_alone and not _stem(key))
        ]
        if len(own) == 1:
            found[part] = own[0]
    return found


class ColumnNames:
    """Each number of a small feature is a column: `feature[index]`, or its name if it has one."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.places: dict[str, tuple[str, int]] = {}
        """For a column's name, its feature and its place in that."""
        self.observed: list[str] = []
        """The shortest name of each column that is observed. Actions are commands, and not what happened."""
        self.sizes = {key: math.prod(each.shape) for key, each in features.items() if each.is_numeric}
        for key in sorted(self.sizes, key=lambda key: key != STATE):
            if self.sizes[key] <= MAX_JOINTS:
                for index, name in enumerate(_names(features[key], self.sizes[key])):
                    self._add(key, index, name)

    def of(self, key: str) -> list[str]:
        return [f"{key}[{index}]" for index in range(self.sizes.get(key, 0))]

    def _add(self, key: str, index: int, name: str | None) -> None:
        is_observed = key.startswith("observation")
        spellings = [name] if name and is_observed else []
        spellings += [key] if self.sizes[key] == 1 else []
        spellings += [f"{key}[{name}]"] if name else []
        spellings = [each for each in (*spellings, f"{key}[{index}]") if each not in self.places]
        self.places |= dict.fromkeys(spellings, (key, index))
        if is_observed:
            self.observed.append(spellings[0])


def arm_columns(flags: Flags, names: ColumnNames) -> ArmColumns:
    """By the flags, and where they are silent by the columns' names."""
    grippers = [name for name in names.observed if "gripper" in name.lower()]
    grippers = [name for name in grippers if names.places[name][0] == STATE] or grippers
    if len(grippers) > 1 and "gripper_column" not in flags:
        raise ArmkitError(
            f"it has several columns of a gripper: {listed(grippers, _MOST_LISTED)}. Name one with "
            "--gripper-column."
        )
    gripper = flags.group(
        GripperColumns,
        gripper_column=grippers[0] if grippers else "gripper",
        finger_columns=names.of(JOINT_FEATURES["gripper_joint_positions"]),
        velocity_columns=names.of(JOINT_FEATURES["joint_velocities"]),
    )

    def joints(chain: Chain) -> list[str]:
        return [f"{joint}.pos" if f"{joint}.pos" in names.places else joint for joint in chain.names]

    arm = ArmColumns(joint_columns(flags, joints) or flags.group(PoseColumns, **_pose(flags, names)), gripper)
    if missing := [name for each in arm.columns.values() for name in each if name not in names.places]:
        raise ArmkitError(
            f"it has no column {', '.join(missing)}, only {listed(names.observed, _MOST_LISTED)}. "
            f"{arm.advice(missing)}"
        )
    return arm


def _pose(flags: Flags, names: ColumnNames) -> dict[str, Any]:
    """The columns of the one position, such as ee.x, ee.y and ee.z, and of a rotation named alike."""
    prefixes = [
        name[:-1] for name in names.observed if re.fullmatch(r"(.*[._])?x", name) and "quat" not in name
    ]
    prefixes = [each for each in prefixes if all(each + axis in names.places for axis in "yz")]
    if len(prefixes) != 1:
        return {}
    found: dict[str, Any] = {"position_columns": [prefixes[0] + axis for axis in "xyz"]}
    if "rotation" in flags or "rotation_columns" in flags:
        return found
    prefix = re.sub(r"pos(ition)?[._]$", "", prefixes[0])
    for kind, spellings in _ROTATIONS.items():
        for columns in ([prefix + name for name in spelling] for spelling in spellings):
            if all(name in names.places for name in columns):
                return found | {
                    "rotation": kind,
                    "rotation_columns": columns,
                    "angle_unit": "rad" if kind == "rotvec" else None,
                }
    return found


def _names(feature: Feature, size: int) -> Sequence[str | None]:
    """Older data sets have them in a dict, such as {"motors": [...]}, or in a list within a list."""
    names = list(feature.names.values()) if isinstance(feature.names, dict) else feature.names
    if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
        names = names[0]
    is_usable = (
        isinstance(names, list) and len(names) == size and all(isinstance(name, str) for name in names)
    )
    return names if is_usable else [None] * size


def _is_grid(feature: Feature) -> bool:
    return feature.is_image or (feature.is_numeric and sum(side > 4 for side in feature.shape) == 2)


def _stem(key: str) -> str:
    return re.sub(r"[._]+", "_", _FILLER.sub("", key.lower())).strip("_")


def _camera_name(colour: str, depth: str) -> str:
    name = re.sub(r"^observation\.(images?(\.|$))?", "", colour)
    if depth != f"{colour}_depth":
        name = re.sub(r"[._](rgb|colou?r|image)$", "", name)
    return unescaped(name) or UNNAMED
