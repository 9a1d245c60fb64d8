"""Both runners from demos to a score, with the learner, the replay and the collectors on a GPU."""

import json

import numpy as np
import pytest
import torch

from armkit import load_policy
from armkit.runners.evaluate.command import evaluate
from tests.runners.toy import ToyEnv, read_rows, train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize("runner", ["armkit", "yarr"])
def test_a_run_on_a_gpu_trains_and_is_read_on_a_cpu(request, configure, runner):
    if runner == "yarr":
        request.getfixturevalue("real_yarr")
    replay = {"replay.use_gpu": True, "replay.prioritisation": True, "replay.capacity": 1000}
    [run] = train(configure(runner=runner, gpu=0, env_gpu=0, workers="process", **replay))

    assert json.loads((run / "run.json").read_text())["device"] == "cuda:0"
    last = read_rows(run / "train.csv")[-1]
    assert last["update"] == "12"
    assert int(last["episodes"]) > 0
    assert len(evaluate(run, episodes=2)["episodes"]) == 2
    for device in ("cpu", "cuda:0"):
        assert np.isfinite(load_policy(run, device=device).act(ToyEnv().reset(seed=0))).all()
