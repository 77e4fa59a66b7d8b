import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

BACK_ENDS = ["torch-cpu", "numba-cpu", *(["torch-cuda", "triton-cuda"] if HAS_GPU else ["triton-cpu"])]


@pytest.fixture(params=["cpu", "cuda"] if HAS_GPU else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=BACK_ENDS)
def back_end(request, monkeypatch):
    """Run a test with each kind of kernel, and give it the device for that kind. Triton on the CPU is interpreted."""
    kernels, device = request.param.split("-")
    if kernels == "triton" and not find_spec("triton"):
        pytest.skip("needs Triton")
    monkeypatch.setenv("CCM_GPU_KERNELS", kernels)
    return torch.device(device)


@pytest.fixture(scope="session")
def unifesp():
    table = Path(__file__).parents[2] / "shared/data/unifesp/labels.csv"
    if not table.exists():
        pytest.skip("needs the UNIFESP radiographs in ../shared")
    return table
