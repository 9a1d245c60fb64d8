import itertools
import json
import re
from fnmatch import fnmatch
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from armkit.agents.common.inputs import PreprocessAgent
from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.command import evaluate
from armkit.runners.policy.checkpoints import Checkpoints, read_tensors
from armkit.runners.policy.loading import load_policy
from armkit.runners.rollouts.jobs import Deferred, Rollout
from armkit.runners.train import validation
from armkit.runners.train.context import Run
from armkit.runners.train.demos import find_demos, settle_demos
from armkit.runners.train.practice import Practice
from armkit.runners.train.stopping import Stop
from armkit.runners.train.trainer import Progress, Trainer
from tests.agents import gpus
from tests.runners.toy import ToyEnv, overrides, read_rows, train


def test_a_run_in_the_simulator_ends_with_its_score_weights_and_video(configure, capsys):
    config = configure(
        training_iterations=4, test_episodes=2, eval_episodes=1, videos=1, tensorboard_logging=True
    )
    (run,) = train(config)
    assert run.parts[-3:] == ("reach_target", "ARM-fast-mujoco", "seed0")
    result = json.loads((run / "result.json").read_text())
    printed = capsys.readouterr().out
    assert re.search(r"Success: \d+% of 2 unseen scenes \(95% interval \d+% to \d+%\)", printed)
    assert result["checkpoint"] in printed and result["videos"][0] in printed
    with av.open(result["videos"][0]) as video:
        assert video.streams.video[0].codec_context.name == "h264"
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) > 8 and frames[0].shape[1] > frames[0].shape[0]
    tags = EventAccumulator(str(run)).Reload().Tags()
    assert tags["images"] and {"eval/success_rate", "practice/success_rate"} <= set(tags["scalars"])
    assert evaluate(run, episodes=2)["episodes"] == result["episodes"]


def test_the_log_is_plain_text_with_times(finished):
    log = (finished / "train.log").read_text()
    assert "backend mujoco, device cpu, seed 0" in log.splitlines()[0]
    assert re.search(r"Update 6/12.*elapsed \d:\d\d:\d\d, remaining \d:\d\d:\d\d", log)
    assert re.search(r"saving \d+\.\d%", log)
    assert "\x1b" not in log and "\r" not in log


def test_the_manual_explains_each_logged_metric(finished, pytestconfig):
    manual = "".join(
        (pytestconfig.rootpath / "docs" / page).read_text() for page in ("training.md", "methods.md")
    )
    columns = [*read_rows(finished / "train.csv")[0], *read_rows(finished / "eval.csv")[0]]
    explained = re.findall(r"`((?:\*/)?[\w/]+)`", manual)
    assert [column for column in columns if not any(fnmatch(column, name) for name in explained)] == []


def test_practice_follows_the_demo_updates_at_the_replay_ratio(finished):
    rows = read_rows(finished / "train.csv")
    assert [int(row["update"]) for row in rows] == [2, 4, 6, 8, 10, 12]
    assert rows[0]["env_steps"] == "0"
    for row in rows:
        owed = (int(row["update"]) - 2) * 4 / 2
        assert owed <= int(row["env_steps"]) < owed + 3


def test_demo_transitions_count_towards_the_warm_up(run_toy, finished):
    demos = int(read_rows(finished / "train.csv")[0]["replay/transitions"])
    run = run_toy(
        transitions_before_train=demos + 10, demo_iterations=0, training_iterations=1, replay_ratio=4
    )
    assert 11 <= int(read_rows(run / "train.csv")[0]["env_steps"]) < 14


def test_without_a_ratio_each_update_gets_an_episode(run_toy):
    run = run_toy(replay_ratio=None, training_iterations=6)
    assert [row["episodes"] for row in read_rows(run / "train.csv")] == ["0", "2", "4"]


def test_practice_validation_and_test_scenes_are_apart(run_toy):
    env = ToyEnv()
    run = run_toy(lambda _: env, start_seed=5, training_iterations=4)
    episodes = int(read_rows(run / "train.csv")[-1]["episodes"])
    streams = [("practice", 5, episodes), ("validation", 5, 3), ("test", 0, 4)]
    assert env.scenes == [
        scene_seed(stream, seed, i) for stream, seed, count in streams for i in range(count)
    ]


