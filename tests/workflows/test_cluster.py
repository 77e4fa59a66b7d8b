"""Launchers and shards. The tests that start Ray are in ray_*.py, and run in a network namespace of their own."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from ccm_gpu.cli import main
from ccm_gpu.workflows import cluster

QUICK = ["method=nctu1", "tune=false", "device=cpu"]
NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
LOOPBACK = "ip link set lo up"
# A cable with both ends in the namespace and no route out: an address that a careless server would listen on.
SPARE_ADDRESS = "ip link add spare type veth peer name end; ip addr add 192.0.2.1/32 dev spare; ip link set spare up"

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
needs_slurm = pytest.mark.skipif(not find_spec("submitit"), reason="needs the slurm extra")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@needs_ray
@pytest.mark.parametrize(
    ("cases", "network"),
    [("ray_private.py", f"{LOOPBACK}; {SPARE_ADDRESS}"), ("ray_joined.py", LOOPBACK)],
    ids=["private", "joined"],
)
def test_with_a_real_ray(cases, network, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE, network], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace: needs Linux, unshare and iproute2")
    own = ("RAY_", "CCM_GPU_", "PYTEST_", "OMP_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    inner = [sys.executable, "-m", "pytest", "--tb=short", f"--basetemp={tmp_path}/in", Path(__file__).with_name(cases)]
    result = subprocess.run(
        [*NAMESPACE, f'{network}; exec "$@"', "sh", *inner],
        env=env | {"CUDA_VISIBLE_DEVICES": "8,9", "IN_TEST_NAMESPACE": "1"},  # logical GPUs, which torch cannot open
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "hydra/launcher=ray"], "hydra/launcher=ray needs the ray extra"),
        (["-m", "hydra/launcher=slurm"], "hydra/launcher=slurm needs the slurm extra"),
        (["shards=2"], "shards=2 needs the ray extra"),
        (["hydra/launcher=ray"], "add -m"),
    ],
)
def test_without_the_extras(words, message, few_phantoms, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    assert main(["crossval", str(few_phantoms), "--out", str(tmp_path / "run"), *QUICK, *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@needs_ray
@pytest.mark.parametrize(
    ("word", "message"),
    [("device=cuda:1", "CUDA_VISIBLE_DEVICES"), ("shards=2", "drop it"), ("seed=1", "is not HOST:PORT")],
)
def test_refusals_come_before_ray_starts(word, message, few_phantoms, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(cluster.ADDRESS, "auto")
    assert main(["crossval", str(few_phantoms), "--out", str(tmp_path), "-m", "hydra/launcher=ray", word]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@needs_ray
@pytest.mark.parametrize(
    ("machines", "device", "n_cpu_workers", "cores", "gpus", "n_fit"),
    [
        ([(2, 0)], "auto", None, 1, 0, 2),
        ([(1, 0)], "auto", 4, 1, 0, 1),
        ([(16, 0), (16, 0)], "auto", 8, 4, 0, 8),
        ([(16, 4)], "cpu", None, 8, 0, 2),
        ([(0, 0), (32, 4), (8, 2), (64, 0)], "auto", None, 4, 1, 6),
        ([(2, 4)], "cuda", None, 0, 1, 4),
    ],
)
def test_every_gpu_gets_a_worker(machines, device, n_cpu_workers, cores, gpus, n_fit, monkeypatch):
    nodes = [{"Alive": True, "Resources": {"CPU": float(cpu), "GPU": float(gpu)}} for cpu, gpu in machines]
    monkeypatch.setattr("ray.nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 1.0, "GPU": 8.0}}])
    assert cluster.worker_resources(device, n_cpu_workers) == ({"num_cpus": cores, "num_gpus": gpus}, n_fit)


def test_training_and_predicting_start_without_the_libraries_of_other_work():
    imports = "import sys, ccm_gpu.cli.launch as launch, ccm_gpu.workflows.train, ccm_gpu.workflows.predict"
    script = f"{imports}; launch.compose([]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "hydra" in modules
    assert not {"ray", "boto3", "submitit", "pydicom", "sklearn", "pandas", "matplotlib", "flask"} & set(modules)


@needs_slurm
def test_submitit_gives_the_same_table(few_phantoms, tmp_path):
    run, sweep = tmp_path / "é,${x} \\${y}", ["crossval", str(few_phantoms), "-m", *QUICK, "svm.C=0.1,10", "--out"]
    assert main([*sweep, str(tmp_path / "plain")]) == 0
    assert main([*sweep, str(run), "hydra/launcher=submitit_local"]) == 0
    assert (run / "sweep.csv").read_bytes() == (tmp_path / "plain/sweep.csv").read_bytes()
    assert len(list(run.glob("slurm/*_result.pkl"))) == 2


@needs_slurm
@pytest.mark.parametrize(("device", "asks_for_a_gpu"), [("auto", True), ("cpu", False)])
def test_what_slurm_is_asked_for(device, asks_for_a_gpu, few_phantoms, tmp_path, monkeypatch, capsys):
    for name in ("sbatch", "srun"):  # stand-ins that keep the script and refuse it
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script; echo queue is closed >&2; exit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run = tmp_path / "é,${x}"
    words = ["-m", "seed=1,2,3", f"device={device}", "hydra/launcher=slurm", "hydra.launcher.partition=long"]
    assert main(["crossval", str(few_phantoms), "--out", str(run), *words]) == 1
    assert "the launcher ran no job (queue is closed)" in capsys.readouterr().err
    script = (tmp_path / "script").read_text()
    assert ("#SBATCH --gpus-per-node=1\n" in script) == asks_for_a_gpu
    assert "--array=0-2" in script
    assert "--partition=long" in script
    assert f"--output='{run}/slurm/" in script
