"""The command that began a run resumes it, whatever has happened to the defaults since."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import armkit
from armkit.conf import compose
from armkit.conf.plan import plan_jobs
from armkit.envs.backends import all_backends
from armkit.helpers.formats import RUN_CONFIG
from armkit.helpers.settings import flatten
from armkit.runners.train.config import FOLDER_KEYS
from armkit.runners.train.run import train, train_in
from armkit.runners.train.stopping import Stop
from tests.envs import bench

STORED = Path(__file__).parents[2] / "release" / "stored"
TINY = (
    "rlbench.task=reach_target rlbench.demos=1 rlbench.episode_length=2 rlbench.camera_resolution=[16,16] "
    "replay.batch_size=2 replay.capacity=20 framework.training_iterations=4 framework.demo_iterations=2 "
    "framework.replay_ratio=2 framework.log_freq=2 framework.save_freq=4 framework.tensorboard_logging=false"
)
FIRST = f"{TINY} framework.eval_episodes=1 framework.test_episodes=0 framework.gpu=null"
ARM = "method.crop_shape=[4,4] method.qattention_filters=[2,2] method.pose_width=2"
RELEASED = {
    "v1/runs/reach_target/ARM-fast-mujoco/seed0": f"{FIRST} {ARM}",
    "v1/runs/reach_target/ARM-paper-mujoco/seed0": (
        f"{FIRST} {ARM} recipe=paper framework.transitions_before_train=0"
    ),
    "v1/runs/reach_target/C2FARM-fast-mujoco/seed0": (
        f"{FIRST} method=C2FARM method.voxel_sizes=[4,4] method.rotation_resolution=60 method.filters=[2,2]"
    ),
    "v10/run": (
        f"{TINY} {ARM} method.crop_points=16 method.qattention_window=8 method.pose_network=conv "
        f"method.action_bounds=scene rlbench.demo_path={STORED}/v1/demos replay.use_disk=true "
        "framework.workers=inline framework.keep_checkpoints=1 framework.eval_freq=0 "
        "framework.test_episodes=3 framework.videos=0"
    ),
}
RESUME = ["framework.resume=true"]
LONGER = [*RESUME, "framework.training_iterations=6"]
OF_THE_COMMAND = {*FOLDER_KEYS, "framework.seeds", "framework.resume", "framework.refill_replay"}
QUICK = f"{TINY} framework.eval_freq=0 framework.test_episodes=0 rlbench.demo_path={STORED}/v1/demos".split()


def other(value):
    """Together, these do not even make a valid config."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 2 * value + 3
    if isinstance(value, tuple | list):
        return [*value, *value]
    return value and "other"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def change_defaults(monkeypatch):
    """Of the dataclasses and of every recipe: those that are named, or else all that have a value."""

    def change(changes=None):
        def changed(settings):
            if changes:
                return settings | {key: value for key, value in changes.items() if key in settings}
            return {key: value if key in OF_THE_COMMAND else other(value) for key, value in settings.items()}

        for name in ("all_settings", "preset"):
            original = getattr(compose, name)
            monkeypatch.setattr(compose, name, lambda *names, original=original: changed(original(*names)))

    return change


@pytest.fixture
def change_default_recipe(monkeypatch):
    return lambda: monkeypatch.setitem(
        all_backends(), "mujoco", replace(all_backends()["mujoco"], recipe="paper_small")
    )


def copy_of(stored, logdir="runs"):
    saved = RUN_CONFIG.read(STORED / stored)
    folder = Path(logdir, "reach_target", f"{saved['method']['name']}-{saved['recipe']}-mujoco", "seed0")
    return shutil.copytree(STORED / stored, folder, symlinks=True)


def saved(run):
    return flatten(RUN_CONFIG.read(run))


def weights(run):
    return (run / "checkpoints/last/policy.safetensors").read_bytes()


def resumed(*words):
    return plan_jobs([*words, *RESUME])[0].runs()[0]


