"""The command `compare`: each run against the first, image by image."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ccm_gpu.data.datasets.labels import label_key
from ccm_gpu.data.datasets.tables import cell_text, read_table
from ccm_gpu.data.faults import reading
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.learning.metrics import paired_difference
from ccm_gpu.learning.splits import linked_groups
from ccm_gpu.workflows.job import Arguments
from ccm_gpu.workflows.run.folder import PREDICTIONS_FILE, SWEEP_FILE

LEAST_SHARED = 0.95  # of each run's images; a few may be missing where one run skipped a file
COLUMNS = ("run", "target", "n_images", "error_rate", "baseline_error_rate", "difference", "low", "high", "p_value")
_PREDICTED = re.compile(r"predicted(?::(.+))?", re.IGNORECASE)  # with the name of one of several targets


class _Image(NamedTuple):
    label: str
    is_wrong: bool
    group: str | None  # None if the run did not record it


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
    with reading(file, "is no table of predictions; name a RUN folder"):
        table = read_table(file, _is_header, "the columns 'path' and 'predicted'", "name a RUN folder")
        rows = [cells for _, cells in table.rows]

        def column(name: str) -> list[str]:
            index = table.find(name)
            return [""] * len(rows) if index is None else [cell_text(cells[index]) for cells in rows]

        paths, groups, targets = column("path"), column("group"), {}
        for title in filter(None, map(_PREDICTED.fullmatch, map(cell_text, table.header))):
            name = title[1] or ""
            own = (column(f"{field}:{name}" if name else field) for field in ("label", "predicted", "confidence"))
            targets[name] = {
                path: _Image(label, label_key(label) != label_key(predicted), group or None)
                for path, group, label, predicted, confidence in zip(paths, groups, *own, strict=True)
                if label and (predicted or confidence)  # An audit withholds some predictions, and scores none of those.
            }
        require(any(targets.values()), "scores no image; compare runs of crossval, evaluate, or train with --test")
    return {name: images for name, images in targets.items() if images}


def _is_header(columns: list[str]) -> bool:
    return "path" in columns and any(map(_PREDICTED.fullmatch, columns))


def _words(label: str) -> list[str]:
    """What a label has in common with itself as a sorted set.

    >>> _words("Leg | arm"), _words("A+"), _words("-1")
    (['arm', 'leg'], ['a+'], ['-1'])
    """
    return sorted(re.split(r"\s*[|;,/]\s*|(?<=\w)\s*[+& ]\s*(?=\w)", label_key(label)))


def _have_equal_labels(first: dict[str, _Image], second: dict[str, _Image]) -> bool:
    pairs = {(image.label, second[path].label) for path, image in first.items() if path in second}
    return all(_words(one) == _words(other) for one, other in pairs)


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
    groups = torch.arange(len(paths))
    for images in (first, second):
        groups = linked_groups(groups, [images[path].group for path in paths])
    before, after = (np.array([images[path].is_wrong for path in paths]) for images in (first, second))
    *interval, p_value = paired_difference(before, after, groups.numpy())
    rates = (after.mean(), before.mean(), after.mean() - before.mean(), *interval)
    return len(paths), *(round(float(rate), 6) for rate in rates), float(f"{p_value:.3g}")
