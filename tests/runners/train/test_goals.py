"""Runs with goals, from the command to what a saved policy does."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import av
import numpy as np
import pytest
import yaml

from armkit import ArmkitError, evaluate, load_demos, load_policy, train, write_demo
from armkit.agents import methods
from armkit.conf.compose import compose_config
from armkit.envs.switching import Variant, draw_variant
from armkit.envs.tasks import task_names
from armkit.helpers.demos.layout import DESCRIPTIONS_FILE
from armkit.runners.report.runs import read_experiments
from armkit.runners.train.budget import MOST_TEST_EPISODES
from armkit.runners.train.demos import find_demos
from armkit.runners.train.trainer import Progress
from tests.envs import bench
from tests.helpers import by_words
from tests.runners.toy import outcome, read_rows

LEFT, RIGHT = "touch the left spot", "touch the right spot"


@pytest.fixture(autouse=True)
def words_entail(monkeypatch):
    monkeypatch.setattr("armkit.helpers.paraphrases.entailment", by_words.entailment)


@pytest.fixture(scope="module")
def goal_demos(tmp_path_factory):
    return bench.record_told(tmp_path_factory.mktemp("goals"))


@pytest.fixture(scope="module")
def on_bench(tiny, encoder, goal_demos, tmp_path_factory):
    def settings(*more):
        given = [f"{key}={value}" for key, value in bench.SETTINGS.items()]
        paths = [f"rlbench.demo_path={goal_demos}", f"framework.logdir={tmp_path_factory.mktemp('runs')}"]
        words = [
            *tiny,
            *given,
            *paths,
            "rlbench.goals=true",
            f"rlbench.goal_encoder={encoder}",
            "rlbench.demos=4",
            *more,
        ]
        return [
            f"{key}={value}" for key, value in dict(word.split("=", 1) for word in words).items() if value
        ]

    return settings


@pytest.fixture(scope="module")
def learnt(on_bench):
    longer = ("framework.training_iterations=150", "framework.demo_iterations=140", "framework.log_freq=150")
    return train(on_bench(*longer, "framework.eval_freq=0", "framework.test_episodes=8"), env=bench.Told)


@pytest.fixture(scope="module")
def two_tasks(tiny, encoder, tmp_path_factory):
    """The settings of a run in the embedded simulator, and that run."""
    folder = tmp_path_factory.mktemp("two_tasks")
    changed = {"rlbench.task", "rlbench.demos", "framework.workers", "framework.training_iterations"}
    words = [word for word in tiny if word.partition("=")[0] not in changed]
    words += ["rlbench.tasks=[reach_target,push_button]", "rlbench.variation=all", "rlbench.demos=4"]
    words += [f"rlbench.goal_encoder={encoder}", "method.lr_decay_updates=9", "framework.save_freq=2"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARMKIT_CACHE", str(folder / "cache"))
        yield words, train([*words, "framework.training_iterations=12", f"framework.logdir={folder}"])


def test_a_policy_follows_its_goal_in_scenes_that_look_the_same(learnt):
    score = evaluate(learnt, bench.Told(), episodes=10)
    assert [(row["variation"], row["success_rate"]) for row in score.by_variation] == [(0, 1.0), (1, 1.0)]
    for goal, rates in ((LEFT, [1.0, 0.0]), ("the right spot", [0.0, 1.0])):
        score = evaluate(learnt, bench.Told(), episodes=10, goal=goal)
        assert [row["success_rate"] for row in score.by_variation] == rates
        assert {episode["goal"] for episode in score.episodes} == {goal}


def test_a_policy_never_acts_without_a_goal_or_on_one_that_was_refused(learnt, finished):
    policy, (observation, _) = load_policy(learnt), bench.Told().reset(seed=0)
    assert policy.goals == ((LEFT, "go left"), (RIGHT, "go right"))
    with pytest.raises(ArmkitError, match="needs a goal"):
        policy.act(observation)
    for goal, cause in ((None, f"needs a goal.*{LEFT}"), ("", "is empty"), (f"never {LEFT}", "not taught")):
        policy.reset(goal=LEFT)
        with pytest.raises(ArmkitError, match=cause):
            policy.reset(goal=goal)
        with pytest.raises(ArmkitError, match="needs a goal"):
            policy.act(observation)
    with pytest.raises(ArmkitError, match="trained without goals"):
        load_policy(finished).reset(goal=LEFT)


def test_an_untaught_goal_is_refused_before_the_arm_moves_wherever_it_comes_from(
    learnt, on_bench, goal_demos, armkit, tmp_path
):
    class Forbidding(bench.Told):
        phrasing = "never touch the {} spot"

        def step(self, action):
            pytest.fail("The arm moved.")

    with pytest.raises(ArmkitError, match="not taught the goal 'never"):
        evaluate(learnt, Forbidding())
    with pytest.raises(ArmkitError, match="not taught the goal 'never"):
        train(on_bench(), env=Forbidding)
    assert "not taught" in armkit("eval", learnt, "--demos", goal_demos, "--goal", "stop", status=2).err
    write_demo(tmp_path, list(load_demos(goal_demos)[0]), task="touch", descriptions=["never go left"])
    printed = armkit("eval", learnt, "--demos", tmp_path, status=2).err
    assert "episode0: The policy was not taught" in printed
    settings = on_bench("rlbench.backend=none", f"rlbench.eval_demo_path={tmp_path}")
    printed = armkit("train", *settings, status=2).err
    assert "episode0: The policy was not taught" in printed and "Update" not in printed


def test_an_environment_that_gives_no_sentence_is_told_how_to(learnt, armkit):
    class Silent(bench.Told):
        def reset(self, *, seed):
            observation, _ = super().reset(seed=seed)
            self.goal = None
            return observation

    with pytest.raises(ArmkitError, match=r"gave none.*env\.goal"):
        evaluate(learnt, Silent())
    settings = [f"{key}={value}" for key, value in bench.SETTINGS.items()]
    printed = armkit("check", f"{bench.FILE}:make_env", "--yes", *settings, "rlbench.goals=true", status=2)
    assert "goal: The environment's goal must be one sentence" in printed.err


def test_two_files_act_on_taught_and_practised_sentences_without_the_extra(on_bench, run_python, tmp_path):
    class Terse(bench.Told):
        def reset(self, *, seed):
            return super().reset(seed=seed)[0], {"goal": "the left spot"}

    run = train(on_bench(), env=Terse)
    for name in ("policy.json", "policy.safetensors"):
        shutil.copy(run / "checkpoints/last" / name, tmp_path)
    script = "import armkit; p = armkit.load_policy('.'); [print(p.reset(goal=g)) for g in {}]"
    done = run_python(
        "-c", script.format([RIGHT, "the left spot", "new"]), without=("sentence_transformers",)
    )
    assert done.stdout.split() == ["None", "None"] and "pip install 'armkit[language]'" in done.stderr


def test_the_encoder_may_move_but_not_change(learnt, encoder, make_encoder, goal_demos, armkit, tmp_path):
    load_policy(learnt, encoder=shutil.copytree(encoder, tmp_path / "moved")).reset(goal="the left spot")
    assert (
        "is another"
        in armkit("eval", learnt, "--demos", goal_demos, "--encoder", make_encoder(1), status=2).err
    )


def test_demos_are_scored_under_their_own_sentence_or_a_given_one(learnt, goal_demos, armkit):
    def errors(*flags):
        document = json.loads(armkit("eval", learnt, "--demos", goal_demos, "--json", *flags).out)
        return [row["position_error_m"] > 0.2 for row in document["by_variation"]]

    assert errors() == [False, False] and errors("--goal", RIGHT) == [True, False]
    assert "variation 1" in armkit("eval", learnt, "--demos", goal_demos).out


def test_an_interrupted_evaluation_keeps_each_episodes_goal_as_text(learnt, tmp_path):
    class Failing(bench.Told):
        def reset(self, *, seed):
            assert len(self.scenes) < 3
            return super().reset(seed=seed)

    goal, again = '=the left spot, "now"', bench.Told()
    with pytest.raises(AssertionError):
        evaluate(learnt, Failing(), episodes=5, goal=goal, out=tmp_path)
    score = evaluate(learnt, again, episodes=5, goal=goal, out=tmp_path)
    assert (
        len(again.scenes) == 2 and score.episodes == evaluate(learnt, again, episodes=5, goal=goal).episodes
    )
    assert {row["goal"] for row in read_rows(tmp_path / "episodes.csv")} == {f"'{goal}"}


def test_a_robot_is_opened_for_one_task_at_a_time(on_bench, tmp_path):
    made = []

    def make_env(config):
        assert all(env.closings == 1 for env in made)
        made.append(bench.Told(config))
        return made[-1]

    demos = bench.record_told(tmp_path, as_tasks=True)
    settings = ("rlbench.task=", "rlbench.tasks=all", f"rlbench.demo_path={demos}", "rlbench.demos=2")
    run = train(on_bench(*settings), env=make_env)
    assert [(row["task"], row["goal"]) for row in read_rows(run / "episodes.csv")] == [
        ("left", LEFT),
        ("right", RIGHT),
    ]
    assert all(env.closings == 1 for env in made)
    own = bench.Told()
    score = evaluate(run, own, episodes=8)
    assert own.closings == 0 and all(episode["task"] in episode["goal"] for episode in score.episodes)


def test_stored_demos_are_taken_evenly_and_need_sentences_only_with_goals(on_bench, goal_demos, tmp_path):
    config = compose_config(on_bench("rlbench.demos=2", "rlbench.backend=none"))
    assert [demo.variation for demo in find_demos(config, 0)] == [0, 1]
    copy = shutil.copytree(goal_demos, tmp_path / "copy")
    (load_demos(copy)[-1].path / DESCRIPTIONS_FILE).write_text("not a pickle")
    settings = (f"rlbench.demo_path={copy}", "rlbench.backend=none", "rlbench.variation=all")
    with pytest.raises(ArmkitError, match=f"variation1/episodes/episode1/{DESCRIPTIONS_FILE}"):
        train(on_bench(*settings))
    run = train(on_bench(*settings, "rlbench.goals=false", "rlbench.goal_encoder="))
    assert "Add rlbench.goals=true" in (run / "train.log").read_text()


def test_a_run_from_weights_with_goals_starts_as_they_act(on_bench, learnt, make_encoder):
    start = (f"framework.init_from={learnt}", "framework.keep_checkpoints=null")
    run = train(on_bench(*start, "rlbench.variation=1", "rlbench.demos=2", "rlbench.backend=none"))
    actions = []
    for policy in map(load_policy, (learnt, run / "checkpoints/0")):
        policy.reset(goal=RIGHT)
        actions.append(policy.act(bench.Told().reset(seed=0)[0]).tolist())
    assert actions[0] == actions[1]
    for other, cause in (
        (f"rlbench.goal_encoder={make_encoder(1)}", "is another"),
        ("rlbench.goals=false", "goals was true"),
    ):
        with pytest.raises(ArmkitError, match=cause):
            train(on_bench(*start, other, "rlbench.variation=all"), env=bench.Told)


def test_several_tasks_are_scored_in_turn_by_task_and_variation(two_tasks, armkit):
    _, run = two_tasks
    assert run.parents[1].name == read_experiments([run])[0].task == "reach_target+push_button"
    document = json.loads(armkit("eval", run, "--episodes", 8, "--json").out)
    tasks = ("reach_target", "push_button")
    assert [(each["task"], each["variation"]) for each in document["episodes"]] == [
        (task, n) for n in range(4) for task in tasks
    ]
    assert [(row["task"], row["episodes"]) for row in document["by_task"]] == [
        (task, 4) for task in tasks[::-1]
    ]
    assert json.loads(armkit("eval", run, "--episodes", 8, "--json", "--workers", 2).out) == document
    printed = armkit("eval", run, "--episodes", 4, "--task", "push_button", "--perturb", "light").out
    assert "variation 3" in printed and "reach_target " not in printed


def test_a_video_shows_the_goal(two_tasks, armkit):
    def last_frame(goal):
        flags = ("--episodes", 1, "--variation", 2, "--goal", goal, "--video", "--json")
        document = json.loads(armkit("eval", two_tasks[1], *flags).out)
        assert document["episodes"][0]["variation"] == 2
        with av.open(document["videos"][0]) as video:
            return list(video.decode(video=0))[-1].to_ndarray(format="gray")

    short, long = (
        last_frame(goal)[256:] > 128 for goal in ("reach the blue ball", "move the gripper to the blue ball")
    )
    assert 0 < short.sum() < 0.8 * long.sum()


def test_a_resumed_run_ends_as_one_that_never_stopped_and_needs_no_encoder(two_tasks, tmp_path, monkeypatch):
    words, whole = two_tasks
    words = [*words, f"framework.logdir={tmp_path}"]
    run = train([*words, "framework.training_iterations=6"])
    monkeypatch.setattr("armkit.helpers.sentences.load_encoder", None)
    train([*words, "framework.training_iterations=12", "framework.resume=true"])
    assert outcome(run) == outcome(whole)
    assert "practice/success_rate/push_button" in read_rows(run / "train.csv")[-1]


def test_practice_goes_to_the_task_that_fails(on_bench, tmp_path):
    class Uneven(bench.Told):
        def step(self, action):
            return replace(super().step(action), success=self.side == "left", terminated=True)

    demos = bench.record_told(tmp_path, as_tasks=True)
    settings = (
        "rlbench.task=",
        "rlbench.tasks=[left,right]",
        f"rlbench.demo_path={demos}",
        "rlbench.demos=1",
    )
    last = read_rows(train(on_bench(*settings, "framework.replay_ratio=0.08"), env=Uneven) / "train.csv")[-1]
    assert 0 < 3 * float(last["practice/episodes/left"]) < float(last["practice/episodes/right"])


def test_a_task_gets_no_more_practice_for_having_more_variations():
    variants = [Variant("one", 0), *(Variant("four", number) for number in range(4))]
    shares = Progress(demo_transitions=0).variant_weights(variants)
    drawn = Counter(variants[draw_variant(scene, shares)].task for scene in range(1000))
    assert np.isclose(drawn["one"], 500, atol=50)


def test_all_names_the_tasks_implies_goals_and_lengthens_the_run(tmp_path):
    one, config = compose_config([]), compose_config(["rlbench.tasks=all"])
    assert list(config.rlbench.tasks) == task_names() and config.rlbench.goals and not one.rlbench.goals
    assert (
        config.framework.training_iterations
        == config.method.lr_decay_updates
        == 7 * one.framework.training_iterations
    )
    assert config.framework.test_episodes == min(14 * one.framework.test_episodes, MOST_TEST_EPISODES)
    (tmp_path / "saved.yaml").write_text(yaml.safe_dump(config.settings()))
    assert compose_config([], config_file=tmp_path / "saved.yaml") == config


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("rlbench.tasks=[reach_target,push_buton]", "Did you mean 'push_button'"),
        ("rlbench.tasks=[reach_target,reach_target]", "each task once"),
        ("rlbench.tasks=[reach_target,mine.py]", "takes names"),
        ("rlbench.tasks=all rlbench.goals=false", "rlbench.goals=true"),
        ("rlbench.tasks=all rlbench.task=stack_wine", "both say what to learn"),
        ("rlbench.tasks=all rlbench.variation=1", "between has only"),
        ("rlbench.goals=true rlbench.goal_encoder=./nowhere", "nowhere is missing"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(armkit, tmp_path, settings, cause):
    assert cause in armkit("train", *settings.split(), f"framework.logdir={tmp_path}", status=2).err
    assert not list(tmp_path.glob("*/*/seed*"))


def test_a_method_that_would_ignore_the_goal_is_refused(monkeypatch):
    deaf = replace(methods.find_method("ARM"), takes_goals=False)
    monkeypatch.setitem(methods._loaders(), "ARM", lambda: deaf)
    with pytest.raises(ArmkitError, match="cannot be told a goal"):
        compose_config(["rlbench.goals=true"])


def test_only_a_run_with_goals_needs_the_extra(tiny, run_python):
    command, extra = (
        ("-m", "armkit", "train", *tiny),
        ("sentence_transformers", "transformers", "huggingface_hub"),
    )
    assert run_python(*command, without=extra).returncode == 0
    refused = run_python(*command, "rlbench.goals=true", without=extra)
    assert refused.returncode == 2 and "armkit[language]" in refused.stderr
