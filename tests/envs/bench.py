"""A user's robot that costs nothing to simulate: its own frame and camera, a shaped reward, three methods.

It is also run as a user's file, so it imports only armkit's public names.
"""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np

import armkit

BOUNDS = (-0.4, -0.4, 0.0, 0.4, 0.4, 0.5)
SETTINGS = {"rlbench.task": "touch", "rlbench.cameras": "[kinect]", "rlbench.scene_bounds": list(BOUNDS)}
FILE = str(Path(__file__))


class Bench:
    """Touch the red spot on a table at z = 0, seen from 1 m above."""

    def __init__(self, config=None):
        self.scenes, self.actions, self.closings = [], [], 0

    def reset(self, *, seed):
        self.scenes.append(seed)
        self.goal = np.append(np.random.default_rng(seed).uniform(-0.2, 0.2, 2), 0.02)
        self.pose, self.open = np.array([0.05, 0.1, 0.3, 0, 1, 0, 0]), 1.0
        return self.observe()

    def step(self, action):
        self.actions.append(action)
        self.move(action)
        gap = np.linalg.norm(self.pose[:3] - self.goal)
        return armkit.StepResult(
            observation=self.observe(), reward=2 - gap, success=gap < 0.1, terminated=False
        )

    def move(self, action):
        action = np.asarray(action, np.float32)  # As Gymnasium's action space has it.
        self.pose, self.open = (
            np.append(action[:3], action[3:7] / np.linalg.norm(action[3:7])),
            action[7] > 0.5,
        )

    def observe(self):
        rgb, depth = np.full((30, 40, 3), 90, np.uint8), np.ones((30, 40), np.float32)
        rays = (np.stack(np.meshgrid(np.arange(40) - 19.5, 14.5 - np.arange(30)), axis=-1)) / 40
        for (*spot, height), colour in ((self.goal, (250, 0, 0)), (self.pose[:3], (250, 250, 250))):
            covered = np.linalg.norm(rays * (1 - height) - spot, axis=-1) < 0.04
            rgb[covered], depth[covered] = colour, 1 - height
        return {
            "kinect_rgb": rgb,
            "kinect_depth": depth,
            "kinect_camera_intrinsics": np.array([[40, 0, 19.5], [0, 40, 14.5], [0, 0, 1]]),
            "kinect_camera_extrinsics": np.array(
                [[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 1], [0, 0, 0, 1]]
            ),
            "gripper_pose": self.pose.copy(),
            "gripper_open": float(self.open),
            "serial_number": "not an array",
        }

    def close(self):
        self.closings += 1


class GymBench(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (8,))
    success_key = "is_success"

    def __init__(self, config=None):
        self.bench = Bench()

    def reset(self, *, seed=None, options=None):
        return self.bench.reset(seed=seed), {}

    def step(self, action):
        result = self.bench.step(action)
        return result.observation, result.reward, False, False, {self.success_key: result.success}


class Precious(Bench):
    """It never repeats a scene, notes what it is asked in ./robot.log, and does $FAULT in a chosen reset."""

    def __init__(self, config):
        super().__init__()
        self.note("open")

    def reset(self, *, seed):
        self.note("reset")
        fault, _, number = os.environ.get("FAULT", "").partition("@")
        if number == str(len(self.scenes) + 1):
            if fault == "raise":
                raise ConnectionError("the arm does not answer")
            os.kill(os.getpid(), getattr(signal, fault))
            time.sleep(600)  # For a person.
        return super().reset(seed=Path("robot.log").stat().st_size)

    def step(self, action):
        self.note("step")
        return super().step(action)

    def close(self):
        self.note("close")

    def note(self, event):
        with Path("robot.log").open("a") as log:
            print(event, file=log)


def make_env(config):
    return Bench()


def guide(env, seed):
    frames, start = [env.reset(seed=seed)], env.pose
    for position in np.linspace(start[:3], env.goal, 25)[1:]:
        frames.append(env.step(np.hstack([position, start[3:], 1])).observation)
    return frames


def record(root):
    for seed in range(2):
        armkit.write_demo(root, guide(Bench(), seed), task="touch")
    return root


SIMULATED = armkit.Backend(
    name="bench",
    make_env=make_env,
    settings={"rlbench.task": "touch", "rlbench.cameras": ["kinect"], "rlbench.scene_bounds": BOUNDS},
    tasks=lambda: ["touch"],
    expert=armkit.Expert(demonstrate=lambda env, seed: armkit.Demonstration(frames=guide(env, seed))),
    simulated=True,
    repeats_seeds=True,
    runs_in_parallel=True,
)


SIDES = {"left": -0.15, "right": 0.15}


class Told(Bench):
    """Touch the left or the right of the table, as the task or else the seed says. They look the same."""

    phrasing = "touch the {} spot"

    def __init__(self, config=None):
        super().__init__()
        self.side = config and config.task

    def reset(self, *, seed):
        super().reset(seed=seed)
        side = self.side if self.side in SIDES else list(SIDES)[np.random.default_rng(seed).integers(2)]
        self.goal[:2] = SIDES[side], 0
        return self.observe(), {"goal": self.phrasing.format(side)}

    def observe(self):
        goal, self.goal = self.goal, np.array([0, 0, 0.02])
        observation, self.goal = super().observe(), goal
        return observation


def record_told(root, *, as_tasks=False):
    for variation, side in enumerate(SIDES):
        for seed in range(2):
            env = Told(armkit.EnvConfig(task=side))
            frames, start = [env.reset(seed=seed)[0]], env.pose
            for position in np.linspace(start[:3], env.goal, 12)[1:]:
                frames.append(env.step(np.hstack([position, start[3:], 1])).observation)
            where = {"task": side} if as_tasks else {"task": "touch", "variation": variation}
            armkit.write_demo(root, frames, descriptions=[f"touch the {side} spot", f"go {side}"], **where)
    return root
