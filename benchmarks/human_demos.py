"""How often keypoints solve a task when its expert moves as a person would, beside the expert that pauses.

The arm is simulated throughout. It pauses only to grasp and release, rounds other corners, varies its speed,
trembles, and waits at both ends. No joint velocities are stored.
"""

import argparse
import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armkit.conf.overrides import demo_settings
from armkit.envs import task_names
from armkit.envs.config import EnvConfig
from armkit.envs.keypoint_replay import replay_demos
from armkit.envs.recording import store
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.simulator.motion import Kinematics, plan, turn_between
from armkit.envs.simulator.world import ARM, CONTROL_PERIOD
from armkit.helpers.camera import FloatArray
from armkit.helpers.console import text_table
from armkit.helpers.observation import Observation
from armkit.helpers.seeds import scene_seed

SPEED = 0.25
"""Metres a second, give or take half."""
METRES_PER_RADIAN = 0.15


@dataclass(frozen=True)
class Style:
    rounding: float = 0.02
    """Metres before and after a corner over which the path curves."""
    tremor: float = 0.001
    """The standard deviation of the position along each axis, in metres."""


def demonstrate(env: MujocoEnv, scene: int, style: Style) -> list[Observation] | None:
    """None if the task was not done."""
    rng, world, arm = np.random.default_rng([scene, 1]), env.world, Kinematics(env.world.model)
    frames = [env.reset(seed=scene)]

    def follow(path: FloatArray) -> None:
        for joints in path:
            world.advance(joints)
            env.succeeded()  # A task may count events as it is asked.
            frames.append(env.observe())

    def wait(least: int, most: int) -> None:
        follow(np.tile(world.data.act[ARM], (rng.integers(least, most), 1)))

    wait(10, 60)
    legs, waypoints = [], env.task.waypoints(world)
    for waypoint in waypoints:
        start = legs[-1][-1] if legs else world.data.act[ARM].copy()
        if (leg := plan(arm, start, waypoint[:7], speed=0.1)) is None:
            return None
        legs.append(np.vstack([start, leg]))
        is_open = waypoint[7] > 0.5
        if is_open != world.gripper_open or waypoint is waypoints[-1]:
            follow(_in_one_motion(arm, legs, style, rng))
            legs = []
            wait(3, 8)
            world.command_gripper(is_open)
            wait(8, 14)
    wait(10, 60)
    for frame in frames:
        del frame["joint_velocities"]
        frame["gripper_pose"][:3] += rng.normal(0, style.tremor, 3)
    return frames if env.task.success(world) else None


def _in_one_motion(
    arm: Kinematics, legs: list[FloatArray], style: Style, rng: np.random.Generator
) -> FloatArray:
    """Joint set points through all the legs, with no stop between them."""
    joints = np.vstack(legs)
    poses = [arm.forward(row) for row in joints]
    steps = [
        np.hypot(np.linalg.norm(end - start), METRES_PER_RADIAN * np.linalg.norm(turn_between(facing, then)))
        for (start, facing), (end, then) in itertools.pairwise(poses)
    ]
    along = np.r_[0, np.cumsum(steps)]

    def at(distances: FloatArray) -> FloatArray:
        return np.stack([np.interp(distances, along, joint) for joint in joints.T], axis=1)

    periods = np.arange(2 * along[-1] / (SPEED * CONTROL_PERIOD) + 1)
    pace = (
        SPEED * CONTROL_PERIOD * (1 + 0.5 * np.sin(periods / rng.uniform(3, 8) + rng.uniform(0, 2 * np.pi)))
    )
    distances = np.cumsum(pace)
    distances = np.r_[distances[distances < along[-1]], along[-1]]
    path = at(distances)
    for corner in along[np.cumsum([len(leg) for leg in legs])[:-1]]:
        share = (distances[:, None] - corner + style.rounding) / (2 * style.rounding)
        before, apex, after = at(corner + style.rounding * np.array([-1.0, 0, 1]))
        curve = (1 - share) ** 2 * before + 2 * share * (1 - share) * apex + share**2 * after
        path = np.where((share > 0) & (share < 1), curve, path)
    return path


def record(config: EnvConfig, out: Path, seed: int, style: Style) -> None:
    """Under `out`, `paused` and `human` demos of the scenes in which both succeed."""
    env, kept = MujocoEnv(config), 0
    for scene in (scene_seed("demo", seed, index) for index in range(10 * config.demos)):
        if (
            kept < config.demos
            and (paused := env.demonstrate(seed=scene))
            and (frames := demonstrate(env, scene, style))
        ):
            store(paused, config, out / "paused", episode=kept, scene=scene)
            store(replace(paused, frames=frames), config, out / "human", episode=kept, scene=scene)
            kept += 1


def measure(task: str, episodes: int, seed: int, style: Style, overrides: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        record(EnvConfig(task=task, demos=episodes, camera_resolution=(4, 4)), Path(folder), seed, style)
        paused = replay_demos(Path(folder, "paused"))["episodes"]
        human = replay_demos(Path(folder, "human"), settings=demo_settings(overrides))["episodes"]
    counts = np.array([[len(row["keypoints"]) for row in rows] for rows in (paused, human)])
    return {
        "episodes": len(human),
        "solved": sum(row["outcome"] == "success" for row in human),
        "solved_when_paused": sum(row["outcome"] == "success" for row in paused),
        "keypoints": counts[1].mean(),
        "keypoints_when_paused": counts[0].mean(),
        "largest_ratio": (counts[1] / counts[0]).max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="rlbench.keypoints.* settings")
    parser.add_argument("--task", action="append", choices=task_names(), help="default: every task")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounding", type=float, default=Style.rounding, help="in metres")
    parser.add_argument("--tremor", type=float, default=Style.tremor, help="in metres")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    style = Style(arguments.rounding, arguments.tremor)
    figures = {
        task: measure(task, arguments.episodes, arguments.seed, style, arguments.overrides)
        for task in arguments.task or task_names()
    }
    rows = [[task, *(f"{value:.3g}" for value in row.values())] for task, row in figures.items()]
    table = text_table(["task", *next(iter(figures.values()))], rows, numeric=True)
    print(json.dumps({"format_version": 1, "figures": figures}, indent=2) if arguments.json else table)


if __name__ == "__main__":
    main()
