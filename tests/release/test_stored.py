"""What a release stored must open for good. If a test here fails, migrate; never write the files again.

Release f3db697 wrote `v1`, and release 3907cb2 `v10` and `v10-more`. `v11` is in today's format.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import armkit
from armkit.cli import main
from tests.envs import bench

STORED = Path(__file__).with_name("stored") / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
MORE = STORED.with_name("v10-more")
MORE_EXPECTED = json.loads((MORE / "expected.json").read_text())
each_run = pytest.mark.parametrize("name", EXPECTED["runs"])


@pytest.fixture
def demo():
    (demo,) = armkit.load_demos(STORED / "demos")
    return demo


@pytest.fixture
def run(name, tmp_path, monkeypatch):
    """A copy, since opening a replay or resuming writes."""
    shutil.copytree(STORED / "runs", tmp_path / "runs", symlinks=True)
    monkeypatch.chdir(tmp_path)
    return Path("runs", "reach_target", name, "seed0")


def test_a_demo_reads_the_same(demo):
    expected = EXPECTED["demo"]
    assert (len(demo), armkit.keypoint_discovery(demo)) == (expected["frames"], expected["keypoints"])
    assert demo.action(len(demo) - 1) == pytest.approx(expected["action"], abs=1e-6)
    assert demo[0]["front_rgb"].mean() == pytest.approx(expected["mean_rgb"])
    assert demo[0]["front_point_cloud"][:, 12, 8] == pytest.approx(expected["point"], abs=1e-5)


@each_run
def test_a_checkpoint_acts_the_same(name, run, demo):
    expected = list(EXPECTED["runs"][name]["action"])
    expected[2] = max(expected[2], 0.7405)  # It used to go 5 cm into the table.
    assert armkit.load_policy(run).act(demo[0]) == pytest.approx(expected, abs=1e-4)


@each_run
def test_a_replay_holds_the_same(name, run):
    spec = armkit.ObservationSpec(resolution=(16, 16), episode_length=2)
    with armkit.create_replay(armkit.ReplayConfig(capacity=20), spec, directory=run / "replay") as replay:
        assert len(replay) == EXPECTED["runs"][name]["transitions"]
        sample = replay.sample_transition_batch(indices=[0])
    expected = EXPECTED["runs"][name]["first_practice"]
    assert sample["action"][0].tolist() == expected["action"]
    assert sample["front_rgb"].float().mean().item() == pytest.approx(expected["mean_rgb"])
    assert sample["front_point_cloud"][0, 0, :, 12, 8].tolist() == pytest.approx(expected["point"], abs=1e-5)


@each_run
def test_a_run_is_reported_and_continued(name, run, capsys):
    assert main(["report", str(run), "--csv"]) == 0
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (row["method"], float(row["updates"])) == (name.partition("-")[0], 4)
    longer = ["framework.resume=true", "framework.training_iterations=6"]
    assert armkit.train(longer, config_file=run / "config.yaml") == run
    assert "Resuming from update 4" in (run / "train.log").read_text()
    with (run / "train.csv").open() as file:
        assert [row["update"] for row in csv.DictReader(file)] == ["2", "4", "6"]


def assert_continues(run, demos=None, *, start=4):
    longer = ["framework.resume=true", f"framework.training_iterations={start + 2}"]
    if demos:
        longer.append(f"rlbench.demo_path={demos}")
    assert armkit.train(longer, config_file=run) == run
    assert f"Resuming from update {start}" in (run / "train.log").read_text()


@pytest.fixture
def copy_of(tmp_path):
    """A run in `v10-more`, and what its release computed with it."""
    return lambda name: (shutil.copytree(MORE / name, tmp_path / name, symlinks=True), MORE_EXPECTED[name])


def test_a_first_run_that_the_second_release_continued_acts_the_same_and_goes_on(demo, copy_of, capsys):
    run, expected = copy_of("resumed")
    assert armkit.load_policy(run).act(demo[0]) == pytest.approx(expected["action"], abs=1e-4)
    first = armkit.load_policy(STORED / "runs/reach_target/ARM-fast-mujoco/seed0").act(demo[0])
    assert armkit.load_policy(run / "checkpoints/4").act(demo[0]).tolist() == first.tolist()
    assert main(["report", str(run), "--csv", f"--out={run.parent}/page.html"]) == 0
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert float(row["updates"]) == 6
    assert_continues(run, start=6)


def test_stored_checksums_are_checked(copy_of):
    run, _ = copy_of("resumed")
    weights = run / "checkpoints/6/policy.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + b"tampered")
    with pytest.raises(armkit.ArmkitError, match="fails its checksum"):
        armkit.load_policy(weights.parent)


def test_a_written_demo_and_a_run_with_another_gripper_read_act_and_continue_the_same(copy_of):
    run, expected = copy_of("gripper")
    (demo,) = armkit.load_demos(MORE / "demos")
    assert armkit.keypoint_discovery(demo) == expected["keypoints"]
    assert demo[0]["kinect_point_cloud"][:, 12, 8] == pytest.approx(expected["point"], abs=1e-5)
    measured = demo[0] | {"gripper_open": 62, "gripper_joint_positions": [0.3]}
    # These demos have no colour, which only they can tell: the checkpoint does not say.
    path = run / "checkpoints/4/policy.json"
    metadata = json.loads(path.read_text()) | {"checksums": {}}
    metadata["rlbench"]["demo_path"] = str(MORE / "demos")
    path.write_text(json.dumps(metadata))
    assert armkit.load_policy(run).act(measured) == pytest.approx(expected["action"], abs=1e-4)
    assert_continues(run, MORE / "demos")


@pytest.mark.parametrize("name", ["default", "path", "c2farm"])
def test_a_run_of_the_second_release_acts_the_same_and_is_continued(name, demo, copy_of):
    run, expected = copy_of(name)
    policy = armkit.load_policy(run)
    assert policy.spec.follows_path == (name == "path")
    assert policy.act(demo[0]) == pytest.approx(expected["action"], abs=1e-4)
    assert_continues(run, STORED / "demos")


def test_practice_that_was_under_way_is_taken_up(copy_of):
    run, expected = copy_of("default")
    assert_continues(run, STORED / "demos")
    spec = armkit.ObservationSpec(resolution=(16, 16), episode_length=2, include_pose=True)
    with armkit.create_replay(armkit.ReplayConfig(capacity=20), spec, directory=run / "replay") as replay:
        latest = replay.sample_transition_batch(indices=[expected["index"]])["action"][0]
    assert latest.tolist() == pytest.approx(expected["practised"], abs=1e-4)


def test_a_run_with_goals_acts_the_same_and_is_continued_without_its_encoder(demo, copy_of):
    run, expected = copy_of("goals")
    policy = armkit.load_policy(run)
    for goal, action in expected["actions"].items():
        policy.reset(goal=goal)
        assert policy.act(demo[0]) == pytest.approx(action, abs=1e-4)
    assert_continues(run)


def test_a_run_with_its_steps_and_its_blind_policy_is_read_and_continued(demo, tmp_path):
    stored = STORED.with_name("v10")
    expected = json.loads((stored / "expected.json").read_text())["run"]
    run = shutil.copytree(stored / "run", tmp_path / "run")
    policy = armkit.load_policy(run)
    assert policy.act(demo[0]) == pytest.approx(expected["action"], abs=1e-4)
    assert policy.saved.metadata.demos[0].mean_keypoints[-1] == pytest.approx(demo.action(-1), abs=1e-5)
    assert main(["report", str(run), f"--out={tmp_path}/page.html", f"--export={tmp_path}"]) == 0
    (row,) = csv.DictReader((tmp_path / "reach_target-failures.csv").read_text().splitlines())
    assert {kind: int(row[kind]) for kind in expected["failures"]} == expected["failures"]
    assert_continues(run, STORED / "demos")


def test_a_run_with_its_scene_and_limits_acts_the_same_checks_its_view_and_is_continued(demo, tmp_path):
    stored = STORED.with_name("v11")
    run = shutil.copytree(stored / "run", tmp_path / "run")
    policy, expected = armkit.load_policy(run), json.loads((stored / "expected.json").read_text())
    assert policy.act(demo[0]) == pytest.approx(expected["action"], abs=1e-4) and policy.clipped == 1
    with pytest.raises(armkit.ArmkitError, match="BGR"):
        policy.act(demo[0] | {"front_rgb": demo[0]["front_rgb"][::-1]})
    assert main(["report", str(run), f"--out={tmp_path}/page.html"]) == 0
    assert_continues(run, STORED / "demos")


@pytest.mark.parametrize("method", ["SAC", "TD3"])
def test_a_baseline_acts_the_same_and_would_find_its_critics(demo, method):
    """The state for resuming takes megabytes, so only its names and sizes are kept."""
    stored = STORED.with_name("v10")
    expected, policy = (
        json.loads((stored / "expected.json").read_text())[method],
        armkit.load_policy(stored / method),
    )
    assert policy.act(demo[0]) == pytest.approx(expected["action"], abs=1e-4)
    state = policy.saved.metadata.build_learner("cpu").training_state()
    assert {name: tensor.numel() for name, tensor in state.items()} == expected["training"]


def test_a_fine_tuned_run_on_a_robot_acts_the_same_and_continues_within_its_budget(copy_of):
    (run, expected), robot = copy_of("robot"), bench.Bench()
    assert armkit.load_policy(run).act(robot.reset(seed=0)) == pytest.approx(expected["action"], abs=1e-4)
    robot.scenes.clear()
    longer = ["framework.resume=true", "framework.training_iterations=40"]
    assert armkit.train(longer, config_file=run, env=lambda config: robot) == run
    assert len(robot.scenes) == expected["episodes_left"]
