"""Turn whatever goes wrong while reading a file into one line that names it."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ccm_gpu.data.output import printable
from ccm_gpu.errors import NoPicture, UserError


@contextmanager
def reading(name: str | os.PathLike, damaged: str) -> Iterator[None]:
    """Put `name` before each UserError raised inside, and report a parser's failure as `damaged`."""
    try:
        yield
    except Exception as error:  # Parsers raise nearly every type on damaged input.
        kind = NoPicture if isinstance(error, NoPicture) else UserError
        raise kind(printable(f"{name}: {_cause(error, damaged)}".replace("\n", "\\n"))) from error


def silence_parsers() -> None:
    """Drop the parsers' own warnings, for the whole process: they quote header values, and come once for each file."""
    warnings.filterwarnings("ignore", module=r"(pydicom|PIL|openpyxl|tifffile)\b")
    for name in ("pydicom", "tifffile", "imagecodecs"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False


def _cause(error: Exception, damaged: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "no such file; check the path"
    if isinstance(error, IsADirectoryError):
        return "is a folder; name a file"
    if isinstance(error, OSError) and error.filename is not None:
        return f"cannot be opened ({error.strerror}); check the path and its permissions"
    if isinstance(error, MemoryError):
        return "does not fit in memory; check that it is intact, or make it smaller"
    if isinstance(error, ImportError):
        return f"cannot be read without a missing package ({error}); reinstall ccm-gpu"
    return damaged  # A parser's own words are left out: they may quote a patient's header.
