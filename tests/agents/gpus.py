"""Stand-ins for NVIDIA machines. Torch's own Python code runs, on stand-ins for what it has in C.

The errors are those of `c10/cuda/CUDAFunctions.cpp` and of the CUDA runtime.
"""

import ctypes
import warnings
from types import SimpleNamespace

import torch

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver by "
    "downloading and installing a new version from the URL: http://www.nvidia.com/Download/index.aspx"
)
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"
NO_DEVICE = "No CUDA GPUs are available"
MISMATCH = (
    "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling "
    "NumCudaDevices() that might have already set an error? Error 803: system has unsupported display driver "
    "/ cuda driver combination"
)
_ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call"
NO_KERNEL = f"CUDA error: no kernel image is available for execution on the device{_ADVICE}"
BUSY = f"CUDA error: CUDA-capable device(s) is/are busy or unavailable{_ADVICE}"


def install(monkeypatch, cards=(None,), *, cuda="13.0", start_error=None, nvml_status=0, visible=None):
    """Each card is the error of using it, or None. An `nvml_status` of None is a missing library."""
    load, ones = ctypes.CDLL, torch.ones

    def count(pointer):
        pointer._obj.value = len(cards)
        return 0

    def library(name, *arguments, **options):
        if name != "libnvidia-ml.so.1":
            return load(name, *arguments, **options)
        if nvml_status is None:
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
        return SimpleNamespace(nvmlInit=lambda: nvml_status, nvmlDeviceGetCount_v2=count)

    def count_usable():
        if start_error in (OLD_DRIVER, MISMATCH):
            warnings.warn(f"CUDA initialization: {start_error}", stacklevel=2)
        return 0 if start_error else len(cards)

    def ones_on(*size, device="cpu", **options):
        if torch.device(device).type == "cuda":
            if not cuda:
                raise AssertionError("Torch not compiled with CUDA enabled")
            if error := start_error or cards[torch.device(device).index]:
                raise RuntimeError(error)
            device = "cpu"
        return ones(*size, device=device, **options)

    card = SimpleNamespace(name="Tesla V100", major=7, minor=0, total_memory=16 * 2**30)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(torch, "ones", ones_on)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    for name, value in {
        "_has_cuda": bool(cuda),
        "_cuda_getDeviceCount": count_usable,
        "_cuda_getArchFlags": lambda: "sm_75 sm_80 sm_90",
    }.items():
        monkeypatch.setattr(torch._C, name, value, raising=False)
    if not cuda:
        monkeypatch.delattr(torch._C, "_cuda_getDeviceCount")


UNUSABLE = {
    "old driver": (
        {"start_error": OLD_DRIVER},
        r"supports CUDA 12\.2, and torch \S+ needs CUDA 13\.0\. Update the driver, .* for CUDA 12 from",
    ),
    "no kernels": ({"cards": [NO_KERNEL]}, "for sm_75, sm_80, sm_90, and the Tesla V100 is sm_70. Install"),
    "CPU build": ({"cuda": None}, "built without CUDA. Install a CUDA build"),
    "updated driver": (
        {"start_error": MISMATCH, "nvml_status": 18},
        "used: system has unsupported display driver .* reboot",
    ),
    "busy": ({"cards": [BUSY]}, "busy or unavailable. Check with `nvidia-smi`"),
    "wrong card named": ({"start_error": NO_DEVICE, "visible": "3"}, "CUDA_VISIBLE_DEVICES=3 names no GPU"),
}
"""Arguments of `install`, and what the user must be told."""
ABSENT = {
    "no driver": {"cards": [], "start_error": NO_DRIVER, "nvml_status": None},
    "driver not loaded": {"cards": [], "start_error": NO_DEVICE, "nvml_status": 9},
    "none given to the job": {"cards": [], "start_error": NO_DEVICE},
    "CPU build": {"cards": [], "cuda": None, "nvml_status": None},
    "hidden": {"start_error": OLD_DRIVER, "visible": ""},
    "hidden from a CPU build": {"cuda": None, "visible": "-1"},
}
