"""The private Ray, on four logical cores and no GPU. test_cluster.py runs this file in a network namespace."""

import csv
import ipaddress
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ccm_gpu.cli import main, multirun
from ccm_gpu.errors import UserError
from ccm_gpu.workflows import cluster
from ccm_gpu.workflows.job import RunSettings
from ccm_gpu.workflows.shards import map_shards

QUICK = ["method=nctu1", "tune=false", "device=cpu"]
HOME = os.environ.get("HOME")

pytestmark = pytest.mark.skipif("IN_TEST_NAMESPACE" not in os.environ, reason="run test_cluster.py instead")


@pytest.fixture(scope="module", autouse=True)
def decoy():
    """A socket that poses as somebody's Ray cluster, and as the proxy through which any web request would go."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        os.environ.update(RAY_ADDRESS=address, RAY_OVERRIDE_RESOURCES='{"CPU": 4, "GPU": 0}')
        os.environ.update(http_proxy=f"http://{address}", https_proxy=f"http://{address}", no_proxy="127.0.0.1")
        cluster.connect(show_worker_logs=False)
        yield server


def test_same_table_although_a_job_kills_its_workers(few_phantoms, tmp_path, monkeypatch, capsys):
    sweep = ["crossval", str(few_phantoms), "-m", *QUICK, "svm.C=0.1,1,10", "--out"]
    assert main([*sweep, str(tmp_path / "plain")]) == 0
    run, started, poison = tmp_path / "é,${x}", tmp_path / "started", tmp_path / "poison"
    crossval = multirun.workflow("crossval")

    def mortal(job):
        with started.open("a") as log:
            print(job.method.svm.C, file=log)
        if job.method.svm.C == 0.1 and poison.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return crossval(job)

    monkeypatch.setattr(multirun, "workflow", lambda _: mortal)
    poison.touch()
    assert main([*sweep, str(run), "hydra/launcher=ray"]) == 1
    assert "1 of 3 jobs did not finish" in capsys.readouterr().err
    statuses = {row["svm.C"]: row["status"] for row in csv.DictReader((run / "sweep.csv").read_text().splitlines())}
    assert statuses["1"] == statuses["10"] == "finished"
    assert "worker died" in statuses["0.1"]

    poison.unlink()
    started.unlink()
    assert main([*sweep, str(run), "hydra/launcher=ray"]) == 0
    assert started.read_text().split() == ["0.1"]
    assert (run / "sweep.csv").read_bytes() == (tmp_path / "plain/sweep.csv").read_bytes()


def test_shards_keep_order_read_little_ahead_and_pass_errors_on():
    drawn = []

    def chunks():
        for number in range(100):
            drawn.append(number)
            yield number

    class Work:
        calls = 0

        def __call__(self, device, number):
            if number == 10:
                raise UserError("10.png: is no image")
            self.calls += 1
            return number, self.calls, os.getpid(), torch.get_num_threads(), os.environ["HOME"]

    results = []
    with pytest.raises(UserError, match=r"^10\.png: is no image$"):
        for result in map_shards(RunSettings(shards=2), Work(), chunks()):
            results.append(result)
            assert len(drawn) - len(results) < 4
    numbers, calls, processes, threads, homes = zip(*results, strict=True)
    assert numbers == tuple(range(10))
    assert calls == (1, 1, 2, 2, 3, 3, 4, 4, 5, 5)  # each worker keeps one copy of the work
    assert len(set(processes)) == 2
    assert set(threads) == {min(2, torch.get_num_threads())}
    assert set(homes) == {HOME} == {os.environ["HOME"]}


def test_crossval_with_shards_gives_the_same_predictions(few_phantoms, tmp_path):
    for shards in "02":
        assert main(["crossval", str(few_phantoms), "--out", str(tmp_path / shards), *QUICK, f"shards={shards}"]) == 0
    assert (tmp_path / "2/predictions.csv").read_bytes() == (tmp_path / "0/predictions.csv").read_bytes()


def _listening_beyond_loopback():
    lines = subprocess.run(["ss", "-Hlntu"], capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) > 3
    hosts = [line.split()[4].rpartition(":")[0].strip("[]").removeprefix("::ffff:") for line in lines]
    return sorted(host for host in hosts if host == "*" or not ipaddress.ip_address(host).is_loopback)


def test_nothing_listens_beyond_loopback():
    assert _listening_beyond_loopback() == []
    with socket.create_server(("192.0.2.1", 0)), socket.create_server(("0.0.0.0", 0)):
        assert _listening_beyond_loopback() == ["0.0.0.0", "192.0.2.1"]


def test_no_other_cluster_and_no_web_server_is_called(decoy):
    logs = Path(sys.modules["ray"].nodes()[0]["RayletSocketName"]).parents[1] / "logs"
    assert "Usage reporting is disabled" in (logs / "dashboard.log").read_text()  # logged after any cloud probes
    assert not select.select([decoy], [], [], 0)[0]
