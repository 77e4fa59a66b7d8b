"""The out-of-fold routine of `crossval` and `audit`: everything is learned anew without the fold that is scored."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.training import Doubt, train
from ccm_gpu.errors import require
from ccm_gpu.features.extractor import Described
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.progress import progress_bar


def cross_validate(
    method: Method,
    described: Described,
    labels: Tensor,
    groups: Tensor,
    folds: Tensor,
    cache: Cache,
    doubt: Doubt | None,
) -> Iterator[tuple[Tensor, Model]]:
    """Each fold's rows, and a model whose classes are label numbers. Images of label -1 are never trained on."""
    with progress_bar("Folds", len(folds.unique())) as advance:
        for fold in folds.unique():
            # Folds that the user gave may part a group; then the rest of it stays out of training.
            training = (~torch.isin(groups, groups[folds == fold]) & (labels >= 0)).nonzero()[:, 0]
            classes, own = labels[training].unique(return_inverse=True)
            require(len(classes) > 1, "a fold leaves only one class to train on: add other patients to each class")
            rows, images = (folds == fold).nonzero()[:, 0], described.subset(training)
            yield rows, train(method, images, classes.tolist(), own, groups[training], cache, doubt)
            advance(1)
