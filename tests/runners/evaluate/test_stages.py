"""Stages and kinds of failure, for the simulator's experts when they are made to go wrong."""

import functools
import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import armkit
from armkit.agents.config import MethodConfig
from armkit.cli import main
from armkit.envs import tasks
from armkit.envs.backends import env_config
from armkit.envs.recording import cached_demos
from armkit.envs.simulator.backend import BACKEND
from armkit.envs.task import pointing_down
from armkit.envs.tasks.between import Between
from armkit.envs.user_code import named
from armkit.helpers.scene import Stage
from armkit.runners.evaluate.evaluation import Evaluation, run_evaluation
from armkit.runners.evaluate.options import EvalOptions
from armkit.runners.evaluate.progress import progress_of
from armkit.runners.evaluate.results import format_result
from armkit.runners.policy.checkpoints import PolicyMetadata, SavedPolicy, find_checkpoint, read_policy
from armkit.runners.policy.demo_facts import demo_facts
from armkit.runners.policy.loading import policy_of
from armkit.runners.rollouts.jobs import Deferred, Rollout
from armkit.runners.rollouts.rollout import roll_out
from tests.envs.tasks.test_rules import moved
from tests.runners.toy import read_rows


@functools.cache
def taught(task, variation=0, demos=4):
    config = env_config(BACKEND, {"task": task, "variation": variation, "demos": demos})
    config = replace(config, camera_resolution=(64, 64), check_calibration=False)
    seen = armkit.ObservationSpec(resolution=(64, 64), episode_length=config.episode_length)
    spec = armkit.AgentSpec(
        observation=seen, action_min=(-0.3, -0.5, 0.6, -1, -1, -1, 0, 0), action_max=(0.7, 0.5, 1.6, *[1] * 5)
    )
    facts = demo_facts(armkit.load_demos(cached_demos(config, seed=0)), config, seen)
    method = MethodConfig(name="Scripted")
    return PolicyMetadata(
        recipe="fast",
        seed=0,
        device="cpu",
        method=method,
        spec=spec,
        rlbench=config,
        demos=facts,
        simulated=True,
    )


class Scripted:
    """Both agent and collector. It takes the actions that `script` makes of the expert's, then stays."""

    def __init__(self, metadata, script, under):
        self.env = BACKEND.perturber.make_env(metadata.rlbench, under)
        self.script, self.policy = script, policy_of(self, metadata)

    def submit(self, job, weights):
        return Deferred(lambda: self.run(job))

    def run(self, job):
        self.env.reset(seed=job.scene)
        actions = self.script(self.env.expert_actions(), self.env.world)
        self.actions = itertools.chain(actions, itertools.repeat(actions[-1]))
        return roll_out(self.env, self.policy, job)

    def act(self, batch, *, generator=None):
        return armkit.ActResult(action=next(self.actions))


def score(metadata, script, out=None, under=(), episodes=3):
    saved = SavedPolicy(Path("scripted"), metadata, {}, None, "cpu")
    evaluation = Evaluation(saved=saved, backend=BACKEND, options=EvalOptions(episodes=episodes))
    return run_evaluation(evaluation, Scripted(metadata, script, under), out)


def outcomes(document):
    keys = ("failure", "failure_step", "stages_passed", "next_stage")
    return {tuple(map(episode.get, keys)) for episode in document["episodes"]}


def expert(actions, world):
    return actions


def first(count):
    return lambda actions, world: actions[:count]


def in_order(*indices):
    return lambda actions, world: [actions[index] for index in indices]


def shifted(by, *indices):
    return lambda actions, world: [moved(a, by) if i in indices else a for i, a in enumerate(actions)]


def taking(other, wanted):
    def script(actions, world):
        place, rest = world.position(other), actions[3:]
        gap = place - world.position(wanted)
        pick = [pointing_down(a[:3] + gap, yaw=world.yaw(other), gripper_open=a[7]) for a in actions[:3]]
        return [*pick, *rest]

    return script


def letting_go(actions, world):
    return [*actions[:3], moved(actions[1], gripper_open=True)]


def correcting_itself(actions, world):
    """It puts the object back, takes it again, and then stops short."""
    return [*letting_go(actions, world), *actions[:3]]


