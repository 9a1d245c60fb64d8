import shutil

import pytest

from armkit.cli import main
from armkit.helpers.demos.checks import contradictions
from tests.helpers.demos.synthetic import inspect
from tests.helpers.demos.taps import write_taps


def problems(path):
    (task,) = inspect(path)["tasks"].values()
    return task["problems"]


def test_inspect_names_the_demos_and_frames_and_only_warns(tmp_path, capsys):
    write_taps(tmp_path, "up tap", scene=1)
    write_taps(tmp_path, "up tap")
    write_taps(tmp_path, "up home")
    (problem,) = problems(tmp_path)
    assert (problem["cause"], problem["stops_training"]) == ("contradiction", False)
    assert [path[-8:] for path in problem["episodes"]] == ["episode1", "episode2"]
    assert "frame 1 of episode1 and frame 1 of episode2" in problem["message"]
    assert "cm apart: [0.2" in problem["message"]
    assert main(["demos", "inspect", str(tmp_path)]) == 0
    assert f"Warning: {problem['message']}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "second", "options", "warns"),
    [
        ("up tap", "up left", {}, True),
        ("up tap up tap up home", "up tap up tap up tap up home", {}, True),
        ("up tap home", "up tap! home!", {}, True),
        ("up tap", "up tap", {}, False),
        ("up tap", "up left", {"scene": 1}, False),
        ("up tap", "up left", {"marked": (1,)}, False),
        ("up tap", "up left", {"variation": 1}, False),
        ("up tap up tap up home", "up tap up tap up home", {}, False),
        ("high up tap", "high tap", {}, False),
        ("up tap tap! home!", "up tap! home!", {}, False),
    ],
)
def test_two_demos_contradict_only_where_nothing_tells_them_apart(tmp_path, first, second, options, warns):
    write_taps(tmp_path, first)
    write_taps(tmp_path, second, **options)
    assert [each["cause"] for each in problems(tmp_path)] == ["contradiction"] * warns


@pytest.mark.parametrize("marked", [(), (1,)])
def test_a_difference_that_shows_only_at_128x128_counts(tmp_path, marked):
    write_taps(tmp_path, "up tap", side=128)
    write_taps(tmp_path, "up left", side=128, marked=marked)
    assert len(problems(tmp_path)) == (not marked)


def test_steps_that_no_memory_tells_apart_are_reported_once(tmp_path):
    # The count stays at that of the two taps, so both returns from the left give the same memory.
    for _ in range(2):
        write_taps(tmp_path, "up tap up tap up left up left up home")
    (problem,) = problems(tmp_path)
    assert problem["cause"] == "look_alike" and len(problem["episodes"]) == 2
    assert "frame 7 of episode0 and frame 9 of episode0" in problem["message"]


def test_a_stray_demo_is_found_among_many_with_few_comparisons(tmp_path, monkeypatch):
    write_taps(tmp_path, "up tap")
    (episode,) = tmp_path.rglob("episode0")
    for number in range(1, 40):
        shutil.copytree(episode, episode.with_name(f"episode{number}"))
    write_taps(tmp_path, "up home")
    compared, images_alike = [], contradictions.images_alike
    monkeypatch.setattr(
        contradictions, "images_alike", lambda *pair: compared.append(1) or images_alike(*pair)
    )
    (problem,) = problems(tmp_path)
    assert problem["message"].count("frame 1 of episode40") == 6 and "and 34 more." in problem["message"]
    assert len(problem["episodes"]) == 41 and len(compared) == 40


@pytest.mark.parametrize("task", ["press_twice", "either_side"])
def test_the_experts_demos_do_not_contradict(tmp_path, task):
    options = ["--episodes", "6", "--cameras", "front", "--resolution", "64", "64"]
    assert main(["demos", "generate", "--task", task, "--out", str(tmp_path), *options]) == 0
    assert problems(tmp_path) == []


def test_real_demos_do_not_contradict(check_data):
    assert problems(check_data / "rlbench-drawers") == []
