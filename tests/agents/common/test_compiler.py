import shutil
import sysconfig

import pytest
import torch

from armkit.agents.common import compiler
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.methods import create_agent
from armkit.helpers.errors import ArmkitError
from tests.agents import toy


def build(device="cpu", **compute):
    return create_agent(toy.config_for("fast"), toy.SPEC, device=device, compute=Compute(**compute))


def test_each_run_of_a_sweep_may_compile_anew(trace_only):
    trace_only("eager")
    for size in range(1, 11):
        build(compile=True, acts_only=True)
        # Every agent compiles the same functions. This one stands for them, and is quicker to trace.
        double = Executor(Compute(compile=True), torch.device("cpu")).compiled(lambda x: 2 * x)
        assert double(torch.ones(size)).sum() == 2 * size


@pytest.mark.skipif(torch.__version__ >= "2.9" or not shutil.which("g++"), reason="needs torch<2.9 and g++")
def test_old_torch_generates_no_buffer_that_a_softmax_over_points_would_overrun():
    from torch._inductor.utils import run_and_get_code

    Compute(compile=True).prepare(torch.device("cpu"))
    softmax = torch.compile(lambda votes: votes.softmax(1), options={"fx_graph_cache": False})
    shares, [code] = run_and_get_code(softmax, torch.zeros(6, 16, 1))
    assert "local_buffer" not in code and (shares == 1 / 16).all()


def test_a_missing_compiler_is_refused_only_if_it_is_needed(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-g++")
    build()
    build("meta", compile=True)
    with pytest.raises(ArmkitError, match=r"C\+\+ compiler, and 'no-such-g\+\+'.*framework.compile=false"):
        build(compile=True, acts_only=True)


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs a C++ compiler")
def test_missing_python_headers_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("CPATH", sysconfig.get_path("include"))
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    compiler.check_compiler(torch.device("cpu"))
    for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ArmkitError, match="python3-dev"):
        compiler.check_compiler(torch.device("cpu"))


@pytest.mark.parametrize(
    ("triton", "capability", "told"),
    [(None, (8, 0), "needs Triton"), (True, (6, 1), "capability 7.0"), (True, (7, 0), "C compiler.* in CC")],
)
def test_what_a_gpu_lacks_is_refused_by_name(triton, capability, told, monkeypatch):
    monkeypatch.setenv("CC", "no-such-gcc")
    monkeypatch.setattr(compiler, "find_spec", {"triton": triton}.get)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    with pytest.raises(ArmkitError, match=told):
        build("cuda:0", compile=True)
