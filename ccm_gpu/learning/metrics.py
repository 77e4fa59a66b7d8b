"""Error figures. Labels and predictions are compared as they are, so a label that training never saw is an error."""

import math
from collections.abc import Sequence

import numpy as np

Z_95 = 1.959964
CURVE_POINTS = 1000


def wilson_interval(n_errors: float, n_images: float) -> tuple[float, float]:
    """The 95% interval of an error rate, for independent images.

    >>> [round(end, 4) for end in wilson_interval(10, 100)]
    [0.0552, 0.1744]
    """
    centre = (n_errors + Z_95**2 / 2) / (n_images + Z_95**2)
    half = Z_95 * math.sqrt(n_errors * (n_images - n_errors) / n_images + Z_95**2 / 4) / (n_images + Z_95**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def design_effect(correct: np.ndarray, groups: np.ndarray) -> float:
    """How many images tell as much about the error as one independent image would, since a group's errors go together.

    This is the variance between groups over the binomial one. Few errors say little about it, so it starts from the
    worst case, in which a group's images are all right or all wrong, and that counts as much as one error.

    >>> design_effect(np.array([True, True, False, False]), np.array([0, 1, 2, 3]))
    1.0
    """
    members = np.unique(groups, return_inverse=True)[1]
    sizes, n_images, rate = np.bincount(members), len(correct), correct.mean()
    worst, evidence = (sizes**2).sum() / n_images, min(correct.sum(), (~correct).sum())
    if not evidence or len(sizes) == 1:
        return float(worst)
    between = (np.bincount(members, correct - rate) ** 2).sum() * len(sizes) / (len(sizes) - 1)
    measured = between / (n_images**2 * rate * (1 - rate) / (n_images - 1))
    return max(round(float((evidence * measured + worst) / (evidence + 1)), 9), 1.0)


def error_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's 95% interval, for as many independent images as these are worth."""
    effect = design_effect(correct, groups)
    return wilson_interval(int((~correct).sum()) / effect, len(correct) / effect)


def balanced_accuracy(labels: Sequence[str], correct: np.ndarray) -> float:
    """The mean, over the classes among the labels, of the share that was found."""
    classes = np.unique(labels, return_inverse=True)[1]
    return float((np.bincount(classes, weights=correct) / np.bincount(classes)).mean())


def calibration_error(confidence: np.ndarray, correct: np.ndarray, n_bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over bins of equally many images."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), n_bins)
    return float(sum(abs(confidence[rows].sum() - correct[rows].sum()) for rows in bins) / len(correct))


def risk_coverage(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling confidences, the share of images at least that confident, and the error among those.

    >>> risk_coverage(np.array([0.5, 0.9]), np.array([False, True]))
    (array([0.9, 0.5]), array([0.5, 1. ]), array([0. , 0.5]))
    """
    order = np.argsort(-confidence, kind="stable")
    counts = np.unique(np.linspace(1, len(order), min(len(order), CURVE_POINTS)).round().astype(int))
    return confidence[order][counts - 1], counts / max(len(order), 1), np.cumsum(~correct[order])[counts - 1] / counts
