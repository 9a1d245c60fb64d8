import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.modules.module import register_module_parameter_registration_hook

from armkit.agents.protocol import ActResult, AgentSpec
from armkit.envs.protocol import StepResult
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from armkit.runners.policy.loading import load_policy
from armkit.runners.rollouts.rollout import RolloutJob, roll_out
from tests.runners.policy.stand_alone import policy_for
from tests.runners.toy import ToyEnv

SPEC = AgentSpec(
    observation=ObservationSpec(resolution=(32, 32), episode_length=3, timesteps=2),
    action_min=(0.0, 0.0, 0.6, *(0.0,) * 5),
    action_max=(1.0,) * 8,
)


class FixedAgent:
    def __init__(self, position=(0.2, 0, 1)):
        self.action, self.seen = np.array([*position, 0, 1, 0, 0, 1]), []

    def act(self, observation, *, generator=None):
        self.seen.append(observation)
        return ActResult(action=self.action, elements={"front_pixel_coord": np.array([len(self.seen), 0])})


@pytest.fixture
def observation():
    return ToyEnv().reset(seed=0)


def test_the_policy_keeps_history_and_time_until_it_is_reset():
    agent = FixedAgent()
    policy = policy_for(agent, SPEC)
    frames = [ToyEnv().reset(seed=seed) for seed in range(4)]
    for frame in frames[:3]:
        policy.act(frame)
    policy.reset()
    policy.act(frames[3])
    assert [seen["low_dim_state"][0, :, -1].tolist() for seen in agent.seen] == [
        [1, 1],
        [1, 0],
        [0, -1],
        [1, 1],
    ]
    for seen, shown in zip(agent.seen, [(0, 0), (0, 1), (1, 2), (3, 3)], strict=True):
        assert_array_equal(seen["front_rgb"][0], [frames[i]["front_rgb"] for i in shown])


def test_positions_stay_inside_the_scene_bounds(observation):
    position = policy_for(FixedAgent((10, -10, 10)), SPEC).act(observation)[:3].astype(float)
    assert_allclose(position, [0.7, -0.5, 1.6], atol=1e-6)
    assert (position >= SPEC.scene_bounds[:3]).all() and (position <= SPEC.scene_bounds[3:]).all()


def test_a_nan_action_never_reaches_the_robot(observation):
    with pytest.raises(ArmkitError, match="not finite"):
        policy_for(FixedAgent((np.nan, 0, 1)), SPEC).act(observation)


def test_rgb_depth_and_calibration_stand_in_for_a_cloud(finished, observation):
    raw = {**observation, "front_rgb": observation["front_rgb"].transpose(1, 2, 0), "gripper_open": True}
    del raw["front_point_cloud"]
    assert_allclose(load_policy(finished).act(raw), load_policy(finished).act(observation), atol=1e-4)


def test_a_larger_sensor_keeps_its_points_where_they_are(observation):
    agent, rays = FixedAgent(), np.array([[20.0], [15.0], [1.0]])
    del observation["front_point_cloud"]
    observation["front_depth"], observation["gripper_pose"][2] = np.full((32, 32), 0.8), 0.75
    large = {
        "front_rgb": observation["front_rgb"].repeat(15, 1).repeat(20, 2),
        "front_depth": np.full((480, 640), 0.8),
        "front_camera_intrinsics": observation["front_camera_intrinsics"] * rays,
    }
    for reading in (observation, observation | large):
        policy_for(agent, SPEC).act(reading)
    assert_allclose(*(seen["front_point_cloud"] for seen in agent.seen), atol=1e-6)


def test_depth_holes_are_not_points(observation):
    agent = FixedAgent()
    del observation["front_point_cloud"]
    observation["front_depth"][0, :3] = 0, np.nan, np.inf
    policy_for(agent, SPEC).act(observation)
    assert agent.seen[0]["front_point_cloud"][0, -1, 0].isnan().nonzero().tolist() == [[0, 0], [0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"front_rgb": None}, "needs 'front_rgb'"),
        ({"front_rgb": np.zeros((3, 64, 64), np.uint8)}, r"not \(3, 32, 32\)"),
        ({"front_rgb": np.zeros((3, 32, 32))}, "uint8"),
        ({"front_depth": np.full((32, 32), 750, np.uint16)}, "metres"),
        ({"front_depth": np.zeros((32, 32))}, "no measurement"),
        ({"front_camera_extrinsics": np.eye(3)}, r"shape \(4, 4\)"),
        ({"front_camera_intrinsics": np.zeros((3, 3))}, "focal lengths"),
        ({"gripper_joint_positions": [np.nan, 0]}, "finite"),
    ],
)
def test_a_bad_observation_is_named_and_costs_no_step(observation, change, message):
    agent = FixedAgent()
    policy = policy_for(agent, SPEC)
    del observation["front_point_cloud"]
    with pytest.raises(ArmkitError, match=message):
        policy.act(observation | change)
    policy.act(observation)
    assert agent.seen[0]["low_dim_state"][0, -1, -1] == 1


