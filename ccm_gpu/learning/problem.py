"""One target to learn from encoded rows, and the out-of-fold routine that tuning, cleaning and calibration share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encodings, subset
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.learning.solvers import SOLVERS, Grams, Solver
from ccm_gpu.runtime.progress import timed
from ccm_gpu.svm.exact import class_signs


@dataclass(frozen=True)
class Problem:
    """Every tensor has one entry a row."""

    svm: SVMSettings
    seed: int
    n_classes: int
    labels: Tensor
    weights: Tensor  # the factor on C; 0 for a label that is not trusted
    folds: Tensor
    is_real: Tensor  # a virtual sample is trained on, but never scored
    encodings: Encodings
    refitted: dict[int, Encodings]  # by inner fold, if a stage looks at labels and so must not see the fold's
    grams: Grams

    def sample(self, rows: Tensor, encodings: Encodings) -> Self:
        tensors: dict[str, Any] = {
            name: values[rows] for name, values in vars(self).items() if isinstance(values, Tensor)
        }
        refitted = {fold: subset(own, rows) for fold, own in self.refitted.items()}
        return replace(self, **tensors, encodings=encodings, refitted=refitted, grams=Grams(keep=True))

    def solver(self, kind: str, terms: Sequence[Term]) -> Solver:
        signs = class_signs(self.labels.to(self.encodings[terms[0].cue].device), self.n_classes)
        return SOLVERS[kind](self.svm, self.encodings, terms, signs, self.grams, self.seed)

    def out_of_fold(self, solver: Solver, costs: Sequence[float], n_folds: int | None = None) -> tuple[Tensor, Tensor]:
        """The real rows of the first `n_folds` folds, and their scores (costs, rows, K) when their fold is held out."""
        folds = self.folds.unique()[:n_folds]
        masks = self.folds == folds[:, None]
        parts = [(solver, masks)]
        if self.refitted:
            parts = [(replace(solver, encodings=self.refitted[int(f)]), (self.folds == f)[None]) for f in folds]
        with timed("tune"):
            scores = torch.stack([own.held_out_scores(held, self.weights, costs) for own, held in parts]).sum(0)
        counts = torch.zeros(int(self.folds.max()) + 1, self.n_classes)
        counts.index_put_((self.folds, self.labels), (self.weights > 0).float(), accumulate=True)
        learned = (counts.sum(0) - counts > 0)[self.folds]
        # A class without examples must not win. Its images stay as errors, or confidence would be too high.
        lowest = torch.where(learned, scores, torch.inf).amin(2, keepdim=True) - 0.01
        rows = (self.is_real & masks.any(0)).nonzero()[:, 0]
        return rows, torch.where(learned, scores, scores.minimum(lowest))[:, rows]
