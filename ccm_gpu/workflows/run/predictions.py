"""From decision values to the cells of a predictions table."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ccm_gpu.data.datasets.irma import hedged_codes, is_irma_code
from ccm_gpu.learning.target import Target

TOO_FEW_TO_PASS = "the training images were too few, or too often wrong, to vouch for an error of {:.1%}"


class Prediction(NamedTuple):
    predicted: str | None = None
    confidence: float | None = None
    review: str | None = None  # yes or no
    hedged_code: str | None = None  # the IRMA code, with * where it is in doubt


def prediction_columns(classes: Sequence[str], is_set: bool, target_error: float | None) -> tuple[str, ...]:
    if target_error is None:
        return Prediction._fields[:2]
    return Prediction._fields if not is_set and all(map(is_irma_code, classes)) else Prediction._fields[:3]


def column_name(name: str, target: str, n_targets: int) -> str:
    """With several targets, a table has each column once for every target.

    >>> column_name("predicted", "view", 1), column_name("predicted", "view", 2)
    ('predicted', 'predicted:view')
    """
    return name if n_targets == 1 else f"{name}:{target}"


def decide(target: Target, scores: Tensor, target_error: float | None) -> list[Prediction]:
    chosen, probabilities, confidence = target.verdict(scores)
    found: list[list[str]] = [[] for _ in scores]
    for row, column in chosen.nonzero().tolist():
        found[row].append(target.classes[column])
    columns: list[list] = [[target.separator.join(sorted(labels)) for labels in found]]
    if target.calibration and probabilities is not None and confidence is not None:
        columns.append([round(value, 6) for value in confidence.tolist()])
        if target_error is not None:
            threshold = target.calibration.threshold(target_error)
            columns.append(["yes" if value < threshold else "no" for value in confidence.tolist()])
            if "hedged_code" in prediction_columns(target.classes, target.rule.is_set, target_error):
                columns.append(hedged_codes(target.classes, probabilities.numpy(), min(threshold, 1 - target_error)))
    return [Prediction(*row) for row in zip(*columns, strict=True)]