@pytest.mark.parametrize("ends", [True, False])
def test_an_episode_tells_a_time_out_from_an_end_and_labels_its_last_observation(ends):
    env = ToyEnv()
    env.step = lambda _: StepResult(observation=env.observe(), reward=0, terminated=ends and next(steps) == 3)
    steps = iter([1, 2, 3])
    episode = roll_out(env, policy_for(FixedAgent(), SPEC), RolloutJob(scene=0, practice=True)).episode
    assert episode.timeout != ends
    assert [frame["front_pixel_coord"][0] for frame in episode.observations] == [1, 2, 3, 4]
    assert [frame["low_dim_state"][-1] for frame in episode.observations] == [1, 0, -1, -2]


@pytest.mark.parametrize(
    ("last", "rewards", "timeout"),
    [
        ({"success": True}, [0, 100], False),
        ({"success": True, "truncated": True}, [0, 100], False),
        ({"truncated": True}, [0, 0], True),
        ({"terminated": True}, [0, 0], False),
    ],
)
def test_a_shaped_reward_is_no_success_and_a_cut_is_no_end(last, rewards, timeout):
    env, steps = ToyEnv(), iter([{}, last])
    usual = {"reward": 0.5, "success": False, "terminated": False}
    env.step = lambda _: StepResult(observation=env.observe(), **usual | next(steps))
    rollout = roll_out(env, policy_for(FixedAgent(), SPEC), RolloutJob(scene=0, practice=True))
    assert (rollout.success, rollout.episode.timeout) == ("success" in last, timeout)
    assert rollout.episode.rewards.tolist() == rewards


@pytest.mark.parametrize("name", ["ARM-fast-mujoco", "ARM-paper-mujoco", "C2FARM-fast-mujoco"])
def test_loading_a_policy_builds_only_the_weights_that_act(name, pytestconfig):
    run = pytestconfig.rootpath / "tests/release/stored/v1/runs/reach_target" / name / "seed0"
    made = []
    with register_module_parameter_registration_hook(lambda module, name, tensor: made.append(tensor)):
        policy = load_policy(run)
    assert sum(map(torch.numel, set(made))) == sum(
        map(torch.numel, policy.runtime.agent.policy_state().values())
    )


def test_loading_a_policy_imports_no_simulator_hydra_replay_buffer_or_demo_unpickler(finished, pytestconfig):
    script = (
        "import sys, armkit; armkit.load_policy(sys.argv[1])\n"
        "assert not {'mujoco', 'hydra', 'omegaconf'} & sys.modules.keys()\n"
        "assert not {'armkit.replay.layout', 'armkit.helpers.demos.pickles'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, finished], cwd=pytestconfig.rootpath, check=True)


def test_a_policy_that_reads_the_pose_refuses_to_act_without_it(observation):
    agent, start = FixedAgent(), (0.1, 0.2, 1.4, 0, 1, 0, 0)
    spec = replace(SPEC, observation=replace(SPEC.observation, include_pose=True), start_pose=start)
    blind = observation | {"gripper_pose": None}
    with pytest.raises(ArmkitError, match=r"needs 'gripper_pose'.*no longer uses the last action.*Add the"):
        policy_for(agent, spec).act(blind)
    assert not agent.seen
    assert policy_for(agent, SPEC).act(blind).shape == (8,)


def test_a_policy_acts_through_a_runtime_that_has_no_torch(pytestconfig):
    script = """
import sys, numpy as np
from armkit.agents.protocol import ActResult, AgentSpec
from armkit.helpers.camera_check import Expected
from armkit.helpers.observation import ObservationSpec
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.limits import Limits

class Runtime:
    def run(self, inputs, generator):
        assert inputs["front_rgb"].shape == (1, 1, 3, 8, 8)
        return ActResult(action=np.array([9, 0, 1, 0, 1, 0, 0, 1]))

spec = AgentSpec(observation=ObservationSpec(resolution=(8, 8)), action_min=(0,) * 8, action_max=(1,) * 8)
policy = Policy(Runtime(), spec, Expected(cameras=()), Limits(bounds=spec.scene_bounds, lowest=0.8))
seen = {"front_rgb": np.zeros((3, 8, 8), np.uint8), "front_point_cloud": np.ones((3, 8, 8))}
assert 0.69 < policy.act(seen | {"gripper_open": 1})[0] <= 0.7
assert not {"torch", "gymnasium", "armkit.helpers.demos.pickles"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, check=True)


def test_fingers_that_are_not_reported_are_taken_to_hold_what_the_demos_held(observation):
    agent = FixedAgent()
    policy = policy_for(agent, replace(SPEC, grasp_fingers=0.02))
    for is_open in (0, 1):
        policy.act(observation | {"gripper_joint_positions": None, "gripper_open": is_open})
    assert_allclose([seen["low_dim_state"][0, -1, 1:3] for seen in agent.seen], [[0.02] * 2, [0.04] * 2])
