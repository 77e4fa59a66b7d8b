"""The out-of-fold routine of `crossval` and `audit`: everything is learned anew without the fold that is scored."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.training import train
from ccm_gpu.errors import require
from ccm_gpu.features.extractor import Described
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.tuning import Choice
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.progress import progress_bar


class FoldResult(NamedTuple):
    rows: Tensor
    classes: Tensor  # those that the other folds hold: one for each column of `scores`
    scores: Tensor
    calibration: Calibration | None
    choice: Choice
    solver: str


def cross_validate(
    method: Method, described: Described, labels: Tensor, groups: Tensor, folds: Tensor, cache: Cache, clean: bool
) -> Iterator[FoldResult]:
    """Score each fold. Images of label -1 are scored but never trained on."""

    def score(held_out: Tensor) -> FoldResult:
        # Folds that the user gave may part a group; then the rest of it stays out of training.
        linked = torch.isin(groups, groups[held_out])
        training, rows = (~linked & (labels >= 0)).nonzero()[:, 0], held_out.nonzero()[:, 0]
        classes, own_labels = labels[training].unique(return_inverse=True)
        require(
            len(classes) > 1, "a fold leaves only one class to train on: add images of other patients to each class"
        )
        fit = train(method, described.subset(training), own_labels, groups[training], cache, clean)
        scores = fit.scores(described.subset(rows))
        return FoldResult(rows, classes, scores, fit.calibration, fit.choice, fit.solver)

    with progress_bar("Folds", len(folds.unique())) as advance:
        for fold in folds.unique():
            yield score(folds == fold)
            advance(1)
