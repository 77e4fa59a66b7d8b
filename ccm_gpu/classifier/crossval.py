"""The out-of-fold routine of `crossval`: everything is learned anew without the fold that is scored."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.training import train
from ccm_gpu.features.extractor import Described
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.cache import NO_CACHE, Cache
from ccm_gpu.runtime.progress import progress_bar


def cross_validate(
    method: Method,
    described: Described,
    targets: Sequence[Labels],
    groups: Tensor,
    folds: Tensor,
    cache: Cache = NO_CACHE,
) -> Iterator[tuple[Tensor, Model]]:
    """Each fold's rows, and a model that was trained on the labelled images of the other folds."""
    is_labelled = torch.stack([labels.known for labels in targets]).any(0)
    with progress_bar("Folds", len(folds.unique())) as advance:
        for fold in folds.unique():
            # Folds that the user gave may part a group; then the rest of it stays out of training.
            training = (~torch.isin(groups, groups[folds == fold]) & is_labelled).nonzero()[:, 0]
            own = [labels.subset(training).occurring() for labels in targets]
            for labels in own:
                labels.require_variety("what one fold leaves to train on")
            rows = (folds == fold).nonzero()[:, 0]
            yield rows, train(method, described.subset(training), own, groups[training], cache)
            advance(1)
