import json
import sys

import pytest

from armkit.conf.compose import compose_config
from armkit.conf.plan import plan_jobs
from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import scene_seed
from tests.runners.toy import ToyEnv, overrides, read_rows, train


def test_a_private_instance_collects_as_the_learner_would_and_calls_nobody(
    run_isolated, recorded_demos, tmp_path
):
    (run,) = train(
        compose_config(overrides(recorded_demos, tmp_path, {"training_iterations": 2})), make_env=ToyEnv
    )
    run_isolated("-m", "tests.runners.rollouts.on_one_machine", run / "checkpoints" / "last", tmp_path)


def test_a_run_outlives_its_worker_node_with_every_episode(run_isolated, recorded_demos, tmp_path):
    settings = overrides(recorded_demos, tmp_path, {"training_iterations": 20, "eval_freq": 0, "videos": 1})
    run_isolated("-m", "tests.runners.rollouts.lose_a_node", tmp_path, 3, "toy", *settings)
    seen = json.loads((tmp_path / "seen.json").read_text())
    (run,) = tmp_path.glob("*/*/seed0")
    assert seen["nodes_alive"] == [False, True]
    assert "Restarting practice worker 0: it was lost" in (run / "train.log").read_text()
    assert seen["scenes"] == [scene_seed("practice", 0, index) for index in range(len(seen["scenes"]))]
    first, *_, last = read_rows(run / "train.csv")
    assert seen["killed_at_update"] < int(last["update"]) == 20
    assert int(last["replay/transitions"]) - int(first["replay/transitions"]) == sum(seen["steps"])
    assert len(read_rows(run / "episodes.csv")) == 4
    videos = list(run.glob("videos/*.mp4"))
    assert videos and all(b"ftyp" in video.read_bytes()[:12] for video in videos)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ray_address=head:6379", "needs framework.workers=ray"),
        ("workers=ray ray_address=ray://head:10001", "HOST:PORT"),
        ("workers=ray ray_address=head", "HOST:PORT"),
        ("workers=ray env_gpu=0", "act on the CPU"),
        ("workers=ray runner=yarr", "its own collectors"),
    ],
)
def test_settings_that_ray_cannot_honour_are_refused(settings, message):
    with pytest.raises(ArmkitError, match=message):
        compose_config([f"framework.{setting}" for setting in settings.split()])


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ArmkitError, match=r"\[ray\]"):
        plan_jobs(["framework.workers=ray"])
