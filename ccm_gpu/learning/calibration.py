"""Probabilities from decision values, fitted on out-of-fold scores."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.learning.metrics import design_effect, risk_coverage

SHARPNESS_RANGE = (0.01, 200.0)
LEAST_MARGIN, MARGIN_OF_ONE_ERROR = 1.5, 6.0  # chosen so that a target holds in 19 of 20 trials on UNIFESP
WORST_PASSED = 10  # no image passes whose own chance of error is over so many times the target
RIDGE = 0.3  # keeps the correction near 0 until there are enough errors to fit it


@dataclass(frozen=True)
class Calibration:
    """Probabilities are `softmax(sharpness * scores)`, with the best class's log-odds then corrected.

    A softmax sees only differences, yet an image that every class rejects deserves doubt. So the correction is linear
    in the two best scores, fitted to whether the best class was right.
    """

    sharpness: float
    correction: Tensor  # the factors of the best score, the second best, and 1
    confidences: Tensor  # falling
    risks: Tensor  # the out-of-fold error among the images at least that confident
    n_independent: Tensor  # how many independent images the out-of-fold ones are worth

    @classmethod
    def fit(cls, scores: Tensor, labels: Tensor, groups: Tensor) -> Self:
        sharpness, _ = fit_sharpness(scores, labels)
        correct = scores.argmax(1) == labels
        inputs, odds = _best_class(scores, sharpness)
        target = torch.where(correct, 1 - _doubt(labels), _doubt(labels))
        correction = _logistic(inputs, target, odds)
        confidence = cls(sharpness, correction, odds, odds, odds).probabilities(scores).amax(1)
        confidences, _, risks = risk_coverage(confidence.numpy(), correct.numpy())
        n_independent = len(labels) / design_effect(correct.numpy(), groups.numpy())
        return cls(sharpness, correction, torch.tensor(confidences), torch.tensor(risks), torch.tensor([n_independent]))

    def probabilities(self, scores: Tensor) -> Tensor:
        inputs, _ = _best_class(scores, self.sharpness)
        lead = self.sharpness * (inputs[:, 0] - inputs[:, 1])
        shift = (inputs * self.correction).sum(1).clamp(min=-0.99 * lead)  # the best class stays the best
        return (self.sharpness * scores.double()).scatter_add_(1, scores.argmax(1)[:, None], shift[:, None]).softmax(1)

    def threshold(self, target_error: float) -> float:
        """The lowest confidence that keeps the error of new images under the target; over 1 if there is none.

        The inner folds' error must lie under the target by a margin, which grows as the errors that the target allows
        among them get fewer. A lucky run without errors counts for no less than the confidences themselves expect.
        """
        expected = (1 - self.confidences).cumsum(0) / torch.arange(1, len(self.confidences) + 1)
        margin = LEAST_MARGIN + MARGIN_OF_ONE_ERROR / (self.n_independent * target_error).sqrt()
        safe = self.confidences[self.risks.maximum(expected) * margin <= target_error]
        # Many sure images would otherwise carry a few mere guesses through with them.
        return max(float(safe.min()), 1 - WORST_PASSED * target_error, 0.5) if len(safe) else float("inf")


def _best_class(scores: Tensor, sharpness: float) -> tuple[Tensor, Tensor]:
    """The correction's inputs (N, 3), and the best class's log-odds under the softmax."""
    ranked = scores.double().sort(1, descending=True).values
    odds = sharpness * ranked[:, 0] - (sharpness * ranked[:, 1:]).logsumexp(1)
    return torch.nn.functional.pad(ranked[:, :2], (0, 1), value=1), odds


def _logistic(inputs: Tensor, target: Tensor, odds: Tensor) -> Tensor:
    """The factors of `inputs` (N, F) that best correct the log-odds (N,) towards the chances `target`."""
    from scipy.optimize import minimize
    from scipy.special import expit

    x, wanted, start = (values.double().numpy() for values in (inputs, target, odds))

    def loss_and_slope(factors: np.ndarray) -> tuple[float, np.ndarray]:
        z = start + x @ factors
        loss = (np.logaddexp(0, z) - wanted * z).sum() + RIDGE * factors @ factors / 2
        return loss, x.T @ (expit(z) - wanted) + RIDGE * factors

    return torch.from_numpy(minimize(loss_and_slope, np.zeros(x.shape[1]), jac=True).x)


def _doubt(labels: Tensor) -> float:
    """Platt's softening of the targets: without it, a small set with no error would claim certainty."""
    return 1 / (len(labels) + 2)


def fit_sharpness(scores: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The sharpness of least log-loss, and each image's loss at it."""
    from scipy.optimize import brentq

    if len(scores) == 0:
        return 1.0, torch.zeros(0)
    scores, doubt = scores.double(), _doubt(labels)
    own = scores.gather(1, labels[:, None])[:, 0]
    targets = (1 - doubt) * own + doubt * (scores.sum(1) - own) / (scores.shape[1] - 1)

    def slope(log_sharpness: float) -> float:
        return float(((math.exp(log_sharpness) * scores).softmax(1).mul_(scores).sum(1) - targets).mean())

    low, high = map(math.log, SHARPNESS_RANGE)
    sharpness = math.exp(low if slope(low) >= 0 else high if slope(high) <= 0 else brentq(slope, low, high, xtol=1e-5))
    return sharpness, (sharpness * scores).logsumexp(1) - sharpness * targets
