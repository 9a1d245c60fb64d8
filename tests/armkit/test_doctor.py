import re

import pytest

from armkit import doctor
from tests.agents import gpus

pytestmark = pytest.mark.filterwarnings("ignore:Can't initialize NVML", "ignore:CUDA initialization")


@pytest.fixture(autouse=True)
def no_backends(monkeypatch):
    monkeypatch.setattr(doctor, "all_backends", dict)


@pytest.mark.parametrize(("machine", "told"), gpus.UNUSABLE.values(), ids=gpus.UNUSABLE)
def test_an_unusable_gpu_is_reported_with_its_fix(machine, told, monkeypatch):
    gpus.install(monkeypatch, **machine)
    text = doctor.format_diagnosis(doctor.diagnose())
    assert "devices: not ready\n  ok  torch" in text
    assert re.search(f"FIX GPU 0 cannot be .*{told}", text)


@pytest.mark.parametrize("machine", gpus.ABSENT.values(), ids=gpus.ABSENT)
def test_a_machine_without_a_gpu_is_ready(machine, monkeypatch):
    gpus.install(monkeypatch, **machine)
    devices = doctor.diagnose()["parts"]["devices"]
    assert devices["ready"] and devices["checks"][-1]["detail"].endswith("so runs use the CPU")


def test_a_bad_gpu_does_not_hide_a_good_one(monkeypatch):
    gpus.install(monkeypatch, [gpus.NO_KERNEL, None])
    bad, good = doctor.diagnose()["parts"]["devices"]["checks"][2:]
    assert (bad["name"], bad["ok"]) == ("GPU 0", False)
    assert good == {"name": "GPU 1", "ok": True, "detail": "Tesla V100, 16 GiB"}
