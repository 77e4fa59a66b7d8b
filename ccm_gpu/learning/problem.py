"""One target to learn from encoded rows, and the out-of-fold routine that tuning and calibration share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encodings, subset
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.labels import Labels
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.learning.solvers import Grams, Solver, solver_class
from ccm_gpu.runtime.progress import timed


@dataclass(frozen=True)
class Problem:
    """Every tensor has one entry a row."""

    svm: SVMSettings
    seed: int
    labels: Labels
    weights: Tensor  # the factor on C; 0 for a label that is unknown
    folds: Tensor  # -1 for a row that is never held out
    is_real: Tensor  # a virtual sample is trained on, but never scored
    encodings: Encodings
    refitted: dict[int, Encodings]  # by inner fold, if a stage looks at labels and so must not see the fold's
    grams: Grams

    def sample(self, rows: Tensor, encodings: Encodings, grams: Grams) -> "Problem":
        refitted = {fold: subset(own, rows) for fold, own in self.refitted.items()}
        labels, weights, folds = self.labels.subset(rows), self.weights[rows], self.folds[rows]
        return Problem(self.svm, self.seed, labels, weights, folds, self.is_real[rows], encodings, refitted, grams)

    def solver(self, kind: str, terms: Sequence[Term]) -> Solver:
        signs = self.labels.columns.T.to(self.encodings[terms[0].cue].device).double().contiguous() * 2 - 1
        return solver_class(kind)(
            self.svm, self.encodings, terms, signs, self.labels.rule.is_set, self.grams, self.seed
        )

    def out_of_fold(self, solver: Solver, costs: Sequence[float], n_folds: int | None = None) -> tuple[Tensor, Tensor]:
        """The real rows of the first `n_folds` folds, and their scores (costs, rows, K) when their fold is held out."""
        folds = self.folds[self.folds >= 0].unique()[:n_folds]
        masks = self.folds == folds[:, None]
        parts = [(solver, masks)]
        if self.refitted:
            parts = [(replace(solver, encodings=self.refitted[int(f)]), (self.folds == f)[None]) for f in folds]
        with timed("tune"):
            scores = torch.stack([own.held_out_scores(held, self.weights, costs) for own, held in parts]).sum(0)
        rivals = self.labels.rule.rivals
        for mask in masks if scores[..., rivals].numel() else ():
            # A class without examples must not win. Its images stay as errors, or confidence would be too high.
            learned, own = self.labels.columns[~mask & (self.weights > 0), rivals].any(0), scores[:, mask, rivals]
            lowest = torch.where(learned, own, torch.inf).amin(2, keepdim=True) - 0.01
            scores[:, mask, rivals] = torch.where(learned, own, own.minimum(lowest))
        rows = (self.is_real & masks.any(0)).nonzero()[:, 0]
        return rows, scores[:, rows]
