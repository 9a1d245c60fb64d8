"""`recipe=paper_small`: its networks and losses learn from reward, in a loop with practice and priorities.

The scene is a red block on a table, seen from above. The reward comes for closing the gripper at the block
and then raising it.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.helpers.camera import Camera
from armkit.helpers.observation import camera_elements, low_dim_state
from armkit.replay.buffers import create_replay
from armkit.replay.layout import Episode
from tests.agents import toy

SIZE, TABLE, BLOCK, RAISED, TOLERANCE = 12, 0.75, 0.79, 0.85, 0.04
CAMERA = Camera(
    intrinsics=np.array([[20.0, 0, 6], [0, 20.0, 6], [0, 0, 1]]),
    extrinsics=np.array([[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 1.5], [0, 0, 0, 1]]),
)
SMALLER = f"rlbench.camera_resolution=[{SIZE},{SIZE}] rlbench.episode_length=2 method.crop_shape=[3,3]"
CONFIG = compose_config(f"recipe=paper_small {SMALLER} replay.capacity=3000".split())
SPEC = AgentSpec(
    observation=CONFIG.observation_spec,
    action_min=(-0.25, -0.25, 0.7, -1, -1, -1, 0, 0),
    action_max=(0.25, 0.25, 1.0, 1, 1, 1, 1, 1),
)


def episode(rng, agent=None, generator=None):
    """A demo, if there is no agent."""
    pixel = rng.integers(1, SIZE - 1, 2).astype(np.int32)
    rgb, depth = np.full((SIZE, SIZE, 3), 90, np.uint8), np.full((SIZE, SIZE), 1.5 - TABLE)
    rgb[*pixel], depth[*pixel] = (255, 0, 0), 1.5 - BLOCK
    seen = camera_elements("front", rgb, depth, CAMERA)
    x, y, _ = block = seen["front_point_cloud"][:, *pixel]
    observations, actions, is_open, holding = [], [], True, False
    for step in range(3):
        fingers = np.full(2, 0.04 if is_open else 0.02 * holding)
        arm = {"gripper_open": np.array(float(is_open)), "gripper_joint_positions": fingers}
        observation = seen | {"low_dim_state": low_dim_state(arm, step, SPEC.observation)}
        action, elements = np.array([x, y, BLOCK + 0.12 * step, 0, 1, 0, 0, 0]), {"front_pixel_coord": pixel}
        if agent:
            result = agent.act(batch_of(observation), generator=generator)
            action, elements = result.action, result.elements
        observations.append(observation | elements)
        actions.append(action)
        is_open = action[7] > 0.5
        if step == 0:
            holding = not is_open and np.linalg.norm(action[:3] - block) < TOLERANCE
    success = holding and actions[1][7] <= 0.5 and actions[1][2] > RAISED
    rewards = np.array([0, 100 * success], np.float32)
    return Episode(observations, np.array(actions[:2], np.float32), rewards, timeout=False, demo=not agent)


def batch_of(observation):
    keys = ("front_rgb", "front_point_cloud", "low_dim_state")
    return {key: torch.from_numpy(observation[key])[None, None] for key in keys}


def test_it_learns_to_grasp_and_lift_from_reward():
    rng, generator = np.random.default_rng(1), torch.Generator().manual_seed(1)
    agent, rates = create_agent(CONFIG.method, SPEC, seed=1), []
    with create_replay(CONFIG.replay, SPEC.observation, seed=1) as replay:
        for _ in range(100):
            replay.add_episode(episode(rng))
        for step in range(2000):
            if step % 100 == 0:
                rates.append(np.mean([episode(rng, agent).rewards.any() for _ in range(40)]))
                if rates[-1] >= 0.8:
                    break
            if step % 2 == 0:
                replay.add_episode(episode(rng, agent, generator))
            batch = replay.sample_transition_batch()
            replay.set_priority(batch["indices"], agent.update(step, batch)["priority"])
    assert rates[0] <= 0.1 and rates[-1] >= 0.8


def test_it_has_the_published_losses_and_no_other():
    config, paper = compose_config(["recipe=paper_small"]), compose_config(["recipe=paper"])
    sizes = ("qattention_filters", "pose_width", "crop_shape")
    departures, rescaled = (
        ("pose_coordinates", "reward_scale", "discount"),
        ("alpha", "qattention_lambda_qreg"),
    )
    published = {key: getattr(paper.method, key) for key in sizes + departures + rescaled}
    assert replace(config.method, **published) == ArmConfig()
    assert replace(config.replay, batch_size=paper.replay.batch_size) == paper.replay


def actor_with_the_whole_scene(coordinates):
    """It always looks at the image's first pixel, and so sees the crop whose centre is (2, 2)."""
    config = toy.config_for("paper", pose_coordinates=coordinates, action_bounds="scene")
    agent = create_agent(config, replace(toy.SPEC, scene_bounds=(-1, -1, 0, 1, 1, 2)))
    state = agent.policy_state()
    silenced = ("attention.", "actor.dense.2.")
    agent.load_policy_state({key: value * (not key.startswith(silenced)) for key, value in state.items()})
    return agent


@pytest.mark.parametrize(
    ("centre", "expected"),
    [
        ((0.3, -0.4, 0.9), (0.3, -0.4, 0.9)),
        ((np.nan,) * 3, (0.01, 0.02, toy.PLANE)),  # A hole gives way to the pixel above it.
        ((-7.0, 0.1, 0.5), (-0.95, 0.1, 0.5)),
    ],
)
def test_an_output_of_zero_is_the_point_at_the_crops_centre_inside_the_bounds(centre, expected):
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))
    observation["front_point_cloud"][0, 0, :, 2, 2] = torch.tensor(centre)
    centred, world = (actor_with_the_whole_scene(each).act(observation).action for each in ("crop", "world"))
    assert centred[:3] == pytest.approx(expected, abs=1e-5)
    assert world[:3] == pytest.approx((0, 0, 1))


def test_moving_the_scene_with_the_pose_changes_no_value():
    agent = create_agent(toy.config_for("paper", pose_coordinates="crop", action_bounds="scene"), toy.SPEC)
    batch, shift = toy.random_practice(4, torch.Generator().manual_seed(0)), torch.tensor([0.2, -0.1, 0.3])
    moved = batch | {
        "front_point_cloud": batch["front_point_cloud"] + shift[:, None, None],
        "action": batch["action"] + torch.cat([shift, torch.zeros(5)]),
    }
    here, there = (deepcopy(agent).update(0, each)["critic/q"].item() for each in (batch, moved))
    assert there == pytest.approx(here, abs=1e-4)
