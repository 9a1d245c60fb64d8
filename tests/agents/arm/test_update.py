"""The parts of an update that the published arrays do not cover."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from armkit.agents.arm.agent import NextBestPoseAgent, QAttentionAgent
from armkit.agents.arm.batches import for_attention, transitions_of
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import window_at
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.inputs import PreprocessAgent
from armkit.agents.common.noise import Noise
from armkit.agents.methods import create_agent
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy

CPU = torch.device("cpu")


def sample(count=8, **changes):
    return toy.random_practice(count, torch.Generator().manual_seed(0), **changes)


def transitions(agent, batch):
    prepared, view = agent._prepare(batch), agent._agent.policy.view
    sample = transitions_of(prepared, view(prepared), agent._agent._config, toy.SPEC)
    return replace(sample, next_view=view(prepared, "_tp1"))


def test_published_parameter_counts():
    spec = replace(toy.SPEC, observation=ObservationSpec(include_pose=True))
    agent = create_agent(toy.config_for("paper"), spec)
    state = {**agent.policy_state(), **agent.training_state()}

    def count(*parts):
        return sum(value.numel() for key, value in state.items() if key.split(".")[0] in parts)

    assert (count("attention"), count("encoder", "critic"), count("actor")) == (86_386, 1_085_572, 51_152)


@pytest.mark.parametrize(
    ("pixel", "corner"), [((100, 70), (92, 62)), ((3, 127), (0, 112)), ((125, 8), (112, 0))]
)
def test_a_crop_is_an_exact_slice_inside_the_image(pixel, corner):
    image = torch.arange(3 * 128 * 128.0).view(1, 3, 128, 128)
    view = toy.view(image, -image, image[:, :1] > 0)
    crop = window_at(view, torch.tensor([pixel]), ArmConfig())
    expected = image[..., corner[0] : corner[0] + 16, corner[1] : corner[1] + 16]
    assert torch.equal(crop.rgb, expected)
    assert torch.equal(crop.cloud, -expected)


@pytest.mark.parametrize(
    ("next_q", "changes", "target"),
    [
        (50, {"terminal": False, "reward": 0.0}, 49.5),
        (50, {"terminal": False, "reward": 0.0, "steps": 3}, 50 * 0.99**3),
        (50, {"terminal": False, "reward": -7.0}, 49.5),
        (50, {"terminal": True, "reward": 0.0}, 0),
        (50, {"terminal": True, "timeout": True, "reward": 0.0}, 49.5),
        (50, {"terminal": False, "reward": 100.0}, 100),
        (-50, {"terminal": False, "reward": 0.0}, 0),
    ],
)
def test_attention_target(next_q, changes, target):
    agent = create_agent(toy.config_for("paper"), toy.SPEC)
    learner = agent._agent.learner
    for copy, value in zip(learner._attention_target.copies, (next_q, next_q + 9), strict=True):
        copy.head.conv.weight.zero_()
        copy.head.conv.bias.fill_(value)
    targets = learner.attention_targets(transitions(agent, sample(**changes)))
    assert targets.tolist() == pytest.approx([target] * 8)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_targets_move_by_tau(recipe):
    agent = create_agent(toy.config_for(recipe, qattention_tau=0.25, next_best_pose_tau=0.5), toy.SPEC)
    before = agent.training_state()
    agent.update(0, sample())
    after = {**agent.policy_state(), **agent.training_state()}
    targets = [key for key in before if "_target." in key]
    assert sum(not torch.equal(before[key], after[key]) for key in targets) > len(targets) / 2
    for key in targets:
        tau = 0.25 if key.startswith("attention") else 0.5
        torch.testing.assert_close(after[key], before[key].lerp(after[key.replace("_target.", ".")], tau))


@pytest.mark.parametrize(("recipe", "q_conf"), [("paper", True), ("paper", False), ("object", True)])
def test_the_actor_step_lowers_its_loss_and_changes_nothing_else(recipe, q_conf):
    config = toy.config_for(recipe, q_conf=q_conf, actor_q_start=0, next_best_pose_actor_lr=1e-4)
    agent = create_agent(config, toy.SPEC)
    learner, batch = agent._agent.learner, transitions(agent, sample(steps_to_success=0))
    batch = replace(batch, view=window_at(batch.view, batch.pixel, config))
    before, losses = {**agent.policy_state(), **agent.training_state()}, []
    for _ in range(5):
        terms = learner.update_actor(0, batch, Noise(0, 0, CPU), torch.ones(8).bool(), torch.ones(8))
        losses.append(terms["loss"].sum())
    assert losses[-1] < losses[0]
    after = {**agent.policy_state(), **agent.training_state()}
    changed = {
        key.split(".")[0] for key in after if key not in before or not torch.equal(before[key], after[key])
    }
    assert changed == {"actor", "actor_optimiser"}


@pytest.mark.parametrize(("log_std", "direction"), [(-8.0, 1), (-0.5, -1)])
def test_alpha_rises_when_entropy_is_short_and_falls_when_it_is_ample(log_std, direction):
    agent = create_agent(toy.config_for("paper", alpha_auto_tune=True), toy.SPEC)
    output = agent._agent.policy.actor.dense[-1].linear
    output.weight.data.zero_()
    output.bias.data[8:] = log_std
    agent.update(0, sample())
    moved = agent.training_state()["log_alpha.0"].item() - np.log(0.05)
    assert moved == pytest.approx(direction * 1e-4, rel=0.02)


def test_self_imitation_covers_only_the_last_steps_of_a_success():
    agent = create_agent(toy.config_for("fast"), toy.SPEC)
    batch = sample(4, steps_to_success=[0, 1, 2, 2], demo=[False, False, False, True])
    assert transitions(agent, batch).cloning_weight.tolist() == [0, 0.5, 0, 0.5]


def test_augmentation_moves_cloud_pixel_and_action_together():
    agent = create_agent(toy.config_for("windowed"), toy.SPEC)
    before = transitions(agent, sample(32))
    after = for_attention(before, agent._agent._config, toy.SPEC, Noise(0, 0, CPU))

    def target_point_in_the_action_frame(batch):
        point = window_at(batch.view, batch.pixel, ArmConfig(crop_shape=(1, 1))).cloud[:, :, 0, 0]
        return Rotation.from_quat(batch.action[:, 3:7]).inv().apply((point - batch.action[:, :3]).numpy())

    assert not torch.equal(before.pixel, after.pixel)
    assert (before.action[:, :2] - after.action[:, :2]).abs().mean() > 0.02
    np.testing.assert_allclose(*map(target_point_in_the_action_frame, (before, after)), atol=1e-5)


@pytest.mark.parametrize("recipe", ["windowed", "object"])
def test_point_networks_ignore_holes_and_world_position(recipe):
    agent = create_agent(toy.config_for(recipe), toy.SPEC)
    policy, critics, batch = agent._agent.policy, agent._agent.learner.critics.critics, sample()
    batch["front_point_cloud"][..., ::2] = torch.nan
    view, action = transitions(agent, batch).view, batch["action"]
    shift = torch.tensor([0.3, -0.2, 0.1, 0, 0, 0, 0, 0])
    cloud = torch.where(view.valid, view.cloud + shift[:3, None, None], 0.7)
    moved = replace(view, cloud=cloud, rgb=view.rgb * view.valid, table=view.table + shift[2])
    here, there = (
        policy.encoder(window_at(v, torch.full((8, 2), 7), agent._agent._config)) for v in (view, moved)
    )
    torch.testing.assert_close(policy.actor(there).mode(), policy.actor(here).mode() + shift)
    torch.testing.assert_close(critics(there, action + shift).value, critics(here, action).value)


@pytest.mark.parametrize("micro_batch", [None, 3])
def test_the_second_thread_changes_no_bit(micro_batch, monkeypatch):
    states = []
    for used in (False, True):
        monkeypatch.setattr(Executor, "uses_second_thread", lambda self, used=used: used)
        config = toy.config_for("fast", learn_from_reward=False)
        agent = create_agent(config, toy.SPEC, compute=Compute(micro_batch=micro_batch))
        outputs = [agent.update(step, sample(demo=True)) for step in range(3)]
        states.append([outputs, agent.policy_state(), agent.training_state()])
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_run_with_no_critic_keeps_none_and_still_loads_a_state_that_has_them():
    cloning = create_agent(toy.config_for("fast", learn_from_reward=False), toy.SPEC)
    cloning.update(0, sample(demo=True))
    state = cloning.training_state()
    assert {key.split(".")[0] for key in state} == {"attention_optimiser", "actor_optimiser"}
    cloning.load_training_state(create_agent(toy.config_for("fast"), toy.SPEC).training_state() | state)
    torch.testing.assert_close(cloning.training_state(), state, rtol=0, atol=0)


def test_the_actor_still_learns_if_the_users_attention_takes_no_step(monkeypatch):
    class Frozen(QAttentionAgent):
        def update(self, step, batch):
            return {}

    monkeypatch.setattr(Executor, "uses_second_thread", lambda self: True)
    config = toy.config_for("fast", learn_from_reward=False)
    agent = PreprocessAgent(NextBestPoseAgent(config, toy.SPEC, attention=Frozen(config, toy.SPEC)))
    assert agent.update(0, sample(demo=True))["actor/loss"] > 0


def test_an_agent_that_is_put_together_by_hand_only_to_act_has_no_learner():
    config, compute = toy.config_for("paper"), Compute(acts_only=True)
    agent = NextBestPoseAgent(config, toy.SPEC, attention=QAttentionAgent(config, toy.SPEC), compute=compute)
    with pytest.raises(ArmkitError, match="only to act"):
        agent.training_state()


@pytest.mark.parametrize("critic", [False, True])
def test_next_states_are_prepared_only_for_a_critic_however_the_agent_was_put_together(critic):
    config = toy.config_for("fast", learn_from_reward=critic)
    agent = PreprocessAgent(NextBestPoseAgent(config, toy.SPEC, attention=QAttentionAgent(config, toy.SPEC)))
    assert ("front_rgb_tp1" in agent._prepare(sample())) == critic


def test_an_attention_of_the_users_own_still_makes_its_updates(monkeypatch):
    class Counted(QAttentionAgent):
        def update(self, step, batch):
            steps.append(step)
            return super().update(step, batch)

    monkeypatch.setattr(Executor, "uses_second_thread", lambda self: True)
    config, steps = toy.config_for("fast", learn_from_reward=False), []
    agent = PreprocessAgent(NextBestPoseAgent(config, toy.SPEC, attention=Counted(config, toy.SPEC)))
    assert agent.update(7, sample(demo=True))["actor/loss"] > 0
    assert steps == [7]


@pytest.mark.parametrize(
    ("share", "critic", "attended"),
    [(0.5, False, {0, 2, 4, 6}), (0.0, False, {0}), (1.0, False, {*range(8)}), (0.5, True, {*range(8)})],
)
def test_the_attention_learns_from_its_share_of_a_batch_and_the_actor_from_all(share, critic, attended):
    config = toy.config_for("object", learn_from_reward=critic, qattention_batch_share=share)

    def losses(inverted):
        batch = sample(demo=True)
        batch["front_rgb"][inverted] = 255 - batch["front_rgb"][inverted]
        return create_agent(config, toy.SPEC).update(0, batch)

    usual, changed = losses([]), [losses([i]) for i in range(8)]
    for part, expected in (("attention/loss", attended), ("actor/loss", {*range(8)})):
        assert {i for i, each in enumerate(changed) if each[part] != usual[part]} == expected
    # Whatever the share, it is a mean: that of an untrained network's guess among the pixels.
    assert usual["attention/cloning_loss"] == pytest.approx(np.log(toy.SIZE**2), rel=0.5)
