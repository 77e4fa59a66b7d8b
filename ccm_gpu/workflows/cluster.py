"""Ray: starting a private one or joining a named one, and sizing its workers."""

import atexit
import logging
import os
import re
import secrets
import shutil
import site
import socket
import sys
import tempfile
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from ccm_gpu.errors import UserError, require

ADDRESS = "CCM_GPU_RAY_ADDRESS"


def require_extra(extra: str, module: str, asked_by: str) -> None:
    installed = find_spec(module.partition(".")[0]) and find_spec(module)
    require(installed, f"{asked_by} needs the {extra} extra: run pip install '.[{extra}]' in the ccm_gpu folder")


def connect(show_worker_logs: bool) -> None:
    """Join the cluster that `ADDRESS` names, or else start a private Ray. Either lasts until this process ends."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    os.environ.update(RAY_DEDUP_LOGS="0", RAY_COLOR_PREFIX="0")  # one plain line for each job, however alike they are
    options = {"log_to_driver": show_worker_logs, "logging_level": logging.ERROR}
    if address := os.environ.get(ADDRESS):
        _join(address, options)
    else:
        _start_private(options)
    # Despite log_to_driver, Ray reports a lost worker on stdout, and it has no public switch for that.
    sys.modules["ray"]._private.worker._worker_logs_enabled = show_worker_logs


def _start_private(options: dict[str, Any]) -> None:
    folder = Path(tempfile.mkdtemp(prefix="ccm-gpu-ray-", dir="/tmp"))  # TMPDIR can be too long for a socket's path
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Even with usage reports off, Ray asks the cloud providers' metadata servers unless its home holds this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ.update(  # Ray reads some of these on import
        HOME=str(folder),
        PYTHONUSERBASE=site.getuserbase(),  # packages in the real home stay importable
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # despite its name, the switch that binds Ray to loopback on Linux too
        RAY_AUTH_MODE="token",  # other users of this machine can reach loopback
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    try:
        import ray

        on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
        require(on_loopback, f"Ray {ray.__version__} would listen on the network: start it yourself and set {ADDRESS}")
        # Without address="local", Ray joins any cluster that RAY_ADDRESS or an earlier `ray start` names.
        ray.init(
            "local", include_dashboard=False, runtime_env={"env_vars": {"HOME": home}}, _temp_dir=str(folder), **options
        )
    finally:
        os.environ["HOME"] = home


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    host_and_port = re.fullmatch(r"\[?([^/\[\]]+)]?:(\d{1,5})", address)
    if not host_and_port:
        raise UserError(f"{ADDRESS}={address} is not HOST:PORT: give the head node's address, or unset it")
    try:
        socket.create_connection((host_and_port[1], int(host_and_port[2])), timeout=10).close()  # Ray tries for minutes
        ray.init(address, **options)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"{ADDRESS}={address}: cannot join Ray ({cause}); check the address and the token") from error


def worker_resources(device: str, n_cpu_workers: int | None = None) -> tuple[dict[str, int], int]:
    """What a worker reserves, and how many such workers fit.

    That is one GPU with its share of the cores or, without GPUs, a share for each of `n_cpu_workers` (two a machine).
    """
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    require(nodes, "the Ray cluster has no machine with a CPU for work: start its workers first")
    with_gpus = [node for node in nodes if node.get("GPU") and device != "cpu"]
    require(with_gpus or device != "cuda", "device=cuda: Ray sees no GPU; use device=cpu or auto")
    if with_gpus:
        cores = min(int(node["CPU"] // node["GPU"]) for node in with_gpus)
        return {"num_cpus": cores, "num_gpus": 1}, sum(int(node["GPU"]) for node in with_gpus)
    per_machine = -(-n_cpu_workers // len(nodes)) if n_cpu_workers else 2
    cores = max(1, min(int(node["CPU"]) for node in nodes) // per_machine)
    return {"num_cpus": cores, "num_gpus": 0}, sum(int(node["CPU"]) // cores for node in nodes)


def require_unnumbered(device: str) -> None:
    require("cuda:" not in device, f"device={device}: Ray hands out the GPUs; choose them with CUDA_VISIBLE_DEVICES")
