"""How long one action takes on one CPU thread: python benchmarks/policy.py [--json]

The weights are untrained, which costs the same.
"""

import argparse
import json
import logging
import statistics
import time
from dataclasses import replace

import torch

from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.envs.backends import create_env
from armkit.envs.recording import cached_demos
from armkit.envs.stored_demos import training_demos
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.policy.demo_scene import scene_of
from armkit.runners.policy.loading import policy_of

TARGET_MS, CHECKS_MS = 20.0, 2.0
EPISODES = 70


def measure(recipe, sensor=None):
    config = compose_config([f"recipe={recipe}"])
    spec = AgentSpec(
        observation=config.observation_spec,
        action_min=(-0.3, -0.5, 0.6, -1, -1, -1, 0, 0),
        action_max=(0.7, 0.5, 1.6, 1, 1, 1, 1, 1),
    )
    demos = training_demos(cached_demos(config.rlbench, seed=0), config.rlbench)
    metadata = PolicyMetadata(
        recipe=recipe,
        seed=0,
        device="cpu",
        method=config.method,
        spec=spec,
        rlbench=config.rlbench,
        scene=scene_of(demos, config.rlbench, spec),
    )
    policy = policy_of(metadata.build_actor("cpu"), metadata)
    width, height = sensor or spec.observation.resolution
    env = create_env(replace(config.rlbench, camera_resolution=(width, height)))
    readings = [env.reset(seed=0)] + [env.step(action).observation for action in env.expert_actions()[:-1]]
    readings = [each | {"front_point_cloud": None} for each in readings]
    whole, checks = [], []
    for _ in range(EPISODES):
        for seconds, call in ((whole, policy.act), (checks, policy._check)):
            policy.reset()
            for step, reading in enumerate(readings):
                policy._step = step
                start = time.process_time()
                call(reading)
                seconds.append(time.process_time() - start)
    case = f"recipe={recipe}, {width}x{height} RGB-D"
    # An episode's first check does the most.
    return [
        target(f"median CPU ms per action, {case}", whole, TARGET_MS),
        target(f"of which checks, {case}", checks, CHECKS_MS),
        target(f"checks of an episode's first observation, {case}", checks[:: len(readings)], CHECKS_MS),
    ]


def target(name, seconds, most):
    measured = round(1000 * statistics.median(seconds), 2)
    return {"name": name, "measured": measured, "target": most, "met": measured < most}


def main():
    logging.disable(logging.WARNING)  # Untrained weights have most of their actions clipped.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    torch.set_num_threads(1)
    targets = measure("fast") + measure("fast", (640, 480)) + measure("paper")
    if as_json:
        print(json.dumps({"format_version": 1, "targets": targets}, indent=2))
        return
    for each in targets:
        print(
            "{name}: {measured} (target under {target})".format(**each),
            "met" if each["met"] else "MISSED",
        )


if __name__ == "__main__":
    main()