OFF_THE_MARK = shifted((0.065, 0, 0), *(index for index in range(18) if index % 6 > 2))
ON_THE_RIM = shifted((0.015, 0, 0), 3, 4)


@pytest.mark.parametrize(
    ("task", "script", "outcome"),
    [
        ("tower", expert, (None, None, 7, None)),
        ("press_twice", expert, (None, None, 6, None)),
        ("socket_fit", ON_THE_RIM, ("repeated_pose", 4, 1, "finish")),
        ("between", first(1), ("repeated_pose", 0, 0, "grasp")),
        ("tower", first(9), ("repeated_pose", 8, 3, "release 2")),
        ("press_twice", first(3), ("repeated_pose", 2, 3, "keypoint 4")),
        ("push_button", shifted((0, 0.07, 0), 0, 1), ("repeated_pose", 1, 0, "keypoint 1")),
        ("between", shifted((0.05, 0, 0), 3, 4), ("wrong_place", 4, 1, "release")),
        ("tower", OFF_THE_MARK, ("wrong_place", 4, 1, "release")),
        ("tower", shifted((0.065, 0, 0), 9, 10, 11), ("wrong_place", 10, 4, "grasp 3")),
        ("tower", shifted((0.03, 0, 0), 15, 16, 17), ("wrong_place", 16, 5, "release 3")),
        ("socket_fit", letting_go, ("wrong_place", 3, 1, "finish")),
        ("pick_and_lift", taking("distractor0", "block"), ("wrong_object", 1, 0, "grasp")),
        ("put_rubbish_in_bin", taking("tomato0", "rubbish"), ("wrong_object", 1, 0, "grasp")),
        ("between", shifted((0, 0, 0.06), 1), ("closed_on_nothing", 1, 0, "grasp")),
        # None of these is a stall or a lasting mistake.
        ("socket_fit", correcting_itself, ("repeated_pose", 6, 1, "finish")),
        ("press_twice", in_order(*[0, 1] * 6), ("out_of_time", 11, 5, "finish")),
        ("between", in_order(*[0] * 6, 1, 2, 3, 3), ("out_of_time", 9, 1, "release")),
    ],
)
def test_an_episode_is_named_by_how_it_went_wrong_and_how_far_it_got(task, script, outcome):
    assert outcomes(score(taught(task), script)) == {outcome}


def test_a_drop_is_not_put_right_by_taking_another_object():
    assert outcomes(score(taught("tower"), expert, under=("slip",))) == {("dropped", 2, 4, "grasp 3")}


@pytest.mark.parametrize(
    ("onward", "script", "outcome"),
    [
        ((0, 0, 0.2), first(5), ("repeated_pose", 4, 2, "withdraw")),
        ((0, 0.2, 0.2), first(5), ("repeated_pose", 4, 2, "finish")),
        ((0, 0.2, 0.2), shifted((0, -0.2, -0.1), 5), ("repeated_pose", 5, 2, "finish")),
    ],
)
def test_a_right_release_is_not_blamed_where_success_needs_more(onward, script, outcome, monkeypatch):
    class ThenLeave(Between):
        name = f"then_leave_{int(10 * onward[1])}"

        def waypoints(self, world):
            *route, release = super().waypoints(world)
            return [*route, release, moved(release, onward)]

        def success(self, world):
            gap = world.position("tool") - world.position("cube") - onward
            return super().success(world) and bool(np.linalg.norm(gap) < 0.03)

    monkeypatch.setitem(tasks._loaders(), ThenLeave.name, functools.cache(ThenLeave))
    assert outcomes(score(taught(ThenLeave.name), script)) == {outcome}


def test_fingers_that_are_not_measured_are_never_said_to_have_let_go_of_something():
    steps = [{"gripper": state, "action": [0] * 7 + [state == "open"]} for state in ("closed", "open")]
    rollout = Rollout(scene=0, steps=2, success=False, invalid=False, trace=tuple(steps))
    assert progress_of(rollout, [Stage(kind="grasp"), Stage(kind="finish")], grasps=True).mistake is None


def test_two_demos_are_too_few_to_say_that_a_colour_matters():
    document = score(taught("pick_and_lift", demos=2), taking("distractor0", "block"))
    assert document["failures"]["wrong_object"] == 0


