"""The methods' tables of idle settings, held to what their agents really do.

A few updates of tiny networks on a real replay show whether a setting changes the weights or the actions.
The tests change all of a table's idle settings at once. Run as a module, this tries every setting by itself.
"""

import hashlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.conf.idle import idle_settings
from armkit.helpers.camera import Camera
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import camera_elements, low_dim_state
from armkit.helpers.settings import flatten
from armkit.replay.buffers import create_replay
from armkit.replay.layout import Episode
from armkit.runners.train.config import RunConfig

SIZE = 16
CAMERA = Camera(
    intrinsics=np.array([[20.0, 0, 8], [0, 20.0, 8], [0, 0, 1]]),
    extrinsics=np.array([[1.0, 0, 0, 0.2], [0, -1, 0, 0], [0, 0, -1, 1.5], [0, 0, 0, 1]]),
)
SMALL = f"rlbench.camera_resolution=[{SIZE},{SIZE}] replay.batch_size=6 replay.capacity=200"
_ARM = (
    "method.qattention_filters=[4,4] method.pose_width=4 method.crop_shape=[4,4] method.crop_points=16 "
    "method.qattention_window=12 method.qattention_grad_clip=0.5 method.reward_scale=0.01"
)
_VOXELS = (
    "method.voxel_sizes=[4,4] method.filters=[2,2] method.rotation_resolution=45 method.image_crop_size=8 "
    "method.lr=0.02"
)
TINY = {"ARM": _ARM, "BC": _ARM, "C2FARM": _VOXELS, "QTE": _VOXELS, "SAC": "", "TD3": ""}
CRITIC, ALONE = "method.critic=sac method.actor_q_start=1", "framework.train_envs=0"
ONE_LEVEL = "method.voxel_sizes=[4] method.bounds_offset=[]"
RUNS = [
    "ARM fast",
    f"ARM fast {CRITIC}",
    f"ARM fast {CRITIC} {ALONE}",
    f"ARM fast {CRITIC} method.actor_q_weight=0 method.pose_network=point",
    "ARM paper",
    "BC fast",
    "BC paper",
    "C2FARM fast method.crop_augmentation=false",
    f"C2FARM fast {ALONE}",
    "C2FARM paper",
    "QTE fast method.tree_during_update=true",
    "QTE fast method.tree_search_breadth=1",
    "QTE fast method.tree_during_act=false",
    f"QTE fast {ONE_LEVEL}",
    "SAC fast method.alpha_auto_tune=false",
]
MORE_RUNS = [
    f"ARM fast {CRITIC} {ALONE} replay.prioritisation=true",
    "SAC paper",
    "TD3 fast",
    "QTE paper",
    "ARM paper method.alpha_auto_tune=true",
    "ARM paper_small",
]
OTHER_VALUES = {
    "method.activation": ["tanh"],
    "method.qattention_network": ["compact"],
    "method.attention_target": ["pose", "object"],
    "method.qattention_norm": ["layer"],
    "method.pose_network": ["point", "conv"],
    "method.action_bounds": ["scene"],
    "method.pose_coordinates": ["crop", "world"],
    "method.critic": ["sac", "residual"],
    "method.critic_target": ["soft", "clamped"],
    "method.grad_clip_by": ["value", "norm"],
    "method.voxel_positions": ["world", "local"],
    "method.voxel_features": ["plain", "relief"],
    "method.rotation_resolution": [30],
    "method.qattention_window": [8],
    "method.qattention_resolution": [6],
    "method.noisy_share": [0.0],
    "method.image_crop_size": [4],
    "method.crop_points": [8],
    "method.lr_decay_updates": [2],
    "method.attention_noise": [0.0, 5.0],
    "method.angle_smoothing": [40.0],
    "method.exploration_temperature": [5.0],
    "method.tree_search_breadth": [1, 40],
    "replay.demo_fraction": [0.9],
}
NOT_THE_AGENTS = (
    "method.name",
    "method.demo_augmentation",
    "method.demo_augmentation_every_n",
    "method.memory",
)
OF_REPLAY = ("replay.n_step", "replay.prioritisation", "replay.demo_fraction", "replay.sample_failures")


def configure(run):
    method, recipe, *more = run.split()
    return compose_config(f"method={method} recipe={recipe} {SMALL} {TINY[method]}".split() + more)


