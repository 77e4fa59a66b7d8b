"""The command `train`."""

from dataclasses import replace
from pathlib import Path

import torch

from ccm_gpu.classifier import training
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import MODEL_FILE, save_model
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.errors import require, summarised
from ccm_gpu.features.extractor import Described
from ccm_gpu.learning.adaptation import MOST_UNLABELLED
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Rows, sample_rows
from ccm_gpu.workflows.evaluate import results_on
from ccm_gpu.workflows.grouping import Grouping, count_copies, group_images, overlap
from ccm_gpu.workflows.inputs import data_digest, data_notes, describe_data, labels_to_learn, open_data, open_images
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures, check_irma_table
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome
from ccm_gpu.workflows.run.predictions import looks, pose_notes
from ccm_gpu.workflows.run.results import write_results

ADAPTED_TO_TEST = (
    "The model adapted to the pixels of {:,} of the {:,} test images, though not to their labels. The error is that of "
    "labelling these very images; on further ones from the same place, it may be higher."
)


def train(job: Job, scored_on: str = "test images") -> Figures:
    arguments = job.arguments
    run = claim_run_folder(arguments)
    data, *tests = open_data(job, (arguments.data, "train"), (arguments.test, "test"))
    check_irma_table(job, [labels.classes for labels in labels_to_learn(job, data)])
    # Without test images, predictions.csv holds suggestions for the images that have no label.
    unlabelled = [row for row, label in enumerate(data.labels) if label is None]
    test, described = tests[0] if tests else replace(data.subset(unlabelled), left_out=[]), None
    if test.images:  # read first, so that a damaged file costs no finished model
        test, described = describe_data(job, job.method.reader(job.device), test)
    others, adapted_to = _unlabelled(job, arguments.unlabelled) if arguments.unlabelled else (None, None)
    model, data, identity, grouping = _fit(
        job, data.subset([row for row, x in enumerate(data.labels) if x]), adapted_to
    )

    assessment = model.joined(map(model.assess, described.chunks() if described else ()))
    results = results_on(job, model, test, assessment)
    digest, figures = data_digest(data, identity), Figures(n_training_images=len(data.images))
    if tests and described:
        figures["overlap"], notes = overlap(data, test, (identity, described.identity))
        own, digest = group_images(test, described.identity, job.cache), data_digest(test, described.identity, digest)
        if grouping:
            figures["training_grouping"], notes = grouping.figures, [*grouping.notes, *notes]
        grouping = own._replace(notes=[*notes, *(f"Test set: {note}" for note in own.notes)])
    else:
        figures["n_images"] = len(data.images)
    notes = list(dict.fromkeys([*data_notes(data), *data_notes(test), *pose_notes(model)]))
    if others and adapted_to:
        n_seen = count_copies(described.identity, adapted_to.identity) if tests and described else 0
        figures["unlabelled"] = {"n_images": len(adapted_to), "n_test_images": n_seen}
        notes += [f"Unlabelled set: {note}" for note in data_notes(others)]
        notes += [ADAPTED_TO_TEST.format(n_seen, len(test.images))] * bool(n_seen)
    grouping = grouping or group_images(data, identity, job.cache)
    outcome = Outcome(
        model.method,
        model.solver,
        scored_on,
        test,
        results,
        grouping,
        digest,
        notes,
        figures=figures,
        looks=looks(assessment),
    )
    with run.writing() as folder:
        with timed("save"):
            save_model(model, folder / MODEL_FILE)
        return write_results(job, folder, outcome)


def _unlabelled(job: Job, path: Path) -> tuple[Dataset, Described]:
    data = open_images(job, path)
    data = data.subset(sample_rows(len(data.images), MOST_UNLABELLED, job.method.seed).tolist())
    data, described = describe_data(job, job.method.reader(job.device), data)
    require(data.images, f"{path}: holds no image to adapt to:\n{summarised(one.error for one in data.left_out)}")
    return data, described


def _fit(job: Job, data: Dataset, unlabelled: Described | None) -> tuple[Model, Dataset, Rows, Grouping | None]:
    """A function of its own, so that the descriptors and the Gram matrix are freed before testing."""
    method = job.method
    data, described = describe_data(job, method.reader(job.device), data)
    grouping = group_images(data, described.identity, job.cache, method.inner_folds) if method.tune else None
    groups = grouping.groups if grouping else torch.arange(len(described))  # without tuning, nothing is split
    model = training.train(method, described, labels_to_learn(job, data), groups, job.cache, unlabelled).compacted()
    targets = [
        replace(target, separator=column.separator or target.separator, synonyms=dict(column.synonyms))
        for target, column in zip(model.targets, data.targets.values(), strict=True)
    ]
    return replace(model, targets=targets), data, described.identity, grouping
