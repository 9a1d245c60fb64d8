import logging
import shutil
from dataclasses import replace

import pytest
import yaml

from armkit.conf.plan import plan_jobs
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG, RUN_INFO


@pytest.fixture
def plan(recorded_demos, tmp_path):
    common = f"rlbench.task=reach_target rlbench.demo_path={recorded_demos} framework.logdir={tmp_path}/runs"
    return lambda words="", **options: plan_jobs([*common.split(), *words.split()], **options)


def begin(job):
    """Leaves what a run has written before its first update."""
    ((folder, seed, _),) = job.claim()
    framework = replace(job.config.framework, start_seed=seed)
    RUN_CONFIG.write(folder, replace(job.config, framework=framework).settings())
    RUN_INFO.write(folder, {"started": "2026-01-01T00:00:00+00:00", "first_seed": seed})
    return folder


def begin_unchecked(plan, words):
    """As a release did that took any setting."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("armkit.conf.plan.check_used", lambda uses: None)
        return begin(plan(words, multirun=True)[0])


@pytest.mark.parametrize(
    ("run", "setting", "fix"),
    [
        (
            "method=BC",
            "method.discount=0.5",
            "method=ARM method.learn_from_reward=true framework.train_envs=1",
        ),
        ("", "replay.n_step=2", "method.critic=sac"),
        ("", "method.crop_shape=[12,12]", "method.pose_network=conv"),
        ("", "method.alpha_lr=0.1", "method.alpha_auto_tune=true"),
        (
            "method=BC",
            "method.q_conf=false",
            "method.pose_network=conv method=ARM method.learn_from_reward=true method.critic=sac",
        ),
        (
            "method=BC",
            "replay.prioritisation=true",
            "method=ARM method.learn_from_reward=true method.critic=sac",
        ),
        ("method=BC", "replay.demo_fraction=0.9", "method=ARM framework.train_envs=1"),
        ("recipe=paper", "method.crop_points=64", "method.pose_network=equivariant"),
        ("method=C2FARM recipe=paper", "method.angle_smoothing=5", "method.cloning_weight=1"),
        (
            "method=QTE method.tree_during_act=false",
            "method.tree_search_breadth=5",
            "method.tree_during_act=true",
        ),
        ("method=SAC method.alpha_auto_tune=false", "method.alpha_lr=0.1", "method.alpha_auto_tune=true"),
        ("method=TD3 framework.train_envs=0", "replay.sample_failures=false", "framework.train_envs=1"),
        (
            "method.demo_augmentation=false",
            "method.demo_augmentation_every_n=3",
            "method.demo_augmentation=true",
        ),
        ("method=BC", "framework.random_steps=50", "method=ARM framework.train_envs=1"),
        ("", "rlbench.keypoints.path_distance=0.01", "rlbench.keypoints.rule=path"),
        ("rlbench.keypoints.rule=path", "rlbench.keypoints.stop_speed=0.2", "rlbench.keypoints.rule=stops"),
    ],
)
def test_an_idle_setting_is_refused_and_taken_once_the_advice_is_followed(plan, run, setting, fix):
    with pytest.raises(ArmkitError) as refusal:
        plan(f"{run} {setting}")
    assert str(refusal.value).startswith(f"{setting} has no effect")
    assert str(refusal.value).endswith(f"or set {fix}.")
    assert plan(f"{run} {setting} {fix}")


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("rlbench.render_mode=opengl3", "rlbench.backend=coppelia"),
        ("rlbench.goal_encoder=some/model", "rlbench.goals=true"),
        ("rlbench.eval_demo_path={demos}", "rlbench.backend=none"),
        ("rlbench.keypoints.stop_distance=0.01", "rlbench.keypoints.stop_speed"),
        ("rlbench.backend=none method.attention_noise=0.5", "a simulator or robot"),
        ("rlbench.backend=none framework.max_episodes=20", "a simulator or robot"),
        ("framework.wandb_project=lab", "framework.wandb_logging=true"),
    ],
)
def test_so_is_one_that_the_backend_or_the_demos_have_no_use_for(plan, recorded_demos, words, fix):
    with pytest.raises(ArmkitError, match=f"has no effect.*{fix}"):
        plan(words.format(demos=recorded_demos))


@pytest.mark.parametrize(
    "words",
    [
        "replay.n_step=1 method.crop_shape=16,16",
        "method.alpha=0.1 method.discount=0.5",
        "recipe=paper method.discount=0.5 method.crop_shape=[12,12] replay.n_step=2",
        "recipe=paper method.learn_from_reward=false method.attention_cloning_weight=1 "
        "method.pose_cloning_weight=1 replay.prioritisation=false",
    ],
)
def test_a_setting_that_counts_or_is_in_force_anyway_is_taken(plan, words):
    assert plan(words)


def test_a_swept_setting_must_count_in_each_run_and_a_shared_one_in_some(plan):
    assert len(plan("method=ARM,C2FARM replay.n_step=2", multirun=True)) == 2
    for words in ("method=ARM,BC replay.n_step=2", "method=ARM,C2FARM replay.n_step=1,2"):
        with pytest.raises(ArmkitError, match=r"Nothing was started\. replay\.n_step=2 has no effect"):
            plan(words, multirun=True)


@pytest.mark.parametrize(
    ("run", "key", "values"),
    [
        ("method=BC", "replay_ratio", "8,64"),
        ("method=BC", "demo_iterations", "5,7"),
        ("framework.train_envs=0", "transitions_before_train", "0,9"),
        ("framework.training_iterations=100", "replay_ratio", "8,64"),
        ("rlbench.backend=none", "test_episodes", "5,7"),
        ("rlbench.backend=none", "eval_freq", "5,7"),
        ("framework.eval_freq=0", "eval_episodes", "5,7"),
        ("framework.test_episodes=0", "videos", "1,2"),
    ],
)
def test_an_idle_framework_key_is_refused_only_in_a_sweep(plan, run, key, values):
    with pytest.raises(ArmkitError, match=rf"Nothing was started\. framework\.{key}=\d+ has no effect"):
        plan(f"{run} framework.{key}={values}", multirun=True)
    assert plan(f"{run} framework.{key}={values.split(',')[1]}")
    assert len(plan(f"framework.{key}={values}", multirun=True)) == 2


def test_inline_practice_is_on_or_off(plan):
    assert plan("framework.train_envs=0,1", multirun=True)
    with pytest.raises(ArmkitError, match=r"train_envs=2 has no effect.*workers=process"):
        plan("framework.train_envs=1,2", multirun=True)


def test_saved_configs_open_and_a_files_idle_setting_is_named(plan, tmp_path, caplog):
    run = begin_unchecked(plan, "replay.n_step=2")
    copy = shutil.copy(run / "config.yaml", tmp_path / "copy.yaml")
    printed, written = tmp_path / "printed.yaml", tmp_path / "written.yaml"
    printed.write_text(yaml.safe_dump(plan(config_file=copy)[0].config.settings()))
    written.write_text("replay.n_step: 2")
    for file in (run, copy, printed, written):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            assert plan("replay.n_step=2", config_file=file)[0].config.replay.n_step == 2
            assert plan(config_file=file)
        (warning,) = caplog.messages
        assert "replay.n_step has no effect" in warning
        with pytest.raises(ArmkitError, match="has no effect"):
            plan("replay.n_step=1", config_file=file)


@pytest.mark.parametrize("words", ["replay.n_step=2", "replay.n_step=2,3"])
def test_the_command_that_began_a_run_resumes_it(plan, words):
    with pytest.raises(ArmkitError, match="has no effect"):
        plan(f"{words} framework.resume=true", multirun=True)
    begin_unchecked(plan, words)
    assert plan(f"{words} framework.resume=true", multirun=True)
    with pytest.raises(ArmkitError, match="has no effect"):
        plan(words, multirun=True)
