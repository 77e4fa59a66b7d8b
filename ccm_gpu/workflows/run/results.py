"""A run's figures, and its files: the config, metrics.json, predictions.csv and report.html."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.irma import CodeTree, is_irma_code
from ccm_gpu.data.output import printable, write_csv
from ccm_gpu.errors import require
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.metrics import balanced_accuracy, calibration_error, error_interval, risk_coverage
from ccm_gpu.ops.backend import kernels_for
from ccm_gpu.report.page import Card, render_page
from ccm_gpu.runtime.progress import seconds_by_stage, timed
from ccm_gpu.workflows.grouping import Grouping
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import METRICS_FILE
from ccm_gpu.workflows.run.predictions import TOO_FEW_TO_PASS, Prediction, prediction_columns

N_CARDS = 24
MOST_NAMED = 10  # labels or files in one note


@dataclass
class Outcome:
    """What a run found."""

    method: dict[str, Any]  # its config
    classes: Sequence[str]
    solver: str
    scored_on: str
    data: Dataset  # the images that were predicted
    predictions: list[Prediction]
    grouping: Grouping  # of those images or, if none has a label, of the training images
    notes: list[str] = field(default_factory=list)
    extra_metrics: dict[str, Any] = field(default_factory=dict)
    suspects: list[tuple[int, float]] | None = None  # rows and scores, most suspect first


def chosen_settings(terms: Sequence[Term], cost: float) -> dict[str, Any]:
    def described(term: Term) -> dict[str, Any]:
        kernel = term.kernel
        shape = {"gamma": kernel.gamma} if kernel.has_gamma else {}
        shape |= {"degree": kernel.degree} if kernel.name == "poly" else {}
        return {"cue": term.cue, "part": term.part, "weight": round(term.weight, 4), "kernel": kernel.name, **shape}

    return {"C": cost, "terms": [*map(described, terms)]}


def check_irma_table(job: Job, classes: Sequence[str]) -> None:
    require(
        job.code_tree is None or all(map(is_irma_code, classes)),
        "--irma-table cannot apply: the labels are no IRMA codes; choose their column with --label, or drop it",
    )


def write_results(job: Job, folder: Path, outcome: Outcome) -> dict[str, Any]:
    """Write the files that every RUN has, and return its metrics."""
    data, predictions = outcome.data, outcome.predictions
    rows = [row for row in range(len(predictions)) if data.labels[row] is not None]
    labels, scored = [str(data.labels[row]) for row in rows], [predictions[row] for row in rows]
    correct = np.array([label == one.predicted for label, one in zip(labels, scored, strict=True)], dtype=bool)
    confidence = np.array([one.confidence for one in scored]) if scored and scored[0].confidence is not None else None
    device = job.device

    metrics = _error_figures(labels, correct, outcome.grouping.groups.numpy()[rows])
    metrics |= {"scored_on": outcome.scored_on, "n_classes": len(outcome.classes), "grouping": outcome.grouping.figures}
    if confidence is not None:
        metrics["calibration_error"] = calibration_error(confidence, correct)
    metrics |= _review_figures(job, scored, correct) | _irma_figures(job, outcome.classes, labels, scored)
    metrics |= outcome.extra_metrics | {
        "method": outcome.method["name"],
        "solver": outcome.solver,
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "kernels": kernels_for(device),
        "notes": [*map(printable, [*outcome.notes, *outcome.grouping.notes, *_review_notes(metrics), *job.warnings])],
        "seconds": seconds_by_stage(),
    }
    config = yaml.safe_dump(job.config | outcome.method, sort_keys=False, allow_unicode=True, default_flow_style=None)

    with timed("report"):
        columns = prediction_columns(outcome.classes, job.settings.review.target_error)
        table = (
            (name, one.predicted, one.confidence, label, *one[2 : len(columns)])
            for name, label, one in zip(data.names, data.labels, predictions, strict=False)
        )
        write_csv(folder / "predictions.csv", ("path", *columns[:2], "label", *columns[2:]), table)
        page = render_page(
            title=f"ccm-gpu {job.arguments.command}",
            metrics=metrics,
            config=config,
            labels=labels,
            predicted=[str(one.predicted) for one in scored],
            risk_coverage=None if confidence is None else risk_coverage(confidence, correct)[1:],
            gallery_title="Most suspect labels" if outcome.suspects else "Most confident errors",
            gallery=_cards(job, outcome, [row for row, right in zip(rows, correct, strict=True) if not right]),
        )
        (folder / "report.html").write_text(page, encoding="utf-8")
        (folder / "config.yaml").write_text(config, encoding="utf-8")
    metrics["seconds"] = seconds_by_stage()
    (folder / METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n")
    return metrics


def _error_figures(labels: list[str], correct: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    if not labels:
        return {"error_rate": None, "error_interval": None, "balanced_accuracy": None, "n_images": 0}
    n_errors = int((~correct).sum())
    return {
        "error_rate": n_errors / len(labels),
        "error_interval": error_interval(correct, groups),
        "largest_class_error": 1 - max(Counter(labels).values()) / len(labels),
        "balanced_accuracy": balanced_accuracy(labels, correct),
        "n_images": len(labels),
    }


def _review_figures(job: Job, scored: list[Prediction], correct: np.ndarray) -> dict[str, Any]:
    target = job.settings.review.target_error
    if target is None or not scored:
        return {}
    marked = np.array([one.review == "yes" for one in scored])
    error = None if marked.all() else float(1 - correct[~marked].mean())
    return {"review": {"target_error": target, "marked_fraction": float(marked.mean()), "error_of_rest": error}}


def _review_notes(metrics: dict[str, Any]) -> list[str]:
    if "review" not in metrics:
        return []
    target, marked, error = metrics["review"].values()
    if error is None:
        return [f"Every image is marked for review: {TOO_FEW_TO_PASS.format(target)}."]
    found = f"{marked:.1%} of the images are marked for review, and {error:.1%} of the rest are wrong"
    if error <= target:
        return [f"{found}."]
    return [f"The target error of {target:.1%} was missed: {found}. They may differ from the training images."]


def _irma_figures(job: Job, classes: Sequence[str], labels: list[str], scored: list[Prediction]) -> dict[str, Any]:
    codes = {*classes, *labels}
    if not scored or not all(map(is_irma_code, codes)):
        return {}
    tree = job.code_tree or CodeTree.from_labels(codes)
    score = sum(
        tree.error(label, str(one.hedged_code or one.predicted)) for label, one in zip(labels, scored, strict=True)
    )
    return {"hierarchical_error": {"score": score, "mean": score / len(labels), "official": tree.official}}


def _cards(job: Job, outcome: Outcome, wrong_rows: list[int]) -> list[Card]:
    data, predictions = outcome.data, outcome.predictions
    errors = sorted(((row, predictions[row].confidence) for row in wrong_rows), key=lambda error: -(error[1] or 0))
    return [
        Card(
            image=data.images[row] if job.settings.report.thumbnails else None,
            name=data.names[row],
            label=data.labels[row],
            predicted=str(predictions[row].predicted),
            value=value,
            value_name="score" if outcome.suspects else "confidence",
        )
        for row, value in (outcome.suspects or errors)[:N_CARDS]
    ]


def summary(metrics: dict[str, Any]) -> str:
    if metrics["error_rate"] is None:
        return f"{metrics['method']}: nothing was scored; use --test, or crossval, for an error rate"
    low, high = metrics["error_interval"]
    text = (
        f"{metrics['method']}: error {metrics['error_rate']:.1%} (95% interval {low:.1%} to {high:.1%}) "
        f"on {metrics['n_images']:,} {metrics['scored_on']}, balanced accuracy {metrics['balanced_accuracy']:.2f}"
    )
    if irma := metrics.get("hierarchical_error"):
        text += f", {'official' if irma['official'] else 'unofficial'} hierarchical error {irma['score']:.1f}"
    return f"{text}; always guessing the largest class errs on {metrics['largest_class_error']:.1%}"


def announce(job: Job, metrics: dict[str, Any]) -> None:
    for note in metrics["notes"]:
        if note not in job.warnings:  # those were shown as they came
            print(note, file=sys.stderr)
    print(summary(metrics))
    print(printable(f"Report: {job.arguments.out}/report.html"), file=sys.stderr)
