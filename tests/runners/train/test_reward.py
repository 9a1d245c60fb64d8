"""What a run does for its critic: time, exploration on a robot, resuming, and starting from other weights."""

import json
import os
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import armkit
from armkit.agents.arm.critic.offset import Offset
from armkit.envs.protocol import Timer
from armkit.helpers.formats import RUN_CONFIG
from armkit.replay.buffers import UniformReplayBuffer
from tests.runners.toy import ToyEnv, outcome, read_rows
from tests.runners.train.test_overlap import at_episode


@pytest.fixture(autouse=True)
def frequent_fits(monkeypatch):
    monkeypatch.setattr("armkit.agents.arm.critic.learner._FIT_EVERY", 2)


@pytest.fixture
def reviewed(monkeypatch):
    """The practice that the agent was shown, each time."""
    read, seen = UniformReplayBuffer.practice, []
    monkeypatch.setattr(UniformReplayBuffer, "practice", lambda self: seen.append(read(self)) or seen[-1])
    return seen


class Timed(ToyEnv):
    def step(self, action):
        return replace(super().step(action), duration=1.5)


def result(**times):
    return armkit.StepResult(observation={}, reward=0, terminated=False, **times)


@pytest.mark.parametrize(
    ("results", "durations"),
    [
        ([{}, {}], [0, 0]),
        ([{"control_steps": 12}, {"control_steps": 42}, {}], [12, 30, 0]),
        ([{"control_steps": 12, "duration": 0.5}, {"control_steps": 42, "duration": 2}], [0.5, 2]),
    ],
)
def test_an_action_is_timed_in_seconds_or_else_in_control_steps(results, durations):
    timer = Timer()
    for each in results:
        timer.add(result(**each))
    assert timer.durations == durations


@pytest.mark.parametrize("duration", [-1, float("nan"), float("inf"), "2 s", [1, 2]])
def test_a_time_that_is_none_is_refused(duration):
    with pytest.raises(armkit.ArmkitError, match="`duration` must be a number"):
        result(duration=duration)


def test_control_steps_that_count_each_action_are_refused():
    timer = Timer()
    timer.add(result(control_steps=30))
    with pytest.raises(armkit.ArmkitError, match="since the episode began"):
        timer.add(result(control_steps=20))


def test_time_reaches_the_critic_the_result_and_the_report(run_toy, armkit, reviewed, capsys):
    run = run_toy(Timed, test_episodes=12)
    assert set(reviewed[-1]["duration"].tolist()) == {1.5}
    test = json.loads((run / "result.json").read_text())
    actions = torch.tensor([e["steps"] for e in test["episodes"] if e["success"]]).double().mean().item()
    assert test["time_to_success"] == pytest.approx({"actions": actions, "seconds": 1.5 * actions})
    assert test["time_of_demos"] == {"actions": 1}
    assert f"Time to success: {actions:.1f} actions (demos: 1.0), " in capsys.readouterr().out
    assert all(0 <= step["value"] <= 1 for each in test["episodes"] for step in each["trace"])
    assert all(float(row["value"]) for row in read_rows(run / "steps.csv"))
    assert "critic/q" in read_rows(run / "train.csv")[-1]
    armkit("report", run, "--out", run / "report.html")
    assert "Time to success" in (run / "report.html").read_text()


@pytest.mark.parametrize("episode", [2, 5])
def test_a_stop_changes_no_bit_of_the_critic(run_toy, tmp_path, monkeypatch, episode):
    whole = run_toy(logdir=tmp_path / "whole")
    assert load_file(whole / "checkpoints/last/policy.safetensors")["reward_critic.values.is_fitted"]
    with monkeypatch.context() as patch:
        at_episode(patch, episode, lambda: os.kill(os.getpid(), signal.SIGINT))
        assert not (run_toy() / "result.json").exists()
    assert outcome(run_toy(resume=True)) == outcome(whole)


def test_practice_that_goes_nowhere_is_ended_and_evaluation_is_not(run_toy):
    class Stuck(ToyEnv):
        def step(self, action):
            return armkit.StepResult(observation=self.reset(seed=0), reward=0, terminated=False)

    still = {"rlbench.episode_length": 9, "method.noisy_share": 0, "eval_freq": 0, "training_iterations": 4}
    run = run_toy(Stuck, **still)
    assert float(read_rows(run / "train.csv")[-1]["practice/episode_steps"]) <= 5
    assert {row["steps"] for row in read_rows(run / "episodes.csv")} == {"9"}


def test_weights_gain_or_lose_a_critic(run_toy, tmp_path):
    cloned = run_toy(logdir=tmp_path / "a", **{"method.learn_from_reward": False})
    trained = run_toy(logdir=tmp_path / "b", init_from=cloned, keep_checkpoints=None)
    before, after = (
        load_file(each / "policy.safetensors")
        for each in (cloned / "checkpoints/best", trained / "checkpoints/0")
    )
    assert all(after[key].equal(tensor) for key, tensor in before.items())
    assert "critic is left out" not in (trained / "train.log").read_text()
    last = run_toy(logdir=tmp_path / "c", init_from=trained, **{"method.learn_from_reward": False})
    assert "critic is left out" in (last / "train.log").read_text()


@pytest.mark.parametrize(("changes", "kept"), [({}, True), ({"method.exploration_radius": 0.02}, False)])
def test_an_offset_is_inherited_only_within_the_radius(run_toy, tmp_path, monkeypatch, changes, kept):
    def knocked(self, *_):
        self.best.fill_(0.03), self.planned.fill_(0.04)

    with monkeypatch.context() as patch:
        patch.setattr(Offset, "fit", knocked)
        source = run_toy(logdir=tmp_path / "a", eval_freq=0, **{"method.exploration_radius": 0.08})
    run = run_toy(
        logdir=tmp_path / "b", init_from=source, keep_checkpoints=None, demo_iterations=0, **changes
    )
    weights = load_file(run / "checkpoints/0/policy.safetensors")
    for name in ("best", "planned"):
        assert weights[f"reward_critic.offset.{name}"].unique().item() == pytest.approx(0.03 * kept)
    assert ("These weights take" in (run / "train.log").read_text()) == kept
    assert RUN_CONFIG.read(run)["method"]["exploration_radius"] == (0.08 if kept else 0.02)


def test_random_actions_are_not_taken_for_the_policys_choices(run_toy, reviewed):
    run_toy(random_steps=7)
    is_choice = reviewed[-1]["choice"].any(1)
    assert not is_choice[:7].any() and is_choice[7:].all()
