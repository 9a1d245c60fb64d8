import json
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"


def test_every_step_runs_small_on_a_cpu(run_python, tmp_path):
    process = run_python(SCRIPT, "--device=cpu")
    document = json.loads((tmp_path / "gpu-check.json").read_text())
    assert process.returncode == 0 and document["ok"], document
    steps = {step["step"]: step["figures"] for step in document["steps"]}
    assert steps["tests"]["passed"] == 0 and steps["tests"]["skipped"]
    assert all(steps[f"run {method}"]["updates"] == 6 for method in ("ARM", "BC", "C2FARM", "QTE"))
    for recipe in ("paper", "fast"):
        assert all(
            steps[f"update {recipe}"][way]["seconds"] > 0 for way in ("plain", "ours", "compiled", "bf16")
        )


def test_steps_that_run_out_of_time_fail_the_check(run_python, tmp_path):
    assert run_python(SCRIPT, "--device=cpu", "--minutes=0").returncode == 1
    document = json.loads((tmp_path / "gpu-check.json").read_text())
    assert not document["ok"] and {step["outcome"] for step in document["steps"]} == {"out of time"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_how_to_go_on(run_python):
    process = run_python(SCRIPT)
    assert process.returncode == 2 and "DEVICE=cpu" in process.stderr