def test_random_steps_ignore_the_policy_and_then_end(run_toy):
    def actions(demo_iterations):
        env = ToyEnv()
        run_toy(
            lambda _: env,
            start_seed=0,
            random_steps=5,
            demo_iterations=demo_iterations,
            training_iterations=demo_iterations + 1,
        )
        return np.array(env.actions[:6])

    same = (actions(0) == actions(2)).all(axis=1)
    assert same.tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("wanted", [1, 4, 11, 20])
def test_episodes_that_are_collected_ahead_take_exactly_the_random_steps(configure, tmp_path, wanted):
    lengths, taken = itertools.cycle([3, 1, 2, 3, 3]), []

    def submit(job, weights):
        steps = next(lengths)
        taken.append(min(steps, job.random_steps))
        return Deferred(lambda: Rollout(scene=job.scene, success=False, steps=steps, invalid=False))

    run = Run(tmp_path, configure(random_steps=wanted), 0, "cpu", Stop(), None, None)
    progress = Progress(demo_transitions=0, update=10)
    metadata = SimpleNamespace(seed=0, variants=lambda backend: [])
    trainer = Trainer(metadata, SimpleNamespace(policy_state=dict), None, progress)
    for rollout in Practice(run, trainer, SimpleNamespace(submit=submit), ahead=6).due():
        progress.count_episode(rollout)
    assert sum(taken) == wanted
    assert len(taken) == progress.episodes + 6


def test_the_best_is_the_latest_of_the_highest_and_survives_pruning(run_toy, monkeypatch):
    scores = iter([0.5, 0.9, 0.9, 0.1, 0.2, 0.3])
    monkeypatch.setattr(
        validation, "rates", lambda _: {"success_rate": next(scores), "invalid_action_rate": 0}
    )
    run = run_toy(eval_freq=2, eval_episodes=1, keep_checkpoints=1)
    assert Checkpoints(run).updates() == [6, 12]
    assert [(run / "checkpoints" / link).resolve().name for link in ("best", "last")] == ["6", "12"]
    assert json.loads((run / "result.json").read_text())["checkpoint"].endswith("/6")


@pytest.mark.parametrize("during", [True, False])
@pytest.mark.parametrize("after", [True, False])
def test_evaluation_is_optional_and_leaves_learning_alone(run_toy, finished, during, after):
    run = run_toy(eval_freq=4 * during, test_episodes=after * 2)
    assert len(read_rows(run / "eval.csv")) == 3 * during
    assert (run / "result.json").exists() == after
    weights = "checkpoints/last/policy.safetensors"
    assert (run / weights).read_bytes() == (finished / weights).read_bytes()


def test_stored_demos_train_with_no_simulator(run_toy):
    run = run_toy(lambda _: pytest.fail("started a simulator"), **{"rlbench.backend": "none"})
    assert read_rows(run / "train.csv")[-1]["env_steps"] == "0"
    assert load_policy(run).spec.observation.resolution == (32, 32)
    with pytest.raises(ArmkitError, match="no simulator"):
        evaluate(run)


def test_real_rlbench_demos_train_with_no_simulator(run_toy, check_data):
    settings = {"rlbench.backend": "none", "rlbench.demo_path": check_data / "rlbench" / "upstream"}
    assert Checkpoints(run_toy(training_iterations=2, **settings)).updates() == [2]


def test_a_nan_loss_stops_the_run_and_spares_the_last_checkpoint(run_toy, tmp_path, monkeypatch):
    update, before = PreprocessAgent.update, {}

    def poisoned(agent, step, batch):
        if step == 7:
            before.update({path: path.read_bytes() for path in tmp_path.glob("**/checkpoints/6/*")})
            batch["action"] = batch["action"] * torch.nan
        return update(agent, step, batch)

    monkeypatch.setattr(PreprocessAgent, "update", poisoned)
    with pytest.raises(ArmkitError, match=r"diverged at update 8: \S*loss"):
        run_toy()
    (last,) = tmp_path.glob("**/checkpoints/last")
    assert {path: path.read_bytes() for path in last.resolve().iterdir()} == before


