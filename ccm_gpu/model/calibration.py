"""Probabilities from decision values, fitted on out-of-fold scores."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ccm_gpu.model.metrics import risk_coverage

SHARPNESS_RANGE = (0.01, 200.0)


@dataclass(frozen=True)
class Calibration:
    """Probabilities are `softmax(sharpness * scores)`."""

    sharpness: float
    confidences: Tensor  # falling
    risks: Tensor  # the out-of-fold error among the images at least that confident

    @classmethod
    def fit(cls, scores: Tensor, labels: Tensor) -> Self:
        sharpness, _ = fit_sharpness(scores, labels)
        confidence, predicted = (sharpness * scores.double()).softmax(1).max(1)
        confidences, _, risks = risk_coverage(confidence.numpy(), (predicted == labels).numpy())
        return cls(sharpness, torch.tensor(confidences), torch.tensor(risks))

    def probabilities(self, scores: Tensor) -> Tensor:
        return (self.sharpness * scores.double()).softmax(1)

    def threshold(self, target_error: float) -> float:
        """The lowest confidence down to which the out-of-fold error was at most the target; over 1 if there is none."""
        safe = self.confidences[self.risks <= target_error]
        return float(safe.min()) if len(safe) else float("inf")


def fit_sharpness(scores: Tensor, labels: Tensor) -> tuple[float, float]:
    """The sharpness of least log-loss, by Newton's method, and that loss."""
    n_images, n_classes = scores.shape
    if n_images == 0:
        return 1.0, 0.0
    scores = scores.double()
    # Platt's soft targets: without them, a small set with no error would claim certainty.
    doubt, own = 1 / (n_images + 2), scores.gather(1, labels[:, None])[:, 0]
    target = ((1 - doubt) * own + doubt * (scores.sum(1) - own) / (n_classes - 1)).mean()
    sharpness = 1.0
    for _ in range(30):
        weighted = (sharpness * scores).softmax(1).mul_(scores)
        mean = weighted.sum(1)
        curvature = ((weighted * scores).sum(1) - mean * mean).mean().clamp(min=1e-12)
        step = float((target - mean.mean()) / curvature)
        last, sharpness = sharpness, min(max(sharpness + step, sharpness / 2, SHARPNESS_RANGE[0]), SHARPNESS_RANGE[1])
        if abs(sharpness - last) < 1e-4 * last:
            break
    return sharpness, float((sharpness * scores).logsumexp(1).mean() - sharpness * target)


@dataclass(frozen=True)
class LabelNoise:
    """Labels as the truth, drawn from `softmax(sharpness * scores)`, of which a share `rate` is changed at random."""

    sharpness: float
    rate: float

    @classmethod
    def fit(cls, scores: Tensor, labels: Tensor) -> Self:
        """The likeliest pair on a grid."""
        rates = torch.linspace(0.0025, 0.5, 200, dtype=torch.float64)
        best = (-torch.inf, 1.0, float(rates[0]))
        for sharpness in torch.logspace(0, 2, 41).tolist():
            right, wrong = _chances(scores, labels, sharpness, rates[:, None])
            likelihood, at = (right + wrong).log().sum(1).max(0)
            best = max(best, (float(likelihood), sharpness, float(rates[at])), key=lambda fit: fit[0])
        return cls(*best[1:])

    def chance_wrong(self, scores: Tensor, labels: Tensor) -> Tensor:
        right, wrong = _chances(scores, labels, self.sharpness, self.rate)
        return wrong / (right + wrong)


def _chances(scores: Tensor, labels: Tensor, sharpness: float, rate: float | Tensor) -> tuple[Tensor, Tensor]:
    """The chances of seeing each label because it is right, and because it was changed."""
    own = (sharpness * scores.double()).softmax(1).gather(1, labels[:, None])[:, 0]
    return (1 - rate) * own, rate * (1 - own) / (scores.shape[1] - 1)
