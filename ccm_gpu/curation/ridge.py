"""Least-squares SVMs on an archive's vectors, each fold scored by the others.

They need only sums of products, so all classes share one factorisation, and a fold is held out by taking its sums away.
Wrong labels also harm them less than they harm an SVM that must fit every image.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.runtime.progress import timed

PENALTY = 0.3
LEAST_AXES, IMAGES_FOR_AN_AXIS = 256, 6
SUMMED_AT_ONCE = 4096


@dataclass(frozen=True)
class FoldRidge:
    vectors: Tensor  # (N, D), on the device; all other tensors are on the CPU
    folds: Tensor
    groups: Tensor

    @classmethod
    def for_archive(cls, vectors: Tensor, folds: Tensor, groups: Tensor, is_teacher: Tensor) -> Self:
        """With as many of the leading axes as the images can support; more would mostly learn the wrong labels."""
        return cls(vectors[:, : max(LEAST_AXES, int(is_teacher.sum()) // IMAGES_FOR_AN_AXIS)], folds, groups)

    def scores(self, truth: Tensor, weights: Tensor) -> Tensor:
        """(N, K), near 1 where `truth` (N, K) should hold and near 0 elsewhere. An image of weight 0 is only scored."""
        with timed("svm"):
            scores, is_used, width = torch.empty(truth.shape), weights > 0, self.vectors.shape[1] + 1
            whole = self._sums(is_used, truth, weights)
            whole.diagonal().add_(PENALTY)
            for fold in self.folds.unique():
                # Folds that the user gave may part a group; then the rest of it stays out of training.
                is_held_out = torch.isin(self.groups, self.groups[self.folds == fold])
                sums = whole - self._sums(is_used & is_held_out, truth, weights)
                planes = torch.linalg.solve(sums[:, :width], sums[:, width:]).float()
                rows = (self.folds == fold).nonzero()[:, 0]
                scores[rows] = (self._with_one(rows) @ planes).cpu()
            return scores

    def _with_one(self, rows: Tensor) -> Tensor:
        return functional.pad(self.vectors[rows], (0, 1), value=1)

    def _sums(self, mask: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        """Both sides of the normal equations, (D + 1, D + 1 + K)."""
        width = self.vectors.shape[1] + 1
        sums = self.vectors.new_zeros(width, width + truth.shape[1], dtype=torch.float64)
        for rows in mask.nonzero()[:, 0].split(SUMMED_AT_ONCE):
            x = self._with_one(rows)
            sums += (x * weights[rows, None].to(x)).T @ torch.cat([x, truth[rows].to(x)], dim=1)
        return sums
