"""`-m`: the one `hydra.main`, which hands a sweep's jobs to a launcher."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ValueType
from omegaconf import DictConfig

from ccm_gpu.cli.hydra_errors import hydra_errors
from ccm_gpu.cli.methods import CONFIGS, HYDRA_VERSION, RUN_KEYS, compose, plain_config, root_key, values_by_key
from ccm_gpu.errors import UserError, require
from ccm_gpu.runtime.cache import passing_store
from ccm_gpu.workflows import cluster, sweep, workflow
from ccm_gpu.workflows.job import Arguments
from ccm_gpu.workflows.sweep_table import finish_sweep


def run_sweep(arguments: Arguments, overrides: list[str]) -> None:
    # Jobs may run in another folder, or on another machine that mounts the same files.
    paths: dict[str, Any] = {name: x.absolute() for name, x in vars(arguments).items() if isinstance(x, Path)}
    arguments = replace(arguments, **paths)
    assert arguments.out is not None
    # The plugin owns the name `ray`, and Hydra warns of a second config with that name.
    overrides = [re.sub(r"^hydra/launcher=(['\"]?)ray\1$", "hydra/launcher=ray_workers", word) for word in overrides]
    with hydra_errors():
        compose(_first_job(overrides))  # a misspelt key must not cost the jobs that --overwrite deletes
    launcher_overrides = _prepare_launcher(arguments.out, overrides)
    sweep.start_sweep(arguments)
    command, launch_id = workflow(arguments.command), uuid.uuid4().hex

    def run_job(config: DictConfig) -> None:
        own = values_by_key([word for word in HydraConfig.get().overrides.task if root_key(word) != "replay"])
        sweep.run_job(command, arguments, plain_config(config), own, launch_id)

    try:
        with hydra_errors():
            _run_hydra(run_job, [*launcher_overrides, *overrides])
    except (UserError, OSError):
        raise
    except Exception as error:  # a launcher gave up, perhaps on a lost worker; the finished jobs still count
        finish_sweep(arguments.out, stopped_by=str(error).strip().partition("\n")[0] or repr(error))
    finally:
        passing_store.cache_clear()
    finish_sweep(arguments.out)


def _run_hydra(task: Callable[[DictConfig], None], overrides: list[str]) -> None:
    @hydra.main(config_path=f"pkg://{CONFIGS}", config_name="train", version_base=HYDRA_VERSION)
    def ccm_gpu(config: DictConfig) -> None:
        task(config)

    argv, sys.argv = sys.argv, ["ccm-gpu", *overrides, "--multirun"]
    # Hydra keeps its own files in a folder apart, since it would interpolate a `${` in the name of RUN.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(HYDRA_FULL_ERROR="1", CCM_GPU_HYDRA_DIR=scratch)
        try:
            ccm_gpu()
        finally:
            sys.argv = argv


def _prepare_launcher(run: Path, overrides: list[str]) -> list[str]:
    """Get the chosen launcher ready, and return the settings of it that depend on the machines and the device."""
    chosen = values_by_key(overrides)
    launcher, device = chosen.get("hydra/launcher"), chosen.get("device", RUN_KEYS["device"])
    if launcher == "ray_workers":
        cluster.require_extra("ray", "hydra_plugins.hydra_ray_launcher", "hydra/launcher=ray")
        cluster.require_unnumbered(device)
        require(chosen.get("shards", "0") == "0", "shards= would wait for workers that the sweep's jobs hold: drop it")
        cluster.connect(show_worker_logs=True)
        resources, _ = cluster.worker_resources(device)
        return [f"hydra.launcher.ray.remote.{name}={amount}" for name, amount in resources.items()]
    if launcher in ("slurm", "submitit_slurm", "submitit_local"):
        cluster.require_extra("slurm", "hydra_plugins.hydra_submitit_launcher", f"hydra/launcher={launcher}")
        require("%" not in str(run), f"{run}: SLURM reads % in a path as a pattern; choose another --out")
        # Hydra resolves a launcher's config and then reads it, so a `${` in the name of RUN has to be escaped once.
        os.environ["CCM_GPU_SLURM_DIR"] = re.sub(r"(\\*)\$\{", r"\1\1\\${", str(run / "slurm"))
        no_gpu = ["hydra.launcher.gpus_per_node=null"] if device == "cpu" else []
        return ["hydra.launcher.submitit_folder=${oc.env:CCM_GPU_SLURM_DIR}", *no_gpu]
    return []


def _first_job(overrides: list[str]) -> list[str]:
    """The overrides of a sweep's first job, without those that are meant for Hydra itself."""
    # What a glob stands for is known only to the sweep itself, so the default takes its place here.
    parsed = OverridesParser.create().parse_overrides([word for word in overrides if root_key(word) != "hydra"])
    return [
        f"{one.get_key_element()}={next(one.sweep_string_iterator())}"
        if one.is_sweep_override()
        else str(one.input_line)
        for one in parsed
        if one.value_type is not ValueType.GLOB_CHOICE_SWEEP
    ]
