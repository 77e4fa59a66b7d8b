"""Machines that lack something. The GPUs here are mocks."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import ccm_gpu
from ccm_gpu.ops import backend, gpu_trials
from ccm_gpu.ops.backend import kernels_for, resolve_device

GPU = torch.device("cuda", 0)
NO_CODE = RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice.")


@pytest.fixture
def gpu(monkeypatch):
    """A card on which everything works, until a test breaks one thing."""
    pytest.importorskip("triton")
    for name, value in {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
    }.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=value))
    monkeypatch.setattr(gpu_trials, "_try_torch", Mock())
    monkeypatch.setattr(gpu_trials, "_triton_is_right", Mock(return_value=True))
    monkeypatch.setattr("shutil.which", lambda name: name)
    for name in ("CC", "CCM_GPU_KERNELS"):
        monkeypatch.delenv(name, raising=False)
    remembered = (gpu_trials.torch_fault, gpu_trials.triton_fault, backend.warn_once)
    for function in remembered:
        function.cache_clear()
    yield
    for function in remembered:
        function.cache_clear()


@pytest.mark.filterwarnings("error")
def test_a_sound_gpu_is_tried_once_and_used_without_a_word(gpu):
    assert [kernels_for(resolve_device("auto")) for _ in range(2)] == ["triton"] * 2
    assert gpu_trials._try_torch.call_count == gpu_trials._triton_is_right.call_count == 1


@pytest.mark.parametrize(
    ("target", "value", "cause"),
    [
        ("torch.version.hip", "7.0", "ROCm"),
        ("shutil.which", lambda name: None, "C compiler"),
        ("torch.cuda.get_device_capability", lambda device: (6, 1), "too old"),
        ("ccm_gpu.ops.gpu_trials.find_spec", lambda name: None, "not installed"),
        ("ccm_gpu.ops.gpu_trials._triton_is_right", Mock(side_effect=OSError("no libcuda\nmore")), "(no libcuda)"),
        ("ccm_gpu.ops.gpu_trials._triton_is_right", lambda device: False, "wrong result"),
    ],
)
def test_without_triton_the_gpu_runs_plain_torch_and_says_so_once(target, value, cause, gpu, monkeypatch):
    monkeypatch.setattr(target, value)
    with pytest.warns(UserWarning) as notes:
        assert [kernels_for(resolve_device("auto")) for _ in range(2)] == ["torch"] * 2
    assert len(notes) == 1 and cause in str(notes[0].message) and "\n" not in str(notes[0].message)


def test_a_card_that_torch_has_no_code_for_is_passed_over_or_refused(gpu):
    gpu_trials._try_torch.side_effect = NO_CODE
    with pytest.warns(UserWarning, match="runs on the CPU.*no kernel image") as notes:
        assert resolve_device("auto") == resolve_device("auto") == torch.device("cpu")
    assert len(notes) == 1
    for name in ("cuda", "cuda:0"):
        with pytest.raises(ccm_gpu.UserError, match=r"no kernel image .* device\); .* device=cpu"):
            resolve_device(name)


def test_a_full_card_is_not_remembered_as_a_broken_one(gpu):
    gpu_trials._triton_is_right.side_effect = [torch.OutOfMemoryError(), True]
    with pytest.raises(torch.OutOfMemoryError):
        kernels_for(GPU)
    assert kernels_for(GPU) == "triton"


def test_the_trials_themselves_pass():
    pytest.importorskip("triton")
    device = GPU if torch.cuda.is_available() else torch.device("cpu")  # on the CPU, Triton is interpreted
    gpu_trials._try_torch(device)
    assert gpu_trials._triton_is_right(device)


def test_triton_gets_a_private_cache_if_its_own_is_not_writable(gpu, tmp_path, monkeypatch):
    from triton import knobs

    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file/cache"))
    with knobs.cache.scope():
        assert kernels_for(GPU) == "triton"
        assert stat.S_IMODE(Path(knobs.cache.dir).stat().st_mode) == 0o700


def test_numba_runs_where_neither_the_install_nor_the_home_is_writable(tmp_path):
    # Permissions don't stop root, but a file in a folder's place does.
    shutil.copytree(Path(ccm_gpu.__file__).parent, tmp_path / "ccm_gpu", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("ccm_gpu/ops/setia/__pycache__", "ccm_gpu/ops/svm/__pycache__", "home"):
        (tmp_path / name).touch()
    script = "import torch, ccm_gpu.ops.svm.smo_numba, ccm_gpu.ops.setia.dog_numba as dog\n"
    script += "print(dog.separable_blur(torch.ones(1, 3, 3), [1, 1, 1]).unique().item())"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "9.0\n" and result.stderr.count("UserWarning: Numba has no folder") == 1, result.stderr
