import json
from dataclasses import replace

import pytest

from armkit.cli import main
from armkit.envs import keypoint_replay
from armkit.envs.tasks import find_task
from armkit.helpers.demos import inspection
from tests.envs.experts import generate_demos


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    out = tmp_path_factory.mktemp("demos")
    for task, episodes in (("push_button", 2), ("reach_target", 1)):
        generate_demos(task, episodes, out, cameras=["front"], resolution=(8, 8))
    return out


def replay(capsys, *arguments):
    return main(["demos", "replay", *map(str, arguments)]), capsys.readouterr()


def test_every_task_under_a_root_gets_its_ceiling(root, capsys):
    status, printed = replay(capsys, root, "--json")
    document = json.loads(printed.out)
    assert (status, document["format_version"]) == (0, 1)
    assert document["tasks"] == {
        "push_button": {"episodes": 2, "successes": 2, "success_rate": 1.0},
        "reach_target": {"episodes": 1, "successes": 1, "success_rate": 1.0},
    }
    assert [episode["executed"] for episode in document["episodes"]] == [2, 2, 1]


def test_a_missed_keypoint_lowers_the_ceiling(root, capsys, monkeypatch):
    discover = keypoint_replay.keypoint_discovery
    monkeypatch.setattr(
        keypoint_replay,
        "keypoint_discovery",
        lambda demo, config: discover(demo, config)[: 1 if demo.path.name == "episode1" else None],
    )
    status, printed = replay(capsys, root / "push_button")
    _, first, second, _, summary = printed.out.splitlines()
    assert status == 0
    assert first.split()[-2:] == ["2", "success"]
    assert second.split()[-3:] == ["1", "no", "success"]
    assert summary == "push_button: the keypoints alone succeed in 1 of 2 (50%)."


def test_a_pose_out_of_reach_ends_the_episode(root, capsys, monkeypatch):
    open_demo = inspection.open_demo

    def far_away(episode):
        demo = open_demo(episode)
        return replace(demo, arm={**demo.arm, "gripper_pose": demo.arm["gripper_pose"] + 2})

    monkeypatch.setattr(inspection, "open_demo", far_away)
    episodes = json.loads(replay(capsys, root / "push_button", "--json")[1].out)["episodes"]
    assert [(episode["executed"], episode["outcome"]) for episode in episodes] == [(1, "invalid")] * 2


def test_demos_whose_scene_cannot_be_set_up_are_refused(root, capsys, monkeypatch):
    def refusal(*arguments):
        status, printed = replay(capsys, *arguments)
        assert (status, printed.out) == (2, "")
        return printed.err

    assert "missing" in refusal(root / "missing")
    assert "Leave out --backend" in refusal(root, "--backend", "coppelia")
    monkeypatch.setattr(find_task("push_button"), "version", 99)
    assert "version 99" in refusal(root)


def test_rlbenchs_demos_are_not_replayed_in_the_embedded_task_of_the_same_name(check_data, capsys):
    status, printed = replay(capsys, check_data / "rlbench/peract/open_drawer")
    assert status == 2
    assert "--backend coppelia" in printed.err
