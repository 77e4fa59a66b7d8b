"""What a run found, before it becomes figures, tables and a page."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.data.datasets.dataset import Column, Dataset
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.target import Target
from ccm_gpu.report.page import Card
from ccm_gpu.workflows.grouping import Grouping
from ccm_gpu.workflows.run.predictions import Look, Prediction, decide


@dataclass
class Result:
    """One target's share of an outcome, with a row for each predicted image."""

    name: str
    classes: list[str]
    truth: Column
    predictions: list[Prediction]
    scores: Tensor  # (N, K)
    probabilities: Tensor | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # for metrics.json, beside those that follow from the above
    suspicion: Tensor | None = None  # after an audit: the chance that each label is wrong, or NaN

    @classmethod
    def empty(cls, name: str, classes: list[str], truth: Column) -> Self:
        n_images = len(truth.cells)
        return cls(name, classes, truth, [Prediction()] * n_images, torch.empty(n_images, len(classes)))

    def add(
        self,
        rows: Tensor,
        target: Target,
        scores: Tensor,
        target_error: float | None,
        unfamiliar: Tensor | bool = False,
    ) -> None:
        """Record what a model says of some images. The model of a fold may lack some of the classes."""
        verdict = target.verdict(scores)
        for row, prediction in zip(rows.tolist(), decide(target, verdict, target_error, unfamiliar), strict=True):
            self.predictions[row] = prediction
        places = {label: place for place, label in enumerate(self.classes)}
        cells = rows[:, None], torch.tensor([places[label] for label in target.classes])
        self.scores[rows] = scores.amin(1, keepdim=True).clamp(max=-1 if self.truth.separator else torch.inf)
        self.scores[cells] = scores[:, : len(target.classes)]
        if (probabilities := verdict.probabilities) is not None:
            self.probabilities = torch.zeros_like(self.scores) if self.probabilities is None else self.probabilities
            self.probabilities[cells] = probabilities.float()
        terms = [described_term(head.term) for head in target.scorer.heads]
        self.figures.setdefault("chosen", []).append({"C": target.cost, "terms": terms})

    @property
    def scored(self) -> list[int]:
        """The rows that have a label and a prediction, which an audit withholds from some."""
        pairs = zip(self.truth.cells, self.predictions, strict=True)
        return [row for row, (label, one) in enumerate(pairs) if label is not None and one.predicted is not None]

    @property
    def correct(self) -> np.ndarray:
        """For each scored row."""
        return np.array([self.truth.cells[row] == self.predictions[row].predicted for row in self.scored], dtype=bool)


def described_term(term: Term) -> dict[str, Any]:
    kernel = term.kernel
    shape = {"gamma": kernel.gamma} if kernel.has_gamma else {}
    shape |= {"degree": kernel.degree} if kernel.name == "poly" else {}
    return {"cue": term.cue, "part": term.part, "weight": round(term.weight, 4), "kernel": kernel.name, **shape}


@dataclass
class Outcome:
    method: Method
    solver: str
    scored_on: str
    data: Dataset  # the images that were predicted
    results: list[Result]
    grouping: Grouping  # of those images or, if none has a label, of the training images
    data_digest: str
    notes: list[str]
    folds: list[str] | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    looks: list[Look] = field(default_factory=list)  # of each image
    findings: dict[str, list[Card]] = field(default_factory=dict)  # after an audit: some examples of each kind
