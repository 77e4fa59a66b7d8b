"""From a parsed command line to its workflow, with the settings that Hydra composes."""

from typing import Any

from ccm_gpu.cli.hydra_errors import hydra_errors
from ccm_gpu.cli.methods import METHOD_KEYS, RUN_KEYS, compose, root_key, values_by_key
from ccm_gpu.cli.parser import WITHOUT_SETTINGS
from ccm_gpu.cli.replay import replayed
from ccm_gpu.errors import require
from ccm_gpu.features.registry import known_cues
from ccm_gpu.runtime.progress import monitored
from ccm_gpu.workflows import workflow
from ccm_gpu.workflows.job import Arguments, Job
from ccm_gpu.workflows.run.results import config_text
from ccm_gpu.workflows.run.sentences import announce

WRITE_A_RUN = ("train", "evaluate", "crossval", "audit")
USE_A_MODEL = ("evaluate", "predict", "embed", "explain", "similar")


def launch(parsed: dict[str, Any], overrides: list[str]) -> None:
    arguments, given = Arguments(**parsed), values_by_key(overrides)
    if arguments.command in WITHOUT_SETTINGS:
        require(not overrides, f"{' '.join(overrides)} makes no sense with {arguments.command}: drop it")
        return workflow(arguments.command)(arguments)
    has_model = arguments.command in USE_A_MODEL
    _check_overrides(arguments, overrides, has_model)
    with hydra_errors():
        from_file = replayed(arguments.config, given, has_model) if arguments.config else []
    if arguments.multirun and not arguments.cfg:
        from ccm_gpu.cli.multirun import run_sweep

        return run_sweep(arguments, [*from_file, *overrides])
    with hydra_errors():
        config = compose([*from_file, *overrides], "apply" if has_model else "train")
    if arguments.cfg:
        return print(config_text(config), end="")
    return _run(Job(arguments, config, given), overrides)


def _check_overrides(arguments: Arguments, overrides: list[str], has_model: bool) -> None:
    fixed = {"method", "experiment", "cue", *METHOD_KEYS, *known_cues()} - {"seed"}
    for override in overrides if has_model else ():
        require(
            root_key(override) not in fixed,
            f"{override}: a trained model's settings are fixed; drop it, or train anew",
        )
    require("method=null" not in overrides, "method=null is not known: name a method, or leave the key out")
    given = values_by_key(overrides)
    require(
        "name" not in given, f"name={given.get('name')} would only rename the method: use method={given.get('name')}"
    )
    require(
        given.get("experiment", "null") == "null" or given.get("method", "ccm") == "ccm",
        f"experiment={given.get('experiment')} is a variant of ccm, and not of method={given.get('method')}: drop one",
    )
    require(
        arguments.multirun or given.get("hydra.mode", "").upper() != "MULTIRUN",
        "these settings describe a sweep: add -m",
    )
    require(arguments.out or not arguments.overwrite or arguments.command == "demo", "--overwrite needs --out: drop it")
    for override in () if arguments.multirun else overrides:
        require(not override.startswith("hydra/launcher="), f"{override} runs sweeps: add -m, or use shards=N instead")


def _run(job: Job, overrides: list[str]) -> None:
    command = job.arguments.command
    if command == "demo":
        shared = [override for override in overrides if root_key(override) in {*RUN_KEYS, "seed", "tune"}]
        workflow(command)(job, compose(["method=ccm", *shared]))
        return
    with monitored():
        metrics = workflow(command)(job)
    if command in WRITE_A_RUN:
        announce(job, metrics)
