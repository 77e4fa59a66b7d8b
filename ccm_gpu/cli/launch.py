"""The one `hydra.main`, through which every command runs, once or as a sweep."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ccm_gpu.cli.methods import (
    CONFIGS,
    HYDRA_VERSION,
    METHOD_KEYS,
    RUN_KEYS,
    compose,
    first_of_sweep,
    plain_config,
    root_key,
    store_configs,
)
from ccm_gpu.cli.parser import WITHOUT_SETTINGS
from ccm_gpu.cli.replay import replayed
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.registry import known_cues
from ccm_gpu.runtime.cache import cache_folder, clear_cache, passing_store
from ccm_gpu.runtime.progress import monitored
from ccm_gpu.workflows import cluster, demo, sweep
from ccm_gpu.workflows.audit import audit
from ccm_gpu.workflows.compare import compare
from ccm_gpu.workflows.crossval import crossval
from ccm_gpu.workflows.embed import embed
from ccm_gpu.workflows.evaluate import evaluate
from ccm_gpu.workflows.explain import explain
from ccm_gpu.workflows.export import export
from ccm_gpu.workflows.job import Arguments, Job
from ccm_gpu.workflows.predict import predict
from ccm_gpu.workflows.review import review
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.results import announce, config_text
from ccm_gpu.workflows.similar import similar
from ccm_gpu.workflows.train import train

WRITE_A_RUN: dict[str, Callable[[Job], Figures]] = {
    "train": train,
    "evaluate": evaluate,
    "crossval": crossval,
    "audit": audit,
}
USE_A_MODEL = {"predict": predict, "embed": embed, "explain": explain, "similar": similar}


def launch(parsed: dict[str, Any], overrides: list[str]) -> None:
    arguments = Arguments(**parsed)
    if arguments.command in WITHOUT_SETTINGS:
        require(not overrides, f"{' '.join(overrides)} makes no sense with {arguments.command}: drop it")
    if arguments.command == "compare":
        return compare(arguments.inputs)
    if arguments.command == "export":
        return export(arguments)
    if arguments.command == "review":
        return review(arguments)
    if arguments.command == "clear-cache":
        clear_cache()
        return print(f"{cache_folder()}: removed")
    has_model = arguments.command in (*USE_A_MODEL, "evaluate")
    _check_overrides(arguments, overrides, has_model)
    store_configs()
    with _hydra_errors():
        from_file = replayed(arguments.config, _given(overrides), has_model) if arguments.config else []
    if arguments.multirun and not arguments.cfg:
        return _run_sweep(arguments, [*from_file, *overrides])
    # The work runs after Hydra returns, since Hydra would add a line of its own to any error.
    configs: list[DictConfig] = []
    with _hydra_errors():
        _run_hydra(configs.append, "apply" if has_model else "train", [*from_file, *overrides])
        require(len(configs) == 1, "these settings describe a sweep: add -m")
        config = plain_config(configs[0])
    if arguments.cfg:
        return print(config_text(config), end="")
    return _run(Job(arguments, config, _given(overrides)), overrides)


def _check_overrides(arguments: Arguments, overrides: list[str], has_model: bool) -> None:
    fixed = {"method", "experiment", "cue", *METHOD_KEYS, *known_cues()} - {"seed"}
    for override in overrides if has_model else ():
        require(
            root_key(override) not in fixed,
            f"{override}: a trained model's settings are fixed; drop it, or train anew",
        )
    require("method=null" not in overrides, "method=null is not known: name a method, or leave the key out")
    given = _given(overrides)
    require(
        "name" not in given, f"name={given.get('name')} would only rename the method: use method={given.get('name')}"
    )
    require(
        given.get("experiment", "null") == "null" or given.get("method", "ccm") == "ccm",
        f"experiment={given.get('experiment')} is a variant of ccm, and not of method={given.get('method')}: drop one",
    )
    require(arguments.out or not arguments.overwrite or arguments.command == "demo", "--overwrite needs --out: drop it")
    for override in () if arguments.multirun else overrides:
        require(not override.startswith("hydra/launcher="), f"{override} runs sweeps: add -m, or use shards=N instead")


def _given(overrides: list[str]) -> dict[str, str]:
    return {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}


def _run_sweep(arguments: Arguments, overrides: list[str]) -> None:
    # Jobs may run in another folder, or on another machine that mounts the same files.
    paths: dict[str, Any] = {name: x.absolute() for name, x in vars(arguments).items() if isinstance(x, Path)}
    arguments = replace(arguments, **paths)
    assert arguments.out is not None
    # The plugin owns the name `ray`, and Hydra warns of a second config with that name.
    overrides = [re.sub(r"^hydra/launcher=(['\"]?)ray\1$", "hydra/launcher=ray_workers", word) for word in overrides]
    with _hydra_errors():
        compose(first_of_sweep(overrides))  # a misspelt key must not cost the jobs that --overwrite deletes
    launcher_overrides = _prepare_launcher(arguments.out, overrides)
    sweep.start_sweep(arguments)
    launch_id = uuid.uuid4().hex

    def run_job(config: DictConfig) -> None:
        own_overrides = [word for word in HydraConfig.get().overrides.task if root_key(word) != "replay"]
        sweep.run_job(WRITE_A_RUN[arguments.command], arguments, plain_config(config), own_overrides, launch_id)

    try:
        with _hydra_errors():
            _run_hydra(run_job, "train", [*launcher_overrides, *overrides, "--multirun"])
    except (UserError, OSError):
        raise
    except Exception as error:  # a launcher gave up, perhaps on a lost worker; the finished jobs still count
        sweep.finish_sweep(arguments.out, stopped_by=str(error).strip().partition("\n")[0] or repr(error))
    finally:
        passing_store.cache_clear()
    sweep.finish_sweep(arguments.out)


def _prepare_launcher(run: Path, overrides: list[str]) -> list[str]:
    """Get the chosen launcher ready, and return the settings of it that depend on the machines and the device."""
    chosen = _given(overrides)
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


def _run_hydra(task: Callable[[DictConfig], None], config_name: str, words: list[str]) -> None:
    @hydra.main(config_path=f"pkg://{CONFIGS}", config_name=config_name, version_base=HYDRA_VERSION)
    def ccm_gpu(config: DictConfig) -> None:
        task(config)

    argv, sys.argv = sys.argv, ["ccm-gpu", *words]
    # Hydra keeps its own files in a folder apart, since it would interpolate a `${` in the name of RUN.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(HYDRA_FULL_ERROR="1", CCM_GPU_HYDRA_DIR=scratch)
        try:
            ccm_gpu()
        finally:
            sys.argv = argv


@contextmanager
def _hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error)) from error


def _run(job: Job, overrides: list[str]) -> None:
    arguments = job.arguments
    if arguments.command == "demo":
        shared = [override for override in overrides if root_key(override) in {*RUN_KEYS, "seed", "tune"}]
        demo.demo(job, compose(["method=ccm", *shared]))
    elif arguments.command in USE_A_MODEL:
        with monitored():
            USE_A_MODEL[arguments.command](job)
    else:
        with monitored():
            metrics = WRITE_A_RUN[arguments.command](job)
        announce(job, metrics)


def _one_line(error: Exception) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.options:
        return f"{str(error.missing_cfg_file).replace('/', '=')} is not known: choose one of {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.*?)'", first_line):
        return f"{unknown[1]} is no config key here: check its spelling and method= in docs/configuration.md"
    if first_line.startswith("Ambiguous value"):
        return f"{first_line}: add -m to sweep, or write a list as [a,b]"
    cause = f" ({str(error.__cause__).splitlines()[0]})" if isinstance(error.__cause__, OmegaConfBaseException) else ""
    return f"{first_line}{cause}: see docs/configuration.md"
