"""Error figures. Labels and predictions are compared as they are, so a label that training never saw is an error."""

import math
from collections.abc import Sequence

import numpy as np

Z_95 = 1.959964
CURVE_POINTS = 1000


def wilson_interval(n_errors: int, n_images: int) -> tuple[float, float]:
    """The 95% interval of an error rate, for independent images.

    >>> [round(end, 4) for end in wilson_interval(10, 100)]
    [0.0552, 0.1744]
    """
    centre = (n_errors + Z_95**2 / 2) / (n_images + Z_95**2)
    half = Z_95 * math.sqrt(n_errors * (n_images - n_errors) / n_images + Z_95**2 / 4) / (n_images + Z_95**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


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
