"""Loading DATA, checking its files, and describing its images."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.data.dataset import Dataset, load_dataset
from ccm_gpu.data.images import ImageSource, check_image
from ccm_gpu.errors import UserError, require
from ccm_gpu.features.describe import STREAMED_AT_ONCE, Described, Reader
from ccm_gpu.features.rows import Arrays, collect, digest
from ccm_gpu.model.training import check_class_count
from ccm_gpu.parallel import spans
from ccm_gpu.progress import timed
from ccm_gpu.workflows.cluster import map_shards
from ccm_gpu.workflows.job import Arguments, Job

REMEMBERED_FILES = 200_000


def list_data(arguments: Arguments, path: Path | None, split: str | None = None) -> Dataset:
    assert path is not None
    return load_dataset(path, arguments.label, arguments.path_column, arguments.patient, split)


def open_data(job: Job, *paths_and_splits: tuple[Path | None, str | None]) -> list[Dataset]:
    """List each DATA and check every file's header, so that all bad files are named before any work is done."""
    with timed("check"):
        datasets = [list_data(job.arguments, path, split) for path, split in paths_and_splits]
        problems = [*map(_header_problems, datasets)]
    messages = [[*data.unreadable, *found.values()] for data, found in zip(datasets, problems, strict=True)]
    _refuse_unless_skipping(job, [message for own in messages for message in own])
    return [_without(data, found, own) for data, found, own in zip(datasets, problems, messages, strict=True)]


def _version(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does, so that the jobs of a sweep can remember what they found out about it."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=REMEMBERED_FILES)
def _header_problem(path: Path, version: object) -> str | None:
    try:
        check_image(path)
    except UserError as error:
        return str(error)
    return None


def _header_problems(data: Dataset) -> dict[int, str]:
    files = ((row, image) for row, image in enumerate(data.images) if isinstance(image, Path))
    return {row: problem for row, path in files if (problem := _header_problem(path, _version(path)))}


def _refuse_unless_skipping(job: Job, messages: Sequence[str]) -> None:
    if messages and not job.settings.data.skip_unreadable:
        raise UserError(
            "\n".join(messages)
            + f"; or leave {'it' if len(messages) == 1 else 'them all'} out with data.skip_unreadable=true"
        )


def _without(data: Dataset, problems: dict[int, str], messages: Sequence[str]) -> Dataset:
    rows = [row for row in range(len(data.images)) if row not in problems]
    require(rows, f"no image could be read; the first: {''.join(messages[:1])}")
    return replace(data.subset(rows), unreadable=list(messages))


def drop_unreadable(job: Job, data: Dataset, problems: dict[int, str]) -> tuple[Dataset, Tensor]:
    """Deal with the files that failed only when decoded. Returns the rest, and their rows."""
    _refuse_unless_skipping(job, list(problems.values()))
    kept = torch.tensor([row for row in range(len(data.images)) if row not in problems])
    return _without(data, problems, [*data.unreadable, *problems.values()]), kept


def describe_data(job: Job, reader: Reader, data: Dataset) -> tuple[Dataset, Described]:
    """The images that could be read, and their description."""
    content = content_digest(data.images) if job.cache.enabled else ""

    def compute() -> Arrays:
        problems: dict[int, str] = {}
        batches = (
            _sharded(job, reader, data.images, problems)
            if job.settings.shards
            else reader.batches(data.images, problems)
        )
        arrays = collect(batches, len(data.images), "Reading images")
        return arrays | {"problems": torch.tensor(list(json.dumps(list(problems.items())).encode()), dtype=torch.uint8)}

    with timed("describe"):
        arrays = job.cache.get(digest("describe", content, reader), compute)
    described = reader.described(arrays, dict(json.loads(bytes(arrays["problems"].tolist()))), content)
    data, kept = drop_unreadable(job, data, described.problems)
    return data, described.subset(kept) if described.problems else described


def _sharded(job: Job, reader: Reader, images: Sequence[ImageSource], problems: dict[int, str]) -> Iterator[Arrays]:
    chunks = spans(len(images), min(STREAMED_AT_ONCE, -(-len(images) // job.settings.shards)))
    results = map_shards(job.settings, partial(_describe_on, reader), (images[rows] for rows in chunks))
    for rows, (arrays, found) in zip(chunks, results, strict=True):
        problems.update({rows.start + row: message for row, message in found.items()})
        yield arrays


def _describe_on(reader: Reader, device: torch.device, images: Sequence[ImageSource]) -> tuple[Arrays, dict[int, str]]:
    problems: dict[int, str] = {}
    batches = replace(reader, device=device).batches(images, problems)
    return {name: values.cpu() for name, values in collect(batches, len(images), "Reading images").items()}, problems


@lru_cache(maxsize=REMEMBERED_FILES)
def _file_digest(path: Path, version: object) -> str | None:
    return None if _header_problem(path, version) else xxhash.xxh3_128_hexdigest(path.read_bytes())


def content_digest(images: Sequence[Path | np.ndarray]) -> str:
    with timed("cache"):
        return digest(*(_file_digest(x, _version(x)) if isinstance(x, Path) else torch.tensor(x) for x in images))


def labelled_classes(data: Dataset, path: Path | None) -> list[str]:
    classes = sorted({label for label in data.labels if label is not None})
    require(
        len(classes) > 1, f"{path}: has only one class ({', '.join(classes) or 'none'}); training needs at least two"
    )
    check_class_count(len(classes), path)
    return classes


def label_numbers(data: Dataset, classes: Sequence[str]) -> Tensor:
    """Each image's index in `classes`, or -1 where its label is not known."""
    numbers = {label: number for number, label in enumerate(classes)}
    return torch.tensor([-1 if label is None else numbers[label] for label in data.labels])
