"""The commands `crossval` and `audit`, which both rest on out-of-fold scores."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ccm_gpu.data.dataset import Dataset
from ccm_gpu.errors import require
from ccm_gpu.features.rows import digest
from ccm_gpu.model.crossval import cross_validate
from ccm_gpu.model.label_noise import chance_wrong
from ccm_gpu.model.splits import linked_groups, stratified_folds
from ccm_gpu.workflows.inputs import describe_data, label_numbers, labelled_classes, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.predictions import Prediction, decide
from ccm_gpu.workflows.results import Outcome, chosen_settings, data_notes, write_results
from ccm_gpu.workflows.run_folder import check_run_folder, write_table, writing_run


def crossval(job: Job) -> dict[str, Any]:
    run = check_run_folder(job.arguments)
    outcome, _ = _out_of_fold(job, clean=False)
    with writing_run(run) as folder:
        return write_results(job, folder, outcome)


def audit(job: Job) -> dict[str, Any]:
    run = check_run_folder(job.arguments)
    outcome, scores = _out_of_fold(job, clean=True)
    labels = label_numbers(outcome.data, outcome.classes)
    rows = (labels >= 0).nonzero()[:, 0]
    chances = chance_wrong(scores[rows], labels[rows])
    order = chances.argsort(descending=True, stable=True)
    outcome.suspects = list(zip(rows[order].tolist(), chances[order].tolist(), strict=True))
    estimate = outcome.extra_metrics["estimated_wrong_labels"] = round(float(chances.sum()))
    outcome.notes.append(f"About {estimate:,} of {len(rows):,} labels are wrong; suspects.csv ranks them all.")
    with writing_run(run) as folder:
        _write_suspects(folder / "suspects.csv", outcome, Path(job.arguments.data or "").resolve())
        return write_results(job, folder, outcome)


def _out_of_fold(job: Job, clean: bool) -> tuple[Outcome, Tensor]:
    """The outcome, and every image's scores (N, K)."""
    (data,) = open_data(job, (job.arguments.data, None))
    labelled_classes(data, job.arguments.data)
    given_folds = _given_folds(job, data)
    data, described = describe_data(job, job.method.reader(job.device), data)
    classes = labelled_classes(data, job.arguments.data)
    labels, groups = label_numbers(data, classes), linked_groups(described.fingerprints, data.patients)
    if given_folds:
        folds = torch.tensor([given_folds[fold] for fold in data.folds or []])
    else:
        folds = stratified_folds(labels, groups, job.settings.data.folds, job.method.seed)

    predictions, scores, chosen = [Prediction()] * len(labels), torch.empty(len(labels), len(classes)), []
    for fold in cross_validate(job.method, described, labels, groups, folds, job.cache, clean):
        names = [classes[number] for number in fold.classes.tolist()]
        decided = decide(names, fold.scores, fold.calibration, job.settings.review.target_error)
        for row, prediction in zip(fold.rows.tolist(), decided, strict=True):
            predictions[row] = prediction
        scores[fold.rows] = fold.scores.amin(1, keepdim=True)  # for the classes that only this fold holds
        scores[fold.rows[:, None], fold.classes] = fold.scores
        chosen.append(chosen_settings(fold.choice.terms, fold.choice.cost))
    extra = {"n_folds": len(chosen), "chosen": chosen}
    config = job.method.to_config()
    return Outcome(config, classes, fold.solver, "held-out images", data, predictions, data_notes(data), extra), scores


def _given_folds(job: Job, data: Dataset) -> dict[str, int]:
    names = sorted(set(data.folds or [])) if job.settings.data.use_fold_column else []
    require(len(names) != 1, f"{job.arguments.data}: the fold column has one value; give two or more, or delete it")
    return {name: number for number, name in enumerate(names)}


def _write_suspects(path: Path, outcome: Outcome, source: Path) -> None:
    """A table that is itself DATA: its paths resolve from anywhere, and its patient ids reveal nothing."""
    data = outcome.data
    locations = [x if isinstance(x, Path) else source / name for x, name in zip(data.images, data.names, strict=True)]
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(data.patients or []), start=1)}
    tag = digest(sorted(map(str, locations)))[:6]  # keeps the patients of two audited archives apart
    unlabelled = [(row, None) for row, label in enumerate(data.labels) if label is None]
    rows = (
        (
            locations[row],
            data.labels[row],
            outcome.predictions[row].predicted,
            None if score is None else round(score, 6),
            *([f"p{tag}-{numbers[data.patients[row]]}"] if data.patients else []),
        )
        for row, score in [*(outcome.suspects or []), *unlabelled]
    )
    write_table(path, ("path", "label", "predicted", "score", *(["patient"] if data.patients else [])), rows)
