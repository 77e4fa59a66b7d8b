"""The command `audit`."""

from pathlib import Path

import torch

from ccm_gpu.curation.archive import Archive, Audited, Finding, Kind
from ccm_gpu.curation.embedding import embed
from ccm_gpu.curation.label_noise import chance_wrong
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.data.datasets.listing import Need
from ccm_gpu.data.output import write_csv, write_workbook
from ccm_gpu.errors import BlankImage
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Scorer
from ccm_gpu.learning.labels import Labels, strata
from ccm_gpu.learning.splits import stratified_folds
from ccm_gpu.learning.target import Target
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.grouping import group_images
from ccm_gpu.workflows.inputs import checked, data_digest, data_notes, describe_data, list_data, refuse_unless_skipping
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome, Result
from ccm_gpu.workflows.run.predictions import column_name
from ccm_gpu.workflows.run.results import write_results


def audit(job: Job) -> Figures:
    run, source = claim_run_folder(job.arguments), Path(job.arguments.data or "").resolve()
    data = checked(job, job.arguments.data, *list_data(job.arguments, (job.arguments.data, None), need=Need.OPTIONAL))
    refuse_unless_skipping(job, [one.error for one in data.left_out])
    data, described = describe_data(job, job.method.reader(job.device), data)
    grouping = group_images(data, described.identity, job.cache, job.settings.data.folds)
    vectors, _ = embed(job.method, described, torch.arange(len(described)), job.cache)
    targets = [Labels.of(name, x.sets, bool(x.separator)) for name, x in data.targets.items() if x.classes]
    results, audited, nothing = [], {}, [None] * len(vectors)
    for labels in targets:
        folds = stratified_folds(strata(targets), grouping.groups, job.settings.data.folds, job.method.seed)
        scores = FoldRidge(vectors, folds, grouping.groups).scores(labels.truth, labels.known.float(), 0.3) * 2 - 1
        known, column = labels.known, data.targets[labels.name]
        calibration = Calibration.fit(scores[known], labels.subset(known), grouping.groups[known])
        result = Result.empty(labels.name, labels.classes, column)
        target = Target(labels.name, labels.classes, labels.rule, Scorer([], scores[0]), 1.0, calibration)
        result.add(torch.arange(len(scores)), target, scores, job.settings.review.target_error)
        result.suspicion = torch.full(known.shape, torch.nan, dtype=torch.float64)
        result.suspicion[known] = chance_wrong(scores[known], labels.subset(known))
        result.figures["estimated_wrong_labels"] = round(float(result.suspicion.nansum()))
        suspicion = [x if x >= 0 else None for x in result.suspicion.tolist()]
        audited[labels.name] = Audited(column, [one.predicted for one in result.predictions], suspicion, [], [])
        results.append(result)
    audited = {
        name: audited.get(name) or Audited(x, [*nothing], [*nothing], [], []) for name, x in data.targets.items()
    }
    paths = [str(x if isinstance(x, Path) else source / name) for x, name in zip(data.images, data.names, strict=True)]
    findings = [
        Finding(str(one.source), Kind.BLANK if isinstance(one.error, BlankImage) else Kind.NOT_AN_IMAGE, "")
        for one in data.left_out
    ]
    content = data_digest(data, described.identity)
    outcome = Outcome(job.method, "ridge", "held-out images", data, results, grouping, content, data_notes(data))
    with run.writing() as folder:
        Archive(paths, vectors[:, :1024].half().cpu(), grouping.groups, audited, findings).save(folder)
        _write_suspects(folder, outcome, source)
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
