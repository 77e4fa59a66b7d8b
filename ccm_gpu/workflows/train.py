"""The commands `train` and `evaluate`."""

from dataclasses import replace
from typing import Any

import torch

from ccm_gpu.classifier import training
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import MODEL_FILE, save_model
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Rows
from ccm_gpu.workflows.grouping import Grouping, group_images, overlap
from ccm_gpu.workflows.inputs import data_notes, describe_data, label_numbers, labelled_classes, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.results import check_irma_table, write_results
from ccm_gpu.workflows.scoring import model_outcome, open_model, score_files


def train(job: Job) -> dict[str, Any]:
    arguments = job.arguments
    run = claim_run_folder(arguments)
    data, *tests = open_data(job, (arguments.data, "train"), (arguments.test, "test"))
    check_irma_table(job, labelled_classes(data, arguments.data))
    # Without test images, predictions.csv holds suggestions for the images that have no label.
    unlabelled = [row for row, label in enumerate(data.labels) if label is None]
    test, described = tests[0] if tests else replace(data.subset(unlabelled), left_out=[]), None
    if test.images:  # read first, so that a damaged file costs no finished model
        test, described = describe_data(job, job.method.reader(job.device), test)
    model, data, identity, grouping = _fit(
        job, data.subset([row for row, x in enumerate(data.labels) if x is not None])
    )

    chunks = described.chunks() if described else ()
    scores = torch.cat([torch.empty(0, len(model.classes)), *map(model.scores, chunks)])
    if tests and described:
        outcome = model_outcome(job, model, test, scores, group_images(test, described.identity))
        outcome.extra_metrics["training_grouping"] = grouping.figures
        outcome.extra_metrics["overlap"], notes = overlap(data, test, (identity, described.identity))
        own_notes = [f"Test set: {note}" for note in outcome.grouping.notes]
        outcome.grouping = outcome.grouping._replace(notes=[*grouping.notes, *own_notes, *notes])
    else:
        outcome = model_outcome(job, model, test, scores, grouping)
        outcome.extra_metrics["n_images"] = len(data.images)
    if arguments.command == "demo":
        outcome.scored_on = "synthetic test images"
    outcome.notes = list(dict.fromkeys([*data_notes(data), *outcome.notes]))
    outcome.extra_metrics["n_training_images"] = len(data.images)
    with run.writing() as folder:
        with timed("save"):
            save_model(model, folder / MODEL_FILE)
        return write_results(job, folder, outcome)


def _fit(job: Job, data: Dataset) -> tuple[Model, Dataset, Rows, Grouping]:
    """A function of its own, so that the descriptors and the Gram matrix are freed before testing."""
    data, described = describe_data(job, job.method.reader(job.device), data)
    classes = labelled_classes(data, job.arguments.data)
    grouping = group_images(data, described.identity, job.method.inner_folds if job.method.tune else None)
    model = training.train(job.method, described, classes, label_numbers(data, classes), grouping.groups, job.cache)
    return replace(model.compacted(), synonyms=data.synonyms), data, described.identity, grouping


def evaluate(job: Job) -> dict[str, Any]:
    run = claim_run_folder(job.arguments)
    model = open_model(job)
    check_irma_table(job, model.classes)
    data, scores, identity = score_files(job, model, *open_data(job, (job.arguments.data, "test")))
    outcome = model_outcome(job, model, data, scores, group_images(data, identity))
    outcome.notes.append("A model holds no patient ids, so whether it was trained on these patients is unknown.")
    with run.writing() as folder:
        return write_results(job, folder, outcome)
