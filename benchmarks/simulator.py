"""Times a step of the embedded simulator with one camera, in CPU time.

The baseline is MuJoCo alone, stepping the same scene for as long as the step simulated, with no planning,
checks or images. The ratio to it depends much less on the machine than the milliseconds do.
"""

import argparse
import json
import sys
import time

import mujoco
import numpy as np

from armkit.envs import task_names
from armkit.envs.backends import env_config
from armkit.envs.simulator.backend import BACKEND
from armkit.envs.simulator.env import MujocoEnv

TARGET_MS = 50.0
POSITION_NOISE = 0.02
QUATERNION_NOISE = 0.1


def measure(task: str, side: int, episodes: int) -> dict[str, float]:
    """Follow the expert's waypoints with noise, as a learner does: it misses, collides and tries again."""
    config = env_config(BACKEND, {"task": task, "camera_resolution": (side, side)})
    env, rng = MujocoEnv(config), np.random.default_rng(0)
    noise = np.array([POSITION_NOISE] * 3 + [QUATERNION_NOISE] * 4 + [0.0])
    steps, baseline = [], 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        for waypoint in np.resize(env.task.waypoints(env.world), (config.episode_length, 8)):
            action = rng.normal(waypoint, noise)
            start = time.process_time()
            result = env.step(action)
            if not result.invalid:
                steps.append(time.process_time() - start)
            if result.terminated:
                break
        physics_steps = round(env.world.data.time / env.world.model.opt.timestep)
        env.reset(seed=seed)
        start = time.process_time()
        mujoco.mj_step(env.world.model, env.world.data, physics_steps)
        baseline += time.process_time() - start
    return {
        "measured": 1e3 * float(np.mean(steps)),
        "slowest": 1e3 * max(steps),
        "ratio_to_baseline": sum(steps) / baseline,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=50, help="per task and resolution")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    if arguments.episodes < 1:
        parser.error("--episodes must be 1 or more")
    targets = []
    for task in task_names():
        for side in (64, 128):
            figures = measure(task, side, arguments.episodes)
            name = f"{task} at {side}x{side}: ms per step"
            targets.append(
                {"name": name, **figures, "target": TARGET_MS, "met": figures["measured"] <= TARGET_MS}
            )
    if arguments.json:
        print(json.dumps({"format_version": 1, "targets": targets}, indent=2))
    else:
        line = "{name:<48}{measured:>6.1f} (slowest {slowest:.0f}, {ratio_to_baseline:.1f} x bare physics)"
        for row in targets:
            print(line.format(**row), "met" if row["met"] else "MISSED")
    return 0 if all(row["met"] for row in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
