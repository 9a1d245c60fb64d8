import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from armkit.agents.protocol import ActResult, AgentSpec
from armkit.conf.compose import compose_config
from armkit.envs.config import EnvConfig
from armkit.helpers.camera import pixel_target
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from armkit.runners.evaluate.demos import ERRORS, HeldOutDemos, all_keypoints, mean_errors
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.policy.loading import load_policy
from armkit.runners.train.validation import DemoEvaluator
from tests.runners.policy.published import save_run
from tests.runners.policy.stand_alone import policy_for
from tests.runners.toy import overrides, read_rows, train

LID = EnvConfig(task="take_lid_off_saucepan", camera_resolution=(32, 32), demos=1)
SPEC = AgentSpec(
    observation=ObservationSpec(resolution=(32, 32)),
    action_min=(0.0, -0.3, 0.6, -1, -1, -1, 0, 0),
    action_max=(0.5, 0.3, 1.3, 1, 1, 1, 1, 1),
)


class Mimic:
    """Returns the demos' own keypoints, spoilt in a known way, and notes what it was shown."""

    def __init__(self, demos, *, shift=0.0, degrees=0.0, flip=False, pixels=(0, 0)):
        self.results, self.due, self.shown = [], [], []
        for demo in demos:
            start = 0
            for step, keypoint in enumerate(keypoint_discovery(demo)):
                action = demo.action(keypoint)
                pixel, _ = pixel_target(action[:3], demo.calibration("front", start), (32, 32))
                quat = (
                    Rotation.from_euler("x", degrees, degrees=True) * Rotation.from_quat(action[3:7])
                ).as_quat()
                spoilt = np.hstack([action[:3] + shift, -quat, abs(flip - action[7]) * 0.4 + 0.3])
                elements = {} if pixels is None else {"front_pixel_coord": pixel + pixels}
                self.results.append(ActResult(action=spoilt, elements=elements))
                self.due.append((demo[start]["front_rgb"].tobytes(), pytest.approx(1 - 2 * step / 9)))
                start = keypoint

    def act(self, batch, *, generator=None):
        self.shown.append((batch["front_rgb"].numpy().tobytes(), float(batch["low_dim_state"][0, 0, -1])))
        return self.results.pop(0)


@pytest.fixture(scope="module")
def lid_demos(record):
    return record("take_lid_off_saucepan", 0)


@pytest.fixture(scope="module")
def lid(lid_demos):
    return HeldOutDemos(lid_demos, LID, seed=1)


def means(demos, agent):
    return mean_errors(all_keypoints(demos.score(policy_for(agent, SPEC), lambda: None)))


def train_offline(demos, logdir, **changes):
    [run] = train(compose_config(overrides(demos, logdir, {"rlbench.backend": "none", **changes})))
    return run


@pytest.fixture(scope="module")
def scored_run(recorded_demos, held_out, tmp_path_factory):
    settings = {"rlbench.eval_demo_path": held_out, "keep_checkpoints": None}
    return train_offline(recorded_demos, tmp_path_factory.mktemp("runs"), **settings)


def test_a_perfect_policy_has_no_error_and_sees_each_previous_keypoint(lid):
    agent = Mimic(lid.demos)
    assert means(lid, agent) == pytest.approx(dict.fromkeys(ERRORS, 0), abs=1e-3)
    assert len(agent.due) > len(lid.demos)
    assert agent.shown == agent.due


def test_each_error_is_measured_in_its_unit(lid):
    agent = Mimic(lid.demos, shift=np.array([0.03, 0, -0.04]), degrees=200, flip=True, pixels=(3, -4))
    assert means(lid, agent) == pytest.approx(
        {
            "pixel_error": 5,
            "position_error_m": 0.05,
            "rotation_error_deg": 160,
            "gripper_error": 1,
            "pose_error": 0.05 + 0.05 * np.radians(160) + 0.05,
        },
        rel=1e-4,
    )


def test_there_is_no_pixel_error_without_attention_or_out_of_view(lid, monkeypatch):
    assert means(lid, Mimic(lid.demos, pixels=None))["pixel_error"] is None
    monkeypatch.setattr("armkit.runners.evaluate.demos.pixel_target", lambda *_: (np.zeros(2), False))
    assert means(lid, Mimic(lid.demos))["pixel_error"] is None


def test_training_demos_are_marked(lid, lid_demos, tmp_path):
    def marks(config, seed):
        episodes = HeldOutDemos(lid_demos, config, seed=seed).score(
            policy_for(Mimic(lid.demos), SPEC), lambda: None
        )
        return [episode["trained_on"] for episode in episodes]

    assert marks(LID, seed=0) == [True, False]
    assert marks(LID, seed=1) == [False, False]
    copy = shutil.copytree(lid_demos, tmp_path / "copy")
    assert marks(replace(LID, demo_path=str(copy)), seed=1) == [True, False]
    assert marks(replace(LID, demo_path=str(tmp_path / "gone")), seed=0) == [False, False]


