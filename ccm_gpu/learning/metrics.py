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


def paired_difference(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """The 95% interval of the second error rate less the first, on the same images, and the p-value of no difference.

    The interval is Student's, from the spread between groups. The p-value is exact: it is the chance of so large a
    difference if the two methods' results were swapped or not for each whole group, by the toss of a coin.

    >>> paired_difference(np.zeros(5, bool), np.ones(5, bool), np.array([0, 1, 2, 3, 3]))[2]
    0.125
    """
    from scipy.special import stdtrit

    members = np.unique(groups, return_inverse=True)[1]
    changes = second.astype(int) - first
    sums, n_groups, difference = np.bincount(members, changes).round().astype(int), members.max() + 1, changes.mean()
    half = 2.0  # one group alone says nothing
    if n_groups > 1:
        variance = (np.bincount(members, changes - difference) ** 2).sum() * n_groups / (n_groups - 1)
        half = stdtrit(n_groups - 1, 0.975) * math.sqrt(variance) / len(changes)
    chances = np.ones(1)  # of each sum of the groups that come out in the second's favour
    for size in np.abs(sums[sums != 0]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    totals = 2 * np.arange(len(chances)) - (len(chances) - 1)
    p_value = min(float(chances[np.abs(totals) >= abs(sums.sum())].sum()), 1.0)
    return max(difference - half, -1.0), min(difference + half, 1.0), p_value


def area_under_curve(evidence: np.ndarray, positives: Sequence[int]) -> float | None:
    """The chance that one of the rows `positives` has more evidence than another row, with ties as a half.

    >>> area_under_curve(np.array([0.1, 0.4, 0.4, 0.9]), [2, 3])
    0.875
    """
    own, others = evidence[list(positives)], np.sort(np.delete(evidence, list(positives)))
    if not (len(own) and len(others)):
        return None
    n_below = np.searchsorted(others, own, "left").sum() + np.searchsorted(others, own, "right").sum()
    return float(n_below / (2 * len(own) * len(others)))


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
