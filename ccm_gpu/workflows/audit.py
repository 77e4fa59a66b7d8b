"""The command `audit`."""

from pathlib import Path

import torch

from ccm_gpu.curation.label_noise import chance_wrong
from ccm_gpu.data.output import write_csv, write_workbook
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.crossval import out_of_fold
from ccm_gpu.workflows.inputs import labels_to_learn
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome
from ccm_gpu.workflows.run.predictions import column_name
from ccm_gpu.workflows.run.results import write_results


def audit(job: Job) -> Figures:
    run = claim_run_folder(job.arguments)
    outcome = out_of_fold(job, chance_wrong)
    for result, labels in zip(outcome.results, labels_to_learn(job, outcome.data), strict=True):
        result.suspicion = torch.full(labels.known.shape, torch.nan, dtype=torch.float64)
        result.suspicion[labels.known] = chance_wrong(result.scores[labels.known], labels.subset(labels.known))
        result.figures["estimated_wrong_labels"] = round(float(result.suspicion.nansum()))
    with run.writing() as folder:
        _write_suspects(folder, outcome, Path(job.arguments.data or "").resolve())
        return write_results(job, folder, outcome)


def _write_suspects(folder: Path, outcome: Outcome, source: Path) -> None:
    """A table that is itself DATA: its paths resolve from anywhere, and its patient ids reveal nothing."""
    data, n_targets = outcome.data, len(outcome.results)
    paths = [x if isinstance(x, Path) else source / name for x, name in zip(data.images, data.names, strict=True)]
    columns: dict[str, list] = {"path": paths}
    highest = torch.full((len(paths),), -1.0, dtype=torch.float64)  # so images without any label come last
    for result in outcome.results:
        assert result.suspicion is not None
        scores = [round(score, 6) if score >= 0 else None for score in result.suspicion.tolist()]
        columns["label" if n_targets == 1 else result.name] = result.truth.cells
        columns[column_name("predicted", result.name, n_targets)] = [one.predicted for one in result.predictions]
        columns[column_name("score", result.name, n_targets)] = scores
        highest = highest.fmax(result.suspicion)
    if patients := dict.fromkeys(filter(None, data.patients.ids)):
        tag = digest(sorted(map(str, paths)))[:6]  # keeps the patients of two audited archives apart
        made_up = {patient: f"p{tag}-{number}" for number, patient in enumerate(patients, start=1)}
        columns["patient"] = [made_up.get(patient or "") for patient in data.patients.ids]
    order = highest.argsort(descending=True, stable=True).tolist()
    rows = [[cells[row] for cells in columns.values()] for row in order]
    write_csv(folder / "suspects.csv", list(columns), rows)
    write_workbook(folder / "suspects.xlsx", list(columns), rows)