def test_training_logs_the_errors_that_eval_gives(armkit, scored_run, held_out):
    rows = read_rows(scored_run / "eval.csv")
    assert [row["update"] for row in rows] == ["4", "8", "12"]
    printed = armkit("eval", scored_run, "--demos", held_out, "--checkpoint", "all", "--json")
    assert "flatter" not in printed.err
    documents = {d["checkpoint"].rpartition("/")[2]: d for d in json.loads(printed.out)["checkpoints"]}
    for row in rows:
        assert [float(row[name]) for name in ERRORS] == [documents[row["update"]][name] for name in ERRORS]
    best = min(rows, key=lambda row: float(row["pose_error"]))
    text = armkit("eval", scored_run, "--demos", held_out).out
    assert text.endswith(f"checkpoints/{best['update']}\n")
    assert f"{1000 * float(best['position_error_m']):.1f}" in text


def test_the_least_error_is_best_and_outlives_pruning(recorded_demos, held_out, tmp_path, monkeypatch):
    score, errors = DemoEvaluator.score, iter([0.3, 0.1, 0.2, 0.25])
    monkeypatch.setattr(DemoEvaluator, "score", lambda *given: score(*given) | {"pose_error": next(errors)})
    settings = {"rlbench.eval_demo_path": held_out, "keep_checkpoints": 1}
    run = train_offline(recorded_demos, tmp_path, **settings)
    train_offline(recorded_demos, tmp_path, resume=True, training_iterations=16, **settings)
    assert (run / "checkpoints" / "best").resolve().name == "8"
    assert Checkpoints(run).updates() == [8, 16]


def test_without_held_out_demos_no_checkpoint_is_best(armkit, recorded_demos, tmp_path, caplog):
    run = train_offline(recorded_demos, tmp_path, training_iterations=4)
    assert not (run / "checkpoints" / "best").is_symlink()
    assert "names no best checkpoint" in (run / "train.log").read_text()
    printed = armkit("eval", run, "--demos", recorded_demos, "--json")
    assert json.loads(printed.out)["checkpoint"].endswith("checkpoints/4")
    assert "its last is used" in printed.err
    assert "2 of the 2 demos" in printed.err
    load_policy(run)
    assert "its last is used" in caplog.text


def test_bad_held_out_demos_stop_a_run_before_it_starts(recorded_demos, held_out, lid_demos, tmp_path):
    broken = shutil.copytree(held_out, tmp_path / "broken")
    image = next(broken.glob("**/episode1/front_depth/0.png"))
    image.write_bytes(image.read_bytes()[:-40])
    for path, message in [(broken, "0.png"), (lid_demos, "reach_target"), (tmp_path / "gone", "gone")]:
        with pytest.raises(ArmkitError, match=message):
            train_offline(recorded_demos, tmp_path / "runs", **{"rlbench.eval_demo_path": path})
    assert not list(tmp_path.glob("runs/**/seed*"))


def test_a_report_takes_a_run_scored_on_demos(armkit, scored_run, tmp_path):
    assert "reach_target" in armkit("report", scored_run, "--out", tmp_path / "report.html", "--csv").out


@pytest.mark.parametrize("flags", ["--video", "--sampled", "--workers 2", "--episodes 5", "--seed 1"])
def test_simulator_options_are_refused(armkit, scored_run, held_out, flags):
    assert flags.split()[0] in armkit("eval", scored_run, "--demos", held_out, *flags.split(), status=2).err


def test_demos_of_another_task_are_scored_with_a_warning(armkit, held_out, tmp_path):
    armkit("import-weights", save_run(tmp_path / "ARM"), "--out", tmp_path / "out", "--resolution", 32, 32)
    printed = armkit("eval", tmp_path / "out", "--demos", held_out, "--json")
    assert "The policy is for take_lid_off_saucepan" in printed.err
    assert {episode["task"] for episode in json.loads(printed.out)["episodes"]} == {"reach_target"}


def test_published_weights_are_scored_on_real_demos(armkit, check_data, tmp_path):
    armkit("import-weights", check_data / "published-arm", "--out", tmp_path / "out", "--task", "open_drawer")
    printed = armkit("eval", tmp_path / "out", "--demos", check_data / "rlbench" / "peract", "--json")
    episodes = json.loads(printed.out)["episodes"]
    assert [[point["frame"] for point in e["keypoints"]] for e in episodes] == [[70, 85, 124], [64, 77, 107]]
    assert np.isfinite([point[name] for point in all_keypoints(episodes) for name in ERRORS]).all()
