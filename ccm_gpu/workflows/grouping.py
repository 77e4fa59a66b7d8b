"""Which images stay together, and what a run says about that: its grouping, and the overlap of training and test."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.patients import Ids, header_patients
from ccm_gpu.errors import require
from ccm_gpu.features.copies import find_originals
from ccm_gpu.learning.labels import Labels, strata
from ccm_gpu.learning.splits import linked_groups, stratified_folds
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Rows, digest
from ccm_gpu.workflows.job import Job

_PATIENT_IN_PATH = re.compile(r"(patient|subject|sub|pat)[-_ ]?(?=\d)", re.IGNORECASE)


class Grouping(NamedTuple):
    groups: Tensor  # of each image
    figures: dict[str, Any]
    notes: list[str]
    originals: Tensor  # for each image, the first that it is a copy of, which may be itself


def group_images(data: Dataset, identity: Rows, cache: Cache, n_folds: int | None = None) -> Grouping:
    """Link the images by patient and as copies. `n_folds` is given if the groups will be split."""
    with timed("copies"):
        key = digest("copies", identity.tensor("fingerprints"))
        originals = cache.get(key, lambda: {"originals": find_originals(identity)})["originals"]
    groups, source = linked_groups(originals, data.patients.ids), data.patients.source
    sizes, n_copies = groups.bincount(), len(originals) - len(originals.unique())
    figures = {
        "by": source or None,
        "n_groups": len(groups.unique()),
        "n_copies": n_copies,
        "largest": int(sizes.max()),
    }
    counts = f"{len(groups):,} images form {figures['n_groups']:,} groups; copies of another image: {n_copies:,}."
    notes = [f"Grouped by {source}, and as copies: {counts}" if source else f"{_no_patients(data)} {counts}"]
    if source and (n_unknown := data.patients.ids.count(None)):
        notes.append(f"Images without a patient, each of which stands alone: {n_unknown:,}.")
    for group in (sizes > max(len(groups) / n_folds, 1)).nonzero()[:, 0].tolist() if n_folds else ():
        notes.append(
            f"The group of {data.names[group]} holds {sizes[group]:,} of the {len(groups):,} images, which is too "
            f"large for one of {n_folds} folds. It stays whole, so the error may be far too high; check its patient id."
        )
    return Grouping(groups, figures, notes, originals)


def _no_patients(data: Dataset) -> str:
    remedy = "Give a patient column or --patient-pattern."
    if match := _PATIENT_IN_PATH.search(data.names[0]):
        remedy = f"The paths seem to name them: add --patient-pattern '{match[0]}(\\d+)'."
    return f"Could not group by patient, as none is known; if one has several images, the error is too low. {remedy}"


def given_folds(job: Job, data: Dataset) -> dict[str, int]:
    """A number for each value of DATA's fold column, if that is to be used."""
    names = sorted(set(data.folds or [])) if job.settings.data.use_fold_column else []
    require(len(names) != 1, f"{job.arguments.data}: the fold column has one value; give two or more, or delete it")
    require(
        not (names and "data.folds" in job.given_keys),
        f"data.folds makes no sense beside the fold column of {job.arguments.data}: add data.use_fold_column=false",
    )
    return {name: number for number, name in enumerate(names)}


def split_into_folds(job: Job, data: Dataset, targets: list[Labels], grouping: Grouping) -> tuple[Tensor, list[str]]:
    """Each image's fold, and its name. A fold column that parts a group adds a note to `grouping`."""
    groups, numbers = grouping.groups, given_folds(job, data)
    if not (numbers and data.folds):
        kinds = strata(targets) if targets else torch.zeros_like(groups)
        folds = stratified_folds(kinds, groups, job.settings.data.folds, job.method.seed)
        return folds, [*map(str, folds.tolist())]
    folds = torch.tensor([numbers[fold] for fold in data.folds])
    if n_parted := len(groups[folds != folds[groups]].unique()):
        grouping.notes.append(
            f"Groups that the fold column parts: {n_parted:,}. No part is trained on while another is scored."
        )
    return folds, data.folds


def count_copies(images: Rows, others: Rows) -> int:
    """How many of the images are copies of one of the others."""
    with timed("copies"):
        originals = find_originals(images.joined(others), n_asked=len(images))
    return int(torch.isin(originals[: len(images)], originals[len(images) :]).sum())


def overlap(training: Dataset, trained_on: Rows, test: Dataset, tested: Rows) -> tuple[dict[str, Any], list[str]]:
    """The patients in both sets, or None if that cannot be known, and the test images that training has seen."""
    n_seen = count_copies(tested, trained_on)
    n_identical = int(torch.isin(tested.tensor("fingerprints"), trained_on.tensor("fingerprints")).sum())
    n_patients = _shared_patients(training, test)
    notes = []
    if n_patients or n_seen:
        notes.append(
            "Training and test data overlap, so the error is optimistic. "
            f"Patients in both: {'unknown' if n_patients is None else f'{n_patients:,}'}. "
            f"Test images that are copies of a training image: {n_seen:,}."
        )
    elif n_patients is None:
        notes.append("Whether training and test data share patients is unknown, for lack of ids that both have.")
    return {"patients": n_patients, "identical_images": n_identical, "copies": n_seen}, notes


def _shared_patients(training: Dataset, test: Dataset) -> int | None:
    def count(first: Ids, second: Ids) -> int:
        return len(set(first) & set(second) - {None})

    n_shared, scheme = count(training.patients.ids, test.patients.ids), training.patients.scheme
    if n_shared or (scheme and scheme == test.patients.scheme):
        return n_shared
    if not all(isinstance(data.images[0], Path) for data in (training, test)):
        return None
    # A table's ids, such as an audit's made-up ones, may mean nothing to the other set, while the headers' do.
    first, second = (header_patients(data.images) for data in (training, test))
    return count(first, second) or (0 if all(first) and all(second) else None)
