"""Hydra's errors as one line that says what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from ccm_gpu.errors import UserError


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
