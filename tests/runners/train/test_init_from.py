"""`framework.init_from`."""

import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import armkit
from armkit.conf.compose import compose_config
from armkit.helpers.formats import RUN_CONFIG
from tests.runners.toy import ToyEnv, outcome, overrides, read_rows

SMALL = {"C2FARM": {"method.voxel_sizes": "[4,4]"}, "QTE": {"method.voxel_sizes": "[4,4]"}}


def method(name):
    return {"method.name": name, **SMALL.get(name, {})}


def actions(checkpoint, demos):
    policy, (demo, _) = armkit.load_policy(checkpoint), armkit.load_demos(demos)
    return [policy.act(demo[frame]) for frame in (0, 5, 10)]


@pytest.mark.parametrize(
    ("first", "then"), [("BC", "ARM"), ("ARM", "ARM"), ("ARM", "BC"), ("C2FARM", "C2FARM")]
)
def test_a_run_first_acts_as_its_source_though_its_demos_are_others(first, then, run_toy, held_out):
    source = run_toy(**method(first))
    run = run_toy(init_from=source, keep_checkpoints=None, **method(then), **{"rlbench.demo_path": held_out})
    assert_array_equal(actions(run / "checkpoints/0", held_out), actions(source, held_out))
    assert (actions(run / "checkpoints/last", held_out)[0] != actions(source, held_out)[0]).any()
    assert read_rows(run / "eval.csv")[0]["update"] == "0"


def test_acting_settings_that_are_not_typed_come_from_the_source(recorded_demos, tmp_path):
    own = {"method.pose_width": 6, "method.pose_network": "point", "replay.timesteps": 2}
    quick = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 0, "keep_checkpoints": None}
    source = armkit.train(overrides(recorded_demos, tmp_path, quick | own | {"method.qattention_lr": 0.1}))
    words = overrides(recorded_demos, tmp_path, quick | {"init_from": source})
    run = armkit.train([word for word in words if "resolution" not in word and "episode_length" not in word])
    assert_array_equal(actions(run / "checkpoints/0", recorded_demos), actions(source, recorded_demos))
    assert RUN_CONFIG.read(run)["method"]["qattention_lr"] == compose_config([]).method.qattention_lr


@pytest.mark.parametrize("env", [None, ToyEnv])
def test_released_weights_keep_their_resolution_and_augmentation_on_any_backend(env):
    source = Path(__file__).parents[2] / "release/stored/v10-more/default"
    released, config = RUN_CONFIG.read(source), compose_config([f"framework.init_from={source}"], env=env)
    assert list(config.rlbench.camera_resolution) == list(released["rlbench"]["camera_resolution"])
    for key in ("pose_network", "augment_shift", "augment_yaw"):
        assert getattr(config.method, key) == released["method"][key]


def test_a_run_resumes_exactly_when_its_source_is_gone(finished, run_toy, tmp_path):
    source = shutil.copytree(finished, tmp_path / "source", symlinks=True)
    whole = run_toy(init_from=source, logdir=tmp_path / "whole")
    run_toy(init_from=source, training_iterations=8)
    shutil.rmtree(source)
    assert outcome(run_toy(init_from=source, resume=True)) == outcome(whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (method("C2FARM"), "holds the weights of ARM, and C2FARM has other networks"),
        ({"method.pose_width": 12}, r"method.pose_width was \d+ and is 12"),
        ({"rlbench.episode_length": 4}, "Use rlbench.episode_length=3"),
        ({"recipe": "paper"}, "Use recipe=fast, or method"),
        ({"init_from": "nowhere"}, "framework.init_from: .*nowhere"),
    ],
)
def test_what_does_not_fit_is_named_and_leaves_no_run(changes, message, finished, recorded_demos, tmp_path):
    recipe = [f"recipe={changes['recipe']}"] if "recipe" in changes else []
    others = {key: value for key, value in changes.items() if key != "recipe"}
    with pytest.raises(armkit.ArmkitError, match=message):
        armkit.train([*overrides(recorded_demos, tmp_path, {"init_from": finished} | others), *recipe])
    assert not list(tmp_path.rglob("seed*"))


def test_a_run_keeps_its_sources_limits_unless_it_is_given_others_and_resumes_with_them(run_toy, tmp_path):
    limits = {"rlbench.scene_bounds": "[-0.1,-0.4,0.7,0.6,0.4,1.6]", "rlbench.max_step": 0.9}
    source = run_toy(logdir=tmp_path / "source", **limits)
    run_toy(init_from=source, training_iterations=4, **{"rlbench.max_step": 0.8})
    shutil.rmtree(source)
    run = run_toy(init_from=source, resume=True, **{"rlbench.max_step": 0.8})
    kept = armkit.load_policy(run)._limits
    assert (kept.bounds, kept.step) == ((-0.1, -0.4, 0.7, 0.6, 0.4, 1.6), 0.8)
