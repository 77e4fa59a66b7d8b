"""Bayesian ridge regression from features to classes, in which no image's score rests on its own label.

Each fold is scored from every answer and from the other folds' archive labels, since one patient's images tend to
share a wrong label. The latest answers get the scores that they had just before they were given. Leaving each out in
turn would not do: later questions were chosen in the light of it, which made the errors left look twice as many.
"""

from typing import NamedTuple

import torch
from torch import Tensor

ANSWER_PRECISION = 10.0  # the inverse of an answer's noise variance; the prior on each weight has a precision of 1
N_FORECASTS = 1000
ROWS_AT_ONCE = 8192


class Posterior(NamedTuple):
    scores: Tensor  # (N, C), near 1 for an image's classes and near 0 for the others
    variances: Tensor  # (N,), large where little is known of images like this one
    forecast: Tensor  # the rows of the latest answers, oldest first; the scores of older ones are not to be used
    factor: Tensor  # (F, F), the Cholesky factor of the weights' precision, given all labels

    def whitened(self, features: Tensor) -> Tensor:
        """Rows whose dot products are the covariances of these images' scores."""
        return _whitened(self.factor, features)


def posterior(features: Tensor, truth: Tensor, precisions: Tensor, answered: Tensor, folds: Tensor) -> Posterior:
    """`truth` (N, C) is boolean, and `answered` holds rows, oldest first.

    `precisions` (N,) weigh the archive's labels, and are 0 where there is none, or an answer.
    """
    folds = folds if precisions.any() else torch.zeros_like(folds)
    weights, width = precisions.index_fill(0, answered, ANSWER_PRECISION), features.shape[1]

    def sums(among: Tensor) -> Tensor:
        """The features' weighted products with themselves, and beside those with the truth: (F, F + C)."""
        total = torch.zeros(width, width + truth.shape[1], dtype=torch.float64)
        for rows in among.split(ROWS_AT_ONCE):
            total += (features[rows].T * weights[rows]) @ torch.cat([features[rows], truth[rows]], 1)
        return total

    def solved(total: Tensor) -> tuple[Tensor, Tensor]:
        factor = torch.linalg.cholesky(total[:, :width] + torch.eye(width))
        return factor.float(), torch.cholesky_solve(total[:, width:], factor).float()

    of_folds = {int(fold): sums(((folds == fold) & (precisions > 0)).nonzero()[:, 0]) for fold in folds.unique()}
    of_all, latest = sum(of_folds.values(), start=sums(answered)), answered[-N_FORECASTS:]
    scores, variances = torch.empty(truth.shape), torch.empty(len(truth))
    for fold, own in of_folds.items():
        factor, planes = solved(of_all - own)
        for rows in (folds == fold).nonzero()[:, 0].split(ROWS_AT_ONCE):
            scores[rows], variances[rows] = features[rows] @ planes, _whitened(factor, features[rows]).square().sum(1)
        residuals = truth[latest].float() - features[latest] @ planes
        surprises, spreads = _one_by_one(_whitened(factor, features[latest]), residuals)
        is_own = folds[latest] == fold
        scores[latest[is_own]], variances[latest[is_own]] = (truth[latest].float() - surprises)[is_own], spreads[is_own]
    return Posterior(scores, variances, latest, solved(of_all)[0] if len(of_folds) > 1 else factor)


def _whitened(factor: Tensor, features: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor.T, features, upper=True, left=False)


def _one_by_one(whitened: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Each answer's residuals and variance given only the answers before it, from those given all of them.

    The answers' inverse covariance, given all other labels, is p (I - p Z Z'). With its rows in reverse order, its
    Cholesky factor regresses each answer on the earlier ones.
    """
    whitened, residuals = whitened.flip(0).double(), residuals.flip(0).double()
    factor = torch.linalg.cholesky(torch.eye(len(whitened)) - ANSWER_PRECISION * whitened @ whitened.T)
    surprises = torch.linalg.solve_triangular(factor, residuals, upper=False) / factor.diagonal()[:, None]
    return surprises.flip(0).float(), ((factor.diagonal() ** -2 - 1) / ANSWER_PRECISION).flip(0).float()
