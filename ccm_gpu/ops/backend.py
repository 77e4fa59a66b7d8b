"""How every op chooses between its plain torch version and a fused kernel."""

import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch

from ccm_gpu.errors import require, require_choice, warn_once
from ccm_gpu.ops.autograd import needs_gradient
from ccm_gpu.ops.gpu_trials import torch_fault, triton_fault

Function = TypeVar("Function", bound=Callable[..., Any])


def kernels_for(device: torch.device) -> str:
    """Name the back end that runs on a device. `CCM_GPU_KERNELS=torch` turns the fused kernels off."""
    forced = os.environ.get("CCM_GPU_KERNELS")
    if forced:
        require_choice("CCM_GPU_KERNELS", forced, ("torch", "numba", "triton"))
        return forced
    if device.type == "cpu":
        return "numba"
    if device.type != "cuda":
        return "torch"
    if fault := triton_fault(device):
        warn_once(f"The GPU runs plain torch, which is slower than the fused kernels, because {fault}.")
        return "torch"
    return "triton"


def fused(*back_ends: str) -> Callable[[Function], Function]:
    """Mark a plain torch function of `topic.py` as having twins in `topic_numba.py` or `topic_triton.py`.

    A twin has the same name and arguments. The device of the first argument decides which version runs. The
    twins know no gradients, so the plain version runs whenever an argument needs one.
    """

    def decorate(plain: Function) -> Function:
        @wraps(plain)
        def dispatch(first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            back_end = kernels_for(first.device)
            if back_end not in back_ends or needs_gradient(first, *args, *kwargs.values()):
                return plain(first, *args, **kwargs)
            twin = getattr(import_module(f"{plain.__module__}_{back_end}"), plain.__name__)
            if not first.is_cuda:
                return twin(first, *args, **kwargs)
            with torch.cuda.device(first.device):  # Triton launches on the current GPU, wherever the tensors lie
                return twin(first, *args, **kwargs)

        return cast(Function, dispatch)

    return decorate


def resolve_device(name: str | torch.device) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that exists and that torch can run on."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cuda" and (fault := torch_fault(torch.device("cuda"))):
            warn_once(f"The work runs on the CPU, because this build of torch cannot run on the GPU ({fault}).")
            name = "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, index = name.partition(":")
    require(kind == "cuda" and (index or "0").isdecimal(), f"device={name} is not known: use auto, cpu, cuda or cuda:N")
    n_gpus = torch.cuda.device_count()
    require(int(index or 0) < n_gpus, f"device={name}: torch sees {n_gpus} CUDA GPUs here; use device=cpu or auto")
    fault = torch_fault(torch.device("cuda", int(index)) if index else torch.device("cuda"))
    require(
        not fault, f"device={name}: torch cannot run on this GPU ({fault}); install a build for it, or use device=cpu"
    )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
