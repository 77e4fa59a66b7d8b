"""A run's tables of predictions and probabilities."""

from pathlib import Path
from typing import Any

import torch

from ccm_gpu.data.output import write_csv
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import PREDICTIONS_FILE, PROBABILITIES_FILE
from ccm_gpu.workflows.run.outcome import Outcome
from ccm_gpu.workflows.run.predictions import Look, column_name, prediction_columns


def write_predictions(job: Job, folder: Path, outcome: Outcome) -> None:
    names, n_targets = outcome.data.names, len(outcome.results)
    columns: dict[str, Any] = {"path": names}
    for result in outcome.results:
        fields = prediction_columns(result.classes, bool(result.truth.separator), job.settings.review.target_error)
        own = {field: [getattr(one, field) for one in result.predictions] for field in fields}
        for name in (*fields[:2], "label", *fields[2:]):
            columns[column_name(name, result.name, n_targets)] = own.get(name, result.truth.cells)
    columns["fold"] = outcome.folds or [None] * len(names)
    is_scored = any(outcome.data.labels)
    columns["group"] = outcome.grouping.groups.tolist() if is_scored else [None] * len(names)
    for name in Look._fields:
        columns[name] = [getattr(look, name) for look in outcome.looks] or [None] * len(names)
    write_csv(folder / PREDICTIONS_FILE, list(columns), zip(*columns.values(), strict=True))
    _write_probabilities(folder, outcome)


def _write_probabilities(folder: Path, outcome: Outcome) -> None:
    header, tables = ["path"], []
    for result in outcome.results:
        if result.probabilities is not None:
            header += [column_name(label, result.name, len(outcome.results)) for label in result.classes]
            tables.append(result.probabilities)
    if tables:
        values = torch.cat(tables, dim=1).double().round(decimals=6).numpy()
        rows = ([name, *row.tolist()] for name, row in zip(outcome.data.names, values, strict=True))
        write_csv(folder / PROBABILITIES_FILE, header, rows)
