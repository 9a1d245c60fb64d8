import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from armkit.envs.backends import find_backend
from armkit.helpers.errors import ArmkitError
from armkit.runners.evaluate import api
from armkit.runners.evaluate.command import evaluate, format_evaluation
from armkit.runners.evaluate.evaluation import Evaluation, run_evaluation
from armkit.runners.evaluate.intervals import wilson_interval
from armkit.runners.evaluate.options import EvalOptions
from armkit.runners.policy.checkpoints import Checkpoints, find_checkpoint, read_policy
from armkit.runners.rollouts.jobs import Deferred, Rollout
from armkit.runners.train.run_folder import hold
from tests.runners.toy import Faulty, ToyEnv, fails_at, read_rows, wait_until


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run", symlinks=True)


def score(path, **options):
    return evaluate(path, **{"episodes": 12, "make_env": ToyEnv, **options})


def scored(document):
    return [int(Path(each["checkpoint"]).name) for each in document.get("checkpoints", [document])]


@given(st.integers(1, 1000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_the_interval_is_wilsons(counts):
    assert wilson_interval(*counts) == pytest.approx(binomtest(*counts).proportion_ci(method="wilson"))


def test_the_document_and_its_files_agree_with_the_episodes(run):
    document = score(run, episodes=30, video=True)
    episodes = document["episodes"]
    assert 0 < document["success_rate"] == sum(e["success"] for e in episodes) / 30
    assert (
        0
        < document["invalid_action_rate"]
        == sum(e["invalid"] for e in episodes) / sum(e["steps"] for e in episodes)
    )
    (out,) = (run / "evaluations").iterdir()
    assert json.loads((out / "result.json").read_text()) == document
    assert [int(row["steps"]) for row in read_rows(out / "episodes.csv")] == [e["steps"] for e in episodes]
    assert sorted(map(Path, document["videos"])) == sorted((out / "videos").iterdir())
    for video in document["videos"]:
        name, index = Path(video).stem.split("_")
        assert episodes[int(index)]["success"] == (name == "success")
    assert "invalid actions" in format_evaluation(document)


def test_a_video_that_ends_otherwise_is_named_for_what_it_shows(finished, tmp_path):
    def submit(job, weights):
        if job.video:
            job.video.parent.mkdir()
            job.video.touch()
        return Deferred(lambda: Rollout(scene=job.scene, success=job.video is None, steps=1, invalid=False))

    saved, options = read_policy(find_checkpoint(finished)), EvalOptions(episodes=1, video=True)
    evaluation = Evaluation(saved=saved, backend=find_backend("mujoco"), options=options)
    document = run_evaluation(evaluation, SimpleNamespace(submit=submit), tmp_path)
    assert document["success_rate"] == 1
    assert document["videos"] == [str(tmp_path / "videos/failure_0.mp4")]
    assert [path.name for path in (tmp_path / "videos").iterdir()] == ["failure_0.mp4"]


def test_the_command_and_the_function_save_the_same_result(run, tmp_path):
    api.evaluate(run, "mujoco", episodes=2, out=tmp_path)
    ours, theirs = json.loads((tmp_path / "result.json").read_text()), evaluate(run, episodes=2)
    assert ours | {"films": theirs["films"]} == theirs


def test_checkpoints_are_chosen_by_name_number_or_path(run, tmp_path):
    updates = Checkpoints(run).updates()
    assert scored(score(run, checkpoint="last", episodes=1)) == [12]
    assert scored(score(run, checkpoint=str(updates[0]), episodes=1)) == updates[:1]
    assert scored(score(run, checkpoint="all", episodes=1)) == updates
    alone = tmp_path / "alone"
    alone.mkdir()
    for name in ("policy.json", "policy.safetensors"):
        shutil.copy(run / "checkpoints" / "best" / name, alone)
    assert score(alone)["episodes"] == score(run)["episodes"]


def test_sampling_differs_from_the_mean_and_repeats_with_any_number_of_workers(run):
    sampled = score(run, sampled=True)
    assert sampled["episodes"] != score(run)["episodes"]
    assert score(run, sampled=True, workers=2) == sampled


def test_another_seed_gives_other_scenes(run):
    first, second = ({e["seed"] for e in score(run, seed=seed)["episodes"]} for seed in (0, 1))
    assert not first & second


def test_watching_follows_a_run_until_it_ends(run, tmp_path):
    updates = Checkpoints(run).updates()
    later = Checkpoints(run).path(12).rename(tmp_path / "12")
    with ThreadPoolExecutor() as threads:
        with hold(run):
            watching = threads.submit(score, run, watch=True, episodes=1)
            wait_until(lambda: len(list(run.glob("evaluations/*/result.json"))) == len(updates) - 1)
            assert not watching.done()
            later.rename(Checkpoints(run).path(12))
        assert scored(watching.result(60)) == updates


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": "bets"}, "Did you mean 'best'"),
        ({"checkpoint": 5}, "Available: .*12"),
        ({"episodes": 0}, "--episodes must be at least 1"),
        ({"episodes": 10**8}, "--episodes must be .* at most 100,000"),
        ({"workers": 0}, "--workers must be at least 1"),
        ({"seed": -1}, "seed must be from 0"),
    ],
)
def test_bad_options_are_refused(run, options, message):
    with pytest.raises(ArmkitError, match=message):
        score(run, **options)


def test_a_folder_that_is_no_run_is_refused(finished, tmp_path):
    with pytest.raises(ArmkitError, match="No checkpoint in"):
        score(tmp_path / "missing", watch=True)
    with pytest.raises(ArmkitError, match=r"such as .*/seed0"):
        score(finished.parent)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda metadata: metadata["rlbench"].update(cameras=["wrist"]), "wrist"),
        (
            lambda metadata: metadata["spec"].update(action_min=metadata["spec"]["action_min"][:7]),
            "8 numbers",
        ),
        (lambda metadata: metadata["spec"]["observation"].update(timesteps=2), "do not fit"),
        (lambda metadata: metadata.update(architecture_version=0), "version 0"),
        (lambda metadata: metadata.update(format_version=99), "format version 99"),
        (lambda metadata: metadata.pop("spec"), "damaged"),
    ],
)
def test_a_conflict_in_a_checkpoint_is_an_error_not_a_score(run, edit, message):
    path = run / "checkpoints" / "best" / "policy.json"
    metadata = json.loads(path.read_text())
    del metadata["checksums"]
    edit(metadata)
    path.write_text(json.dumps(metadata))
    with pytest.raises(ArmkitError, match=message):
        score(run)


def test_workers_have_the_runs_patience_unless_told_otherwise(run, tmp_path, armkit):
    config = run / "config.yaml"
    config.write_text(
        config.read_text().replace("timeout: 60.0", "timeout: 0.25").replace("restarts: 3", "restarts: 0")
    )
    hanging = Faulty("hang", tmp_path, at=1, lives=99)
    for flag, seconds in ((None, 0.25), (0.5, 0.5)):
        with pytest.raises(ArmkitError, match=f"hung for {seconds} s.*--worker-timeout"):
            score(run, workers=2, make_env=hanging, worker_timeout=flag)
    assert "hung for 1e-06 s" in armkit("eval", run, "--workers", 2, "--worker-timeout", 1e-6, status=2).err


def test_a_simulator_that_raises_once_is_restarted_and_changes_no_score(run):
    assert score(run, make_env=fails_at(3)) == score(run)
