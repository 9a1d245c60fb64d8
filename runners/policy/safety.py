"""From what a checkpoint stores to what its policy expects to see, and how far it may move."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_type_hints

import numpy as np

from armkit.agents.protocol import AgentSpec
from armkit.envs.config import EnvConfig
from armkit.helpers.camera_check import MISPLACED, Expected
from armkit.helpers.errors import ArmkitError
from armkit.helpers.scene import BOUNDS_MARGIN, CALIBRATION_CHECKS, CameraFacts, Scene
from armkit.helpers.settings import read_value, to_plain
from armkit.helpers.spaces import Pose
from armkit.helpers.view import CAMERA_SHIFT
from armkit.runners.policy.checkpoints import PolicyMetadata, SavedPolicy
from armkit.runners.policy.limits import Limits

LIMIT_SETTINGS = ("scene_bounds", "max_step", "max_tilt", "max_turn")
SAFETY_SETTINGS = (*LIMIT_SETTINGS, "check_calibration")
"""The `rlbench.*` settings that can be changed for a trained policy."""
LEAST_MARGIN = 0.02
"""The least metres from a keypoint to the action bounds, since `BOUNDS_MARGIN` gives none near 0."""
_RLBENCH_TABLE = 0.75
_ROBOT_TILT, _ROBOT_TURN = 20.0, 60.0
_LONGER_STEP, _STEP_MARGIN = 1.25, 0.05


def safeguards(metadata: PolicyMetadata, found: Scene | None = None) -> tuple[Expected, Limits]:
    """If a checkpoint stores no scene, `found` is that of its demos. It limits no step or orientation."""
    spec, config = metadata.spec, metadata.rlbench
    scene = metadata.scene or found or from_action_bounds(spec)
    step, tilt, turn = config.max_step, config.max_tilt, config.max_turn
    if metadata.scene and scene.longest_step is not None and not metadata.simulated:
        step = _LONGER_STEP * scene.longest_step + _STEP_MARGIN if step is None else step
        tilt, turn = _ROBOT_TILT if tilt is None else tilt, _ROBOT_TURN if turn is None else turn
    limits = Limits(
        bounds=config.scene_bounds,
        lowest=scene.lowest,
        table=scene.table,
        least_table=_RLBENCH_TABLE if _has_rlbench_bounds(spec) else scene.lowest - CAMERA_SHIFT,
        step=step,
        orientations=np.array(_orientations(metadata)),  # type: ignore[arg-type]
        tilt=tilt,
        turn=turn,
    )
    expected = expected_of(spec, scene, check_calibration=config.check_calibration)
    return replace(expected, simulated=metadata.simulated), limits


def expected_of(spec: AgentSpec, scene: Scene, *, check_calibration: bool) -> Expected:
    corners = np.reshape([*spec.scene_bounds, *scene.reach], (4, 3))
    if scene.table is None:
        least = min(_RLBENCH_TABLE, scene.lowest) if _has_rlbench_bounds(spec) else corners[:, 2].min()
        heights = least - MISPLACED, scene.lowest + MISPLACED
    else:
        heights = scene.table - MISPLACED, scene.table + MISPLACED
    return Expected(
        cameras=scene.cameras,
        off=() if check_calibration else CALIBRATION_CHECKS,
        image_shape=spec.observation.image_shape,
        bounds=(*corners.min(0), *corners.max(0)),
        table_heights=heights,
        start_pose=spec.start_pose,
    )


def _has_rlbench_bounds(spec: AgentSpec) -> bool:
    return tuple(spec.scene_bounds) == EnvConfig.scene_bounds


def from_action_bounds(spec: AgentSpec) -> Scene:
    """All that is known of the demos of a checkpoint that has no scene."""
    least = Pose.of(spec.action_min).position[2]
    lowest = max(least / (1 - np.copysign(BOUNDS_MARGIN, least)), least + LEAST_MARGIN)
    corners = np.array(
        [Pose.of(each).position for each in (spec.action_min, spec.action_max, spec.start_pose) if each]
    )
    return Scene(
        cameras=tuple(CameraFacts(name=name) for name in spec.observation.cameras),
        reach=(*corners.min(0), *corners.max(0)),
        lowest=float(lowest),
    )


def _orientations(metadata: PolicyMetadata) -> Sequence[Sequence[float]]:
    if metadata.scene:
        return metadata.scene.orientations
    poses = [pose for facts in metadata.demos for pose in facts.mean_keypoints]
    return [Pose.of(pose).quat_xyzw for pose in (*poses, metadata.spec.start_pose) if pose]


def with_safety(saved: SavedPolicy, settings: Mapping[str, Any]) -> SavedPolicy:
    """Change a policy's `SAFETY_SETTINGS`. Its networks still get the bounds that they were trained with."""
    hints, trained = get_type_hints(EnvConfig), saved.metadata.rlbench
    config = replace(
        trained, **{key: read_value(f"rlbench.{key}", value, hints[key]) for key, value in settings.items()}
    )
    if not lie_within(config.scene_bounds, trained.scene_bounds):
        raise ArmkitError(
            f"The policy was trained within the bounds {list(trained.scene_bounds)}, and "
            f"{list(config.scene_bounds)} leave them. Narrow them, or train again with wider ones."
        )
    if settings.keys() & {"max_tilt", "max_turn"} and not _orientations(saved.metadata):
        raise ArmkitError(
            f"{saved.folder} does not say how its demos held the hand, so a tilt or turn from there "
            "cannot be limited. Train from it with framework.init_from, which stores that."
        )
    changed = (key for key in SAFETY_SETTINGS if getattr(config, key) != getattr(trained, key))
    overrides = {f"rlbench.{key}": to_plain(getattr(config, key)) for key in changed}
    return replace(saved, metadata=replace(saved.metadata, rlbench=config), overrides=overrides)


def lie_within(bounds: Sequence[float], outer: Sequence[float]) -> bool:
    return all(outer[axis] <= bounds[axis] and bounds[axis + 3] <= outer[axis + 3] for axis in range(3))
