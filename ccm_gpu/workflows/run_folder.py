"""The RUN folder and single output files: written whole or not at all, and never over the user's own files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ccm_gpu.data.atomic import flush_to_disk, scratch_folder
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.model.storage import MODEL_FILE, model_file
from ccm_gpu.workflows.job import Arguments

METRICS_FILE = "metrics.json"  # moved in last, so it marks a finished run
RUN_FILES = (METRICS_FILE, "config.yaml", "predictions.csv", "suspects.csv", "report.html", MODEL_FILE)
SWEEP_FILE = "sweep.json"


def check_run_folder(arguments: Arguments) -> Path:
    """Refuse, before any work, a RUN that cannot or must not be written."""
    run = arguments.out
    assert run is not None
    _require_writable(run)
    require(not (run / SWEEP_FILE).exists(), f"{run}: holds a sweep; choose another --out")
    present = [run / name for name in RUN_FILES if (run / name).exists()]
    for path in present:
        require(arguments.overwrite, f"{run}: already holds {path.name}; choose another --out, or add --overwrite")
        require_no_input(path, arguments)
    return run


def check_output_file(arguments: Arguments, signature: bytes) -> None:
    """Without --overwrite, replace only an earlier output of this kind, which has `signature` near its start."""
    path = arguments.out
    if path is None:
        return
    _require_writable(path.parent)
    if path.exists():
        require(path.is_file(), f"{path}: is not a regular file; name a file with --out")
        require_no_input(path, arguments)
        with path.open("rb") as file:
            start = file.read(200)
        replaceable = arguments.overwrite or not start or signature in start
        require(replaceable, f"{path}: exists and is no earlier output; choose another --out, or add --overwrite")


def require_no_input(path: Path, arguments: Arguments) -> None:
    model = arguments.model and model_file(arguments.model)
    for given in filter(None, (arguments.data, arguments.test, model, *arguments.images)):
        require(not (given.exists() and given.samefile(path)), f"{path}: is an input of this run; choose another --out")


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    require(existing.is_dir(), f"{existing}: is a file, not a folder; choose another --out")
    require(os.access(existing, os.W_OK), f"{existing}: cannot be written to; choose another --out")


@contextmanager
def writing_run(run: Path) -> Iterator[Path]:
    """Yield a folder to fill. Only when all is on disk do its files take the place of an earlier run's."""
    with scratch_folder(run) as scratch:
        yield scratch
        written = [name for name in reversed(RUN_FILES) if (scratch / name).exists()]
        for name in written:
            flush_to_disk(scratch / name)
        for name in RUN_FILES:
            if name == METRICS_FILE or name not in written:
                (run / name).unlink(missing_ok=True)
        for name in written:
            (scratch / name).replace(run / name)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_rows(stream, columns, rows)
