"""Streaming images through a trained model, in constant memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.data.dataset import Dataset
from ccm_gpu.data.images import ImageSource
from ccm_gpu.data.labels import label_key
from ccm_gpu.model.predictor import STREAMED_AT_ONCE, Model
from ccm_gpu.model.storage import flatten, load_model, restore
from ccm_gpu.progress import progress_bar, timed
from ccm_gpu.workflows.cluster import map_shards
from ccm_gpu.workflows.inputs import drop_unreadable
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.predictions import Prediction, decide, require_confidence
from ccm_gpu.workflows.results import MOST_NAMED, Outcome, chosen_settings, data_notes


class Scored(NamedTuple):
    images: Sequence[ImageSource]
    scores: Tensor
    fingerprints: Tensor
    problems: dict[int, str]


def open_model(job: Job) -> Model:
    assert job.arguments.model is not None
    with timed("load"):
        model = load_model(job.arguments.model, job.device, job.arguments.backbone)
    require_confidence(model.calibration, job.settings.review.target_error)
    return replace(model, classes=[*map(str, model.classes)])  # the Python API also takes numbers as labels


def score_stream(job: Job, model: Model, images: Iterable[ImageSource], total: int | None = None) -> Iterator[Scored]:
    shards = job.settings.shards
    size = min(STREAMED_AT_ONCE, -(-total // shards)) if shards and total else STREAMED_AT_ONCE
    remaining = iter(images)
    chunks = iter(lambda: list(islice(remaining, size)), [])
    if shards:
        results = map_shards(job.settings, partial(_score_on, flatten(model)), chunks)
    else:
        results = map(partial(_score, model), chunks)
    with progress_bar("Labelling", total) as advance:
        for result in results:
            yield result
            advance(len(result.images))


def _score(model: Model, images: Sequence[ImageSource]) -> Scored:
    described = model.reader(images)
    return Scored(images, model.scores(described), described.fingerprints, described.problems)


def _score_on(flat_model: tuple, device: torch.device, images: Sequence[ImageSource]) -> Scored:
    return _score(restore(*flat_model, device), images)  # type: ignore[call-arg]


def score_labelled(job: Job, model: Model, data: Dataset) -> tuple[Outcome, Tensor]:
    """The outcome on labelled images, and their fingerprints."""
    predictions: list[Prediction] = []
    problems, fingerprints = {}, []
    for chunk in score_stream(job, model, data.images, len(data.images)):
        problems.update({len(predictions) + row: message for row, message in chunk.problems.items()})
        predictions += decide(model.classes, chunk.scores, model.calibration, job.settings.review.target_error)
        fingerprints.append(chunk.fingerprints)
    data, kept = drop_unreadable(job, data, problems)

    # A label that differs from one of the model's only by case or padding is that label.
    known, spellings = set(model.classes), {label_key(label): label for label in model.classes}
    labels = [x if x is None or x in known else spellings.get(label_key(x), x) for x in data.labels]
    outcome = model_outcome(model, replace(data, labels=labels), [predictions[row] for row in kept.tolist()])
    outcome.notes += data_notes(data)
    if unseen := sorted({label for label in labels if label is not None} - known):
        outcome.extra_metrics["unseen_labels"] = unseen
        named = ", ".join(unseen[:MOST_NAMED]) + (", ..." if len(unseen) > MOST_NAMED else "")
        outcome.notes.append(f"Test labels unseen in training, whose images count as errors: {named}")
    return outcome, torch.cat(fingerprints)[kept]


def model_outcome(model: Model, data: Dataset, predictions: list[Prediction]) -> Outcome:
    chosen = {"chosen": [chosen_settings([head.term for head in model.decision.heads], model.cost)]}
    return Outcome(model.method.to_config(), model.classes, model.solver, "test images", data, predictions, [], chosen)
