import pytest

from tests.helpers.demos.taps import write_taps
from tests.runners.train.test_event_memory import TWICE, train

WARNING = "cannot know which is due"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log_of(*settings):
    return (train("data", *settings) / "train.log").read_text()


@pytest.mark.parametrize(
    ("route", "settings", "frames"),
    [
        (TWICE, [], None),
        (TWICE, ["method.include_time=true"], None),
        (TWICE, ["method.memory=false"], (1, 5)),
        (TWICE, ["method.memory=false", "replay.timesteps=2"], (3, 5)),
        ("up tap up home", ["method.memory=false", "replay.timesteps=2"], None),
    ],
)
def test_a_run_warns_of_steps_that_its_own_policy_cannot_tell_apart(route, settings, frames):
    for _ in range(2):
        write_taps("data", route)
    log = log_of(*settings)
    assert log.count(WARNING) == bool(frames)
    if frames:
        assert "frame {} of episode0 and frame {} of episode0".format(*frames) in log
        assert "method.memory=true" in log


@pytest.mark.parametrize("settings", [[], ["method.include_time=true"]])
def test_neither_memory_nor_a_clock_settles_a_contradiction_between_demos(settings):
    write_taps("data", "up tap")
    write_taps("data", "up home")
    assert "frame 1 of episode0 and frame 1 of episode1" in log_of(*settings)


def test_without_goals_variations_of_one_scene_contradict():
    write_taps("data", "up tap")
    write_taps("data", "up home", variation=1)
    assert "frame 1 of variation1/episodes/episode0" in log_of("rlbench.variation=all")
