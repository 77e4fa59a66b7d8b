"""From decision values to the rows of a predictions table."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ccm_gpu.data.datasets.irma import hedged_codes, is_irma_code
from ccm_gpu.errors import require
from ccm_gpu.learning.calibration import Calibration

TOO_FEW_TO_PASS = "the training images were too few, or too often wrong, to vouch for an error of {:.1%}"


class Prediction(NamedTuple):
    predicted: str | None = None
    confidence: float | None = None
    review: str | None = None  # yes or no
    hedged_code: str | None = None  # the IRMA code, with * where it is in doubt


def prediction_columns(classes: Sequence[str], target_error: float | None) -> tuple[str, ...]:
    if target_error is None:
        return Prediction._fields[:2]
    return Prediction._fields if all(map(is_irma_code, classes)) else Prediction._fields[:3]


def require_confidence(calibration: Calibration | None, target_error: float | None) -> None:
    require(
        calibration or target_error is None,
        "review.target_error needs confidences, and this model was trained with tune=false: train it with tune=true",
    )


def decide(
    classes: Sequence[str], scores: Tensor, calibration: Calibration | None, target_error: float | None
) -> list[Prediction]:
    columns: list[list] = [[classes[best] for best in scores.argmax(1).tolist()]]
    if calibration:
        probabilities = calibration.probabilities(scores)
        confidences = probabilities.amax(1).tolist()
        columns.append([round(confidence, 6) for confidence in confidences])
        if target_error is not None:
            threshold = calibration.threshold(target_error)
            columns.append(["yes" if confidence < threshold else "no" for confidence in confidences])
            if all(map(is_irma_code, classes)):
                columns.append(hedged_codes(classes, probabilities.numpy(), min(threshold, 1 - target_error)))
    return [Prediction(*row) for row in zip(*columns, strict=True)]
