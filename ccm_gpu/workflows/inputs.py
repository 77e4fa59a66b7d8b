"""Listing DATA, checking its files, and leaving out those that cannot be read."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ccm_gpu.curation.archive import ARCHIVE_FILE
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset
from ccm_gpu.data.datasets.listing import LeftOut, Need, Selection
from ccm_gpu.data.images.reader import check_image
from ccm_gpu.errors import MOST_SHOWN, BlankImage, NoPicture, UserError, require, summarised
from ccm_gpu.features.extractor import Problems
from ccm_gpu.review.dataset import NO_LABELS_YET, reviewed_dataset
from ccm_gpu.runtime.atomic import version_of
from ccm_gpu.runtime.progress import timed
from ccm_gpu.workflows.job import Arguments, Job

REMEMBERED_FILES = 200_000
WHY_UNUSED = {
    "labels": "a MedMNIST file has one set of labels",
    "label_separator": "no label holds it",
    "path_column": "only a table has columns",
    "images": "no table lists a file below it",
    "patient": "no table has that column, and no DICOM file that tag (for ids in paths, use --patient-pattern)",
    "patient_pattern": "it matches no image's path",
}


def list_data(
    selection: Arguments, *paths_and_splits: tuple[Path | None, str | None], need: Need = Need.REQUIRED
) -> list[Dataset]:
    """List each DATA, and refuse an argument that applies to none of them."""
    require(not (selection.patient and selection.patient_pattern), "give --patient or --patient-pattern, not both")
    require(len(set(selection.labels)) == len(selection.labels), "--label names one target twice: drop one")
    datasets = [_listed(path, selection, split, need) for path, split in paths_and_splits if path]
    for name, why in WHY_UNUSED.items():
        value, flag = getattr(selection, name), "--label" if name == "labels" else f"--{name.replace('_', '-')}"
        is_used = any(name in data.used for data in datasets) or (name == "label_separator" and selection.model)
        is_used = is_used or (name in ("images", "path_column") and selection.unlabelled)
        given = value[0] if name == "labels" and value else value
        require(is_used or value in (None, ()), f"{flag} {given} cannot apply: {why}; correct or drop it")
    return datasets


def list_images(selection: Arguments, path: Path) -> Dataset:
    """List the images of any folder or table. Labels are not read: the one target, `label`, has none."""
    return _listed(path, Selection(path_column=selection.path_column, images=selection.images), None, Need.IGNORED)


def _listed(path: Path, selection: Selection, split: str | None, need: Need) -> Dataset:
    if not os.path.isfile(path / ARCHIVE_FILE):  # noqa: PTH113 (Path's raises on an overlong name)
        return load_dataset(path, selection, split, need)
    data = reviewed_dataset(path)
    if need is Need.IGNORED:
        return replace(data, targets={"label": Column([None] * len(data.images))})
    require(any(data.labels), NO_LABELS_YET.format(path))
    known = f"--label must name some of the targets of the audit in {path}: {', '.join(data.targets)}"
    require(set(selection.labels) <= data.targets.keys(), known)
    targets = {name: data.targets[name] for name in selection.labels} or data.targets
    has_sets = any(column.separator for column in targets.values())
    return replace(data, targets=targets, used=data.used | {"labels", *["label_separator"] * has_sets})


def open_data(job: Job, *paths_and_splits: tuple[Path | None, str | None]) -> list[Dataset]:
    """List each DATA and check every file's header, so that bad files are found before any work is done."""
    with timed("check"):
        datasets = list_data(job.arguments, *paths_and_splits)
    datasets = [checked(job, path, data) for (path, _), data in zip(paths_and_splits, datasets, strict=False)]
    refuse_unless_skipping(job, [one.error for data in datasets for one in data.left_out])
    return datasets


def open_images(job: Job, path: Path) -> Dataset:
    """`open_data` for images whose labels are not read."""
    with timed("check"):
        data = checked(job, path, list_images(job.arguments, path))
    refuse_unless_skipping(job, [one.error for one in data.left_out])
    return data


def checked(job: Job, path: Path | None, data: Dataset) -> Dataset:
    """With the files whose headers show a fault moved to `left_out`."""
    with timed("check"):
        problems = _header_problems(data, remember=job.cache.enabled)
    _refuse_if_lost(job, path, data, problems)
    return _without(data, problems)


@lru_cache(maxsize=REMEMBERED_FILES)
def check_once(path: Path, version: object) -> None:
    """The jobs of a sweep remember that a file was sound. A failure is raised, and so never remembered."""
    check_image(path)


def _header_problems(data: Dataset, remember: bool) -> Problems:
    problems = {}
    for row, image in enumerate(data.images):
        try:
            if isinstance(image, Path) and remember:
                check_once(image, version_of(image))
            elif isinstance(image, Path):
                check_image(image)
        except UserError as error:
            problems[row] = error.detached()
    return problems


def _refuse_if_lost(job: Job, path: Path | None, data: Dataset, problems: Problems) -> None:
    """When most files are missing, the likely cause is where they were looked for, and skipping is no remedy."""
    missing = [image for row in problems if isinstance(image := data.images[row], Path) and not os.path.lexists(image)]
    tolerated = len(data.images) - 1 if job.settings.data.skip_unreadable else len(data.images) // 2
    require(
        len(missing) <= tolerated,
        f"{path}: {len(missing):,} of the {len(data.images):,} files that it lists were not found, such as "
        f"{', '.join(map(str, missing[:MOST_SHOWN]))}; "
        "name their folder with --images, or their column with --path-column",
    )


def refuse_unless_skipping(job: Job, errors: Sequence[UserError]) -> None:
    unreadable = [error for error in errors if not isinstance(error, NoPicture)]
    if unreadable and not job.settings.data.skip_unreadable:
        them = "it" if len(unreadable) == 1 else f"all {len(unreadable):,}"
        raise UserError(f"{summarised(unreadable)}; or leave {them} out with data.skip_unreadable=true")


def _without(data: Dataset, problems: Problems, may_be_empty: bool = False) -> Dataset:
    rows = [row for row in range(len(data.images)) if row not in problems]
    require(rows or not problems or may_be_empty, f"no image could be read:\n{summarised(problems.values())}")
    left_out = [LeftOut(data.images[row], data.names[row], error) for row, error in problems.items()]
    return replace(data.subset(rows), left_out=[*data.left_out, *left_out])


def drop_unreadable(job: Job, data: Dataset, problems: Problems) -> tuple[Dataset, Tensor]:
    """Deal with the files that failed only when decoded. Returns the rest, and their rows."""
    refuse_unless_skipping(job, list(problems.values()))
    kept = torch.tensor([row for row in range(len(data.images)) if row not in problems], dtype=torch.long)
    return _without(data, problems, may_be_empty=not any(data.labels)), kept


def data_notes(data: Dataset) -> list[str]:
    notes = [*data.notes]
    for kind, what in (
        (NoPicture, "Reports and other objects without pixels, passed over"),
        (BlankImage, "Blank images left out"),
        (UserError, "Unreadable files left out"),
    ):
        if errors := [one.error for one in data.left_out if type(one.error) is kind]:
            notes += [f"{what}: {len(errors):,}.", *(summarised(errors).splitlines() if kind is not NoPicture else [])]
    return notes
