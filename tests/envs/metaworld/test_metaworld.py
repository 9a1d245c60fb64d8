"""Meta-World itself. `make test-metaworld` runs these, in the environment that has it."""

import csv
import json
from contextlib import closing

import av
import numpy as np
import pytest

import armkit
from armkit.cli import main
from armkit.envs.backends import create_env, env_config, find_backend
from armkit.helpers.observation import read_frame

pytest.importorskip("metaworld.env_dict", reason="run `make test-metaworld`")
BACKEND = find_backend("metaworld")


def opened(task, size):
    return closing(create_env(env_config(BACKEND, {"task": task, "camera_resolution": (size, size)})))


def cloud(observation, size):
    spec = armkit.ObservationSpec(cameras=("corner2",), resolution=(size, size))
    return read_frame(observation, 0, spec)["corner2_point_cloud"].reshape(3, -1).T


def errors(env, seed, size=128):
    """Metres from the cloud to the table at z = 0, to the puck, and to the goal's marker."""
    observation, sim = env.reset(seed=seed), env.sim
    points, (red, green, blue) = cloud(observation, size), observation["corner2_rgb"].reshape(-1, 3).T / 255
    bare = (abs(points[:, 0] - 0.35) < 0.1) & (abs(points[:, 1] - 0.5) < 0.1)
    puck = points[(red > 2 * green) & (points[:, 2] < 0.06) & (points[:, 1] > 0.5)] - sim._get_pos_objects()
    marker = points[(blue > 2 * red) & (blue > 2 * green) & (points[:, 1] > 0.7)] - sim._target_pos
    radius, half_height = sim.model.geom("objGeom").size[:2]
    assert min(bare.sum(), len(puck), len(marker)) > 3
    return (
        abs(points[bare, 2]).max(),
        abs(np.maximum(np.hypot(*puck[:, :2].T) - radius, abs(puck[:, 2]) - half_height)).max(),
        abs(np.linalg.norm(marker, axis=1) - sim.model.site("goal").size[0]).max(),
    )


def test_clouds_agree_with_the_state_straight_after_reset_and_in_later_environments():
    with opened("pick_place", 128) as first, opened("pick_place", 128) as second:
        assert max(*errors(first, 0), *errors(second, 1), *errors(first, 2)) < 0.005
    del first, second
    with opened("pick_place", 128) as third:
        assert max(errors(third, 3)) < 0.005


def test_a_fixture_is_drawn_where_each_reset_puts_it():
    with opened("box_close", 48) as used, opened("box_close", 48) as fresh:
        earlier, again, first = (
            env.reset(seed=seed)["corner2_depth"] for env, seed in ((used, 0), (used, 1), (fresh, 1))
        )
    assert np.array_equal(again, first) and not np.array_equal(again, earlier)


def test_every_task_is_listed_and_three_spellings_name_one():
    assert len(BACKEND.tasks()) == 50
    assert set(map(BACKEND.task_name, ["box_close", "box-close", "box-close-v3"])) == {"box_close"}


def test_an_observation_holds_nothing_of_the_objects_state():
    with opened("box_close", 8) as env:
        assert all(key.startswith(("corner2_", "gripper_")) for key in env.reset(seed=0))


def test_every_servo_step_counts_towards_the_limit():
    with opened("box_close", 8) as env:
        env.reset(seed=0)
        for side in np.resize([-0.3, 0.3], 30):
            if (result := env.step(np.array([side, 0.5, 0.3, 0, 1, 0, 0, 1]))).truncated:
                break
        assert (result.truncated, result.terminated, result.control_steps) == (True, False, 500)


def test_the_servo_passes_through_poses_unless_it_is_told_to_rest():
    steps = {}
    for passes in (True, False):
        config = env_config(BACKEND, {"task": "push", "camera_resolution": (8, 8), "pass_through": passes})
        with closing(create_env(config)) as env:
            env.reset(seed=0)
            for *position, opens in [(0.1, 0.6, 0.2, 1), (0.1, 0.7, 0.15, 1), (0, 0.7, 0.15, 0)]:
                result = env.step(np.array([*position, 0, 1, 0, 0, opens]))
                missed = np.linalg.norm(result.observation["gripper_pose"][:3] - position)
                assert missed < (0.012 if passes and opens else 0.004)
        steps[passes] = result.control_steps
    assert steps[True] < 0.75 * steps[False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rlbench.backend=metaworld rlbench.task=box_open", "no task 'box_open'"),
        ("rlbench.backend=metaworld rlbench.cameras=[front]", "corner2 alone"),
        ("rlbench.task=reach_target", "needs MuJoCo 4.2 or later"),
    ],
)
def test_what_cannot_run_is_named(words, message, capsys):
    assert main(["train", "--dry-run", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_from_demos_to_a_video_with_workers(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    generate = (
        "demos generate --backend metaworld --task box-close-v3 --episodes 2 --resolution 32 32 --out demos"
    )
    assert main(generate.split()) == 0
    capsys.readouterr()
    assert main(["demos", "replay", "demos", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tasks"]["box_close"]["successes"] == 2
    spelled = "rlbench.backend=metaworld rlbench.task=box-close rlbench.demo_path=demos rlbench.demos=2"
    assert main(["train", "--dry-run", *spelled.split(), "rlbench.camera_resolution=[32,32]"]) == 0
    own = "rlbench.task=box_close rlbench.demo_path=demos rlbench.episode_length=12 framework.workers=process"
    run = armkit.train([*tiny, *own.split(), "framework.test_episodes=1", "framework.videos=1"])
    assert run.parts[-3:] == ("box_close", "ARM-fast-metaworld", "seed0")
    (episode,) = json.loads((run / "result.json").read_text())["episodes"]
    *_, row = csv.DictReader((run / "train.csv").read_text().splitlines())
    assert episode["steps"] < episode["control_steps"] <= 500
    assert int(row["env_steps"]) < int(row["practice/control_steps"]) <= 500 * int(row["episodes"])
    (video,) = (run / "videos").iterdir()
    with av.open(video) as container:
        assert container.streams.video[0].frames > 5
