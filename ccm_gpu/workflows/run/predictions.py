"""From decision values to the cells of a predictions table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ccm_gpu.classifier.model import Assessment, Model
from ccm_gpu.data.datasets.irma import hedged_codes, is_irma_code
from ccm_gpu.features.poses import pose_name
from ccm_gpu.learning.target import Target, Verdict

TOO_FEW_TO_PASS = "the training images were too few, or too often wrong, to vouch for an error of {:.1%}"
UNFAMILIAR_SET = 0.2  # the share of unfamiliar images from which a whole set is


class Look(NamedTuple):
    """The cells that belong to the image, whatever the target."""

    pose: str | None = None
    unfamiliar: str | None = None  # yes or no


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


def looks(assessment: Assessment) -> list[Look]:
    answers = [None if math.isnan(value) else "yes" if value < 0 else "no" for value in assessment.familiarity.tolist()]
    return [*map(Look, map(pose_name, assessment.poses.tolist()), answers)]


def pose_notes(model: Model) -> list[str]:
    is_left_alone = model.method.undo_poses and model.pose_finder is None
    return ["The labels tell turned or inverted images from others, so no pose is undone."] * is_left_alone


def unfamiliar_set_notes(n_unfamiliar: int, n_images: int, false_alarms: float) -> list[str]:
    """A note if far more images are unfamiliar than false alarms explain."""
    expected = n_images * false_alarms
    if n_unfamiliar < max(UNFAMILIAR_SET * n_images, expected + 4 * expected**0.5, 5):
        return []
    return [
        f"These images are unlike the training images: {n_unfamiliar:,} of {n_images:,} are unfamiliar, where "
        f"{false_alarms:.0%} would be usual. Expect more errors than the confidences say. If they are from another "
        "hospital or device, label some and add those to training. Short of that, `train --unlabelled` with their "
        "folder lowers the error, though they stay unfamiliar."
    ]


def decide(target: Target, verdict: Verdict, target_error: float | None, unfamiliar: Tensor | bool) -> list[Prediction]:
    chosen, probabilities, confidence = verdict
    found: list[list[str]] = [[] for _ in chosen]
    for row, column in chosen.nonzero().tolist():
        found[row].append(target.classes[column])
    columns: list[list] = [[target.separator.join(sorted(labels)) for labels in found]]
    if target.calibration and probabilities is not None and confidence is not None:
        columns.append([round(value, 6) for value in confidence.tolist()])
        if target_error is not None:
            threshold = target.calibration.threshold(target_error)
            columns.append(["yes" if marked else "no" for marked in ((confidence < threshold) | unfamiliar).tolist()])
            if "hedged_code" in prediction_columns(target.classes, target.rule.is_set, target_error):
                columns.append(hedged_codes(target.classes, probabilities.numpy(), min(threshold, 1 - target_error)))
    return [Prediction(*row) for row in zip(*columns, strict=True)]
