import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import armkit as kit
from armkit.envs.config import EnvConfig
from armkit.envs.stored_demos import held_out_demos, training_demos
from armkit.helpers.camera import project
from armkit.helpers.errors import ArmkitError
from armkit.runners.evaluate.pictures import CYAN, tile
from armkit.runners.policy.demo_facts import _mean
from armkit.runners.rollouts.trace import step_image
from tests.envs.experts import generate_demos
from tests.runners.evaluate.test_demos import train_offline
from tests.runners.toy import read_rows

STORED = Path(__file__).parents[2] / "release" / "stored" / "v1"
HOLDOUT = {"rlbench.holdout": 0.4, "rlbench.demos": 5}


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    folder = tmp_path_factory.mktemp("five")
    generate_demos("reach_target", 5, folder, cameras=("front",), resolution=(32, 32), seed=3)
    return folder


@pytest.fixture(scope="module")
def split_run(five, tmp_path_factory):
    return train_offline(five, tmp_path_factory.mktemp("runs"), **HOLDOUT)


def targets(folder):
    return np.array([demo.action(len(demo) - 1)[:3] for demo in kit.load_demos(folder)])


def test_the_blind_policy_is_the_training_demos_mean_wherever_they_are(armkit, split_run, five, tmp_path):
    blind = np.linalg.norm(targets(five)[3:] - targets(five)[:3].mean(0), axis=1).mean()
    for row in read_rows(split_run / "eval.csv"):
        assert (row["episodes"], float(row["blind_position_error_m"])) == (
            "2",
            pytest.approx(blind, abs=1e-5),
        )

    alone = shutil.copytree(split_run / "checkpoints" / "best", tmp_path / "alone")
    document = json.loads(armkit("eval", alone, "--demos", five, "--json").out)
    assert [episode["trained_on"] for episode in document["episodes"]] == [True] * 3 + [False] * 2
    assert document["held_out"]["blind"]["position_error_m"] == pytest.approx(blind, abs=1e-5)
    assert (
        f"({1000 * blind:.1f})" in armkit("eval", alone, "--demos", five).out.partition("not trained on")[2]
    )

    (out,) = (alone / "evaluations").iterdir()
    assert json.loads((out / "result.json").read_text()) == document
    rows = read_rows(out / "keypoints.csv")
    assert [float(row["true_x"]) for row in rows] == pytest.approx(targets(five)[:, 0], abs=1e-5)
    for episode in document["episodes"]:
        assert np.asarray(Image.open(episode["picture"])).std() > 10


def test_a_released_checkpoint_gets_its_blind_policy_from_its_demos(armkit, tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    shutil.copytree(STORED, tmp_path / "v1", symlinks=True)
    monkeypatch.chdir(tmp_path / "v1")
    printed = armkit("eval", "runs/reach_target/ARM-fast-mujoco/seed0", "--demos", "demos", "--json")
    assert json.loads(printed.out)["blind"]["position_error_m"] == pytest.approx(0, abs=1e-4)


def test_the_mean_rotation_ignores_a_quaternion_s_sign():
    down = np.array([[0, 0, 1, 0.1, 0.99, 0, 0, 0], [0, 0, 2, 0.1, -0.99, 0, 0, 0]])
    assert np.abs(_mean(down)) == pytest.approx([0, 0, 1.5, 0, 1, 0, 0, 0])


def test_a_pose_is_drawn_where_the_camera_sees_it(five):
    demo, spec = kit.load_demos(five)[0], kit.ObservationSpec(resolution=(16, 16))
    action = demo.action(len(demo) - 1)
    picture = tile(step_image(demo[0], spec), {CYAN: action}, [])
    row, column = 16 * (project(action[:3], demo.calibration("front", 0)) / 2 + 0.5)
    assert tuple(picture[int(row), int(column)]) == CYAN
    no_rotation = [*action[:3], 0, 0, 0, 0, 1]
    assert tuple(tile(step_image(demo[0], spec), {CYAN: no_rotation}, [])[int(row), int(column)]) == CYAN
    for far in (1e9, -5):
        assert (tile(step_image(demo[0], spec), {CYAN: [far, *action[1:]]}, []) == CYAN).all(2).any()


def test_the_split_is_by_episode_and_shared_among_the_variations(five, tmp_path):
    episode = next(five.glob("**/episode0"))
    for variation, count in enumerate([7, 3, 1]):
        for number in range(count):
            copy = tmp_path / f"reach_target/variation{variation}/episodes/episode{number}"
            shutil.copytree(episode, copy, ignore=shutil.ignore_patterns("variation_number.pkl"))
    config = EnvConfig(task="reach_target", variation="all", holdout=0.3, demos=11)

    def names(demos):
        return [f"{demo.variation}/{demo.path.name[7:]}" for demo in demos]

    assert names(held_out_demos(tmp_path, config)) == ["0/5", "0/6", "1/2"]
    assert names(training_demos(tmp_path, config)) == ["0/0", "0/1", "0/2", "0/3", "0/4", "1/0", "1/1", "2/0"]
    assert names(training_demos(tmp_path, replace(config, demos=3, goals=True))) == ["0/0", "1/0", "2/0"]
    assert len(training_demos(tmp_path, replace(config, holdout=0.99))) == 3
    assert len(held_out_demos(tmp_path, replace(config, holdout=0.001))) == 1
    with pytest.raises(ArmkitError, match="only 11 that fit"):
        training_demos(tmp_path, replace(config, demos=12))
    with pytest.raises(ArmkitError, match="needs two episodes"):
        training_demos(tmp_path, replace(config, variation=2))


def test_a_resumed_run_refuses_another_split(five, tmp_path):
    demos = shutil.copytree(five, tmp_path / "demos")
    train_offline(demos, tmp_path, training_iterations=4, **HOLDOUT)
    train_offline(demos, tmp_path, training_iterations=6, resume=True, **HOLDOUT)
    last = next(demos.glob("**/episode4"))
    shutil.copytree(last.with_name("episode0"), last.with_name("episode5"))
    with pytest.raises(ArmkitError, match="gives other demos"):
        train_offline(demos, tmp_path, training_iterations=8, resume=True, **HOLDOUT)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rlbench.holdout=20", "such as 0.2"),
        ("rlbench.holdout=0.2", "Name it as rlbench.demo_path"),
        ("rlbench.holdout=0.2 rlbench.backend=none rlbench.demo_path=a rlbench.eval_demo_path=b", "Drop one"),
    ],
)
def test_a_holdout_that_makes_no_sense_is_refused(armkit, words, message):
    assert message in armkit("train", *words.split(), status=2).err


def test_the_report_gives_a_run_with_no_simulator_its_errors(armkit, split_run, five, tmp_path):
    run = shutil.copytree(split_run, tmp_path / "run", symlinks=True)
    armkit("eval", run, "--demos", five)
    armkit("report", run, "--out", tmp_path / "page.html", "--export", tmp_path)
    best = min(read_rows(run / "eval.csv"), key=lambda row: float(row["pose_error"]))
    validation, scored = read_rows(tmp_path / "reach_target-errors.csv")
    assert "less the training demos" in scored["demos"]
    for name in ("position_error_m", "blind_position_error_m"):
        assert float(validation[name]) == float(scored[name]) == pytest.approx(float(best[name]), abs=1e-6)
    assert f">{1000 * float(best['position_error_m']):.1f}<" in (tmp_path / "page.html").read_text()
