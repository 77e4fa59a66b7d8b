"""Trying once whether torch and Triton can run on a GPU. Each trial gives its fault in words, or "" for none."""

import atexit
import os
import shutil
import tempfile
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

OLDEST_FOR_TRITON = (7, 0)  # a compute capability


@cache
def torch_fault(device: torch.device) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own advice on such a card fills many lines
            _try_torch(device)
    except torch.OutOfMemoryError:  # a full card is no lasting fault
        raise
    except RuntimeError as error:
        return _in_one_line(error)
    return ""


def _try_torch(device: torch.device) -> None:
    ones = torch.ones(2, 2, device=device)
    (ones @ ones).sum().item()


@cache
def triton_fault(device: torch.device) -> str:
    if not find_spec("triton"):
        return "Triton is not installed"
    if torch.version.hip:  # not tried, since LLVM may end the process on code that it cannot translate
        return "they hold NVIDIA assembly, which ROCm cannot run"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):  # a cached trial would not show it
        return "Triton needs a C compiler, and there is no gcc, clang or CC"
    try:
        if torch.cuda.get_device_capability(device) < OLDEST_FOR_TRITON:  # not tried, as on ROCm
            return "the card is too old for Triton"
        _give_triton_a_cache()
        return "" if _triton_is_right(device) else "Triton gave a wrong result in a trial"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # The compilers, the linker and the driver each raise their own kinds.
        return f"Triton failed in a trial ({_in_one_line(error)})"


def _triton_is_right(device: torch.device) -> bool:
    """Run the kernel that asks most of the card: the one with assembly."""
    from ccm_gpu.ops.svm.intersection_triton import sum_of_distances

    ones = torch.ones(1, 64, dtype=torch.uint8, device=device)
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        return sum_of_distances(ones, 3 * ones).item() == 128


def _give_triton_a_cache() -> None:
    """Triton cannot compile without a folder. If its own is not writable, it gets a private one until we exit."""
    from triton import knobs

    try:
        Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=knobs.cache.dir).close()
    except OSError:
        knobs.cache.dir = tempfile.mkdtemp(prefix="ccm_gpu-triton-")
        atexit.register(shutil.rmtree, knobs.cache.dir, ignore_errors=True)


def _in_one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
