import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from armkit.cli import main
from armkit.conf.plan import plan_jobs
from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from tests.envs.coppelia.double import failed_call, state
from tests.envs.experts import generate_demos
from tests.helpers.demos.synthetic import write_episode

TINY = """recipe=fast rlbench.demos=2 rlbench.camera_resolution=[32,32] rlbench.episode_length=3
    replay.batch_size=4 replay.capacity=100 framework.training_iterations=4 framework.demo_iterations=2
    framework.replay_ratio=4 framework.eval_freq=0 framework.test_episodes=2 framework.videos=0
    framework.tensorboard_logging=false framework.workers=inline framework.gpu=null framework.threads=1"""


def train(folder, *overrides):
    assert main(["train", *TINY.split(), f"framework.logdir={folder}", *overrides]) == 0
    return next(folder.glob("*/*/seed0"))


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert main(["eval", "--json", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """A run in the embedded simulator, and its demos."""
    folder = tmp_path_factory.mktemp("embedded")
    demos = generate_demos("reach_target", 2, folder / "data", cameras=["front"], resolution=(32, 32))
    settings = ["rlbench.task=reach_target", f"rlbench.demo_path={demos}", "rlbench.variation=all"]
    return train(folder / "runs", *settings), demos


def test_training_with_no_demo_path_records_live_demos(install, tmp_path):
    install()
    settings = ["rlbench.backend=coppelia", "rlbench.task=open_drawer", "rlbench.variation=all"]
    assert main(["train", "--dry-run", *settings]) == 0
    assert state.launches == 0
    run = train(tmp_path / "runs", *settings)
    result = json.loads((run / "result.json").read_text())
    assert (result["backend"], len(result["episodes"]), state.running) == ("coppelia", 2, 0)
    cached = next((tmp_path / "cache").glob("demos/*/open_drawer"))
    (job,) = plan_jobs([*settings[1:], "rlbench.demos=2", f"rlbench.demo_path={cached}"])
    assert (job.config.rlbench.backend, job.config.recipe) == ("coppelia", "paper")


def test_a_run_keeps_its_demos_variation_and_is_scored_in_stored_scenes(
    install, their_demos, tmp_path, capsys
):
    install("PerAct")
    run = train(tmp_path / "runs", "rlbench.task=open_drawer", f"rlbench.demo_path={their_demos}")
    assert yaml.safe_load((run / "config.yaml").read_text())["rlbench"]["variation"] == 2
    scenes = Path(shutil.move(their_demos, tmp_path / "moved"))
    write_episode(scenes / "open_drawer/all_variations/episodes/episode2", variation=1)
    evaluate(capsys, run, "--episodes", 1)
    assert {scene[0] for scene in state.scenes} == {2}

    state.scenes.clear()
    document = evaluate(capsys, run, "--scenes", scenes, "--video")
    assert [Path(path).name for path in document["scenes"]] == ["episode0", "episode1"]
    assert [scene[1] for scene in state.scenes[:2]] == [np.random.RandomState(i).uniform() for i in (0, 1)]
    assert [Path(video).stat().st_size > 0 for video in document["videos"]] == [True, True]
    assert evaluate(capsys, run, "--scenes", scenes, "--workers", 2)["episodes"] == document["episodes"]


def test_a_failed_call_in_training_restarts_the_simulator(install, their_demos, tmp_path):
    install()
    state.faults["step"] = [failed_call(), lambda: None, lambda: None, failed_call()]
    run = train(tmp_path / "runs", "rlbench.task=open_drawer", f"rlbench.demo_path={their_demos}")
    assert (state.launches, state.running) == (3, 0) and (run / "result.json").exists()


@pytest.mark.parametrize("workers", ["inline", "process"])
def test_blank_frames_stop_a_run_before_its_first_update(
    install, their_demos, tmp_path, monkeypatch, capsys, workers
):
    install()
    monkeypatch.setenv("DOUBLE_HAS_NO_GL", "1")
    settings = [
        "rlbench.task=open_drawer",
        f"rlbench.demo_path={their_demos}",
        f"framework.workers={workers}",
    ]
    assert main(["train", *TINY.split(), f"framework.logdir={tmp_path / 'runs'}", *settings]) == 2
    assert "only black frames" in capsys.readouterr().err
    assert not list(tmp_path.glob("runs/*/*/seed*"))


def test_replaying_demos_restarts_after_a_failed_call(install, their_demos, tmp_path, monkeypatch, capsys):
    install()
    monkeypatch.setenv("DOUBLE_EPISODE", str(write_episode(tmp_path / "small", size=(8, 8))))
    command = ["demos", "replay", str(their_demos), "--backend", "coppelia"]
    state.faults["step"] = [failed_call()]
    assert main(command) == 0
    assert "succeed in 2 of 2" in capsys.readouterr().out
    assert (state.launches, state.scenes[0]) == (2, state.scenes[1])
    state.faults["step"] = [failed_call()] * 10
    assert main(command) == 2
    assert "CoppeliaSim failed 3 times while replaying" in capsys.readouterr().err


def test_the_embedded_simulator_resets_to_its_demos(embedded, their_demos):
    env = create_env(EnvConfig(task="reach_target", camera_resolution=(32, 32)))
    first, second = load_demos(embedded[1])
    assert not np.array_equal(first[0]["front_rgb"], second[0]["front_rgb"])
    for demo in (second, first):
        assert np.array_equal(env.reset_to_demo(demo)["front_rgb"], demo[0]["front_rgb"])
    with pytest.raises(ArmkitError, match="cannot be set up"):
        env.reset_to_demo(load_demos(their_demos)[0])
    with pytest.raises(ArmkitError, match="cannot be set up"):
        create_env(EnvConfig(task="take_lid_off_saucepan")).reset_to_demo(first)


def test_eval_in_stored_scenes_of_the_embedded_simulator(embedded, tmp_path, capsys):
    run, demos = embedded
    document = evaluate(capsys, run, "--scenes", demos)
    assert [e["seed"] for e in document["episodes"]] == [demo.origin.seed for demo in load_demos(demos)]
    evaluate(capsys, run, "--episodes", 2)
    assert len(list(run.glob("evaluations/*/result.json"))) == 2
    assert main(["eval", str(run), "--scenes", str(demos), "--episodes", "1"]) == 0
    assert "of 1 stored scenes" in capsys.readouterr().out
    assert main(["eval", str(run), "--scenes", str(write_episode(tmp_path / "episode0"))]) == 2
    assert "demos from elsewhere" in capsys.readouterr().err


def test_tasks_and_variations_are_told_by_rlbenchs_descriptions_in_one_launch(
    fork, encoder, tmp_path, capsys
):
    goals = (
        "rlbench.tasks=[open_drawer,reach_target]",
        "rlbench.variation=all",
        f"rlbench.goal_encoder={encoder}",
    )
    run = train(tmp_path / "runs", "rlbench.backend=coppelia", *goals)
    assert "is another goal's too" in (run / "train.log").read_text()
    launches = state.launches
    episodes = evaluate(capsys, run, "--episodes", 4)["episodes"]
    assert [(each["task"], each["variation"], each["goal"]) for each in episodes] == [
        (task, number, f"do variation {number}")
        for number in (0, 1)
        for task in ("open_drawer", "reach_target")
    ]
    assert [scene[0] for scene in state.scenes[-4:]] == [0, 0, 1, 1] and state.launches == launches + 1
