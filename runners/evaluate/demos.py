"""Scoring a policy with no simulator, by how far its actions are from the keypoints of demos."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from armkit.agents.common.compute import cpu_threads
from armkit.agents.protocol import ActResult
from armkit.envs.config import EnvConfig
from armkit.envs.stored_demos import held_out_demos, scored_demos
from armkit.helpers.camera import Camera, FloatArray, pixel_target
from armkit.helpers.demos.keypoints import KeypointConfig, stops_of, with_rule
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.formats import Document
from armkit.helpers.goals import Goals, RefusedGoalError
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.rotations import angle_between
from armkit.helpers.seeds import DEMO_ATTEMPTS, scene_seed
from armkit.helpers.spaces import Action
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.demo_facts import DemoFacts, facts_of, stored_training_demos
from armkit.runners.rollouts.trace import StepImage, rounded, step_image

logger = logging.getLogger(__name__)

ERRORS = ("pixel_error", "position_error_m", "rotation_error_deg", "gripper_error", "pose_error")
METRES_PER_RADIAN = 0.05
METRES_PER_WRONG_GRIPPER = 0.05
"""`pose_error` ranks policies. It adds the position, rotation and gripper errors at these two rates."""


class HeldOutDemos:
    """Demos to score on. They are read with the settings of the training demos, and checked first."""

    def __init__(
        self, path: Path, config: EnvConfig, *, seed: int, other_tasks: bool = False, split: bool = False
    ) -> None:
        """With `split`, only those that `rlbench.holdout` keeps from training."""
        self.demos = held_out_demos(path, config) if split else _load(path, config, other_tasks=other_tasks)
        self._rule: KeypointConfig | None = None
        self.find_keypoints(config.keypoints)
        self._trained_on = _trained_on(self.demos, config, seed)
        if any(self._trained_on):
            logger.warning(
                f"{sum(self._trained_on)} of the {len(self.demos)} demos in {path} are also training demos, "
                "so their errors flatter the policy."
            )

    def find_keypoints(self, config: KeypointConfig) -> None:
        """A new run calls this again, once it has chosen the keypoint rule from its training demos."""
        if (config := with_rule(config, self.demos)) == self._rule:
            return
        self._rule = config
        self._stops = [stops_of(demo, config) for demo in self.demos]
        """For each demo, its first frame and then its keypoints. Each is predicted from the one before."""
        for demo, stops in zip(self.demos, self._stops, strict=True):
            for frame in stops[:-1]:
                demo[frame]  # Decoding it finds a damaged image now, rather than hours into a run.

    def check_goals(self, goals: Goals) -> None:
        for demo in self.demos:
            sentence = demo.goal_sentences()[0]
            try:
                goals.read(sentence)
            except RefusedGoalError as error:
                raise ArmkitError(f"{demo.path}: {error}") from None

    def score(
        self,
        policy: Policy,
        tick: Callable[[], None],
        goal: str | None = None,
        *,
        facts: Sequence[DemoFacts] = (),
        draw: Callable[[int, Document, list[StepImage]], None] | None = None,
    ) -> list[Document]:
        """For each demo, the errors at each of its keypoints. The goal is by default its first sentence."""
        if policy.goal_set and not goal:
            self.check_goals(policy.goal_set)
        episodes, spec = [], policy.spec.observation
        for demo, stops, trained_on in zip(self.demos, self._stops, self._trained_on, strict=True):
            tick()
            sentence = goal or (demo.goal_sentences()[0] if policy.goals else None)
            policy.reset(sentence)
            known, points, images = facts_of(facts, demo.task), [], []
            for step, (start, keypoint) in enumerate(itertools.pairwise(stops)):
                observation = demo[start]
                try:
                    with cpu_threads(1):  # The thread count changes how sums round.
                        decision = policy.decide(observation | {"gripper_open": demo.gripper.is_open[start]})
                except ObservationError as error:
                    raise ObservationError(f"{demo.path}, frame {start}: {error}") from None
                blind = known.mean_keypoints[: step + 1][-1] if known else None
                camera = demo.calibration(spec.cameras[0], start)
                errors = _keypoint_errors(decision, blind, demo.action(keypoint), camera, spec)
                points.append({"frame": int(keypoint), **errors})
                if draw:
                    images.append(step_image(observation, spec, decision))
            about: Document = {"path": str(demo.path), "task": demo.task, "variation": demo.variation}
            if sentence:
                about["goal"] = sentence
            episodes.append({**about, "trained_on": trained_on, "keypoints": points})
            if draw:
                draw(len(episodes) - 1, episodes[-1], images)
        return episodes


def mean_errors(keypoints: Sequence[Document]) -> dict[str, float | None]:
    """Each error's mean over the keypoints that have it, or None if none has."""
    columns = {name: [point[name] for point in keypoints if point[name] is not None] for name in ERRORS}
    return {name: fmean(column) if column else None for name, column in columns.items()}


