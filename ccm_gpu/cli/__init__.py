"""The command line."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import cast

from ccm_gpu.cli.parser import parse
from ccm_gpu.errors import UserError

INTERRUPTED = 130


def console() -> int:
    """The program `ccm-gpu`."""
    parse(sys.argv[1:])  # --help and usage errors end here, before torch takes its second or two
    status = 1
    atexit.register(lambda: _exit_at_once(status))  # registered before the libraries' handlers, so it runs after them
    # torch's million objects live as long as the process. Scanning them for garbage would cost half a second.
    gc.disable()
    try:
        import_module("ccm_gpu.cli.launch")
    except KeyboardInterrupt:
        status = INTERRUPTED
        return status
    gc.freeze()
    gc.enable()
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")  # in any locale
    status = main(sys.argv[1:])
    return status


def _exit_at_once(status: int) -> None:
    """Python would spend a quarter of a second on taking torch and Numba apart. Every file is closed by now."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def main(words: Sequence[str]) -> int:
    arguments, overrides = parse(words)
    try:
        import torch

        from ccm_gpu.cli.launch import launch
        from ccm_gpu.data.faults import is_lack_of_host_memory

        launch(arguments, overrides)
        sys.stdout.flush()
    except UserError as error:
        print(f"ccm-gpu: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        where = error.filename or arguments.get("out") or "output"
        print(f"ccm-gpu: {where}: {error.strerror or error}; check the free space and permissions", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            print("ccm-gpu: the GPU is out of memory; stop other jobs on it, or use device=cpu", file=sys.stderr)
        elif is_lack_of_host_memory(error):
            print("ccm-gpu: out of memory; stop other jobs, or use fewer threads (OMP_NUM_THREADS)", file=sys.stderr)
        else:
            raise
        return 1
    except KeyboardInterrupt:
        print("ccm-gpu: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
