"""Methods from outside the package, and one method with another's weights."""

import importlib
import json
from dataclasses import replace

import pytest

import armkit
from armkit.agents import methods
from armkit.cli import main
from armkit.conf.compose import compose_config
from tests.envs import bench


@pytest.fixture
def example(pytestconfig, monkeypatch):
    """The example's method, not yet on offer."""
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "examples")
    methods._loaders.cache_clear()
    yield importlib.import_module("blind_method").METHOD
    methods._loaders.cache_clear()


@pytest.fixture
def train(tmp_path, recorded_demos, tiny):
    paths = [f"rlbench.demo_path={recorded_demos}", f"framework.logdir={tmp_path}"]
    return lambda *overrides: armkit.train([*tiny, *paths, "framework.test_episodes=0", *overrides])


def evaluate(capsys, run, *options):
    capsys.readouterr()
    assert main(["eval", str(run), "--json", *map(str, options)]) == 0
    return json.loads(capsys.readouterr().out)


def test_an_installed_method_trains_with_a_worker_and_is_scored(
    example, train, tmp_path, monkeypatch, capsys
):
    (info := tmp_path / "site" / "blind-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: blind\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[armkit.methods]\nBlind = blind_method:METHOD\nBroken = no:NO\n")
    monkeypatch.syspath_prepend(info.parent)
    run = train("method=blind", "method.width=4", "framework.workers=process", "framework.eval_envs=0")
    assert evaluate(capsys, run, "--episodes", 1)["method"] == "Blind"


def test_a_registered_method_learns_resumes_and_loads(example, train, recorded_demos):
    armkit.register_method(example)
    settings = ["method=Blind", "recipe=paper", "framework.train_envs=0", "framework.eval_envs=0"]
    train(*settings)
    run = train(*settings, "framework.resume=true", "framework.training_iterations=40")
    demo = armkit.load_demos(recorded_demos, cameras=["front"], resolution=(32, 32))[0]
    assert armkit.load_policy(run).act(demo[0]) == pytest.approx(demo.action(len(demo) - 1), abs=0.3)

    methods._loaders.cache_clear()
    with pytest.raises(armkit.ArmkitError, match="No method 'Blind'"):
        armkit.load_policy(run)


def test_a_backends_default_is_skipped_only_for_a_method_that_lacks_it(example):
    armkit.register_method(example)
    backend = replace(bench.SIMULATED, settings={"method.augment_yaw": 0.25, "method.discount": 0.5})
    assert compose_config(["method=ARM"], env=backend).method.augment_yaw == 0.25
    assert compose_config(["method=Blind"], env=backend).method.discount == 0.5
    with pytest.raises(armkit.ArmkitError, match="augment_jaw"):
        compose_config(["method=Blind"], env=replace(backend, settings={"method.augment_jaw": 0}))


@pytest.mark.parametrize(("name", "message"), [("arm", "already a method"), ("a/b", "letters, digits")])
def test_a_method_needs_a_plain_name_of_its_own(example, name, message):
    with pytest.raises(armkit.ArmkitError, match=message):
        armkit.register_method(replace(example, name=name))


@pytest.mark.parametrize("name", ["SAC", "td3"])
def test_a_user_s_own_method_wins_over_a_baseline_of_its_name(example, train, name):
    ours = methods.find_method(name)
    own = replace(example, name=name)
    armkit.register_method(own)
    assert methods.find_method(name) is own and name.upper() not in methods.built_in()
    run = train(f"method={name}", "method.width=4", "framework.train_envs=0", "framework.eval_envs=0")
    config = armkit.load_policy(run).saved.metadata.method
    with pytest.raises(armkit.ArmkitError, match="already a method"):
        armkit.register_method(own)

    methods._loaders.cache_clear()
    assert methods.find_method(name) is ours
    with pytest.raises(armkit.ArmkitError, match="of your own"):
        armkit.create_agent(config, None)


def test_an_installed_method_wins_over_a_baseline_and_over_no_other(example, tmp_path, monkeypatch):
    (info := tmp_path / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[armkit.methods]\nSAC = blind_method:SAC\nARM = no:NO\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("blind_method.SAC", own := replace(example, name="SAC"), raising=False)
    assert methods.find_method("sac") is own and methods.find_method("ARM").config_type is armkit.ArmConfig


def test_qte_is_scored_from_the_weights_of_c2farm(train, recorded_demos, capsys):
    run = train("method=C2FARM", "method.voxel_sizes=[4,4]", "framework.eval_envs=0")
    assert evaluate(capsys, run, "--episodes", 1, "--method", "qte")["method"] == "QTE"
    assert [path.name for path in (run / "evaluations").iterdir()] == ["4-seed0-1episodes-QTE"]
    on_demos = evaluate(capsys, run, "--demos", recorded_demos, "--method", "QTE")
    assert (on_demos["method"], on_demos["pixel_error"]) == ("QTE", None)
    assert main(["eval", str(run), "--method", "ARM"]) == 2
    assert "ARM acts only with those of ARM" in capsys.readouterr().err
