"""Tiny runs under the real YARR."""

import multiprocessing
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armkit import load_policy
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.command import evaluate
from armkit.runners.policy.checkpoints import POLICY_FILE, Checkpoints, pack, read_tensors
from armkit.runners.train.trainer import Trainer
from tests.runners.toy import ToyEnv, read_rows, train

pytestmark = pytest.mark.usefixtures("real_yarr")


def test_a_run_practises_at_the_ratio_and_saves_what_eval_and_load_policy_read(configure, monkeypatch):
    rollouts, add_rollout = [], Trainer.add_rollout
    monkeypatch.setattr(
        Trainer, "add_rollout", lambda self, new: (rollouts.append(new), add_rollout(self, new))
    )
    handler = signal.getsignal(signal.SIGINT)
    config = configure(demo_iterations=4, **{"replay.timesteps": 2, "replay.prioritisation": True})
    [run] = train(config, make_env=ToyEnv)

    steps = {int(row["update"]): int(row["env_steps"]) for row in read_rows(run / "train.csv")}
    assert list(steps) == [2, 4, 6, 8, 10, 12]
    assert steps[4] == 0
    # YARR lets the first update through, and holds back each later one.
    assert all(count >= (update - 5) * 4 / 2 for update, count in steps.items())
    assert [row["update"] for row in read_rows(run / "eval.csv")] == ["4", "8", "12"]
    assert [rollout.scene for rollout in rollouts] == [
        scene_seed("practice", 0, i) for i in range(len(rollouts))
    ]
    for rollout in rollouts:
        assert_replays(rollout)

    assert len(evaluate(run, episodes=3, make_env=ToyEnv)["episodes"]) == 3
    assert np.isfinite(load_policy(run).act(ToyEnv().reset(seed=0))).all()
    assert not (run / "yarr").exists()
    assert multiprocessing.active_children() == []
    assert signal.getsignal(signal.SIGINT) == handler


def assert_replays(rollout):
    """The stored episode is what the environment makes of its actions."""
    env, episode = ToyEnv(), rollout.episode
    first = env.reset(seed=rollout.scene)
    results = [env.step(action) for action in episode.actions]
    seen = [first, *(result.observation for result in results)]
    for step, (stored, frame) in enumerate(zip(episode.observations, seen, strict=True)):
        assert_array_equal(stored["front_rgb"], frame["front_rgb"])
        assert_allclose(stored["low_dim_state"][-1], 1 - step)
    assert_array_equal(episode.rewards, [result.reward for result in results])
    assert (episode.timeout, rollout.invalid) == (not results[-1].terminated, results[-1].invalid)


def test_on_demos_alone_both_runners_learn_the_same_weights_and_priorities(configure):
    changes = {"rlbench.backend": "none", "replay.prioritisation": True}
    train(configure(training_iterations=5, **changes))
    [resumed] = train(configure(resume=True, **changes))
    [own] = train(configure(runner="armkit", start_seed=0, **changes))
    assert resumed != own
    for name in (POLICY_FILE, "replay.safetensors"):
        ours, theirs = (read_tensors(Checkpoints(run).path(12) / name) for run in (own, resumed))
        assert pack(ours) == pack(theirs)


def test_a_collector_acts_with_the_weights_that_the_learner_saved(configure, tmp_path):
    import torch

    from armkit.runners.policy.checkpoints import read_metadata
    from armkit.runners.yarr.adapters import AgentAdapter

    [run] = train(configure(**{"rlbench.backend": "none"}))
    checkpoint, frame = Checkpoints(run).path(12), ToyEnv().reset(seed=0)
    batch = {key: torch.tensor(value)[None, None] for key, value in (frame | {"scene": 0}).items()}
    first, second = (AgentAdapter(read_metadata(checkpoint)) for _ in range(2))
    for agent in (first, second):
        agent.build(training=False)
    first.load_weights(checkpoint)
    first.save_weights(tmp_path)
    second.load_weights(tmp_path)

    expected = load_policy(run).act(frame)
    assert_array_equal(second.act(0, batch, deterministic=True).action, expected)
    assert not np.array_equal(first.act(0, batch, deterministic=False).action, expected)


def test_half_an_episode_from_a_dead_collector_is_dropped():
    from types import SimpleNamespace

    from armkit.runners.yarr.adapters import ReplayAdapter

    stored = []
    replay = ReplayAdapter(SimpleNamespace(replay=None, add_rollout=stored.append))
    replay.add(np.zeros(8), 0.0, False, False, scene=np.array([1]))
    replay.add(np.ones(8), 100.0, True, False, scene=np.array([2]))
    yes, no = np.array([True]), np.array([False])
    replay.add_final(scene=np.array([2]), success=yes, invalid=no, truncated=no)
    replay.store_finished()
    assert [(rollout.scene, rollout.steps, rollout.success) for rollout in stored] == [(2, 1, True)]


def test_collectors_practise_each_variation_under_its_goal(configure, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path))
    rollouts, add_rollout = [], Trainer.add_rollout
    monkeypatch.setattr(
        Trainer, "add_rollout", lambda self, new: (rollouts.append(new), add_rollout(self, new))
    )
    goals = {"goals": True, "variation": "all", "goal_encoder": encoder, "demo_path": None}
    [run] = train(configure(**{f"rlbench.{key}": value for key, value in goals.items()}))
    policy = load_policy(run)
    assert {rollout.variant.variation for rollout in rollouts} == {0, 1}
    for rollout in rollouts:
        assert rollout.goal in policy.goals[rollout.variant.variation]
        assert_array_equal(rollout.episode.extras["goal"][0], policy.goal_set.code(rollout.goal))


def test_a_run_extends_itself_and_practises_on(configure, monkeypatch):
    monkeypatch.setattr("armkit.runners.train.length._SOLVED", 2)
    [run] = train(configure(training_iterations=4, max_iterations=12), make_env=ToyEnv)
    steps = {int(row["update"]): int(row["env_steps"]) for row in read_rows(run / "train.csv")}
    assert 0 < steps[4] < steps[8] < steps[12]
    assert [row["update"] for row in read_rows(run / "eval.csv")] == ["4", "8", "12"]
