"""Least-squares SVMs on an archive's vectors, each fold scored by the others.

They need only sums of products, so all classes share one factorisation, a fold is held out by taking its sums away,
and a round of cleaning costs no more than the images that it drops.
"""

import torch
from torch import Tensor
from torch.nn import functional

SUMMED_AT_ONCE = 4096
BIAS_FEATURE = 10.0  # a constant this large makes the penalty on the bias negligible


class FoldRidge:
    def __init__(self, vectors: Tensor, folds: Tensor, groups: Tensor) -> None:
        self._vectors, self._folds = vectors, folds
        # Folds that the user gave may part a group; then the rest of it stays out of training.
        self._held_out = {int(fold): torch.isin(groups, groups[folds == fold]) for fold in folds.unique()}

    def _features(self, rows: Tensor) -> Tensor:
        return functional.pad(self._vectors[rows], (0, 1), value=BIAS_FEATURE)

    def scores(self, truth: Tensor, weights: Tensor, penalty: float) -> Tensor:
        scores = torch.empty(truth.shape)
        for fold, held in self._held_out.items():
            rows = ((weights > 0) & ~held).nonzero()[:, 0]
            x = self._features(rows)
            products = x.T @ x + penalty * torch.eye(x.shape[1], device=x.device)
            planes = torch.linalg.solve(products, x.T @ truth[rows].to(x))
            own = (self._folds == fold).nonzero()[:, 0]
            scores[own] = (self._features(own) @ planes).cpu()
        return scores
