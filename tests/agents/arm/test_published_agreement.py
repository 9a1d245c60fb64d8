"""`recipe=paper` against one batch that went through the published implementation."""

import pickle

import numpy as np
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import window_at
from armkit.agents.common.noise import Noise
from armkit.agents.common.outputs import SquashedGaussian
from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ObservationSpec
from armkit.runners.policy.import_weights import read_published_weights


def published_weights(folder):
    """With each target network at 0.9 of its online network, as in the recorded update."""
    state = read_published_weights(folder)
    return state | {key.replace(".", "_target.", 1): 0.9 * value for key, value in state.items()}


def test_paper_recipe_reproduces_every_published_array(check_data, monkeypatch):
    folder = check_data / "published-arm"
    expected = dict(np.load(folder / "expected.npz"))
    low, high = pickle.loads((folder / "action_min_max.pkl").read_bytes())
    spec = AgentSpec(
        observation=ObservationSpec(include_pose=True),
        action_min=tuple(low.tolist()),
        action_max=tuple(high.tolist()),
    )
    agent = create_agent(ArmConfig(include_pose=True), spec)
    weights = published_weights(folder / "weights")
    agent.load_policy_state(weights)
    agent.load_training_state({**agent.training_state(), **weights})
    batch = {
        key: torch.from_numpy(value[:, None] if key.startswith(("front", "low_dim")) else value)
        for key, value in np.load(folder / "batch.npz").items()
    }

    policy, critics = agent._agent.policy, agent._agent.learner.critics.critics
    view = policy.view(agent._prepare(batch))
    with torch.no_grad():
        maps = policy.attention(view)
        features = policy.encoder(window_at(view, batch["front_pixel_coord"][:, 0].long(), ArmConfig()))
        poses = policy.actor(features)
        value, confidence_logit = critics(features, batch["action"])
    before = {
        "attention_argmax": policy(agent._prepare(batch)).pixels[:, 0],
        "actor_mean_action": poses.mode(),
        "actor_log_std": poses.log_std,
    }
    for copy in range(2):
        before[f"attention_q{copy + 1}"] = maps[:, copy]
        before[f"critic{copy + 1}_value"] = value[:, copy].view(4, 16, 16)
        before[f"critic{copy + 1}_confidence"] = confidence_logit[:, copy].sigmoid().view(4, 16, 16)

    draws = [torch.from_numpy(expected.pop(key)) for key in ("noise_next", "noise_actor")]
    samples = []
    sample = SquashedGaussian.sample

    def watched_sample(self, noise):
        samples.append(sample(self, noise))
        return samples[-1]

    monkeypatch.setattr(Noise, "normal", lambda self, *shape: draws.pop(0))
    monkeypatch.setattr(SquashedGaussian, "sample", watched_sample)
    metrics = agent.update(0, batch)
    during = {
        "attention_td_mean": metrics["attention/td_error"],
        "attention_qreg": metrics["attention/regulariser_loss"],
        "attention_grad_norm": metrics["attention/grad_norm"],
        "critic_loss": metrics["critic/loss"],
        "critic_grad_norm": metrics["critic/grad_norm"],
        "actor_log_prob": samples[1][1].detach(),
        "actor_loss": metrics["actor/loss"],
        "priority": metrics["priority"],
    }

    assert before.keys() | during.keys() == expected.keys()
    for arrays, tolerance in ((before, 1e-4), (during, 1e-3)):
        for key, ours in arrays.items():
            margin = tolerance * float(np.abs(expected[key]).max())
            np.testing.assert_allclose(ours.numpy(), expected[key], rtol=0, atol=margin, err_msg=key)
