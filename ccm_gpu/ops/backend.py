"""How every op chooses between its plain torch version and a fused kernel."""

import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import torch

from ccm_gpu.errors import require, require_choice

Function = TypeVar("Function", bound=Callable[..., Any])

HAS_TRITON = find_spec("triton") is not None


def kernels_for(device: torch.device) -> str:
    """Name the back end for a device. `CCM_GPU_KERNELS=torch` turns the fused kernels off."""
    forced = os.environ.get("CCM_GPU_KERNELS")
    if forced:
        require_choice("CCM_GPU_KERNELS", forced, ("torch", "numba", "triton"))
        return forced
    if device.type == "cpu":
        return "numba"
    return "triton" if device.type == "cuda" and HAS_TRITON else "torch"


def fused(*back_ends: str) -> Callable[[Function], Function]:
    """Mark a plain torch function of `topic.py` as having twins in `topic_numba.py` or `topic_triton.py`.

    A twin has the same name and arguments. The device of the first argument decides which version runs.
    """

    def decorate(plain: Function) -> Function:
        @wraps(plain)
        def dispatch(first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            back_end = kernels_for(first.device)
            if back_end not in back_ends:
                return plain(first, *args, **kwargs)
            twin = getattr(import_module(f"{plain.__module__}_{back_end}"), plain.__name__)
            if not first.is_cuda:
                return twin(first.detach(), *args, **kwargs)
            with torch.cuda.device(first.device):  # Triton launches on the current GPU, wherever the tensors lie
                return twin(first, *args, **kwargs)

        return cast(Function, dispatch)

    return decorate


def resolve_device(name: str | torch.device) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that exists."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, index = name.partition(":")
    require(kind == "cuda" and (index or "0").isdecimal(), f"device={name} is not known: use auto, cpu, cuda or cuda:N")
    n_gpus = torch.cuda.device_count()
    require(int(index or 0) < n_gpus, f"device={name}: torch sees {n_gpus} CUDA GPUs here; use device=cpu or auto")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
