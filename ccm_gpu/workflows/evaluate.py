"""The command `evaluate`, and the outcome of a model on test images, which `train` reports too."""

from collections import Counter
from dataclasses import replace

import torch

from ccm_gpu.classifier.model import Assessment, Model
from ccm_gpu.data.datasets.dataset import Column, Dataset
from ccm_gpu.data.datasets.labels import id_key, label_key
from ccm_gpu.learning.target import Target
from ccm_gpu.runtime.rows import Rows
from ccm_gpu.workflows.digests import data_digest
from ccm_gpu.workflows.grouping import group_images
from ccm_gpu.workflows.inputs import data_notes, drop_unreadable, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures, check_irma_table
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome, Result
from ccm_gpu.workflows.run.predictions import looks
from ccm_gpu.workflows.run.results import write_results
from ccm_gpu.workflows.scoring import open_model, stream, with_targets


def evaluate(job: Job) -> Figures:
    run = claim_run_folder(job.arguments)
    model = model_for_data(job)
    check_irma_table(job, [target.classes for target in model.targets])
    (data,) = open_data(job, (job.arguments.data, "test"))
    chunks = list(stream(job, model, Model.assess, data.images, len(data.images), sketches=True))
    problems, start = {}, 0
    for chunk in chunks:
        problems.update({start + row: error for row, error in chunk.problems.items()})
        start += len(chunk.images)
    data, kept = drop_unreadable(job, data, problems)
    arrays = {name: torch.cat([chunk.identity[name] for chunk in chunks]) for name in chunks[0].identity}
    identity = Rows(arrays, job.device).subset(kept)
    assessment = model.joined(chunk.result for chunk in chunks).subset(kept)

    notes = [*data_notes(data), "A model holds no patient ids, so whether it was trained on these patients is unknown."]
    results, grouping = results_on(job, model, data, assessment), group_images(data, identity, job.cache)
    content = data_digest(data, identity)
    outcome = Outcome(
        model.method, model.solver, "test images", data, results, grouping, content, notes, looks=looks(assessment)
    )
    with run.writing() as folder:
        return write_results(job, folder, outcome)


def model_for_data(job: Job) -> Model:
    """Open the model, and let the job read DATA with the model's targets and separator unless others are given."""
    arguments = job.arguments
    model = with_targets(open_model(job), arguments.labels)
    names = [target.name for target in model.targets if len(model.targets) > 1 or target.rule.is_set]
    separator = next((target.separator for target in model.targets if target.rule.is_set), None)
    labels = arguments.labels or tuple(names if names != ["label"] else ())
    job.arguments = replace(arguments, labels=labels, label_separator=arguments.label_separator or separator)
    return model


def results_on(job: Job, model: Model, data: Dataset, assessment: Assessment) -> list[Result]:
    results = []
    for target, column, own in zip(model.targets, data.targets.values(), assessment.scores, strict=True):
        result = Result.empty(target.name, target.classes, _in_terms_of(target, column))
        result.add(torch.arange(len(own)), target, own, job.settings.review.target_error, assessment.unfamiliar)
        if unseen := sorted(set(result.truth.classes) - set(target.classes)):
            result.figures["unseen_labels"] = unseen
        results.append(result)
    return results


def _in_terms_of(target: Target, column: Column) -> Column:
    """A label is one of the target's if it has the same DICOM code, or is another spelling of it."""
    by_key = {label_key(text): label for text, label in (*target.synonyms.items(), *((x, x) for x in target.classes))}
    # A spreadsheet makes 1 of 01, and pandas makes 1.0. That is undone where only one class can be meant.
    absent = set(target.classes) - set(column.classes)
    n_spellings = Counter(map(id_key, target.classes))
    by_number = {id_key(label): label for label in absent if n_spellings[id_key(label)] == 1}
    names = {label: by_key.get(label_key(label)) or by_number.get(id_key(label), label) for label in column.classes}
    names |= {label: by_key[label_key(text)] for text, label in column.synonyms.items() if label_key(text) in by_key}
    names |= {label: label for label in target.classes}
    cells = [labels and target.separator.join(sorted({names[x] for x in labels})) for labels in column.sets]
    return Column([cell or None for cell in cells], target.separator if target.rule.is_set else None)
