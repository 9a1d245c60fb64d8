"""How long one action takes on one CPU thread: python benchmarks/policy.py [--json]

The weights are untrained, which costs the same.
"""

import argparse
import json
import statistics
import time

import numpy as np
import torch

from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.runners.policy.acting import Policy

TARGET_MS = 20.0
ACTIONS = 200


def sensor_reading(width, height):
    rng = np.random.default_rng(0)
    return {
        "front_rgb": rng.integers(0, 256, (height, width, 3), dtype=np.uint8),
        "front_depth": rng.uniform(0.7, 0.8, (height, width)).astype(np.float32),
        "front_camera_intrinsics": np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]),
        "front_camera_extrinsics": np.array([[1, 0, 0, 0.25], [0, -1, 0, 0], [0, 0, -1, 1.55], [0, 0, 0, 1]]),
        "gripper_pose": np.array([0.25, 0, 1.2, 0, 1, 0, 0]),
        "gripper_open": True,
        "gripper_joint_positions": np.array([0.04, 0.04]),
    }


def measure(recipe, sensor=None):
    config = compose_config([f"recipe={recipe}"])
    spec = AgentSpec(
        observation=config.observation_spec,
        action_min=(-0.3, -0.5, 0.6, -1, -1, -1, 0, 0),
        action_max=(0.7, 0.5, 1.6, 1, 1, 1, 1, 1),
    )
    policy = Policy(create_agent(config.method, spec), spec)
    width, height = sensor or spec.observation.resolution
    reading, seconds = sensor_reading(width, height), []
    for _ in range(ACTIONS):
        policy.reset()
        start = time.process_time()
        policy.act(reading)
        seconds.append(time.process_time() - start)
    measured = round(1000 * statistics.median(seconds), 2)
    name = f"median CPU ms per action, recipe={recipe}, {width}x{height} RGB-D"
    return {"name": name, "measured": measured, "target": TARGET_MS, "met": measured < TARGET_MS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    torch.set_num_threads(1)
    targets = [measure("fast"), measure("fast", (640, 480)), measure("paper")]
    if as_json:
        print(json.dumps({"format_version": 1, "targets": targets}, indent=2))
        return
    for target in targets:
        print(
            "{name}: {measured} (target under {target})".format(**target),
            "met" if target["met"] else "MISSED",
        )


if __name__ == "__main__":
    main()
