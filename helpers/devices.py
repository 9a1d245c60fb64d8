"""Whether a GPU can be used and, if not, why and what to do. Torch is imported only when asked."""

from __future__ import annotations

import ctypes
import os
import re
import warnings
from typing import TYPE_CHECKING

from armkit.helpers.errors import ArmkitError

if TYPE_CHECKING:
    import torch

_BUILDS = "https://pytorch.org/get-started/locally/"
_NVML_VERSION_MISMATCH = 18


def gpu_warning(setting: int | str | None) -> str | None:
    """What to tell a user whose `framework.gpu=auto` passes over a GPU that is present."""
    if setting == "auto" and (fault := gpu_fault(0)):
        return f"Running on the CPU, because GPU 0 cannot be used: {fault}"
    return None


def checked_device(device: str | torch.device) -> torch.device:
    """Refuses a name that torch does not know, and a GPU that is absent or unusable."""
    import torch

    try:
        parsed = torch.device(device)
    except RuntimeError:
        raise ArmkitError(f"No device '{device}'. Use 'cpu', or a GPU such as 'cuda:0'.") from None
    if parsed.type == "cuda":
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        require_gpu(current if parsed.index is None else parsed.index, f"device='{device}'", "device='cpu'")
    return parsed


def require_gpu(index: int, chosen: str, for_cpu: str) -> None:
    """`chosen` is how the user asked for this GPU, and `for_cpu` how they would ask for the CPU."""
    import torch

    if fault := gpu_fault(index):
        raise ArmkitError(f"{chosen}, but that GPU cannot be used: {fault} Use {for_cpu} for the CPU.")
    if index not in range(count := torch.cuda.device_count()):
        raise ArmkitError(f"{chosen}, but torch finds {count} GPUs here. Use {for_cpu} for the CPU.")


def gpu_fault(index: int) -> str | None:
    """Why a GPU cannot be used, and the fix. None if it works, or is absent or hidden."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # Torch's own say the same at length, or nothing useful.
        count = torch.cuda.device_count()
        if not (index in range(count) if count else driver_has_gpu()):
            return None
        try:
            # Torch counts GPUs whose driver is too old, and calls those available that it has no kernels for.
            torch.ones(1, device=f"cuda:{index}").item()
        except Exception as error:  # Its type varies with the build and the cause.
            return _explain(str(error), index)
    return None


def _explain(error: str, index: int) -> str:
    import torch

    name, visible = f"torch {torch.__version__}", os.environ.get("CUDA_VISIBLE_DEVICES")
    if not torch.backends.cuda.is_built():
        return f"{name} was built without CUDA. Install a CUDA build from {_BUILDS}."
    if old := re.search(r"too old \(found version (\d+)", error):
        major, minor = divmod(int(old[1]) // 10, 100)
        return (
            f"its driver supports CUDA {major}.{minor}, and {name} needs CUDA {torch.version.cuda}. "
            f"Update the driver, or install a build for CUDA {major} from {_BUILDS}."
        )
    if "no kernel image" in error:
        gpu = torch.cuda.get_device_properties(index)
        return (
            f"{name} has kernels for {', '.join(torch.cuda.get_arch_list())}, and the {gpu.name} is "
            f"sm_{gpu.major}{gpu.minor}. Install a build that supports it from {_BUILDS}."
        )
    if "No CUDA GPUs" in error and visible:
        return f"CUDA_VISIBLE_DEVICES={visible} names no GPU here. Choose from `nvidia-smi -L`, or unset it."
    cause = re.sub(r".*Error \d+: ", "", error.partition("\n")[0]).rstrip(".")
    return f"{cause}. Check with `nvidia-smi` that it is free and working; after a driver update, reboot."


def driver_has_gpu() -> bool:
    """Asks NVIDIA's management library, as a torch that was built without CUDA does not."""
    if not re.match(r"\s*\d|GPU-|MIG-", os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return False
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    if status := nvml.nvmlInit():
        # Only a loaded driver can be of another version than its library, and it loads only for a GPU.
        return status == _NVML_VERSION_MISMATCH
    count = ctypes.c_uint(0)
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    return count.value > 0
