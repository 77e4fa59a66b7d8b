from pathlib import Path

import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def unifesp():
    table = Path(__file__).parents[2] / "shared/data/unifesp/labels.csv"
    if not table.exists():
        pytest.skip("needs the UNIFESP radiographs in ../shared")
    return table
