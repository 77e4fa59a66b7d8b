"""The command `train`."""

from dataclasses import replace
from pathlib import Path

import torch

from ccm_gpu.classifier import training
from ccm_gpu.classifier.inputs import rows_to_adapt_to
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import MODEL_FILE, save_model
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.errors import require, summarised
from ccm_gpu.features.extractor import Described
from ccm_gpu.runtime.progress import timed
from ccm_gpu.workflows.describing import describe_data, describe_for_training
from ccm_gpu.workflows.digests import data_digest
from ccm_gpu.workflows.evaluate import results_on
from ccm_gpu.workflows.grouping import count_copies, group_images, overlap
from ccm_gpu.workflows.inputs import data_notes, open_data, open_images
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome
from ccm_gpu.workflows.run.predictions import looks, pose_notes
from ccm_gpu.workflows.run.results import write_results

ADAPTED_TO_TEST = (
    "The model adapted to the pixels of {:,} of the {:,} test images, though not to their labels. The error is that of "
    "labelling these very images; on further ones from the same place, it may be higher."
)


def train(job: Job) -> Figures:
    arguments, method = job.arguments, job.method
    run = claim_run_folder(arguments)
    data, *tests = open_data(job, (arguments.data, "train"), (arguments.test, "test"))
    others = _open_unlabelled(job, arguments.unlabelled) if arguments.unlabelled else None
    # Without test images, predictions.csv holds suggestions for the images that have no label.
    without_label = [row for row, label in enumerate(data.labels) if not label]
    test = tests[0] if tests else replace(data.subset(without_label), left_out=[])
    data = data.subset([row for row, label in enumerate(data.labels) if label])

    # All images are read before training, so that a damaged file costs no finished model.
    data, described, targets = describe_for_training(job, data)
    test, test_images = (
        describe_data(job, method.reader(job.device, n_training=0), test) if test.images else (test, None)
    )
    others, other_images = _describe_unlabelled(job, others) if others else (None, None)

    identity = described.identity
    is_grouped = method.tune or not (tests and test_images)  # else no group is split or reported
    n_folds = method.inner_folds if method.tune else None
    grouping = group_images(data, identity, job.cache, n_folds) if is_grouped else None
    groups = grouping.groups if grouping else torch.arange(len(described))
    model = _with_spellings(
        training.train(method, described, targets, groups, job.cache, other_images).compacted(), data
    )
    del described  # testing may need its memory

    assessment = model.joined(map(model.assess, test_images.chunks() if test_images else ()))
    digest, figures = data_digest(data, identity), Figures(n_training_images=len(data.images))
    if tests and test_images:
        figures["overlap"], notes = overlap(data, identity, test, test_images.identity)
        if grouping:
            figures["training_grouping"], notes = grouping.figures, [*grouping.notes, *notes]
        grouping = group_images(test, test_images.identity, job.cache)
        grouping = grouping._replace(notes=[*notes, *(f"Test set: {note}" for note in grouping.notes)])
        digest = data_digest(test, test_images.identity, digest)
    else:
        figures["n_images"] = len(data.images)
    assert grouping is not None
    notes = list(dict.fromkeys([*data_notes(data), *data_notes(test), *pose_notes(model)]))
    if others and other_images:
        n_seen = count_copies(test_images.identity, other_images.identity) if tests and test_images else 0
        figures["unlabelled"] = {"n_images": len(other_images), "n_test_images": n_seen}
        notes += [f"Unlabelled set: {note}" for note in data_notes(others)]
        notes += [ADAPTED_TO_TEST.format(n_seen, len(test.images))] * bool(n_seen)
        digest = data_digest(others, other_images.identity, digest)
    outcome = Outcome(
        method=model.method,
        solver=model.solver,
        scored_on="test images",
        data=test,
        results=results_on(job, model, test, assessment),
        grouping=grouping,
        data_digest=digest,
        notes=notes,
        figures=figures,
        looks=looks(assessment),
    )
    with run.writing() as folder:
        with timed("save"):
            save_model(model, folder / MODEL_FILE)
        return write_results(job, folder, outcome)


def _open_unlabelled(job: Job, path: Path) -> Dataset:
    data = open_images(job, path)
    require(data.images, f"{path}: holds no image to adapt to")
    return data.subset(rows_to_adapt_to(len(data.images), job.method.seed))


def _describe_unlabelled(job: Job, data: Dataset) -> tuple[Dataset, Described]:
    data, described = describe_data(job, job.method.reader(job.device, n_training=0), data)
    faults = summarised(one.error for one in data.left_out)
    require(data.images, f"{job.arguments.unlabelled}: holds no image to adapt to:\n{faults}")
    return data, described


def _with_spellings(model: Model, data: Dataset) -> Model:
    """The model keeps how DATA writes its labels, so that it can be scored on other DATA."""
    targets = [
        replace(target, separator=column.separator or target.separator, synonyms=dict(column.synonyms))
        for target, column in zip(model.targets, data.targets.values(), strict=True)
    ]
    return replace(model, targets=targets)