def errors_and_baseline(keypoints: Sequence[Document]) -> Document:
    """The mean errors, and under `blind` those of the baseline that predicts the training demos' mean."""
    blind = [point["blind"] for point in keypoints]
    return {**mean_errors(keypoints), "blind": mean_errors(blind) if all(blind) else None}


def as_columns(errors: Document) -> Document:
    """The errors of a keypoint or a mean, for a table's row."""
    blind = {f"blind_{name}": errors["blind"][name] for name in ERRORS} if errors.get("blind") else {}
    return {name: errors[name] for name in ERRORS} | blind


def all_keypoints(episodes: Sequence[Document]) -> list[Document]:
    return [point for episode in episodes for point in episode["keypoints"]]


def format_errors(errors: Document) -> str:
    pixel = [] if errors.get("pixel_error") is None else [f"pixel {errors['pixel_error']:.1f}"]
    blind = f" (blind {1000 * errors['blind_position_error_m']:.1f})" if "blind_pose_error" in errors else ""
    return ", ".join(
        [
            *pixel,
            f"position {1000 * errors['position_error_m']:.1f} mm{blind}",
            f"rotation {errors['rotation_error_deg']:.1f} deg",
            f"gripper {errors['gripper_error']:.0%} wrong",
            f"pose error {errors['pose_error']:.4f}",
        ]
    )


def _keypoint_errors(
    decision: ActResult,
    blind: Sequence[float] | None,
    target: FloatArray,
    camera: Camera,
    spec: ObservationSpec,
) -> Document:
    def pixel_of(action: Any) -> tuple[Any, bool]:
        return pixel_target(Action.of(action).position, camera, spec.image_shape)

    wanted, in_view = pixel_of(target)
    pixel = decision.elements.get(f"{spec.cameras[0]}_pixel_coord")
    has_pixel = in_view and pixel is not None and pixel[0] >= 0

    def errors(action: Any, looked_at: Any) -> Document:
        predicted, true = (Action.of(np.array(each, np.float64)) for each in (action, target))
        metres = math.dist(predicted.position, true.position)
        radians = float(angle_between(predicted.quat_xyzw, true.quat_xyzw))
        wrong = int(predicted.opens != true.opens)
        return {
            "pixel_error": math.dist(looked_at, wanted) if has_pixel else None,
            "position_error_m": metres,
            "rotation_error_deg": math.degrees(radians),
            "gripper_error": wrong,
            "pose_error": metres + METRES_PER_RADIAN * radians + METRES_PER_WRONG_GRIPPER * wrong,
        }

    return {
        **errors(decision.action, pixel),
        "blind": blind and errors(blind, pixel_of(blind)[0]),
        "predicted": rounded(decision.action),
        "true": rounded(target),
    }


def _load(path: Path, config: EnvConfig, *, other_tasks: bool) -> list[Demo]:
    """The demos of the policy's task and variation. If there are none, `other_tasks` allows any."""
    try:
        if config.goals:
            return scored_demos(path, config)
        return load_demos(path, task=config.task, variation=config.variation_or_all, **config.demo_reading)
    except ArmkitError:
        if other_tasks:
            with suppress(ArmkitError):
                demos = load_demos(path, task=None, variation="all", **config.demo_reading)
                variation = f", variation {config.variation}" if isinstance(config.variation, int) else ""
                logger.warning(
                    f"The policy is for {config.title}{variation}, which {path} does not hold. "
                    f"Scoring it on the demos of {demos[0].task} that are there."
                )
                return demos
        raise


def _trained_on(demos: Sequence[Demo], config: EnvConfig, seed: int) -> list[bool]:
    """Which demos the policy learnt from, as far as is known. A copy elsewhere counts."""
    if config.demo_path is None:
        seeds = (scene_seed("demo", seed, i) for i in range(config.demos * DEMO_ATTEMPTS))
        scenes = {(config.backend, task, scene) for scene in seeds for task in config.task_names}
        origins = (demo.origin for demo in demos)
        return [o is not None and (o.simulator, o.task, o.seed) in scenes for o in origins]
    trajectories = {demo.poses.tobytes() for demo in stored_training_demos(config)}
    return [demo.poses.tobytes() in trajectories for demo in demos]