@pytest.mark.parametrize("stored", RELEASED)
def test_a_released_command_resumes_its_run_after_every_default_has_changed(stored, change_defaults, caplog):
    undisturbed, run = copy_of(stored, "undisturbed"), copy_of(stored)
    armkit.train([*LONGER, f"rlbench.demo_path={STORED}/v1/demos"], config_file=undisturbed)
    change_defaults()
    assert armkit.train([*RELEASED[stored].split(), *RESUME]) == run
    assert "keeps its own method.discount" in caplog.text
    assert armkit.train([*RELEASED[stored].split(), *LONGER]) == run
    assert weights(run) == weights(undisturbed)
    differing = {key for key, value in saved(run).items() if value != saved(undisturbed)[key]}
    assert differing <= {"rlbench.demo_path", "rlbench.demo_counts"}


@pytest.mark.parametrize("stored", RELEASED)
def test_a_released_run_is_found_after_the_defaults_in_its_folders_name_have_changed(
    stored, change_defaults, change_default_recipe, monkeypatch
):
    run = copy_of(stored)
    change_default_recipe()
    change_defaults({"framework.logdir": "elsewhere"})
    monkeypatch.setattr(compose, "_DEFAULT_METHOD", "SAC")
    assert resumed(*RELEASED[stored].split()) == run


def test_a_run_from_before_the_calibration_check_practises_on_without_it():
    run = copy_of("v1/runs/reach_target/ARM-paper-mujoco/seed0")
    armkit.train([*RESUME, "framework.training_iterations=10"], config_file=run)
    assert (run / "checkpoints/10").exists()


def test_a_run_is_found_under_a_former_default_only_if_that_was_not_typed(change_default_recipe):
    run = armkit.train(QUICK)
    armkit.train([*QUICK, "recipe=fast", "framework.logdir=typed"])
    armkit.train([*QUICK, "method=BC", "framework.logdir=other"])
    assert resumed(*QUICK, "framework.logdir=other") is None
    change_default_recipe()
    assert resumed(*QUICK, "framework.logdir=typed") is None
    assert resumed(*QUICK, "recipe=paper_small") is None
    assert armkit.train([*QUICK, *LONGER]) == run
    assert armkit.train(QUICK).parent.name == "ARM-paper_small-mujoco"
    assert resumed(*QUICK).parent.name == "ARM-paper_small-mujoco"


def test_a_run_is_found_though_its_demos_lack_todays_default_task(change_defaults):
    words = [word for word in QUICK if not word.startswith("rlbench.task=")]
    change_defaults({"rlbench.task": "reach_target"})
    run = armkit.train(words)
    change_defaults({"rlbench.task": "open_drawer"})
    assert armkit.train([*words, *LONGER]) == run
    with pytest.raises(armkit.ArmkitError, match="No demos of task 'open_drawer'"):
        plan_jobs([*words, *RESUME, "framework.logdir=empty"])


def test_a_saved_default_never_names_code():
    run = shutil.move(copy_of("v10/run").parents[1], "runs/mine.py") + "/ARM-fast-mujoco/seed0"
    Path("mine.py").write_text("raise SystemExit('it ran')")
    notes = json.loads(Path(run, "run.json").read_text()) | {"folder_defaults": {"rlbench.task": "mine.py"}}
    Path(run, "run.json").write_text(json.dumps(notes))
    assert resumed() is None


def test_only_a_typed_value_can_conflict(change_defaults):
    run = armkit.train([*QUICK, "method.augment_yaw=0.1", "framework.threads=2", "framework.max_minutes=9"])
    change_defaults()
    with pytest.raises(
        armkit.ArmkitError, match=r"yaml: method.augment_yaw was 0.1 and is now 0.2. .*Restore"
    ):
        armkit.train([*QUICK, *LONGER, "method.augment_yaw=0.2"])
    Path("mine.yaml").write_text("method.augment_yaw: 0.2")
    with pytest.raises(armkit.ArmkitError, match=r"augment_yaw was 0.1 and is now 0.2"):
        armkit.train([*QUICK, *LONGER], config_file="mine.yaml")
    before = saved(run)
    assert armkit.train(["rlbench.task=reach_target", *LONGER, "framework.log_freq=1"]) == run
    changed = {key: value for key, value in saved(run).items() if value != before[key]}
    assert changed == {
        "framework.training_iterations": 6,
        "framework.log_freq": 1,
        "framework.max_minutes": None,
    }


