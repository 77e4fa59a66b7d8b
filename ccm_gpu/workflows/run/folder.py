"""The RUN folder and single output files: written whole or not at all, and never over someone else's work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from ccm_gpu.classifier.storage import MODEL_FILE, model_file
from ccm_gpu.curation.archive import ARCHIVE_FILE, AXES_FILE
from ccm_gpu.errors import UserError, require
from ccm_gpu.runtime.atomic import flush_to_disk, scratch_folder, version_of
from ccm_gpu.workflows.job import Arguments

METRICS_FILE = "metrics.json"  # moved in last, so it marks a finished run
SWEEP_FILE = "sweep.json"
LOCK_FILE = ".ccm-gpu.lock"  # exists only while files are moved in
CONFIG_FILE, REPORT_FILE = "config.yaml", "report.html"
PREDICTIONS_FILE, PROBABILITIES_FILE = "predictions.csv", "probabilities.csv"
RUN_FILES = (
    METRICS_FILE,
    CONFIG_FILE,
    PREDICTIONS_FILE,
    PROBABILITIES_FILE,
    "suspects.csv",
    "suspects.xlsx",
    "findings.csv",
    ARCHIVE_FILE,
    AXES_FILE,
    REPORT_FILE,
    MODEL_FILE,
)


class Destination:
    """Some files of a folder that a command may replace, as long as they stay as they were when it began."""

    def __init__(self, out: Path, folder: Path, names: Sequence[str]) -> None:
        self._out, self._folder, self._names = out, folder, names
        self._before = self._versions()

    def _versions(self) -> list[object]:
        return [version_of(self._folder / name) for name in self._names]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a folder to fill. Only when all is on disk do its files take the place of the earlier ones."""
        from filelock import FileLock

        with scratch_folder(self._folder) as scratch:
            yield scratch
            written = [name for name in reversed(self._names) if (scratch / name).exists()]
            for name in written:
                flush_to_disk(scratch / name)
            with FileLock(self._folder / LOCK_FILE):
                is_unchanged = self._versions() == self._before
                folder = self._folder if is_unchanged else self._new_folder()
                for name in self._names:  # the first goes first and comes back last, unless it is the only one
                    if name not in written or (name == self._names[0] and len(written) > 1):
                        (folder / name).unlink(missing_ok=True)
                for name in written:
                    (scratch / name).replace(folder / name)
                (self._folder / LOCK_FILE).unlink(missing_ok=True)
        if not is_unchanged:
            raise UserError(
                f"{self._out}: was written to while this ran, and stays as it is; the results are in {folder}"
            )

    def _new_folder(self) -> Path:
        folder = next(path for number in count(2) if not (path := self._folder / f"run-{number}").exists())
        folder.mkdir()
        return folder


def claim_run_folder(arguments: Arguments) -> Destination:
    """Refuse, before any work, a RUN that cannot or must not be written."""
    run = arguments.out
    assert run is not None
    destination = Destination(run, run, (*RUN_FILES, SWEEP_FILE))
    _require_writable(run)
    require(not (run / SWEEP_FILE).exists(), f"{run}: holds a sweep; choose another --out")
    present = [run / name for name in RUN_FILES if (run / name).exists()]
    for path in present:
        require(arguments.overwrite, f"{run}: already holds {path.name}; choose another --out, or add --overwrite")
        _require_no_input(path, arguments)
    return destination


def claim_output_file(arguments: Arguments, signature: bytes | None = None) -> Destination:
    """Without --overwrite, replace only an empty file, or one of ours that has `signature` near its start."""
    path = arguments.out
    assert path is not None
    destination = Destination(path, path.parent, [path.name])
    _require_writable(path.parent)
    if path.exists():
        require(path.is_file(), f"{path}: is not a regular file; name a file with --out")
        _require_no_input(path, arguments)
        with path.open("rb") as file:
            start = file.read(200)
        replaceable = arguments.overwrite or not start or (signature and signature in start)
        require(replaceable, f"{path}: exists, and may hold your own work; choose another --out, or add --overwrite")
    return destination


def _require_no_input(path: Path, arguments: Arguments) -> None:
    model = arguments.model and model_file(arguments.model)
    for given in filter(None, (arguments.data, arguments.test, arguments.unlabelled, model, *arguments.inputs)):
        is_input = os.path.exists(given) and given.samefile(path)  # noqa: PTH110 (Path's raises in a locked folder)
        is_input |= (
            path.name == ARCHIVE_FILE
            and given.is_dir()
            and given.samefile(path.parent)
            and arguments.command != "audit"
        )
        require(not is_input, f"{path}: is an input of this run; choose another --out")


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    require(existing.is_dir(), f"{existing}: is a file, not a folder; choose another --out")
    require(os.access(existing, os.W_OK), f"{existing}: cannot be written to; choose another --out")