@pytest.mark.parametrize(("trained_in", "is_kept"), [("mujoco", True), ("none", True), ("rlbench", False)])
def test_another_backend_s_objects_are_not_held_against_the_demos(trained_in, is_kept, finished):
    saved = read_policy(find_checkpoint(finished))
    config = replace(saved.metadata.rlbench, backend=trained_in)
    saved = replace(saved, metadata=replace(saved.metadata, rlbench=config))
    evaluation = Evaluation.of(saved, BACKEND, named(None, None), EvalOptions())
    assert bool(evaluation.saved.metadata.demos[0].routes) == is_kept


def test_other_light_and_another_table_do_not_make_the_right_object_wrong():
    document = score(taught("put_rubbish_in_bin"), first(3), under=("light", "table"), episodes=8)
    assert outcomes(document) == {("repeated_pose", 2, 1, "release")}


def test_an_object_of_the_right_colour_and_another_width_is_wrong():
    def round_the_body(actions, world):
        return [moved(a, (*(world.position("cup") - actions[0][:3])[:2], 0)) for a in actions]

    assert outcomes(score(taught("pick_up_cup"), round_the_body)) == {("wrong_object", 1, 0, "grasp")}


def test_each_variation_has_its_own_right_object():
    blue, yellow = taught("pick_and_lift", 1), taught("pick_and_lift", 2)
    both = replace(blue.demos[0], routes=blue.demos[0].routes + yellow.demos[0].routes)
    for metadata in (blue, yellow):
        document = score(replace(metadata, demos=(both,)), first(2))
        assert outcomes(document) == {("repeated_pose", 1, 1, "finish")}
    document = score(replace(yellow, demos=(replace(both, routes=both.routes[:1]),)), first(2))
    assert outcomes(document) == {("repeated_pose", 1, 1, "finish")}


def test_a_pose_that_the_demos_repeat_is_no_stall():
    metadata = taught("press_twice")
    waiting = replace(metadata.demos[0], mean_keypoints=metadata.demos[0].mean_keypoints[:1] * 3)
    script = in_order(*[0, 1] * 4, 0)
    assert score(metadata, script)["failures"]["repeated_pose"] == 3
    assert score(replace(metadata, demos=(waiting,)), script)["failures"]["out_of_time"] == 3


@pytest.mark.parametrize(
    ("task", "script", "outcome"),
    [
        ("socket_fit", letting_go, ("wrong_place", 3, 1, "finish")),
        ("put_rubbish_in_bin", taking("tomato0", "rubbish"), ("repeated_pose", 3, 2, "finish")),
    ],
)
def test_a_released_policy_gets_what_its_mean_keypoints_can_tell(task, script, outcome):
    metadata = taught(task)
    assert outcomes(score(replace(metadata, demos=(replace(metadata.demos[0], routes=()),)), script)) == {
        outcome
    }


def test_with_no_demos_of_the_task_there_are_no_stages():
    metadata = taught("socket_fit")
    for demos in ((), taught("between").demos):
        document = score(replace(metadata, demos=demos), ON_THE_RIM)
        assert outcomes(document) == {("repeated_pose", 4, None, None)} and not document["stages"]


def test_the_stages_are_printed_saved_and_reported(finished, tmp_path):
    run = tmp_path / "run"
    document = score(taught("tower"), first(9), run)
    assert (
        "Failures: 3 repeated pose\nStages passed: grasp 100%, release 100%, grasp 2 100%, release 2 0%,"
        in (format_result(document))
    )
    assert {(row["stages_passed"], row["next_stage"]) for row in read_rows(run / "episodes.csv")} == {
        ("3", "release 2")
    }
    grasp = read_rows(run / "steps.csv")[1]
    assert np.isclose(float(grasp["fingers"]), 0.02, atol=0.002) and float(grasp["red"]) > 0.7
    assert [path.name for path in (run / "failures").iterdir()] == ["repeated_pose_0.png"]

    shutil.copytree(
        finished, run, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns("result.json")
    )
    assert main(["report", str(run), f"--out={tmp_path}/page.html", f"--export={tmp_path}"]) == 0
    (row,) = read_rows(next(tmp_path.glob("*-stages.csv")))
    assert (float(row["grasp 2"]), float(row["release 2"])) == (1, 0)
    assert "How far episodes get" in (tmp_path / "page.html").read_text()
