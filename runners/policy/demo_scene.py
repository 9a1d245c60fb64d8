"""Finding the `Scene` of a run's demos, by putting them through the checks that its policy will make."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np

from armkit.agents.protocol import AgentSpec
from armkit.envs.backends import Backend
from armkit.envs.config import EnvConfig
from armkit.helpers.camera_check import Seen
from armkit.helpers.demos.keypoints import stops_of
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, raw_camera
from armkit.helpers.observation_check import examine
from armkit.helpers.rotations import step_lengths
from armkit.helpers.scene import CALIBRATION_CHECKS, CameraFacts, Check, Scene
from armkit.helpers.spaces import Pose, pose_in
from armkit.helpers.start_view import StartView
from armkit.helpers.view import CAMERA_SHIFT, View, grid_shape
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.policy.demo_facts import stored_training_demos
from armkit.runners.policy.safety import expected_of, from_action_bounds

logger = logging.getLogger(__name__)

_MOST_DEMOS, _MOST_FRAMES = 12, 8
_SAME_ORIENTATION = np.cos(np.radians(5) / 2)


def scene_of(demos: Sequence[Demo], config: EnvConfig, spec: AgentSpec) -> Scene:
    routes = [stops_of(demo, config.keypoints) for demo in demos]
    poses = [
        pose_in(np.array([demo.action(i) for i in route], float))
        for demo, route in zip(demos, routes, strict=True)
    ]
    positions, quats = Pose.of(np.concatenate(poses))
    recordings = [
        [demos[i].without_clouds(frame) for frame in _spread(routes[i], _MOST_FRAMES)]
        for i in _spread(range(len(demos)), _MOST_DEMOS)
    ]
    scene = Scene(
        cameras=tuple(_camera(name, demos, recordings, spec) for name in spec.observation.cameras),
        reach=(*positions.min(0).tolist(), *positions.max(0).tolist()),
        lowest=float(positions[:, 2].min()),
        longest_step=max(float(step_lengths(each).max()) for each in poses),
        orientations=_distinct(quats),
    )
    scene = replace(scene, table=_table(recordings, scene, spec))
    fails = _failed_checks(recordings, scene, config, spec)
    return replace(
        scene,
        cameras=tuple(
            replace(each, fails=tuple(check for name, check in fails if name == each.name))
            for each in scene.cameras
        ),
    )


def scene_of_stored_demos(metadata: PolicyMetadata) -> Scene | None:
    """The scene for a checkpoint that stores none, if its demos are still where they were."""
    if not (demos := stored_training_demos(metadata.rlbench)):
        return None
    try:
        scene = scene_of(demos, metadata.rlbench, metadata.spec)
    except ArmkitError:
        return None  # Acting does not need them.
    if abs(scene.lowest - from_action_bounds(metadata.spec).lowest) > CAMERA_SHIFT:
        return None  # These are not the demos that it was trained on.
    # Such a checkpoint was trained without undistortion, even if these demos now have a lens.
    return replace(scene, cameras=tuple(replace(each, lens=None) for each in scene.cameras))


def placed_in(metadata: PolicyMetadata, backend: Backend) -> PolicyMetadata:
    """Metadata for acting in a backend. On a robot, even an old checkpoint is limited by its demos."""
    scene = metadata.scene
    if scene is None and backend.is_robot:
        scene = scene_of_stored_demos(metadata)
    return replace(metadata, scene=scene, simulated=backend.simulated)


def _camera(
    name: str, demos: Sequence[Demo], recordings: Sequence[Sequence[Observation]], spec: AgentSpec
) -> CameraFacts:
    shape = grid_shape(spec.observation.image_shape)
    views = [View.of(*raw_camera(recording[0], name), shape) for recording in recordings]
    # The latest calibration is the likeliest to be still valid.
    lens = next((demo.lenses[name] for demo in reversed(demos) if name in demo.lenses), None)
    hands = [Pose.of(recording[0]["gripper_pose"]).position for recording in recordings]
    return CameraFacts(name=name, lens=lens, start=StartView.of(views, hands))


def _table(recordings: Sequence[Sequence[Observation]], scene: Scene, spec: AgentSpec) -> float | None:
    """The table's z. A surface below the demos' lowest pose is preferred, as a higher one may be a shelf."""
    expected = expected_of(spec, scene, check_calibration=False)
    low, high = expected.table_heights
    for highest in (scene.lowest + 0.02, high):
        within = replace(expected, table_heights=(low, highest))
        seen = [examine(recording[0], within, earlier=None, first=True)[0] for recording in recordings]
        if tables := [height for each in seen for height in each.tables]:
            return median_low(tables)
    return None


def _failed_checks(
    recordings: Sequence[Sequence[Observation]], scene: Scene, config: EnvConfig, spec: AgentSpec
) -> list[tuple[str, Check]]:
    """The (camera, check) pairs that over a sixth of the demos fail. One bad demo turns no check off."""
    expected = expected_of(spec, scene, check_calibration=True)
    counts, causes = Counter[tuple[str, Check]](), dict[tuple[str, Check], str]()
    for recording in recordings:
        seen: Seen | None = None
        failed: dict[tuple[str, Check], str] = {}
        for index, frame in enumerate(recording):
            seen, faults = examine(frame, expected, earlier=seen, first=index == 0)
            # A camera's first picture may be black, which does not mean that it has no colour.
            counted = (fault for fault in faults if index or fault.check != "colour")
            failed |= {(fault.camera, fault.check): fault.message for fault in counted}
        for name in spec.observation.cameras:
            if all(
                np.array_equal(frame[f"{name}_depth"], recording[0][f"{name}_depth"]) for frame in recording
            ):
                failed[name, "motion"] = f"{name}_depth stays the same however the hand moves."
        counts.update(failed.keys())
        causes |= failed
    fails = [key for key, count in counts.items() if count > len(recordings) // 6]
    for key in fails:
        if config.check_calibration or key[1] not in CALIBRATION_CHECKS:
            logger.warning(
                f"The demos fail a check of observations, so the policy will not make it: {causes[key]}"
            )
    return fails


def _spread(items: Sequence[int], most: int) -> list[int]:
    return [
        items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def _distinct(quats: np.ndarray) -> tuple[tuple[float, ...], ...]:
    kept = []
    while len(quats):
        kept.append(tuple(quats[0].round(6).tolist()))
        quats = quats[abs(quats @ quats[0]) < _SAME_ORIENTATION]
    return tuple(kept)
