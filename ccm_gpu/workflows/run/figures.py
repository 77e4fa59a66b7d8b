"""The figures of metrics.json."""

from collections import Counter
from collections.abc import Sequence
from statistics import mean
from typing import Any

import numpy as np

from ccm_gpu.data.datasets.irma import CodeTree, is_irma_code
from ccm_gpu.errors import require
from ccm_gpu.learning.metrics import area_under_curve, calibration_error, error_interval
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.outcome import Outcome, Result
from ccm_gpu.workflows.run.predictions import Prediction

Figures = dict[str, Any]


def run_figures(job: Job, outcome: Outcome) -> Figures:
    """With several targets, each has its own figures, and the run's count an image as wrong if any label is."""
    groups, results = outcome.grouping.groups.numpy(), outcome.results
    targets = {result.name: _target_figures(job, result, groups) for result in results}
    if len(results) == 1:
        return targets[results[0].name]
    rows = sorted({row for result in results for row in result.scored})
    wrong = {row for result in results for row, right in zip(result.scored, result.correct, strict=True) if not right}
    labels = [tuple(result.truth.cells[row] for result in results) for row in rows]
    accuracies = [own["balanced_accuracy"] for own in targets.values() if own["n_images"]]
    figures = _error_figures(labels, np.array([row not in wrong for row in rows]), groups[rows])
    return figures | {"balanced_accuracy": mean(accuracies) if accuracies else None, "targets": targets}


def by_target(metrics: Figures) -> dict[str, Figures]:
    """Each target's figures, under the name to show: none if it is the only one."""
    return metrics.get("targets") or {"": metrics}


def _target_figures(job: Job, result: Result, groups: np.ndarray) -> Figures:
    rows, correct = result.scored, result.correct
    labels, scored = [str(result.truth.cells[row]) for row in rows], [result.predictions[row] for row in rows]
    figures = _error_figures(labels, correct, groups[rows]) | {"n_classes": len(result.classes)}
    if rows:
        classes = _class_figures(result)
        figures["balanced_accuracy"] = mean(own["recall"] for own in classes.values() if own["n_images"])
        if areas := [own["auc"] for own in classes.values() if own["auc"] is not None]:
            figures["mean_auc"] = mean(areas)
        if result.probabilities is not None:
            figures["calibration_error"] = calibration_error(np.array([one.confidence for one in scored]), correct)
        figures |= _review_figures(job, scored, correct) | _irma_figures(job, result.classes, labels, scored)
        figures["classes"] = classes
    return figures | result.figures


def _error_figures(labels: Sequence[object], correct: np.ndarray, groups: np.ndarray) -> Figures:
    if not labels:
        return {"error_rate": None, "error_interval": None, "balanced_accuracy": None, "n_images": 0}
    return {
        "error_rate": int((~correct).sum()) / len(labels),
        "error_interval": error_interval(correct, groups),
        "largest_class_error": 1 - max(Counter(labels).values()) / len(labels),
        "n_images": len(labels),
    }


def _class_figures(result: Result) -> dict[str, Figures]:
    """Each class, or each label of a set, against the rest. A figure is None where it is not defined."""
    rows, truths = result.scored, result.truth.sets
    guesses = result.truth._replace(cells=[one.predicted or None for one in result.predictions]).sets
    members: dict[str, list[int]] = {label: [] for label in sorted({*result.classes, *result.truth.classes})}
    for place, row in enumerate(rows):
        for label in truths[row] or ():
            members[label].append(place)
    n_predicted = Counter(label for row in rows for label in guesses[row] or ())
    n_found = Counter(label for row in rows for label in guesses[row] or () if label in (truths[row] or ()))
    evidence = (result.scores if result.probabilities is None else result.probabilities)[rows].T.numpy()
    areas = {label: area_under_curve(own, members[label]) for label, own in zip(result.classes, evidence, strict=True)}
    return {
        label: {
            "n_images": len(places),
            "recall": n_found[label] / len(places) if places else None,
            "precision": n_found[label] / n_predicted[label] if n_predicted[label] else None,
            "auc": areas.get(label),
        }
        for label, places in members.items()
    }


def _review_figures(job: Job, scored: list[Prediction], correct: np.ndarray) -> Figures:
    target = job.settings.review.target_error
    if target is None:
        return {}
    marked = np.array([one.review == "yes" for one in scored])
    error = None if marked.all() else float(1 - correct[~marked].mean())
    return {"review": {"target_error": target, "marked_fraction": float(marked.mean()), "error_of_rest": error}}


def check_irma_table(job: Job, targets: Sequence[Sequence[str]]) -> None:
    require(
        job.code_tree is None or any(all(map(is_irma_code, classes)) for classes in targets),
        "--irma-table cannot apply: the labels are no IRMA codes; choose their column with --label, or drop it",
    )


def _irma_figures(job: Job, classes: Sequence[str], labels: list[str], scored: list[Prediction]) -> Figures:
    guesses = [str(one.hedged_code or one.predicted) for one in scored]
    if not all(map(is_irma_code, {*classes, *labels, *(str(one.predicted) for one in scored)})):
        return {}
    tree = job.code_tree or CodeTree.from_labels({*classes, *labels})
    score = sum(map(tree.error, labels, guesses))
    return {"hierarchical_error": {"score": score, "mean": score / len(labels), "official": tree.official}}
