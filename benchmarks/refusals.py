"""How often a good observation is refused, which should be never: python benchmarks/refusals.py [--json]

With --backend NAME, each of its tasks, under each of its perturbations. The arm goes to the demos' poses,
in other scenes and with noise, so that it also ends up where no expert does. With --backend FILE.py and
--demos, your own environment. With --demos alone, every frame of those demos.
Each observation is checked as a new checkpoint would, and as one of an earlier release would.
"""

import argparse
import json
from contextlib import closing
from dataclasses import replace

import numpy as np

from armkit.agents.protocol import AgentSpec
from armkit.conf.overrides import env_settings
from armkit.envs.backends import create_env, env_config
from armkit.envs.protocol import is_terminal
from armkit.envs.recording import cached_demos
from armkit.envs.stored_demos import training_demos
from armkit.envs.user_code import named
from armkit.helpers.demos.keypoints import keypoint_discovery, with_rule
from armkit.helpers.errors import ObservationError
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.observation_check import check_observation
from armkit.replay.demos import summarise_demos
from armkit.runners.policy.demo_scene import scene_of
from armkit.runners.policy.safety import expected_of, from_action_bounds

NOISE = 0.06


def expectations(demos, config):
    shown = ObservationSpec(cameras=config.cameras, resolution=config.camera_resolution)
    summary = summarise_demos(demos, shown, keypoints=config.keypoints, augmentation=False, every_n=1)
    spec = AgentSpec(
        observation=shown,
        action_min=summary.action_min,
        action_max=summary.action_max,
        scene_bounds=config.scene_bounds,
        start_pose=tuple(demos[0].action(0)[:7].tolist()),
    )
    scene = scene_of(demos, config, spec)
    scenes = (scene, from_action_bounds(spec))
    return scene, [expected_of(spec, each, check_calibration=True) for each in scenes]


def wander(env, demo, config, seed):
    rng, (low, high) = np.random.default_rng(seed), np.reshape(config.scene_bounds, (2, 3))
    yield env.reset(seed=seed)
    for frame in keypoint_discovery(demo, config.keypoints)[: config.episode_length]:
        action = demo.action(frame).astype(float)
        action[:3] = (action[:3] + rng.normal(0, NOISE * (seed % 3), 3)).clip(low + 1e-3, high - 1e-3)
        result = env.step(action)
        yield result.observation
        if is_terminal(result) or result.truncated:
            return


def episodes_in(backend, config, demos, count):
    perturber, conditions = backend.perturber, [()]
    if perturber:
        factors = perturber.factors(config)
        conditions += [(factor,) for factor in factors] + [tuple(factors)]
    for number, condition in enumerate(conditions):
        with closing(
            perturber.make_env(config, condition) if condition else create_env(config, backend)
        ) as env:
            for index in range(count):
                yield wander(env, demos[index % len(demos)], config, 10**6 + number * count + index)


def measure(backend, config, path, count):
    demos = training_demos(path or cached_demos(config, seed=0, backend=backend), config)
    config = replace(config, keypoints=with_rule(config.keypoints, demos))
    # Stored demos are checked against what half of them show.
    scene, expected = expectations(demos if backend.has_env else demos[::2], config)
    expected = [replace(each, simulated=backend.simulated) for each in expected]
    observations, refusals = 0, []
    for episode in episodes_in(backend, config, demos, count) if backend.has_env else demos:
        seen = [None] * len(expected)
        for step, observation in enumerate(episode):
            observations += 1
            for index, each in enumerate(expected):
                try:
                    seen[index] = check_observation(observation, each, earlier=seen[index], first=step == 0)
                except ObservationError as error:
                    refusals.append(f"{'older' if index else 'new'} checkpoint, step {step}: {error}")
    off = [f"{camera.name}: {check}" for camera in scene.cameras for check in camera.fails]
    return {"task": config.task, "observations": observations, "checks_off": off, "refusals": refusals}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="rlbench.KEY=VALUE")
    parser.add_argument("--backend")
    parser.add_argument("--demos")
    parser.add_argument("--episodes", type=int, default=12, help="for each task and perturbation")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    name = arguments.backend or ("none" if arguments.demos else "mujoco")
    backend, given = named(name, None).backend(name), env_settings(arguments.settings)
    rows = []
    for task in [given["task"]] if "task" in given else backend.tasks():
        config = env_config(backend, {**given, "task": task})
        rows.append(row := measure(backend, config, arguments.demos, arguments.episodes))
        if not arguments.json:
            print(
                f"{task}: {len(row['refusals'])} of {row['observations']} refused",
                *row["checks_off"],
                flush=True,
            )
            print(*row["refusals"][:3], sep="\n", end="\n" if row["refusals"] else "")
    if arguments.json:
        print(json.dumps({"format_version": 1, "tasks": rows}, indent=2))


if __name__ == "__main__":
    main()
