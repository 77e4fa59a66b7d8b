import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu import cli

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


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def textures():
    """36 small images of mixed sizes, and their labels: noisy stripes, checks and rings."""
    rng = np.random.default_rng(0)
    images, labels = [], ["stripes", "checks", "rings"] * 12
    for label in labels:
        y, x = np.indices(rng.integers(60, 100, 2)) / rng.uniform(1.6, 2.2) + rng.uniform(-3, 3)
        waves = {"stripes": np.sin(x), "checks": np.sin(x) * np.sin(y), "rings": np.sin(np.hypot(x - 20, y - 20))}
        images.append((120 + 70 * waves[label] + rng.normal(0, 8, x.shape)).astype(np.uint8))
    return images, labels


@pytest.fixture(scope="session")
def table(textures, tmp_path_factory):
    """The textures as PNG files, listed in a table with three images to a patient."""
    folder = tmp_path_factory.mktemp("textures")
    lines = ["path,label,patient"]
    for row, (image, label) in enumerate(zip(*textures, strict=True)):
        Image.fromarray(image).save(folder / f"{row:02}.png")
        lines.append(f"{row:02}.png,{label},secret{row // 3}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder / "labels.csv"


@pytest.fixture
def run_cli(capsys):
    """Run a command in this process, and return its exit status, stdout and stderr."""
    return lambda *words: (cli.main([*map(str, words)]), *capsys.readouterr())
