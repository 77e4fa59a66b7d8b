"""What the experiments share: running the command line, and printing Markdown tables."""

import argparse
import contextlib
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ccm_gpu import cli
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.output import write_csv

CCM_GPU = (sys.executable, "-m", "ccm_gpu")


def parse(description: str | None, tables: Iterable[str], **options: dict[str, Any]) -> tuple[Any, list[str]]:
    """The arguments, and the words that are passed on to `ccm-gpu`, such as `device=cpu` or `--label 05_class`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=list(tables))
    parser.add_argument("data", type=Path, metavar="DATA")
    for name, details in options.items():
        parser.add_argument(f"--{name}", **details)
    return parser.parse_known_args()


def run(*words: object, tables: Sequence[str] = ()) -> dict[str, Any]:
    """Run a command in this process. Returns its metrics, with the rows of the named `tables` of its RUN."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        if cli.main([*map(str, words), "--out", folder]):
            sys.exit(1)
        rows = {
            name: list(csv.DictReader(Path(folder, f"{name}.csv").read_text("utf-8-sig").splitlines()))
            for name in tables
        }
        return json.loads(Path(folder, "metrics.json").read_text()) | rows


class Process(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of resident memory
    anonymous_gigabytes: float  # the same without mapped files, which the system can drop
    output: str


def measure(*command: object) -> Process:
    """Run a whole process."""
    with tempfile.TemporaryFile("w+") as output:
        start, resident, anonymous = time.perf_counter(), 0, 0
        process = psutil.Popen([*map(str, command)], stdout=output)
        while process.poll() is None:
            memory = process.memory_info()
            resident, anonymous = max(resident, memory.rss), max(anonymous, memory.rss - memory.shared)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Process(seconds, resident / 1e9, anonymous / 1e9, output.read())


def best_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """The least of several times. The first also pays for compiling and caching."""
    import torch

    def once() -> float:
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def write_data(data: Dataset, path: Path) -> Path:
    columns = {"path": data.images, "label": data.labels, "patient": data.patients.ids, "fold": data.folds}
    present = {name: values for name, values in columns.items() if values and any(values)}
    write_csv(path, list(present), zip(*present.values(), strict=True))
    return path


def error_of(metrics: dict[str, Any]) -> str:
    low, high = metrics["error_interval"]
    return f"{metrics['error_rate']:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1000, "ms")
    return f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is known."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
