"""Reading and describing the images of a data set: here or on Ray's workers, and through the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described, Problems, Reader
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, collect, digest
from ccm_gpu.runtime.threads import spans
from ccm_gpu.workflows.digests import content_digest
from ccm_gpu.workflows.inputs import drop_unreadable
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import check_irma_table
from ccm_gpu.workflows.shards import map_shards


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


def describe_for_training(job: Job, data: Dataset) -> tuple[Dataset, Described, list[Labels]]:
    """`describe_data` for the job's method, and each target's labels. Labels that are of no use cost no reading."""
    targets = _labels_to_learn(job, data)
    check_irma_table(job, [labels.classes for labels in targets])
    readable, described = describe_data(job, job.method.reader(job.device, len(data.images)), data)
    is_whole = len(readable.images) == len(data.images)
    return readable, described, targets if is_whole else _labels_to_learn(job, readable)


def _labels_to_learn(job: Job, data: Dataset) -> list[Labels]:
    targets = [Labels.of(name, column.sets, bool(column.separator)) for name, column in data.targets.items()]
    for labels in targets:
        labels.require_variety(job.arguments.data)
    return targets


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
