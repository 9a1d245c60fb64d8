import pickle
import re
import shutil
from dataclasses import replace
from importlib import resources
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir
from hypothesis import given, settings
from hypothesis import strategies as st

from armkit.agents.methods import find_method
from armkit.conf.compose import all_settings, compose_config, preset
from armkit.conf.plan import plan_jobs
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import flatten
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.runners.train.config import FrameworkConfig

SETTINGS = all_settings(find_method("ARM").config_type)
OWN_FILE = """\
# Zoë's settings
method: arm
recipe: paper
rlbench:
  task: reach_target
  cameras: [front, wrist]
replay:
framework:
  training_iterations: 4e4
  replay_ratio: None
  logdir: my rüns
"""


def values(*overrides, **options):
    return flatten(compose_config(overrides, **options).settings())


def write(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "own.yaml"
    path.write_bytes(text.encode(encoding))
    return path


def test_the_paper_recipe_is_the_dataclasses_defaults():
    config = compose_config(["recipe=paper"])
    assert config.method == find_method("ARM").config_type()
    assert (config.rlbench, config.replay, config.framework) == (
        EnvConfig(),
        ReplayConfig(),
        FrameworkConfig(),
    )


def test_with_no_arguments_the_fast_recipe_runs_in_the_embedded_simulator():
    composed = values()
    assert (composed["recipe"], composed["rlbench.backend"]) == ("fast", "mujoco")
    folder = resources.files("armkit.conf")
    recipe = flatten(yaml.safe_load((folder / "recipe/fast.yaml").read_text()))
    tuned = flatten(yaml.safe_load((folder / "tuned/ARM_fast.yaml").read_text()))
    assert {key: composed[key] for key in recipe | tuned} == recipe | tuned


def test_overrides_beat_the_file_which_beats_the_recipe(tmp_path):
    file = write(tmp_path, "replay:\n  batch_size: 7\nmethod.discount: 0.5")
    config = compose_config(["method.discount=0.25"], config_file=file)
    fast = compose_config([])
    assert config == replace(
        fast, replay=replace(fast.replay, batch_size=7), method=replace(fast.method, discount=0.25)
    )


def test_every_setting_can_be_given_on_the_command_line():
    paper = values("recipe=paper")
    assert paper.keys() == SETTINGS.keys()
    overrides = [f"{key}={value}" for key, value in paper.items() if key != "recipe"]
    assert values("recipe=fast", *overrides) == paper | {"recipe": "fast"}


@pytest.mark.parametrize(
    ("override", "key", "expected"),
    [
        ("method=arm", "method.name", "ARM"),
        ("recipe=Paper", "recipe", "paper"),
        ("rlbench.cameras=front", "rlbench.cameras", ["front"]),
        ("rlbench.cameras=front,wrist", "rlbench.cameras", ["front", "wrist"]),
        ("rlbench.cameras=['front', \"wrist\"]", "rlbench.cameras", ["front", "wrist"]),
        ("rlbench.camera_resolution=(96, 64)", "rlbench.camera_resolution", [96, 64]),
        ("rlbench.keypoints.stop_speed=.05", "rlbench.keypoints.stop_speed", 0.05),
        ("rlbench.demo_path=", "rlbench.demo_path", None),
        ("rlbench.backend=null", "rlbench.backend", "mujoco"),
        ("framework.replay_ratio=None", "framework.replay_ratio", None),
        ("framework.training_iterations=4e4", "framework.training_iterations", 40_000),
        ("framework.training_iterations=40_000", "framework.training_iterations", 40_000),
        ("framework.start_seed=010", "framework.start_seed", 10),
        ("framework.gpu=-1", "framework.gpu", -1),
        ("framework.gpu=AUTO", "framework.gpu", "auto"),
        ("+replay.prioritisation=True", "replay.prioritisation", True),
        ("framework.csv_logging=no", "framework.csv_logging", False),
        ("framework.logdir=~/my runs", "framework.logdir", str(Path.home() / "my runs")),
        ("framework.logdir='a b'", "framework.logdir", "a b"),
        ("framework.logdir=Zoë's/lr=1,b (2)", "framework.logdir", "Zoë's/lr=1,b (2)"),
        ("framework.logdir=2024.10", "framework.logdir", "2024.10"),
        ("framework.logdir=runs/${rlbench.demos}-${recipe}", "framework.logdir", "runs/10-fast"),
    ],
)
def test_forms_that_people_type(override, key, expected):
    assert values(override)[key] == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rlbench.taks=reach_target", "Did you mean 'rlbench.task'"),
        ("replay_ratio=None", "Did you mean 'framework.replay_ratio'"),
        ("framwork.seed=1", "Did you mean 'framework.seeds'"),
        ("rlbench.keypoints=1", "rlbench.keypoints.stop_speed"),
        ("rlbench.task=reach_taget", "Did you mean 'reach_target'"),
        ("rlbench.cameras=frnt", "Did you mean 'front'"),
        ("rlbench.backend=mujocco", "Did you mean 'mujoco'"),
        ("rlbench.backend=none", "rlbench.demo_path"),
        ("rlbench.demo_path=no/such/folder", "no/such/folder"),
        ("rlbench.eval_demo_path=no/such/folder", "no/such/folder"),
        ("recipe=fats", "Did you mean 'fast'"),
        ("method=LPR", "LPR is in the published ARM code"),
        ("replay.batch_size=many", "replay.batch_size must be a whole number"),
        ("replay.batch_size=2.5", "replay.batch_size must be a whole number"),
        ("replay.batch_size=0", "replay.batch_size must be"),
        ("method.discount=nan", "method.discount must be a finite number"),
        ("method.discount=0.9,0.99", "add -m"),
        ("framework.resume=maybe", "framework.resume must be true or false"),
        ("framework.logdir=", "framework.logdir must be"),
        ("framework.logdir=${nowhere}", "Cannot expand framework.logdir"),
        ("framework.gpu=99", "framework.gpu=99"),
        ("rlbench.camera_resolution=[64]", "list of 2 values"),
        ("reach_target", "key=value"),
        ("~replay.batch_size", "cannot be deleted"),
        ("hydra.run.dir=x", "framework.logdir"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(override, message):
    with pytest.raises(ArmkitError, match=re.escape(message)):
        plan_jobs([override])


@settings(max_examples=60)
@given(key=st.sampled_from(sorted(SETTINGS)), text=st.text("019e.-_,[]()'\"${}?~: aé\\", max_size=6))
def test_any_text_gives_a_config_or_a_clear_error(key, text):
    try:
        compose_config([f"{key}={text}"])
    except ArmkitError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding, newline):
    assert values(config_file=write(tmp_path, OWN_FILE.replace("\n", newline), encoding)) == values(
        "recipe=paper",
        "rlbench.task=reach_target",
        "rlbench.cameras=[front,wrist]",
        "framework.replay_ratio=null",
        "framework.logdir=my rüns",
    )


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("replay:\n\tbatch_size: 4", "utf-8", "line 2.*not tabs"),
        ('framework:\n  logdir: "C:\\my"', "utf-8", "line 2.*single quotes"),
        ("replay:\n  batch_size: 4\nreplay.batch_size: 8", "utf-8", "line 3 sets replay.batch_size a second"),
        ("replay:\n  bach_size: 4", "utf-8", "Did you mean 'replay.batch_size'"),
        ("replay.batch_size=4", "utf-8", "key: value"),
        ("a: &a {b: *a}", "utf-8", "contains itself"),
        ("recipe:\xa0fast\nmethod: ARM", "utf-8", "no-break spaces"),
        ("", "utf-8", "no settings"),
        (OWN_FILE, "cp1252", "line 1 is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, encoding, message):
    with pytest.raises(ArmkitError, match=message):
        compose_config([], config_file=write(tmp_path, text, encoding))


def test_a_saved_config_gives_the_same_config_and_cannot_be_relabelled(tmp_path):
    config = compose_config(["framework.start_seed=3", "framework.logdir=007", "framework.gpu=null"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.settings()))
    assert compose_config([], config_file=tmp_path / "config.yaml") == config
    assert compose_config([], config_file=tmp_path) == config
    with pytest.raises(ArmkitError, match="written for recipe=fast"):
        compose_config(["recipe=paper"], config_file=tmp_path)


def test_backend_and_recipe_follow_the_demos(tmp_path, recorded_demos, monkeypatch):
    def resolved(*overrides):
        config = compose_config(["rlbench.task=reach_target", *overrides])
        return config.rlbench.backend, config.recipe

    theirs = tmp_path / "theirs"
    shutil.copytree(recorded_demos, theirs, ignore=shutil.ignore_patterns("*.json"))
    assert resolved(f"rlbench.demo_path={recorded_demos}") == ("mujoco", "fast")
    assert resolved(f"rlbench.demo_path={theirs}") == ("coppelia", "paper")
    assert resolved(f"rlbench.demo_path={theirs}", "recipe=fast") == ("coppelia", "fast")
    assert resolved(f"rlbench.demo_path={theirs}", "rlbench.backend=none") == ("none", "fast")
    monkeypatch.chdir(tmp_path)
    assert values("rlbench.task=reach_target", "rlbench.demo_path=theirs")["rlbench.demo_path"] == str(theirs)


def test_composing_inside_a_callers_hydra_application_leaves_it_working(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    preset.cache_clear()
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose_config([]).recipe == "fast"
        assert compose("theirs").answer == 42


def test_a_sweep_covers_every_combination_each_under_its_own_label():
    overrides = [
        "recipe=fast,paper",
        "rlbench.cameras=[front],[wrist]",
        "replay.batch_size=range(4,12,4)",
    ]
    jobs = plan_jobs([*overrides, "rlbench.camera_resolution=[32,32]"], multirun=True)
    runs = {(job.config.recipe, job.config.rlbench.cameras, job.config.replay.batch_size) for job in jobs}
    assert len(jobs) == len(runs) == len({(job.config.recipe, job.sweep_label) for job in jobs}) == 8
    assert jobs[0].sweep_label == "rlbench.cameras=front,replay.batch_size=4"
    assert pickle.loads(pickle.dumps(jobs)) == jobs


def test_a_sweep_over_tasks_methods_and_seeds_uses_the_folders_of_single_runs():
    sweep = ["rlbench.task=reach_target,push_button", "method=ARM,BC", "framework.start_seed=0,1"]
    assert [job.sweep_label for job in plan_jobs(sweep, multirun=True)] == [""] * 8


@pytest.mark.parametrize("method", ["ARM", "C2FARM"])
def test_a_fast_runs_replay_holds_all_its_practice_and_suits_a_laptop(method):
    config = compose_config([f"method={method}"])
    framework = config.framework
    updates = framework.training_iterations - framework.demo_iterations
    actions = updates * config.replay.batch_size / framework.replay_ratio
    assert 2 * actions <= config.replay.capacity
    footprint = create_replay(config.replay, config.observation_spec).footprint
    assert footprint.capacity * footprint.observation_bytes < 1e9


def test_a_sweep_is_refused_whole_if_the_method_cannot_use_one_runs_images():
    with pytest.raises(ArmkitError, match=r"Nothing was started.*does not fit in an image 8 high"):
        plan_jobs(["method.pose_network=point", "rlbench.camera_resolution=[32,32],[8,8]"], multirun=True)


def test_sweep_labels_are_safe_folder_names_that_stay_distinct():
    paths = ["a/b", "a_b", "a b", "x" * 200 + "1", "x" * 200 + "2"]
    labels = [job.sweep_label for job in plan_jobs([f"replay.path={','.join(paths)}"], multirun=True)]
    assert len(set(labels)) == len(paths)
    assert all(re.fullmatch(r"[\w.,=+-]{1,150}", label) for label in labels)


@pytest.mark.parametrize(
    ("words", "schedule"),
    [
        ("", (2000, 800)),
        ("framework.training_iterations=1e4", (10_000, 4000)),
        ("framework.training_iterations=10000 method.lr_decay_updates=0", (0, 4000)),
        ("framework.training_iterations=10000 method.actor_q_start=800", (10_000, 800)),
        ("framework.training_iterations=10000 recipe=paper", (0, 0)),
    ],
)
def test_the_schedule_follows_the_budget_unless_it_is_set(words, schedule):
    method = compose_config(words.split()).method
    assert (method.lr_decay_updates, method.actor_q_start) == schedule


@pytest.mark.parametrize(
    ("words", "has_critic"),
    [
        ("", False),
        ("method.pose_cloning_weight=2 replay.prioritisation=false", False),
        ("method.learn_from_reward=True", False),
        ("method.critic=sac", True),
        ("method.alpha=0.01", True),
        ("method.next_best_pose_critic_lr=1e-3", True),
        ("method.pose_cloning_weight=0", True),
        ("replay.prioritisation=true", True),
        ("method.alpha=0.01 method.learn_from_reward=false", False),
        ("method=BC method.alpha=0.01", False),
    ],
)
def test_a_setting_that_needs_sac_brings_it_and_the_failures_that_it_learns_from(words, has_critic):
    config = compose_config(words.split())
    assert config.method.trains_a_critic() == config.replay.sample_failures == has_critic
