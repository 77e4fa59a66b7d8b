"""From the judgement of a target to its suggestions, its figures and the table of suspects."""

from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

from ccm_gpu.curation.archive import Archive, Audited
from ccm_gpu.curation.judgement import DOUBTED, Judgement
from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.data.output import write_csv, write_workbook
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Scorer, Term
from ccm_gpu.learning.target import Target
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.audit.findings import Marks
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.outcome import Outcome, Result, described_term
from ccm_gpu.workflows.run.predictions import Prediction, column_name


def result_of(
    job: Job, name: str, column: Column, judgement: Judgement | None, groups: Tensor, marks: Marks, terms: list[Term]
) -> Result:
    """Without a judgement, there was nothing to learn from, and every label is unchecked."""
    result = Result.empty(name, column.classes, column)
    result.suspicion = torch.full(groups.shape, torch.nan, dtype=torch.float64)
    alike_labels, checked = [], set()
    if judgement:
        _add_suggestions(job, result, judgement, groups, marks)
        result.suspicion, alike_labels = judgement.suspicion, judgement.alike_labels
        checked = {label for label, is_so in zip(judgement.labels.classes, judgement.is_checked, strict=True) if is_so}
        checked |= {label for group in alike_labels if group[0] in checked for label in group}
    n_checked, n_unlabelled = int(result.suspicion.isfinite().sum()), column.cells.count(None)
    unlabelled = [one for one, label in zip(result.predictions, column.cells, strict=True) if label is None]
    result.figures = {
        "estimated_wrong_labels": round(float(result.suspicion.nansum())) if n_checked else None,
        "alike_labels": alike_labels,
        "unchecked_labels": [label for label in result.classes if label not in checked],
        "n_checked": n_checked,
        "n_unchecked": len(groups) - n_unlabelled - n_checked,
        "n_unlabelled": n_unlabelled,
        "n_suggested": sum(one.predicted is not None for one in unlabelled),
        "chosen": [{"C": None, "terms": [*map(described_term, terms)]}],
    }
    return result


def _add_suggestions(job: Job, result: Result, judgement: Judgement, groups: Tensor, marks: Marks) -> None:
    labels, scores, column = judgement.labels, judgement.scores, result.truth
    is_trusted = labels.known & ~marks.is_foreign & ~(judgement.suspicion > DOUBTED)
    calibration = None
    if job.method.tune:
        calibration = Calibration.fit(scores[is_trusted], labels.subset(is_trusted), groups[is_trusted])
    target = Target(
        labels.name,
        labels.classes,
        labels.rule,
        Scorer([], scores[0]),
        0,
        calibration,
        separator=column.separator or "|",
    )
    result.add(torch.arange(len(scores)), target, scores, job.settings.review.target_error)
    _keep_own_names(result, judgement.alike_labels)

    # A checked label needs the suggestion that its score rests on. Elsewhere, no suggestion is better than a guess.
    is_guess = ~judgement.is_covered | (~labels.known & ~judgement.is_checked.any())
    review = None if job.settings.review.target_error is None else "yes"
    for row in (marks.is_foreign | (judgement.suspicion.isnan() & is_guess)).nonzero()[:, 0].tolist():
        result.predictions[row] = Prediction(review=review)


def _keep_own_names(result: Result, alike_labels: list[list[str]]) -> None:
    """The model knows alike labels by their commonest name. An image keeps the one that it has."""
    commonest, sets = {label: group[0] for group in alike_labels for label in group}, result.truth.sets
    guesses = result.truth._replace(cells=[one.predicted or None for one in result.predictions]).sets
    for row, (own, guess) in enumerate(zip(sets, guesses, strict=True)):
        if guess and (kept := [label for label in own or () if commonest.get(label) in guess]):
            names = {*guess} - {commonest[label] for label in kept} | {*kept}
            predicted = (result.truth.separator or "").join(sorted(names))
            result.predictions[row] = result.predictions[row]._replace(predicted=predicted)
    if result.probabilities is None:
        return
    for group in alike_labels:  # their shared probability is split by their sizes
        columns = [*map(result.classes.index, group)]
        sizes = torch.tensor([sum(label in (own or ()) for own in sets) for label in group])
        result.probabilities[:, columns] = result.probabilities[:, columns[:1]] * (sizes / sizes.sum())


def audited(result: Result) -> Audited:
    assert result.suspicion is not None
    return Audited(
        result.truth,
        [one.predicted for one in result.predictions],
        [score if score >= 0 else None for score in result.suspicion.tolist()],
        result.figures["alike_labels"],
        result.figures["unchecked_labels"],
    )


def write_suspects(folder: Path, outcome: Outcome, archive: Archive) -> None:
    """A table that is itself DATA: its paths resolve from anywhere, and its patient ids reveal nothing."""
    data, paths, n_targets = outcome.data, archive.paths, len(outcome.results)
    columns: dict[str, list] = {"path": paths}
    for name, target in archive.targets.items():
        columns["label" if n_targets == 1 else name] = target.labels.cells
        columns[column_name("predicted", name, n_targets)] = target.suggestions
        columns[column_name("score", name, n_targets)] = [score and round(score, 6) for score in target.suspicion]
    if patients := dict.fromkeys(filter(None, data.patients.ids)):
        tag = digest(sorted(paths))[:6]  # keeps the patients of two audited archives apart
        made_up = {patient: f"p{tag}-{number}" for number, patient in enumerate(patients, start=1)}
        columns["patient"] = [made_up.get(patient or "") for patient in data.patients.ids]
    for result in outcome.results:
        columns[column_name("confidence", result.name, n_targets)] = [one.confidence for one in result.predictions]
    kinds = defaultdict(list)
    for finding in archive.findings:
        kinds[finding.path].append(finding.kind)
    columns["findings"] = [", ".join(kinds[path]) for path in paths]

    # After the scores come the unchecked labels, and last the images without any.
    highest = torch.tensor([-1.0 if label else -2.0 for label in data.labels], dtype=torch.float64)
    for result in outcome.results:
        assert result.suspicion is not None
        highest = highest.fmax(result.suspicion)
    order = highest.argsort(descending=True, stable=True).tolist()
    rows = [[cells[row] for cells in columns.values()] for row in order]
    write_csv(folder / "suspects.csv", list(columns), rows)
    write_workbook(folder / "suspects.xlsx", list(columns), rows)
