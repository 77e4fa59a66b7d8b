"""Streaming images through a trained model, in constant memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import flatten, load_model, restore
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.labels import label_key
from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Problems
from ccm_gpu.runtime.progress import progress_bar, timed
from ccm_gpu.runtime.rows import Arrays, Rows
from ccm_gpu.workflows.cluster import map_shards
from ccm_gpu.workflows.grouping import Grouping
from ccm_gpu.workflows.inputs import data_notes, drop_unreadable
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.predictions import decide, require_confidence
from ccm_gpu.workflows.run.results import MOST_NAMED, Outcome, chosen_settings


class Scored(NamedTuple):
    images: Sequence[ImageSource]
    scores: Tensor
    problems: Problems
    identity: Arrays


def open_model(job: Job) -> Model:
    assert job.arguments.model is not None
    with timed("load"):
        model = load_model(job.arguments.model, job.device, job.arguments.backbone)
    require_confidence(model.calibration, job.settings.review.target_error)
    return replace(model, classes=[*map(str, model.classes)])  # the Python API also takes numbers as labels


def score_stream(
    job: Job, model: Model, images: Iterable[ImageSource], total: int | None = None, sketches: bool = False
) -> Iterator[Scored]:
    shards = job.settings.shards
    size = min(STREAMED_AT_ONCE, -(-total // shards)) if shards and total else STREAMED_AT_ONCE
    remaining = iter(images)
    chunks = iter(lambda: list(islice(remaining, size)), [])
    if shards:
        results = map_shards(job.settings, partial(_score_on, *flatten(model), sketches), chunks)
    else:
        results = map(partial(_score, model, sketches), chunks)
    with progress_bar("Labelling", total) as advance:
        for result in results:
            yield result
            advance(len(result.images))


def _score(model: Model, sketches: bool, images: Sequence[ImageSource]) -> Scored:
    described = replace(model.reader, sketches=sketches)(images)
    return Scored(images, model.scores(described), described.problems, described.identity.arrays)


def _score_on(
    header: str, tensors: Arrays, sketches: bool, device: torch.device, images: Sequence[ImageSource]
) -> Scored:
    return _score(restore(header, tensors, device), sketches, images)


def score_files(job: Job, model: Model, data: Dataset) -> tuple[Dataset, Tensor, Rows]:
    """The images that could be read, their scores, and their identity."""
    chunks, problems, start = list(score_stream(job, model, data.images, len(data.images), sketches=True)), {}, 0
    for chunk in chunks:
        problems.update({start + row: error for row, error in chunk.problems.items()})
        start += len(chunk.images)
    data, kept = drop_unreadable(job, data, problems)
    identity = {name: torch.cat([chunk.identity[name] for chunk in chunks]) for name in chunks[0].identity}
    return data, torch.cat([chunk.scores for chunk in chunks])[kept], Rows(identity, job.device).subset(kept)


def _as_classes(model: Model, data: Dataset) -> list[str | None]:
    """A label is one of the model's if it has the same DICOM code, or differs only by case or padding."""
    classes = {label_key(text): label for text, label in (*model.synonyms.items(), *((x, x) for x in model.classes))}
    renamed = {label: classes[label_key(text)] for text, label in data.synonyms.items() if label_key(text) in classes}
    known = set(model.classes)
    return [x if x is None or x in known else renamed.get(x) or classes.get(label_key(x), x) for x in data.labels]


def model_outcome(job: Job, model: Model, data: Dataset, scores: Tensor, grouping: Grouping) -> Outcome:
    predictions = decide(model.classes, scores, model.calibration, job.settings.review.target_error)
    known, labels = set(model.classes), _as_classes(model, data)
    data = replace(data, labels=labels)
    outcome = Outcome(
        model.method.to_config(),
        model.classes,
        model.solver,
        "test images",
        data,
        predictions,
        grouping,
        data_notes(data),
    )
    outcome.extra_metrics["chosen"] = [chosen_settings([head.term for head in model.scorer.heads], model.cost)]
    if unseen := sorted({label for label in labels if label is not None} - known):
        outcome.extra_metrics["unseen_labels"] = unseen
        named = ", ".join(unseen[:MOST_NAMED]) + (", ..." if len(unseen) > MOST_NAMED else "")
        outcome.notes.append(f"Test labels unseen in training, whose images count as errors: {named}")
    return outcome
