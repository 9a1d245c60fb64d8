"""A stored run keeps its own settings, whatever settings and defaults later releases bring."""

import shutil
from pathlib import Path

import pytest
import yaml

import armkit
from armkit.agents.methods import find_method
from armkit.conf import compose
from armkit.conf.compose import all_settings, compose_config
from armkit.helpers.formats import POLICY_METADATA, RUN_CONFIG, fill_settings
from armkit.helpers.settings import flatten, to_plain
from armkit.runners.policy.checkpoints import read_metadata
from armkit.runners.report.runs import read_experiments

STORED = Path(__file__).with_name("stored")
RUNS = sorted(path.parent for path in STORED.rglob("config.yaml"))
RUN = Path("runs/reach_target/ARM-fast-mujoco/seed0")
LONGER = ["framework.resume=true", "framework.training_iterations=6"]
# The first release had the first of these settings, and not the second.
THEN = {"replay.demo_fraction": 0.35, "method.augment_looks": False}
NOW = {"replay.demo_fraction": 1.0, "method.augment_looks": True}


@pytest.fixture
def copy_run(tmp_path, monkeypatch):
    def copy(name="copy"):
        shutil.copytree(STORED / "v1" / RUN, tmp_path / name / RUN, symlinks=True)
        monkeypatch.chdir(tmp_path / name)

    return copy


@pytest.fixture
def change_default(monkeypatch):
    preset = compose.preset
    return lambda: monkeypatch.setattr(compose, "preset", lambda *names: preset(*names) | NOW)


def saved(path=RUN / "config.yaml"):
    return flatten(yaml.safe_load(path.read_text()))


def command_line(without=()):
    """What the run was started with, which has neither of the settings in `THEN`."""
    return [f"{key}={value}" for key, value in saved().items() if key not in (*THEN, *without)]


def weights():
    return (RUN / "checkpoints/last/policy.safetensors").read_bytes()


@pytest.mark.parametrize("through", ["its folder", "its command line"])
def test_an_old_run_learns_on_as_it_would_have(copy_run, change_default, through):
    copy_run("undisturbed")
    armkit.train(LONGER, config_file=RUN)
    expected = weights()

    copy_run()
    change_default()
    if through == "its folder":
        armkit.train(LONGER, config_file=RUN)
    else:
        armkit.train([*command_line(), *LONGER])
    assert weights() == expected
    assert THEN.items() <= saved().items() and saved()["format_version"] == RUN_CONFIG.version


@pytest.mark.parametrize("through", ["its folder", "its command line"])
def test_an_old_run_keeps_its_budget_and_does_not_extend_itself(copy_run, through):
    copy_run()
    before = weights()
    if through == "its folder":
        armkit.train(["framework.resume=true"], config_file=RUN)
    else:
        armkit.train([*command_line(without=["framework.training_iterations"]), "framework.resume=true"])
    assert weights() == before
    assert (saved()["framework.training_iterations"], saved()["framework.max_iterations"]) == (4, None)


def test_the_same_text_written_by_hand_takes_the_present_default(copy_run, change_default):
    copy_run()
    change_default()
    for copy in (Path("config.yaml"), RUN / "mine.yaml"):
        assert compose_config([], config_file=shutil.copy(RUN / "config.yaml", copy)).method.augment_looks
    assert not compose_config([], config_file=RUN / "config.yaml").method.augment_looks


@pytest.mark.parametrize("key", THEN)
def test_a_change_that_the_user_makes_is_still_refused(copy_run, key):
    copy_run()
    with pytest.raises(armkit.ArmkitError, match=f"(?i){key} was {THEN[key]} and is now {NOW[key]}"):
        armkit.train([*command_line(), *LONGER, f"{key}={NOW[key]}"])


def test_a_config_that_the_second_release_saved_again_means_what_the_first_did():
    first, second = (
        compose_config(LONGER, config_file=run).settings()
        for run in (STORED / "v1" / RUN, STORED / "v10-more/resumed")
    )
    for settings in (first, second):
        del settings["framework"]["logdir"]  # It follows from where the run lies.
    assert first == second


@pytest.mark.parametrize(("version", "advice"), [(99, "Upgrade armkit"), (5, "never released")])
def test_a_config_of_an_unknown_version_is_refused_and_left_alone(copy_run, version, advice):
    copy_run()
    words = [*command_line(), *LONGER]
    text = f"format_version: {version}\n" + (RUN / "config.yaml").read_text()
    (RUN / "config.yaml").write_text(text)
    for overrides, file in ((LONGER, RUN), (words, None)):
        with pytest.raises(armkit.ArmkitError, match=f"config.yaml has format version {version}.*{advice}"):
            armkit.train(overrides, config_file=file)
    assert (RUN / "config.yaml").read_text() == text


@pytest.mark.parametrize("run", RUNS, ids=lambda run: str(run.relative_to(STORED)))
def test_lifting_leaves_no_setting_to_a_present_default(run):
    advice = "List it in helpers/earlier_settings.yaml, or add a step to its Format in helpers/formats.py."
    lifted = RUN_CONFIG.read(run)
    settings = all_settings(find_method(lifted["method"]["name"]).config_type)
    assert settings.keys() == flatten(lifted).keys(), advice
    for checkpoint in (path.parent for path in run.rglob("policy.json")):
        metadata = flatten(to_plain(read_metadata(checkpoint)))
        stored = POLICY_METADATA.read(checkpoint)
        assert metadata.keys() - {"simulated"} <= {*stored, *flatten(stored)}, advice


@pytest.mark.parametrize(("method", "like"), [("BC", "ARM"), ("QTE", "C2FARM")])
def test_a_variant_of_a_method_is_lifted_as_that_method_is(method, like):
    for release in (1, 10):
        filled = [
            fill_settings({"recipe": "fast", "method": {"name": name}}, release) for name in (method, like)
        ]
        assert filled[0]["method"].keys() == filled[1]["method"].keys()


def test_filling_settings_leaves_sentences_and_empty_tables_whole():
    goals = {"practised": {}, "embeddings": {"Lift it 0.1 m. Then stop.": "AA=="}}
    filled = fill_settings({"recipe": "fast", "method": {"name": "ARM"}, "goals": goals}, 1)
    assert filled["goals"] == goals and filled["method"]["qattention_window"] is None


def test_an_old_seed_and_a_new_one_from_its_config_are_reported_as_one_experiment(copy_run):
    copy_run()
    armkit.train(["framework.start_seed=1"], config_file=RUN)
    (experiment,) = read_experiments([RUN.parent])
    assert [run.seed for run in experiment.runs] == [0, 1]


def test_a_new_run_from_old_weights_gets_their_networks(copy_run):
    copy_run()
    words = [*command_line(without=["framework.start_seed"]), "framework.keep_checkpoints=null"]
    run = armkit.train([*words, f"framework.init_from={RUN}", "framework.start_seed=1"])
    (demo,) = armkit.load_demos(STORED / "v1" / "demos")
    first, source = (
        armkit.load_policy(each, max_step=2).act(demo[0]) for each in (run / "checkpoints/0", RUN)
    )
    assert first.tolist() == source.tolist()
