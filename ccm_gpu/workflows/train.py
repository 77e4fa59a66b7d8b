"""The commands `train` and `evaluate`."""

from typing import Any

import torch
from torch import Tensor

from ccm_gpu.data.dataset import Dataset
from ccm_gpu.data.labels import label_key
from ccm_gpu.model import training
from ccm_gpu.model.predictor import Model
from ccm_gpu.model.splits import linked_groups
from ccm_gpu.model.storage import MODEL_FILE, save_model
from ccm_gpu.progress import timed
from ccm_gpu.workflows.inputs import describe_data, label_numbers, labelled_classes, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.results import Outcome, data_notes, write_results
from ccm_gpu.workflows.run_folder import check_run_folder, writing_run
from ccm_gpu.workflows.scoring import model_outcome, open_model, score_files


def train(job: Job) -> dict[str, Any]:
    arguments = job.arguments
    run = check_run_folder(arguments)
    data, *tests = open_data(job, (arguments.data, "train"), *([(arguments.test, "test")] if arguments.test else []))
    labelled_classes(data, arguments.data)
    # Without test images, predictions.csv holds suggestions for the images that have no label.
    test = tests[0] if tests else data.subset([row for row, label in enumerate(data.labels) if label is None])
    described = None
    if test.images:  # read first, so that a damaged file costs no finished model
        test, described = describe_data(job, job.method.reader(job.device), test)
    model, data, fingerprints = _fit(job, data.subset([row for row, x in enumerate(data.labels) if x is not None]))

    scores = torch.cat(
        [torch.empty(0, len(model.classes)), *map(model.scores, described.chunks() if described else ())]
    )
    outcome = model_outcome(job, model, test, scores)
    if arguments.command == "demo":
        outcome.scored_on = "synthetic test images"
    outcome.notes = list(dict.fromkeys([*data_notes(data), *outcome.notes]))
    if tests and described:
        _note_overlap(outcome, data, torch.isin(described.fingerprints, fingerprints))
    else:
        outcome.extra_metrics["n_images"] = len(data.images)
    outcome.extra_metrics["n_training_images"] = len(data.images)
    with writing_run(run) as folder:
        with timed("save"):
            save_model(model, folder / MODEL_FILE)
        return write_results(job, folder, outcome)


def _fit(job: Job, data: Dataset) -> tuple[Model, Dataset, Tensor]:
    """A function of its own, so that the descriptors and the Gram matrix are freed before testing."""
    data, described = describe_data(job, job.method.reader(job.device), data)
    classes = labelled_classes(data, job.arguments.data)
    groups = linked_groups(described.fingerprints, data.patients)
    fit = training.train(job.method, described, label_numbers(data, classes), groups, job.cache)
    return fit.model(classes), data, described.fingerprints


def _note_overlap(outcome: Outcome, data: Dataset, is_twin: Tensor) -> None:
    shared = set(map(label_key, data.patients or [])) & set(map(label_key, outcome.data.patients or []))
    outcome.extra_metrics["overlap"] = {"patients": len(shared), "identical_images": int(is_twin.sum())}
    if shared or is_twin.any():
        outcome.notes.append(
            f"Training and test data overlap, so the error is optimistic. Patients in both: {len(shared)}. "
            f"Test images identical to a training image: {int(is_twin.sum())}."
        )


def evaluate(job: Job) -> dict[str, Any]:
    run = check_run_folder(job.arguments)
    model = open_model(job)
    outcome = model_outcome(job, model, *score_files(job, model, *open_data(job, (job.arguments.data, "test"))))
    with writing_run(run) as folder:
        return write_results(job, folder, outcome)
