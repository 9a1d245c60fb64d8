"""Torch keeps a GPU's TF32 flags, and raises on a mixture of them, in a CPU build too."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from armkit.agents.common.compute import Compute

OLD = ["backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]
NEW = [f"backends.{op}.fp32_precision" for op in ("cuda.matmul", "cudnn.conv")]
OTHERS = [f"backends.{op}.fp32_precision" for op in ("cudnn.rnn", "cudnn", "mkldnn.matmul")]
HAS_NEW = hasattr(torch.backends, "fp32_precision")


def read(flag):
    try:
        return eval(flag, vars(torch))
    except (RuntimeError, AttributeError) as error:
        return type(error)


def around_an_update(script, precision):
    flags = [*OLD, *NEW, *OTHERS, "get_float32_matmul_precision()", "backends.cudnn.benchmark"]
    exec(script, vars(torch))
    before = {flag: read(flag) for flag in flags}
    with Compute(precision=precision).updating(torch.device("cuda")):
        during = {flag: read(flag) for flag in flags}
    return before, during, {flag: read(flag) for flag in flags}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("precision", ["tf32", "float32"])
@pytest.mark.parametrize(
    "script",
    [
        "pass",
        "backends.cuda.matmul.allow_tf32 = True; backends.cudnn.allow_tf32 = False",
        "set_float32_matmul_precision('medium')",
        "backends.fp32_precision = 'tf32'",
        "backends.fp32_precision = 'ieee'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'ieee'",
        "backends.cudnn.allow_tf32 = False; backends.cudnn.fp32_precision = 'tf32'",
        "set_float32_matmul_precision('high'); backends.cuda.matmul.fp32_precision = 'ieee'",
    ],
)
def test_an_update_sets_both_kinds_of_flag_and_puts_back_the_users(script, precision):
    if "fp32_precision" in script and not HAS_NEW:
        pytest.skip("this torch has only the old flags")
    # The flags cannot be reset, so each script gets a process of its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        before, during, after = process.submit(around_an_update, script, precision).result()
    assert after == before
    assert RuntimeError not in during.values()
    assert [during[flag] for flag in OLD] == [precision == "tf32"] * 2
    if HAS_NEW:
        assert [during[flag] for flag in NEW] == ["tf32" if precision == "tf32" else "ieee"] * 2
