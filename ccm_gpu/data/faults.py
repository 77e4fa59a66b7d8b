"""Turn what goes wrong while reading a file into one line that names the file and the true cause."""

import errno
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ccm_gpu.data.output import printable
from ccm_gpu.errors import NoPicture, UserError

# These raise nearly every type of exception on bad bytes, so damage is known by its origin and not by its type.
_PARSER = re.compile(
    r"(pydicom|PIL|tifffile|imagecodecs|openpyxl|safetensors\w*|numpy\.lib|json|_?csv|xml|struct"
    r"|zipfile|gzip|zlib|bz2|_?lzma)\b"
)
# How the C library, torch's CPU allocator, libpng, Pillow and libjpeg say it, none of them with a MemoryError.
_NO_HOST_MEMORY = re.compile(r"cannot allocate memory|DefaultCPUAllocator|^out of memory|^insufficient memory", re.I)
_RUST_ERRNO = re.compile(r"\(os error (\d+)\)")  # safetensors gives the number only in its text.
_REMEDIES = {
    errno.EACCES: "check its permissions",
    errno.EPERM: "check its permissions",
    errno.EMFILE: "raise the limit of open files with `ulimit -n`",
    errno.ENFILE: "close other programs",
    errno.ELOOP: "check the path",
    errno.ENAMETOOLONG: "check the path",
}


class Damaged(Exception):
    """Raised inside `reading` where our own code finds bytes that break their format's rules."""


@contextmanager
def reading(name: str | os.PathLike, damaged: str) -> Iterator[None]:
    """Put `name` before each UserError raised inside, and make one of each failure that concerns this file.

    A parser's failure, or `Damaged`, is reported as `damaged`. A lack of memory, a device's failure and a fault in
    our own code are no UserError, since a run that skips unreadable files would hide them.
    """
    callers_error = sys.exception()
    try:
        yield
    except Exception as error:
        chain = list(_chain(error, callers_error))
        if not isinstance(error, MemoryError) and any(map(is_lack_of_host_memory, chain)):
            raise MemoryError(printable(f"out of memory while reading {name}")) from error
        cause = _cause(error, chain, damaged)
        if cause is None:
            raise
        kind = NoPicture if isinstance(error, NoPicture) else UserError
        raise kind(printable(f"{name}: {cause}".replace("\n", "\\n"))) from error


@contextmanager
def parsing() -> Iterator[None]:
    """Inside `reading`, mark our own code as a parser: a missing key or a value of the wrong type is damage."""
    try:
        yield
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise Damaged from error


def silence_parsers() -> None:
    """Drop the parsers' own warnings, for the whole process: they quote header values, and come once for each file."""
    warnings.filterwarnings("ignore", module=r"(pydicom|PIL|openpyxl|tifffile)\b")
    for name in ("pydicom", "tifffile", "imagecodecs"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False


def _chain(error: BaseException | None, stop: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it: a parser may answer a failed read with an exception of its own."""
    while error is not None and error is not stop:
        yield error
        error = error.__context__


def is_lack_of_host_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError | RuntimeError) and _NO_HOST_MEMORY.search(str(error)) is not None
    )


def _cause(error: Exception, chain: list[BaseException], damaged: str) -> str | None:
    """What to tell the user, or None if the failure does not concern the file."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError | NameError):
        return None
    if isinstance(error, ImportError):
        return f"cannot be read without a missing package ({error}); reinstall ccm-gpu"
    if cause := next(filter(None, map(_system_cause, chain)), None):
        return cause
    if isinstance(error, Damaged | EOFError | UnicodeError) or _is_from_a_parser(error):
        return damaged  # A parser's own words are left out: they may quote a patient's header.
    return None


def _system_cause(error: BaseException) -> str | None:
    is_impossible_path = isinstance(error, ValueError) and "embedded null" in str(error)
    if isinstance(error, FileNotFoundError | NotADirectoryError) or is_impossible_path:
        return "no such file; check the path"
    if isinstance(error, IsADirectoryError):
        return "is a folder; name a file"
    if not isinstance(error, OSError):
        return None
    quoted = _RUST_ERRNO.search(str(error))
    number = int(quoted[1]) if quoted else error.errno
    if not number or (number == errno.EINVAL and error.filename is None):  # A parser sought an impossible offset.
        return None
    remedy = _REMEDIES.get(number, "check the disk or the network share, and try again")
    return f"cannot be {'read' if error.filename is None else 'opened'} ({os.strerror(number)}); {remedy}"


def _is_from_a_parser(error: Exception) -> bool:
    """Whether it has a parser's type, or arose in a parser that our innermost frame called."""
    origins = [type(error).__module__]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = frame.f_globals.get("__name__", frame.f_code.co_filename)  # A compiled frame may have no globals.
        if module.startswith("ccm_gpu."):
            break
        origins.append(module)
    return any(map(_PARSER.match, origins))