def test_nan_weights_are_never_saved(run_toy, tmp_path, monkeypatch):
    save = Trainer.save

    def poison_then_save(trainer, checkpoints):
        if trainer.progress.update == 6:
            state = trainer.agent.policy_state()
            name = next(name for name in state if name.endswith("weight"))
            trainer.agent.load_policy_state(state | {name: state[name] * torch.nan})
        save(trainer, checkpoints)

    monkeypatch.setattr(Trainer, "save", poison_then_save)
    with pytest.raises(ArmkitError, match=r"diverged at update 6: \S*weight"):
        run_toy()
    (last,) = tmp_path.glob("**/checkpoints/last")
    assert last.resolve().name == "4"
    assert all(tensor.isfinite().all() for tensor in read_tensors(last / "policy.safetensors").values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_freq": 0}, r"framework.log_freq must be at least 1"),
        ({"replay_ratio": 0}, r"framework.replay_ratio must be"),
        ({"rlbench.demos": 3}, r"rlbench.demos=2"),
        ({"rlbench.scene_bounds": "[5,5,5,6,6,6]"}, r"scene_bounds"),
        ({"replay.capacity": 3}, r"replay.capacity"),
    ],
)
def test_a_refused_run_leaves_no_folder(run_toy, tmp_path, changes, message):
    with pytest.raises(ArmkitError, match=message):
        run_toy(**changes)
    assert not list(tmp_path.glob("**/seed*"))


@pytest.mark.parametrize("key", ["gpu", "env_gpu"])
def test_a_run_on_a_missing_gpu_leaves_no_folder(armkit, recorded_demos, tmp_path, key):
    printed = armkit("train", *overrides(recorded_demos, tmp_path, {key: 99}), status=2)
    assert f"framework.{key}=99" in printed.err and f"framework.{key}=null" in printed.err
    assert not list(tmp_path.glob("**/seed*"))


def test_a_gpu_that_cannot_be_used_is_explained_in_the_first_lines(run_toy, monkeypatch):
    gpus.install(monkeypatch, [gpus.NO_KERNEL])
    run = run_toy(gpu="auto", training_iterations=1)
    first, second, *_ = (run / "train.log").read_text().splitlines()
    assert "device cpu" in first and re.search(r"GPU 0 cannot be used: .* has kernels for .* Install", second)
    with pytest.raises(ArmkitError, match="that GPU cannot be used"):
        load_policy(run, device="cuda:0")


def test_compiling_with_no_compiler_is_refused_by_a_dry_run(armkit, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    words = ["train", "--dry-run", "framework.gpu=null", "framework.compile=true"]
    assert "framework.compile needs a C++ compiler" in armkit(*words, status=2).err


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("workers", ["inline", "process"])
def test_a_gpu_run_resumes_and_its_policy_acts_alike_on_the_cpu(configure, workers):
    settings = {"gpu": 0, "env_gpu": 0, "workers": workers, "tensorboard_logging": True, "videos": 1}
    train(configure(training_iterations=6, **settings))
    (run,) = train(configure(resume=True, **settings))
    assert json.loads((run / "result.json").read_text())["device"] == "cuda:0"
    assert [row["update"] for row in read_rows(run / "train.csv")] == ["2", "4", "6", "8", "10", "12"]
    observation = ToyEnv().reset(seed=0)
    on_cpu, on_gpu = (load_policy(run, device=device).act(observation) for device in ("cpu", "cuda:0"))
    np.testing.assert_allclose(on_cpu, on_gpu, atol=0.02)


def test_the_keypoint_threshold_is_saved_with_the_checkpoint(run_toy):
    run = run_toy(**{"rlbench.keypoints.stop_speed": 0.03})
    metadata = json.loads((run / "checkpoints" / "last" / "policy.json").read_text())
    assert metadata["rlbench"]["keypoints"]["stop_speed"] == 0.03


@pytest.mark.parametrize(("side", "warns"), [(32, False), (48, True)])
def test_demos_that_must_be_enlarged_get_a_warning_with_their_size(side, warns, configure, caplog):
    config = configure(**{"rlbench.camera_resolution": f"[{side},{side}]"})
    settle_demos(find_demos(config, 0), config)
    assert ("Set rlbench.camera_resolution=[32,32]." in caplog.text) == warns
