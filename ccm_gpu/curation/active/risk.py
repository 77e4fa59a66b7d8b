"""The chance of an error, by a Bayesian logistic regression of the errors that the answers have shown.

The answered images are no random sample. But they were chosen by their scores alone, so among images with the same
scores they are as good as random, and a regression on those scores is not misled by the choice.
"""

from typing import NamedTuple

import torch
from torch import Tensor

N_NEWTON_STEPS, LONGEST_STEP = 20, 2.0
N_DRAWS, QUANTILES = 200, (0.05, 0.95)
MISFIT = 0.4  # in log-odds: how far all chances may be off together, however many answers there are


class Prior(NamedTuple):
    """Of the intercept and of each sign's slope."""

    means: tuple[float, ...]
    spreads: tuple[float, ...]


class Estimate(NamedTuple):
    """A number of errors, with a range that is meant to hold the true number nine times in ten."""

    expected: int
    low: int
    high: int


class Risk:
    def __init__(self, prior: Prior, signs: Tensor, wrong: Tensor, weights: Tensor) -> None:
        """Learn from the `signs` (n, K) of images that proved `wrong` (n,), which may be a chance itself."""
        start, penalty = torch.tensor(prior.means), torch.tensor(prior.spreads) ** -2
        signs, self._slopes = _with_constant(signs), start
        for _ in range(N_NEWTON_STEPS):
            chances = (signs @ self._slopes).sigmoid()
            self._curvature = (signs.T * (weights * chances * (1 - chances))) @ signs + penalty.diag()
            gradient = signs.T @ (weights * (wrong - chances)) - penalty * (self._slopes - start)
            step = torch.linalg.solve(self._curvature, gradient)
            self._slopes = self._slopes + step / (step.norm() / LONGEST_STEP).clamp(min=1)

    def chances(self, signs: Tensor) -> Tensor:
        return (_with_constant(signs) @ self._slopes).sigmoid()

    def estimate(self, signs: Tensor, least: Tensor | float = 0.0) -> Estimate:
        """How many of these images are wrong, if none has a chance below `least`."""
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(N_DRAWS, len(self._slopes) + 2, generator=generator)
        slopes = self._slopes + noise[:, 2:] @ torch.linalg.cholesky(self._curvature.inverse()).T
        chances = (slopes @ _with_constant(signs).T).add_(MISFIT * noise[:, :1]).sigmoid_().clamp_(min=least)
        counts = chances.sum(1) + noise[:, 1] * (chances * (1 - chances)).sum(1).sqrt()
        expected = round(float(self.chances(signs).clamp(min=least).sum()))
        low, high = counts.quantile(torch.tensor(QUANTILES)).clamp(0, len(signs))
        return Estimate(expected, min(int(low.floor()), expected), max(int(high.ceil()), expected))


def _with_constant(signs: Tensor) -> Tensor:
    return torch.nn.functional.pad(signs, (1, 0), value=1.0)
