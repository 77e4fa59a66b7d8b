"""The commands `crossval` and `audit`, which both rest on out-of-fold scores."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ccm_gpu.classifier.crossval import cross_validate
from ccm_gpu.curation.label_noise import chance_wrong
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.output import write_csv, write_workbook
from ccm_gpu.errors import require
from ccm_gpu.learning.splits import stratified_folds
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.grouping import group_images
from ccm_gpu.workflows.inputs import data_notes, describe_data, label_numbers, labelled_classes, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.predictions import Prediction, decide
from ccm_gpu.workflows.run.results import Outcome, check_irma_table, chosen_settings, write_results


def crossval(job: Job) -> dict[str, Any]:
    run = claim_run_folder(job.arguments)
    outcome, _ = _out_of_fold(job, clean=False)
    with run.writing() as folder:
        return write_results(job, folder, outcome)


def audit(job: Job) -> dict[str, Any]:
    run = claim_run_folder(job.arguments)
    outcome, scores = _out_of_fold(job, clean=True)
    labels = label_numbers(outcome.data, outcome.classes)
    rows = (labels >= 0).nonzero()[:, 0]
    chances = chance_wrong(scores[rows], labels[rows])
    order = chances.argsort(descending=True, stable=True)
    outcome.suspects = list(zip(rows[order].tolist(), chances[order].tolist(), strict=True))
    estimate = outcome.extra_metrics["estimated_wrong_labels"] = round(float(chances.sum()))
    outcome.notes.append(f"About {estimate:,} of {len(rows):,} labels are wrong; suspects.xlsx ranks them all.")
    with run.writing() as folder:
        _write_suspects(folder, outcome, Path(job.arguments.data or "").resolve())
        return write_results(job, folder, outcome)


def _out_of_fold(job: Job, clean: bool) -> tuple[Outcome, Tensor]:
    """The outcome, and every image's scores (N, K)."""
    (data,) = open_data(job, (job.arguments.data, None))
    check_irma_table(job, labelled_classes(data, job.arguments.data))
    given_folds = _given_folds(job, data)
    data, described = describe_data(job, job.method.reader(job.device), data)
    classes = labelled_classes(data, job.arguments.data)
    grouping = group_images(data, described.identity, None if given_folds else job.settings.data.folds)
    labels, groups = label_numbers(data, classes), grouping.groups
    if given_folds:
        folds = torch.tensor([given_folds[fold] for fold in data.folds or []])
        if n_parted := len(groups[folds != folds[groups]].unique()):
            grouping.notes.append(
                f"Groups that the fold column parts: {n_parted:,}. No part is trained on while another is scored."
            )
    else:
        folds = stratified_folds(labels, groups, job.settings.data.folds, job.method.seed)

    predictions, scores, chosen = [Prediction()] * len(labels), torch.empty(len(labels), len(classes)), []
    doubt = chance_wrong if clean else None
    for rows, model in cross_validate(job.method, described, labels, groups, folds, job.cache, doubt):
        own, solver = model.scores(described.subset(rows)), model.solver
        decided = decide([classes[n] for n in model.classes], own, model.calibration, job.settings.review.target_error)
        for row, prediction in zip(rows.tolist(), decided, strict=True):
            predictions[row] = prediction
        scores[rows] = own.amin(1, keepdim=True)  # for the classes that only this fold holds
        scores[rows[:, None], model.classes] = own
        chosen.append(chosen_settings([head.term for head in model.scorer.heads], model.cost))
        del model  # it holds the fold's vectors
    extra = {"n_folds": len(chosen), "chosen": chosen}
    config, notes = job.method.to_config(), data_notes(data)
    return Outcome(config, classes, solver, "held-out images", data, predictions, grouping, notes, extra), scores


def _given_folds(job: Job, data: Dataset) -> dict[str, int]:
    names = sorted(set(data.folds or [])) if job.settings.data.use_fold_column else []
    require(len(names) != 1, f"{job.arguments.data}: the fold column has one value; give two or more, or delete it")
    require(
        not (names and "data.folds" in job.given_keys),
        f"data.folds makes no sense beside the fold column of {job.arguments.data}: add data.use_fold_column=false",
    )
    return {name: number for number, name in enumerate(names)}


def _write_suspects(folder: Path, outcome: Outcome, source: Path) -> None:
    """A table that is itself DATA: its paths resolve from anywhere, and its patient ids reveal nothing."""
    data = outcome.data
    locations = [x if isinstance(x, Path) else source / name for x, name in zip(data.images, data.names, strict=True)]
    patients = data.patients.ids
    tag = digest(sorted(map(str, locations)))[:6]  # keeps the patients of two audited archives apart
    made_up = {patient: f"p{tag}-{n}" for n, patient in enumerate(dict.fromkeys(filter(None, patients)), start=1)}
    unlabelled = [(row, None) for row, label in enumerate(data.labels) if label is None]
    widths = {"path": 70, "label": 22, "predicted": 22, "score": 10} | ({"patient": 16} if made_up else {})
    rows = [
        (
            locations[row],
            data.labels[row],
            outcome.predictions[row].predicted,
            None if score is None else round(score, 6),
            made_up.get(patients[row] or ""),
        )[: len(widths)]
        for row, score in [*(outcome.suspects or []), *unlabelled]
    ]
    write_csv(folder / "suspects.csv", list(widths), rows)
    write_workbook(folder / "suspects.xlsx", widths, rows)
