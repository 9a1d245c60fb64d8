"""Training on a user's own recordings, and acting with what it learned."""

import shutil

import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import armkit
from armkit.conf.compose import compose_config
from armkit.helpers.tables import read_table
from armkit.runners.evaluate.predictions import evaluate_on_demos
from armkit.runners.policy.checkpoints import read_metadata
from tests.helpers.demos.importing.recordings import observations
from tests.helpers.demos.synthetic import write_episode

FRAMES = observations(30, name="cam.0")
LONGER = ["framework.resume=true", "framework.training_iterations=6"]


@pytest.fixture
def train(tmp_path, tiny):
    def run(frames=None, *overrides):
        if frames:
            armkit.write_demo(tmp_path / "data", frames, task="wipe")
        ours = [
            "rlbench.task=wipe",
            "rlbench.demos=1",
            "rlbench.cameras=[cam.0]",
            f"rlbench.demo_path={tmp_path}/data",
        ]
        return armkit.train([*tiny, *ours, f"framework.logdir={tmp_path}/runs", *overrides])

    return run


def saved(run):
    return yaml.safe_load((run / "config.yaml").read_text())["rlbench"]


def state(policy, frame):
    policy.reset()
    return policy.decide(frame).elements["low_dim_state"][[0, -3, -2]]


@pytest.mark.parametrize("method", ["ARM", "C2FARM"])
def test_a_run_says_which_rule_it_chose_keeps_it_and_resumes_by_the_same_command(train, method):
    run = train(FRAMES, f"method={method}")
    assert run.parent.name == f"{method}-fast-none"
    assert "rlbench.keypoints.rule=path, chosen from the demos" in (run / "train.log").read_text()
    assert (
        saved(run)["keypoints"]["rule"]
        == read_metadata(run / "checkpoints/4").rlbench.keypoints.rule
        == "path"
    )
    assert train(None, f"method={method}", *LONGER) == run and saved(run)["keypoints"]["rule"] == "path"
    with pytest.raises(armkit.ArmkitError, match="rule was path and is now stops"):
        train(None, f"method={method}", *LONGER, "rlbench.keypoints.rule=stops")


@pytest.mark.parametrize(
    ("closed", "opened"), [([0.5], [0.0]), ([1.0, 1.2, 1.0], [0.1, 0.1, 0.1]), (None, None)]
)
def test_acting_takes_the_gripper_that_training_took(train, tmp_path, closed, opened):
    frames = [
        frame
        | {
            "gripper_open": 62 + 23 * frame["gripper_open"],
            "gripper_joint_positions": opened if frame["gripper_open"] else closed,
        }
        for frame in FRAMES
    ]
    run = train(frames)
    policy, (demo,) = armkit.load_policy(run), armkit.load_demos(tmp_path / "data", resolution=(32, 32))
    for index, expected in ((0, [1, 0.04, 0.04]), (20, [0, 0, 0])):
        assert_allclose([state(policy, frames[index]), state(policy, demo[index])], [expected] * 2, atol=1e-7)

    def demo_states():
        config = armkit.ReplayConfig(capacity=100)
        with armkit.create_replay(config, policy.spec.observation, directory=run / "replay") as replay:
            return replay.sample_transition_batch()["low_dim_state"][:, 0, [0, -3, -2]].unique(dim=0)

    learned = demo_states()
    assert_allclose(learned, [[0, 0, 0], [1, 0.04, 0.04]], atol=1e-7)
    shutil.rmtree(run / "replay")
    train(None, *LONGER, "framework.refill_replay=true")
    assert_array_equal(demo_states(), learned)


def test_waiting_adds_no_transitions(tmp_path):
    spec = armkit.ObservationSpec(cameras="cam.0", resolution=(8, 8))
    counts = []
    for wait in (0, 20, 300):
        path = armkit.write_demo(tmp_path, FRAMES[:1] * wait + FRAMES + FRAMES[-1:] * wait, task="wipe")
        with armkit.create_replay(armkit.ReplayConfig(capacity=100), spec) as replay:
            counts.append(
                armkit.fill_replay(replay, armkit.load_demos(path, resolution=(8, 8)), spec).transitions
            )
    assert counts == [14, 19, 19]


def test_a_wrong_calibration_stops_a_run_before_it_starts_unless_it_is_vouched_for(train, tmp_path):
    with pytest.raises(armkit.ArmkitError, match=r"about 1000 would fit, not 4000.*check_calibration=false"):
        train(FRAMES, "rlbench.depth_scale=4000")
    assert not (tmp_path / "runs").exists()
    train(
        None,
        "rlbench.depth_scale=4000",
        "rlbench.check_calibration=false",
        "rlbench.scene_bounds=[-2,-2,0,2,2,2]",
    )


def test_a_keypoint_outside_the_bounds_is_in_the_log(train):
    log = (train(FRAMES, "rlbench.scene_bounds=[0,-1,0,0.5,1,2]") / "train.log").read_text()
    assert "keypoint at frame 29, [0.54, -0.05, 1.05], lies outside the bounds: x 0.00 to 0.50" in log


def test_held_out_demos_follow_the_rule_of_the_training_demos(train, tmp_path):
    write_episode(tmp_path / "held/wipe/variation0/episodes/episode0")
    key_poses = [observations(30)[index] for index in (0, 15, 29)]
    run = train(key_poses, "rlbench.cameras=front", f"rlbench.eval_demo_path={tmp_path}/held")
    assert saved(run)["keypoints"]["rule"] == "all"
    scored = evaluate_on_demos(run, tmp_path / "held")
    assert len(scored["episodes"][0]["keypoints"]) == 7
    last = read_table(run / "eval.csv", "update", whole_until=4)
    assert min(row["pose_error"] for row in last) == pytest.approx(scored["pose_error"], rel=1e-4)


@pytest.mark.parametrize(
    ("overrides", "file"),
    [
        (["rlbench.depth_scale={wrist: 1e4, front: 1000}"], None),
        (["rlbench.depth_scale.front=1000", "rlbench.depth_scale.wrist=10000"], None),
        ([], "rlbench:\n  depth_scale: {front: 1000, wrist: 10000}"),
        (["rlbench.depth_scale={front:1000,wrist:10000}"], "rlbench:\n  depth_scale: {front: 1, side: 2}"),
    ],
)
def test_a_depth_scale_by_camera_can_be_typed_and_is_saved_so_that_it_reads_back(tmp_path, overrides, file):
    path = tmp_path / "mine.yaml"
    path.write_text(file or "recipe: fast")
    config = compose_config(overrides, config_file=path)
    assert dict(config.rlbench.depth_scale) == {"front": 1000, "wrist": 10000}
    path.write_text(yaml.safe_dump(config.settings()))
    assert compose_config([], config_file=path) == config
