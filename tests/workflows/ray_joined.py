"""A Ray with two logical GPUs, joined by address. test_cluster.py runs this file in a network namespace."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from ccm_gpu.cli import main, multirun
from ccm_gpu.errors import UserError
from ccm_gpu.workflows import cluster
from ccm_gpu.workflows.job import RunSettings
from ccm_gpu.workflows.shards import map_shards

QUICK = ["method=nctu1", "tune=false"]
HEAD = """
import os, sys
from ccm_gpu.workflows.cluster import connect
connect(False)
print(sys.modules["ray"].get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"], flush=True)
sys.stdin.read()
"""

pytestmark = pytest.mark.skipif("IN_TEST_NAMESPACE" not in os.environ, reason="run test_cluster.py instead")


@pytest.fixture(scope="module", autouse=True)
def head(tmp_path_factory):
    env = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 2}'}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=env, cwd=tmp_path_factory.mktemp("head"), **pipes) as ray:
        address, token = ray.stdout.readline().split()
        os.environ.update({cluster.ADDRESS: address, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token})
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # this machine's address is loopback, as the head's is
        yield
        sys.modules["ray"].shutdown()


def test_an_address_without_a_cluster_is_one_line(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(cluster.ADDRESS, f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match=r"cannot join Ray .*refused"):
            cluster.connect(False)


def test_the_cluster_refuses_another_token():
    script = "from ccm_gpu.workflows.cluster import connect; connect(False)"
    env = os.environ | {"RAY_AUTH_TOKEN": "another"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "UserError" in result.stderr.splitlines()[-1]
    assert "authentication" in result.stderr.splitlines()[-1].lower()


def test_overlapping_jobs_get_different_gpus(few_phantoms, tmp_path, monkeypatch):
    cluster.connect(show_worker_logs=False)  # as the tests of shards below would, had they come first
    crossval = multirun.workflow("crossval")

    def meet(job):
        (tmp_path / f"{job.method.seed}.gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        for _ in range(1200):  # neither job ends before the other has begun
            if len(list(tmp_path.glob("*.gpu"))) == 2:
                return crossval(job)
            time.sleep(0.1)
        raise UserError("ran alone")

    monkeypatch.setattr(multirun, "workflow", lambda _: meet)
    words = ["-m", *QUICK, "seed=1,2", "hydra/launcher=ray"]
    assert main(["crossval", str(few_phantoms), "--out", str(tmp_path / "run"), *words]) == 0
    assert sorted(path.read_text() for path in tmp_path.glob("*.gpu")) == ["8", "9"]


def test_shards_get_one_gpu_each_and_outlive_a_killed_worker_quietly(tmp_path, capfd):
    def gpu(device, number):
        if number == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    gpus = list(map_shards(RunSettings(shards=3), gpu, range(6)))  # one shard more than there are GPUs
    assert len(gpus) == 6
    assert set(gpus) == {"8", "9"}
    assert (tmp_path / "killed").exists()
    assert capfd.readouterr().out == ""


def test_predict_with_shards_finds_relative_paths(few_phantoms, tmp_path, monkeypatch, capfd):
    assert main(["train", str(few_phantoms), "--out", str(tmp_path), *QUICK]) == 0
    monkeypatch.chdir(few_phantoms.parent)
    monkeypatch.setattr("ccm_gpu.workflows.scoring.STREAMED_AT_ONCE", 5)
    tables = []
    for shards in "02":
        capfd.readouterr()
        assert main(["predict", str(tmp_path), few_phantoms.name, f"shards={shards}"]) == 0
        tables.append(capfd.readouterr().out)
    assert tables[0] == tables[1]
    assert len(tables[0].splitlines()) == 1 + len(list(few_phantoms.glob("*/*.png")))