def other_value(key, value):
    if key in OTHER_VALUES:
        return next(other for other in OTHER_VALUES[key] if other != value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return [2 * each for each in value]
    if isinstance(value, int):
        return value + 2
    if key.endswith("grad_clip"):
        return 1e-6
    return 0.5 if value < 0.01 else value / 3


def changed(config, keys):
    settings = flatten(config.settings())
    others = {key: other_value(key, settings[key]) for key in keys}
    return RunConfig.of(settings | others, frozenset(), config.code)


def episode(spec, rng, *, demo, succeeds):
    poses = np.c_[rng.uniform([0, -0.2, 0.8], [0.4, 0.2, 1.0], (4, 3)), np.tile([0.0, 1, 0, 0], (4, 1))]
    observations = []
    for step, pose in enumerate(poses):
        depth = np.full((SIZE, SIZE), 0.75) - 0.1 * rng.random((SIZE, SIZE)) * (
            rng.random((SIZE, SIZE)) < 0.3
        )
        seen = camera_elements("front", rng.integers(0, 256, (SIZE, SIZE, 3), np.uint8), depth, CAMERA)
        seen |= {
            "gripper_open": np.array(1.0),
            "gripper_pose": pose,
            "gripper_joint_positions": np.full(2, 0.04),
        }
        pixel = rng.integers(SIZE, size=2).astype(np.int32)
        observations.append(
            seen | {"front_pixel_coord": pixel, "low_dim_state": low_dim_state(seen, step, spec)}
        )
    actions = np.c_[poses[1:], [1, 0, 1]].astype(np.float32)
    rewards = np.array([0, 0, 100 * succeeds], np.float32)
    return Episode(observations, actions, rewards, timeout=not succeeds, demo=demo)


def outcome(config, updates=4):
    """A digest of the policy's weights and actions, with those that explore if the run practises."""
    shown, rng, practises = config.observation_spec, np.random.default_rng(0), config.framework.train_envs
    replay = create_replay(config.replay, shown, discount=config.method.discount)
    kinds = [(True, True)] * 2 + ([(False, True), (False, False)] if practises else [])
    replay.add_episodes([episode(shown, rng, demo=demo, succeeds=succeeds) for demo, succeeds in kinds])
    low, high = (0, -0.2, 0.8, -1, -1, -1, 0, 0), (0.4, 0.2, 1, 1, 1, 1, 1, 1)
    agent = create_agent(
        config.method, AgentSpec(observation=shown, action_min=low, action_max=high, demo_steps=3)
    )
    for step in range(updates):
        batch = replay.sample_transition_batch()
        if (priority := agent.update(step, batch).get("priority")) is not None:
            replay.set_priority(batch["indices"], priority)
    results = [tensor.numpy() for tensor in agent.policy_state().values()]
    for row in range(len(batch["action"])):
        seen = {key: batch[key][row : row + 1] for key in ("front_rgb", "front_point_cloud", "low_dim_state")}
        results.append(agent.act(seen).action)
        if practises:
            results.append(agent.act(seen, generator=torch.Generator().manual_seed(row)).action)
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


def tried_keys(config):
    keys = flatten(config.settings())
    if config.method.name == "BC":
        del keys["method.self_imitation"]  # It refuses any other value.
    return [
        key for key in keys if (key.startswith("method.") and key not in NOT_THE_AGENTS) or key in OF_REPLAY
    ]


def idle_keys(config):
    """Less `prioritisation`, which with no priorities still draws other samples."""
    idle = {key for each in idle_settings(config) for key in each.keys} - {"replay.prioritisation"}
    return [key for key in tried_keys(config) if key in idle]


@pytest.mark.parametrize("run", RUNS)
def test_idle_settings_change_nothing(run):
    config = configure(run)
    assert idle_keys(config)
    assert outcome(changed(config, idle_keys(config))) == outcome(config)


@pytest.mark.parametrize(
    ("run", "key"),
    [
        ("ARM fast", "method.crop_shape"),
        ("ARM fast", "replay.n_step"),
        ("ARM paper", "method.alpha_lr"),
        ("ARM paper", "method.position_noise"),
        ("BC fast", "method.q_conf"),
        ("ARM fast", "method.pose_coordinates"),
        ("BC fast", "replay.demo_fraction"),
        ("C2FARM paper", "method.angle_smoothing"),
        ("QTE fast method.tree_during_update=true", "method.double_q"),
    ],
)
def test_what_the_refusal_names_makes_the_setting_count(run, key):
    fixes = [each.fix for each in idle_settings(configure(run)) if key in each.keys]
    config = configure(" ".join([run, *fixes]))
    if getattr(config.method, "actor_q_start", 0):
        config = replace(config, method=replace(config.method, actor_q_start=0))
    assert fixes and key not in idle_keys(config)
    assert outcome(changed(config, [key])) != outcome(config)


def disagreements(run):
    config = configure(run)
    usual, idle = outcome(config), idle_keys(config)
    for key in tried_keys(config):
        try:
            other = changed(config, [key])
        except ArmkitError:
            continue
        same = outcome(other) == usual
        if same and key not in idle:  # A slow target network or a saturated loss may hide it at first.
            same = outcome(other, 25) == outcome(config, 25)
        if other != config and same != (key in idle):
            yield f"{key} is called {'idle' if key in idle else 'used'}"


if __name__ == "__main__":
    for run in sys.argv[1:] or RUNS + MORE_RUNS:
        print(f"{run}: {', '.join(disagreements(run)) or 'agrees'}", flush=True)
