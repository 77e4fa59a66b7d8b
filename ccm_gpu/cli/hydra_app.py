"""The one `hydra.main`, through which every command with settings runs, and Hydra's errors in one line."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ccm_gpu.cli.methods import CONFIGS, HYDRA_VERSION
from ccm_gpu.errors import UserError


def run_hydra(task: Callable[[DictConfig], None], config_name: str, words: list[str]) -> None:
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
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error)) from error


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
