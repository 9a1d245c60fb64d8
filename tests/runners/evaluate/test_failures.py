import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import armkit
from armkit.envs.config import EnvConfig
from armkit.envs.simulator.env import MujocoEnv
from armkit.helpers.observation import ObservationSpec, gripper_state
from armkit.runners.evaluate.command import evaluate, format_evaluation
from armkit.runners.evaluate.failures import failure_of
from armkit.runners.evaluate.progress import progress_of
from armkit.runners.rollouts.episode_log import LoggingCollector
from armkit.runners.rollouts.jobs import Deferred, Rollout, RolloutJob
from armkit.runners.rollouts.rollout import roll_out
from tests.runners.policy.stand_alone import policy_for
from tests.runners.toy import ToyEnv, read_rows

SPEC = armkit.AgentSpec(
    observation=ObservationSpec(resolution=(32, 32), episode_length=4),
    action_min=(0.0, -0.3, 0.6, -1, -1, -1, 0, 0),
    action_max=(0.5, 0.3, 1.3, 1, 1, 1, 1, 1),
)


def failure_without_demos(rollout, grasps=True):
    return failure_of(rollout, progress_of(rollout, (), grasps=grasps), None)


def episode(states, **ending):
    trace = [{"gripper": state, "action": [0] * 7 + [state == "open"]} for state in states.split()]
    usual = {"success": False, "invalid": False, "timed_out": True}
    return Rollout(scene=0, steps=len(trace), trace=trace, **usual | ending)


@pytest.mark.parametrize(
    ("states", "ending", "failure"),
    [
        ("open empty open holding", {"success": True}, None),
        ("open empty open", {"invalid": True}, ("out_of_reach", 2)),
        ("open empty open empty", {}, ("closed_on_nothing", 1)),
        ("holding holding empty open empty", {}, ("dropped", 2)),
        ("empty open holding holding", {}, ("out_of_time", 3)),
        ("holding open open", {}, ("out_of_time", 2)),
        ("open closed closed", {}, ("out_of_time", 2)),
        ("open holding", {"timed_out": False}, ("ended_early", 1)),
    ],
)
def test_a_failure_is_named_by_what_the_arm_could_tell(states, ending, failure):
    assert failure_without_demos(episode(states, **ending)) == failure


def test_closing_on_nothing_is_no_mistake_where_the_demos_do_it():
    assert failure_without_demos(episode("empty empty"), grasps=False) == ("out_of_time", 1)


@pytest.mark.parametrize(
    ("shown", "reading", "state"),
    [
        ({}, (1, [0.04, 0.04]), "open"),
        ({}, (0, [0.002, 0.002]), "holding"),
        ({}, (0, [0, 0]), "empty"),
        ({}, (0, None), "closed"),
        ({"finger_range": ((0.5, 0), (0.5, 0))}, (0, [0.5]), "holding"),
        ({"finger_range": ((0.5, 0), (0.5, 0))}, (0, [0.8]), "empty"),
        ({"finger_range": (), "open_above": 60}, (30, [0, 0]), "closed"),
    ],
)
def test_any_gripper_s_state_is_read(shown, reading, state):
    observation = dict(zip(("gripper_open", "gripper_joint_positions"), reading, strict=True))
    assert gripper_state(observation, ObservationSpec(**shown)) == state


class Scripted:
    def __init__(self, actions):
        self.actions = iter(actions)

    def act(self, batch, *, generator=None):
        return armkit.ActResult(action=next(self.actions))


@pytest.mark.parametrize(
    ("shift", "kind", "reason"),
    [
        ((0, 0, 0), None, None),
        ((0, 0, 0.1), "closed_on_nothing", None),
        ((0, 0, -0.3), "out_of_reach", "below the workspace"),
        ((5, 5, 5), "out_of_reach", "no joint angles give that pose"),
    ],
)
def test_the_simulator_s_own_failures_are_told_apart(shift, kind, reason):
    env = MujocoEnv(EnvConfig(task="take_lid_off_saucepan", camera_resolution=(32, 32)))
    env.reset(seed=1)
    actions = [np.add(action, [*shift, 0, 0, 0, 0, 0]) for action in env.expert_actions()]
    rollout = roll_out(
        env, policy_for(Scripted(actions + actions[-1:]), SPEC), RolloutJob(scene=1, trace=True)
    )
    failure = failure_without_demos(rollout)
    assert (failure and failure.kind, rollout.invalid_reason) == (kind, reason)
    if not kind:
        assert [step["gripper"] for step in rollout.trace] == ["open", "holding", "holding"]
        assert rollout.trace[1]["reached"][:3] == pytest.approx(actions[1][:3], abs=0.005)


class Explaining(ToyEnv):
    def step(self, action):
        result = super().step(action)
        return armkit.StepResult(**vars(result) | {"invalid_reason": "=joint 4, at its limit"})


def test_an_evaluation_keeps_each_step_and_a_film_strip_of_each_kind(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    out = run / "evaluations" / f"{(run / 'checkpoints/best').resolve().name}-seed0-30episodes"
    (out / "failures").mkdir(parents=True)
    (out / "failures" / "dropped_7.png").touch()
    env = Explaining()
    document = evaluate(run, episodes=30, make_env=lambda config: env)

    steps, episodes = read_rows(out / "steps.csv"), document["episodes"]
    assert [float(row["z"]) for row in steps] == pytest.approx(
        [action[2] for action in env.actions], abs=1e-5
    )
    assert all(0 <= int(row["row"]) < 32 and row["gripper"] == "open" for row in steps)
    assert {row["value"] for row in steps} == {""}  # So short a run has not fitted its critic yet.
    invalid = sum(each["invalid"] for each in episodes)
    kinds = Counter(each["failure"] for each in episodes if not each["success"])
    assert kinds["out_of_reach"] == invalid > 0 and len(kinds) > 1
    for kind, count in kinds.items():
        assert f"{count} {kind.replace('_', ' ')}" in format_evaluation(document)
    reasons = {row["invalid_reason"] for row in read_rows(out / "episodes.csv")}
    assert reasons == {"", "'=joint 4, at its limit"}
    strips = sorted((out / "failures").iterdir())
    assert sorted(document["films"]) == list(map(str, strips)) and len(strips) == len(kinds)
    for strip in strips:
        kind, _, index = strip.stem.rpartition("_")
        assert episodes[int(index)]["failure"] == kind and Image.open(strip).width > 256


def test_scoring_with_no_folder_writes_nothing(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    score = armkit.evaluate(finished, ToyEnv(), episodes=8)
    assert any(each["failure"] for each in score.episodes) and not list(tmp_path.iterdir())


def test_a_robot_s_steps_outlast_an_interruption(tmp_path):
    kept = episode("open empty", invalid=True, invalid_reason="a, b\nc")

    class Once:
        def submit(self, job, weights):
            return Deferred(lambda: kept)

    LoggingCollector(Once(), tmp_path).submit(RolloutJob(scene=0), b"").result()
    again = LoggingCollector(None, tmp_path).submit(RolloutJob(scene=0), b"").result()
    assert json.dumps(again.trace) == json.dumps(kept.trace) and again.invalid_reason == kept.invalid_reason
