"""The command `compare`: each run against the first, image by image."""

import csv
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ccm_gpu.data.datasets.labels import label_key
from ccm_gpu.data.faults import parsing, reading
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.features.copies import components, first_equal
from ccm_gpu.learning.metrics import paired_difference
from ccm_gpu.workflows.job import Arguments
from ccm_gpu.workflows.run.folder import PREDICTIONS_FILE, SWEEP_FILE

LEAST_SHARED = 0.95  # of each run's images; a few may be missing where one run skipped a file
COLUMNS = ("run", "target", "n_images", "error_rate", "baseline_error_rate", "difference", "low", "high", "p_value")


class _Image(NamedTuple):
    label: list[str]
    is_wrong: bool
    group: str  # empty if the run did not record it


def compare(arguments: Arguments) -> None:
    runs = arguments.inputs
    require(len(runs) > 1, "give two or more RUN folders; each is compared with the first")
    baseline, rows = _read_run(runs[0]), []
    for run in runs[1:]:
        targets = _read_run(run)
        pairs = {name: (baseline[name], own) for name, own in targets.items() if name in baseline}
        if not pairs:  # a run of one target does not name it, so it goes with the target that has its labels
            alike = ((a or b, x, y) for a, x in baseline.items() for b, y in targets.items() if not (a and b))
            pairs = {name: (x, y) for name, x, y in alike if _have_equal_labels(x, y)}
        require(pairs, f"{run}: has none of the targets or labels of {runs[0]}; compare runs on the same DATA")
        rows += [(run, name, *_compared(runs[0], run, *pair)) for name, pair in pairs.items()]
    write_rows(sys.stdout, COLUMNS, rows)


def _read_run(run: Path) -> dict[str, dict[str, _Image]]:
    """The scored images by target and path."""
    require(not (run / SWEEP_FILE).exists(), f"{run}: is a sweep; name the folders of its jobs")
    file = run / PREDICTIONS_FILE if run.is_dir() else run
    with reading(file, "is no table of predictions; name a RUN folder"), parsing():
        with file.open(encoding="utf-8-sig", newline="") as stream:
            rows = list(csv.DictReader(stream))
        suffixes = [name.removeprefix("predicted") for row in rows[:1] for name in row if name.startswith("predicted")]
        targets = {
            suffix[1:]: {
                row["path"]: _Image(_words(label), label != row[f"predicted{suffix}"], row.get("group", ""))
                for row in rows
                if (label := row[f"label{suffix}"])
            }
            for suffix in suffixes
        }
        require(any(targets.values()), "scores no image; compare runs of crossval, evaluate, or train with --test")
    return {name: images for name, images in targets.items() if images}


def _words(label: str) -> list[str]:
    """What a label has in common with itself as a sorted set.

    >>> _words("Leg | arm"), _words("A+"), _words("-1")
    (['arm', 'leg'], ['a+'], ['-1'])
    """
    return sorted(re.split(r"\s*[|;,/]\s*|(?<=\w)\s*[+& ]\s*(?=\w)", label_key(label)))


def _have_equal_labels(first: dict[str, _Image], second: dict[str, _Image]) -> bool:
    return all(image.label == second[path].label for path, image in first.items() if path in second)


def _compared(baseline: Path, run: Path, first: dict[str, _Image], second: dict[str, _Image]) -> tuple:
    paths, most = [path for path in first if path in second], max(len(first), len(second))
    counts = f"{run}: shares {len(paths):,} of {most:,} scored images with {baseline}"
    require(len(paths) >= LEAST_SHARED * most, f"{counts}; compare runs on the same DATA")
    require(
        _have_equal_labels(first, second), f"{run}: has other labels than {baseline}; compare runs on the same DATA"
    )
    if len(paths) < most:
        print(f"{counts}, and only those are compared.", file=sys.stderr)
    if not any(images[path].group for images in (first, second) for path in paths):
        print(f"Neither {baseline} nor {run} records patients, so each image counts as one.", file=sys.stderr)
    rows = torch.arange(len(paths))
    linked = [first_equal(np.array([images[path].group or path for path in paths])) for images in (first, second)]
    groups = components(len(paths), torch.stack([rows.repeat(2), torch.cat(linked)])).numpy()
    before, after = (np.array([images[path].is_wrong for path in paths]) for images in (first, second))
    *interval, p_value = paired_difference(before, after, groups)
    rates = (after.mean(), before.mean(), after.mean() - before.mean(), *interval)
    return len(paths), *(round(float(rate), 6) for rate in rates), float(f"{p_value:.3g}")