@pytest.mark.parametrize("conflict", ["framework.training_iterations=2", "method.discount=0.5"])
def test_a_conflict_is_refused_before_any_run_starts(conflict):
    copy_of("v10/run")  # It has no critic, so its discount also has no effect.
    with pytest.raises(armkit.ArmkitError, match=f"Cannot resume .* {conflict.partition('=')[0]} was"):
        plan_jobs([*RELEASED["v10/run"].split(), *RESUME, conflict])


def test_a_saved_folder_of_demos_may_be_gone():
    demos = shutil.copytree(STORED / "v1/demos", "demos")
    run = armkit.train([*QUICK, f"rlbench.demo_path={demos}"])
    shutil.rmtree(demos)
    assert armkit.train(["rlbench.task=reach_target", *LONGER]) == run


def test_a_reference_means_the_runs_own_value(change_defaults):
    words = [*QUICK, "method.augment_shift=${method.augment_yaw}"]
    run = armkit.train(words)
    change_defaults({"method.augment_yaw": 0.1})
    assert armkit.train([*words, *LONGER]) == run


def test_a_saved_setting_of_the_machine_gives_way_to_one_that_contradicts_it():
    run = copy_of("v10/run")
    settings = RUN_CONFIG.read(run)
    settings["framework"] |= {"workers": "ray", "ray_address": "head:6379"}
    RUN_CONFIG.write(run, settings)
    framework = plan_jobs([*RELEASED["v10/run"].split(), *RESUME])[0].config.framework
    assert (framework.workers, framework.ray_address) == ("inline", None)


@pytest.mark.parametrize("seeds", [["framework.seeds=2"], ["framework.start_seed=0,1"]])
def test_a_seed_that_had_not_begun_has_the_settings_of_its_series(
    seeds, change_defaults, change_default_recipe
):
    def train_all(*more):
        for job in plan_jobs([*QUICK, "method.augment_yaw=0,0.3", *seeds, *more], multirun=True):
            train(job)
        return {run: (saved(run), weights(run)) for run in Path("runs").glob("*/*/seed*")}

    whole = train_all()
    for run in Path("runs").glob("*/*/seed1"):
        shutil.rmtree(run)
    change_defaults()
    change_default_recipe()
    assert train_all(*RESUME) == whole and len(whole) == 4


def test_a_requeued_job_keeps_what_its_run_saved_though_it_was_planned_with_other_defaults(change_defaults):
    run = armkit.train(QUICK)
    before = saved(run)
    change_defaults({"method.augment_yaw": 0.1, "replay.demo_fraction": 1.0})
    (job,) = plan_jobs(QUICK)
    train_in(run, job, seed=0, first_seed=0, stop=Stop(None))
    assert saved(run) == before


def test_a_limit_that_a_robots_driver_has_narrowed_is_not_undone_by_the_saved_one(tmp_path):
    def robot(**limits):
        limits = {"scene_bounds": bench.BOUNDS} | limits
        settings = {f"rlbench.{name}": value for name, value in limits.items()}
        return armkit.Backend(name="arm", make_env=bench.Bench, settings=settings)

    words = [*QUICK, *(f"{key}={value}" for key, value in bench.SETTINGS.items()), "framework.train_envs=0"]
    words += [f"rlbench.demo_path={bench.record(tmp_path / 'takes')}", "rlbench.camera_resolution=[32,32]"]
    words = [word for word in words if "scene_bounds" not in word]
    run = armkit.train(words, env=robot(max_step=0.9))
    for limit, in_force in ((1.5, 0.9), (0.8, 0.8)):
        armkit.train([*words, *RESUME], env=robot(max_step=limit))
        assert saved(run)["rlbench.max_step"] == in_force
    with pytest.raises(armkit.ArmkitError, match=r"rlbench\.scene_bounds was"):
        armkit.train([*words, *RESUME], env=robot(scene_bounds=(bench.BOUNDS[0] + 0.01, *bench.BOUNDS[1:])))
