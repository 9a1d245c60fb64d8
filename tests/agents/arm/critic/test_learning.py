"""The default agent practises on a table with one block, through the calls that a run makes.

Its actor is a script, so whatever changes is the critic's doing.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.critic.features import Choice
from armkit.agents.arm.networks.points import PoseGaussian
from armkit.agents.common import rotations
from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy

SPEC = AgentSpec(
    observation=ObservationSpec(resolution=(12, 12), include_pose=True, choice_size=ArmConfig.CHOICE_SIZE),
    action_min=(0.0, 0.0, 0.7, -1, -1, -1, 0, 0),
    action_max=(0.4, 0.4, 1.2, 1, 1, 1, 1, 1),
    table_height=toy.PLANE,
)
DOWN = rotations.pointing_down(torch.zeros(1))
START, DETOUR, GRASP = torch.tensor([[0.06, 0.06, 1.1], [0.3, 0.06, 1.0], [0.06, 0.06, 0.8]])


class Script(torch.nn.Module):
    """From the start it goes to the detour, and from anywhere else it closes on the block."""

    def forward(self, scene):
        at_start = (scene.near.gripper[:, 0] - START).norm() < 0.01
        position, logit = (DETOUR, 20.0) if at_start else (GRASP, -20.0)
        frame, std = rotations.quaternion_to_matrix(DOWN), torch.full((6,), 0.004)
        return PoseGaussian(position[None], frame, torch.tensor([logit]), torch.zeros(1, 6), std)


class Bench:
    def __init__(self, succeeds, *, on_robot=False, **settings):
        config = toy.config_for("fast", critic="residual", qattention_filters=(4, 4), **settings)
        self.agent = create_agent(config, replace(SPEC, on_robot=on_robot))
        self.inner, self.succeeds, self.rows = self.agent._agent, succeeds, []
        self.inner.policy.actor = Script()
        self.scene = toy.scenes(1, torch.Generator().manual_seed(0))[0]
        self.scene["front_point_cloud"][:, :, 2, 4:8, 4:8] += 0.04

    def episode(self, seed=None):
        generator, hand, steps = None if seed is None else torch.Generator().manual_seed(seed), START, []
        while len(steps) < 2 and (not steps or steps[-1].action[7]):
            state = torch.cat([torch.ones(1), hand, DOWN[0], torch.tensor([0.04, 0.04, 1])])
            steps.append(
                self.agent.act(self.scene | {"low_dim_state": state[None, None]}, generator=generator)
            )
            hand = torch.tensor(steps[-1].action[:3])
        return steps, bool(self.succeeds([torch.tensor(step.action[:3]) for step in steps]))

    def practise(self, episodes):
        for seed in range(episodes):
            steps, success = self.episode(seed)
            self.rows += [
                (step, step is steps[-1], 100.0 * (success and step is steps[-1])) for step in steps
            ]
            results, terminal, reward = zip(*self.rows, strict=True)
            self.choices = torch.tensor(np.stack([each.elements["choice"] for each in results]))
            columns = {"terminal": terminal, "reward": reward, "duration": [0.0] * len(reward)}
            columns = {key: torch.tensor(value) for key, value in columns.items()}
            self.agent.review(columns | {"choice": self.choices, "indices": torch.arange(len(reward))})
            if seed % 10 == 9:
                self.inner.learner._fit(self.inner.learner._practice)


def test_before_any_practice_it_acts_as_cloned_and_claims_no_value():
    steps, _ = Bench(lambda poses: True).episode()
    assert np.array([step.action[:3] for step in steps]) == pytest.approx(
        torch.stack([DETOUR, GRASP]).numpy()
    )
    assert [step.value for step in steps] == [None, None]


def test_it_learns_a_grasp_that_the_demos_did_not_show_and_then_explores_less():
    bench = Bench(lambda poses: abs(poses[-1][2] - (GRASP[2] - 0.025)) < 0.012)
    assert not bench.episode()[1]
    bench.practise(260)
    steps, success = bench.episode()
    assert success and 0.5 < steps[-1].value <= 1
    is_wide = Choice.of(bench.choices).is_wide[:, 0]
    assert is_wide[-80:].mean() < is_wide[:80].mean()


@pytest.mark.parametrize("is_needed", [False, True])
def test_it_leaves_out_a_pose_only_if_the_task_can_do_without(is_needed):
    bench = Bench(lambda poses: (poses[-1] - GRASP).norm() < 0.06 and len(poses) > is_needed)
    bench.practise(200)
    steps, success = bench.episode()
    assert success and len(steps) == 1 + is_needed
    assert steps[0].value == pytest.approx(0.97 ** len(steps), abs=0.08)
    assert steps[0].attention.max() == pytest.approx(steps[0].value)


@pytest.mark.parametrize("succeeds", [False, True])
def test_on_a_robot_no_action_leaves_the_radius(succeeds):
    bench = Bench(lambda poses: succeeds, on_robot=True, exploration_radius=0.02, position_noise=0.01)
    bench.practise(60)
    assert len(bench.rows) == 120, "leaving out the detour would have moved the hand too far"
    # The script ignores the cameras, whose offset would move a real actor's pose the other way.
    actions = torch.tensor(np.stack([step.action[:3] for step, *_ in bench.rows]))
    moved = (actions - Choice.of(bench.choices).offset - torch.stack([DETOUR, GRASP]).repeat(60, 1)).norm(
        dim=1
    )
    assert 0.01 < moved.max() <= 0.02 + 1e-6


def test_only_practice_is_seen_less_the_offset():
    bench = Bench(lambda poses: True)
    bench.practise(1)
    bench.inner.policy.reward_critic.offset.best.copy_(torch.tensor([0.05, 0, 0]))
    batch = toy.random_practice(2, torch.Generator().manual_seed(0))
    batch |= {"demo": torch.tensor([True, False]), "indices": torch.tensor([-1, 0])}
    batch["low_dim_state"] = torch.cat([torch.ones(1), START, DOWN[0], torch.ones(3)]).expand(2, 1, -1)
    demo, practised = bench.inner.learner._sample(bench.agent._prepare(batch)).view.cloud
    assert (demo - practised).mean((1, 2)).tolist() == pytest.approx([0.05, 0, 0], abs=1e-6)
