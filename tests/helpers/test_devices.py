import pytest

from armkit.agents.common.compute import choose_device
from armkit.helpers.devices import checked_device, gpu_warning
from armkit.helpers.errors import ArmkitError
from tests.agents import gpus


@pytest.mark.parametrize(("machine", "told"), gpus.UNUSABLE.values(), ids=gpus.UNUSABLE)
def test_an_unusable_gpu_is_passed_over_with_its_fix_or_refused_if_named(machine, told, monkeypatch, caplog):
    gpus.install(monkeypatch, **machine)
    assert choose_device("auto", "framework.gpu") == "cpu"
    assert not caplog.records
    warning = gpu_warning("auto")
    assert warning.startswith("Running on the CPU") and "\n" not in warning
    with pytest.raises(
        ArmkitError, match=rf"^framework.env_gpu=0, .*{told}.*framework.env_gpu=null"
    ) as error:
        choose_device(0, "framework.env_gpu")
    assert warning.partition("cannot be used: ")[2] in str(error.value)
    for device in ("cuda", "cuda:0"):
        with pytest.raises(ArmkitError, match=rf"^device='{device}', .*{told}.*device='cpu'"):
            checked_device(device)
    for chosen in (None, -1):
        assert (choose_device(chosen, "framework.gpu"), gpu_warning(chosen)) == ("cpu", None)


@pytest.mark.filterwarnings("error", "ignore:Can't initialize NVML")
@pytest.mark.parametrize("machine", gpus.ABSENT.values(), ids=gpus.ABSENT)
def test_no_gpu_or_a_hidden_one_is_no_fault(machine, monkeypatch):
    gpus.install(monkeypatch, **machine)
    assert (choose_device("auto", "framework.gpu"), gpu_warning("auto")) == ("cpu", None)
    with pytest.raises(ArmkitError, match="finds 0 GPUs"):
        choose_device(0, "framework.gpu")


def test_each_gpu_is_judged_on_its_own(monkeypatch):
    gpus.install(monkeypatch, [None, gpus.NO_KERNEL, None])
    assert [choose_device(gpu, "framework.gpu") for gpu in ("auto", 2)] == ["cuda:0", "cuda:2"]
    assert gpu_warning("auto") is None
    for device in ("cpu", "cuda", "cuda:2"):
        checked_device(device)
    refusals = {
        "cuda:1": "has kernels for",
        "cuda:3": "finds 3",
        "cuda:200": "'cuda:200'",
        "gpu": "No device",
    }
    for device, told in refusals.items():
        with pytest.raises(ArmkitError, match=told):
            checked_device(device)
