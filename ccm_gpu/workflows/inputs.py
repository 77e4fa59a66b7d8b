"""Loading DATA, checking its files, and describing its images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.curation.archive import ARCHIVE_FILE
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset
from ccm_gpu.data.datasets.listing import LeftOut, Need
from ccm_gpu.data.faults import reading
from ccm_gpu.data.images.reader import ImageSource, check_image
from ccm_gpu.errors import MOST_SHOWN, BlankImage, NoPicture, UserError, require, summarised
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described, Problems, Reader
from ccm_gpu.learning.labels import Labels
from ccm_gpu.review.dataset import reviewed_dataset
from ccm_gpu.runtime.atomic import version_of
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows, collect, digest
from ccm_gpu.runtime.threads import spans
from ccm_gpu.workflows.cluster import map_shards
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


def _listed(path: Path, selection: Arguments, split: str | None, need: Need) -> Dataset:
    if not os.path.isfile(path / ARCHIVE_FILE):  # noqa: PTH113 (Path's raises on an overlong name)
        return load_dataset(path, selection, split, need)
    data = reviewed_dataset(path)
    if need is Need.IGNORED:
        return replace(data, targets={"label": Column([None] * len(data.images))})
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
    """List and check the images of any folder or table. Labels are not read: the one target, `label`, has none."""
    with timed("check"):
        data = _listed(path, replace(job.arguments, labels=(), label_separator=None), None, Need.IGNORED)
    data = checked(job, path, data)
    refuse_unless_skipping(job, [one.error for one in data.left_out])
    return data


def checked(job: Job, path: Path | None, data: Dataset) -> Dataset:
    """With the files whose headers show a fault moved to `left_out`."""
    with timed("check"):
        problems = _header_problems(data, remember=job.cache.enabled)
    _refuse_if_lost(job, path, data, problems)
    return _without(data, problems)


@lru_cache(maxsize=REMEMBERED_FILES)
def _check_once(path: Path, version: object) -> None:
    """The jobs of a sweep remember that a file was sound. A failure is raised, and so never remembered."""
    check_image(path)


def _header_problems(data: Dataset, remember: bool) -> Problems:
    problems = {}
    for row, image in enumerate(data.images):
        try:
            if isinstance(image, Path) and remember:
                _check_once(image, version_of(image))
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


def describe_data(job: Job, reader: Reader, data: Dataset) -> tuple[Dataset, Described]:
    """The images that could be read, and their description."""
    content = content_digest(data.images) if job.cache.enabled else ""
    problems: Problems = {}

    def compute() -> Arrays:
        problems.clear()
        batches = partial(_sharded, job, reader) if job.settings.shards else reader.batches
        arrays = collect(batches(data.images, problems), len(data.images), "Reading images")
        return arrays | {"failed": torch.tensor(sorted(problems), dtype=torch.long)}

    with timed("describe"):
        arrays = job.cache.get(digest("describe", content, reader), compute)
        failed = arrays["failed"].tolist()
        if failed and not problems:  # An earlier job's failures may have passed, so those files are tried again.
            again = reader([data.images[row] for row in failed]).problems
            problems.update({failed[number]: error for number, error in again.items()})
            arrays = arrays if len(again) == len(failed) else compute()
    described = reader.described(data.images, arrays, problems, content)
    data, kept = drop_unreadable(job, data, described.problems)
    return data, described.subset(kept) if described.problems else described


def _sharded(job: Job, reader: Reader, images: Sequence[ImageSource], problems: Problems) -> Iterator[Arrays]:
    chunks = spans(len(images), min(STREAMED_AT_ONCE, -(-len(images) // job.settings.shards)))
    results = map_shards(job.settings, partial(_describe_on, reader), (images[rows] for rows in chunks))
    for rows, (arrays, found) in zip(chunks, results, strict=True):
        problems.update({rows.start + row: error for row, error in found.items()})
        yield arrays


def _describe_on(reader: Reader, device: torch.device, images: Sequence[ImageSource]) -> tuple[Arrays, Problems]:
    problems: Problems = {}
    batches = replace(reader, device=device).batches(images, problems)
    return {name: values.cpu() for name, values in collect(batches, len(images), "Reading images").items()}, problems


@lru_cache(maxsize=REMEMBERED_FILES)
def _file_digest(path: Path, version: object) -> str:
    _check_once(path, version)
    with reading(path, "cannot be read; check the disk"):
        return xxhash.xxh3_128_hexdigest(path.read_bytes())


def content_digest(images: Sequence[Path | np.ndarray]) -> str:
    def content(image: Path | np.ndarray) -> object:
        try:
            return _file_digest(image, version_of(image)) if isinstance(image, Path) else torch.tensor(image)
        except UserError:
            return None

    with timed("cache"):
        return digest(*map(content, images))


def data_digest(data: Dataset, identity: Rows, *earlier: str) -> str:
    """Equal for sets of the same pixels, labels, groups and folds in the same order, wherever the files lie."""
    firsts = {patient: row for row, patient in reversed(list(enumerate(data.patients.ids))) if patient}
    patients = [firsts.get(patient or "") for patient in data.patients.ids]  # an id itself could be guessed from it
    labels = [column.cells for column in data.targets.values()]
    return digest(*earlier, identity.only("fingerprints").take()["fingerprints"], labels, patients, data.folds)


def labels_to_learn(job: Job, data: Dataset) -> list[Labels]:
    targets = [Labels.of(name, column.sets, bool(column.separator)) for name, column in data.targets.items()]
    for labels in targets:
        labels.require_variety(job.arguments.data)
    return targets
