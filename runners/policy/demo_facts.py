"""Finding the `DemoFacts` of a run's demos, with which a checkpoint can be scored without them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from statistics import fmean

import numpy as np

from armkit.envs.backends import Expert
from armkit.envs.config import EnvConfig
from armkit.envs.stored_demos import training_demos
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, gripper_state
from armkit.helpers.rotations import canonical
from armkit.helpers.scene import DemoFacts
from armkit.helpers.spaces import Action
from armkit.runners.policy.demo_stages import routes_of


def demo_facts(
    demos: Sequence[Demo], config: EnvConfig, shown: ObservationSpec, expert: Expert | None = None
) -> tuple[DemoFacts, ...]:
    """The `expert` is the one that recorded the demos."""
    by_task: dict[str, list[Demo]] = {}
    for demo in demos:
        by_task.setdefault(demo.task if config.tasks else config.task, []).append(demo)
    return tuple(_of_task(task, own, config, shown, expert) for task, own in by_task.items())


def stored_training_demos(config: EnvConfig) -> list[Demo]:
    """The training demos that can still be read. A checkpoint is often used on a machine that has none."""
    demos: list[Demo] = []
    for each in replace(config, variation=config.variation_or_all).each_task:
        with suppress(ArmkitError):
            demos += training_demos(each.demo_path, each) if each.demo_path else []
    return demos


def facts_of(facts: Sequence[DemoFacts], task: str | None) -> DemoFacts | None:
    """A policy for one task has the same facts wherever it is scored."""
    return next((each for each in facts if len(facts) == 1 or each.task == task), None)


def _of_task(
    task: str, demos: Sequence[Demo], config: EnvConfig, shown: ObservationSpec, expert: Expert | None
) -> DemoFacts:
    actions, holds = [], []
    for demo in demos:
        frames = keypoint_discovery(demo, config.keypoints)
        actions.append(list(map(demo.action, frames)))
        arm = {**demo.arm, "gripper_open": demo.gripper.is_open}
        states = {gripper_state({key: rows[i] for key, rows in arm.items()}, shown) for i in frames}
        holds.append(bool(states - {"open", "empty"}))
    steps = (
        np.array([each for each in step if each is not None], np.float64) for step in zip_longest(*actions)
    )
    return DemoFacts(
        task=task,
        mean_keypoints=tuple(map(_mean, steps)),
        grasps=fmean(holds) >= 0.5,
        routes=routes_of(demos, config.keypoints, shown),
        actions=fmean(map(len, actions)),
        control_steps=fmean(map(expert.control_steps, demos)) if expert and expert.control_steps else None,
    )


def _mean(actions: np.ndarray) -> tuple[float, ...]:
    positions, quats, grippers = Action.of(actions)
    # q and -q are one rotation, so the mean is their principal axis. SciPy's would be slow to import.
    quat = np.linalg.eigh(quats.T @ quats).eigenvectors[:, -1]
    mean = Action(positions.mean(0), canonical(quat), grippers.mean(0) >= 0.5)
    return tuple(np.concatenate(mean).round(6).tolist())
