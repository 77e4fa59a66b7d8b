"""How likely each label is to be wrong, given out-of-fold scores."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.learning.labels import Labels

# These hold each class near the common fit, and changes near uniform, until many images say otherwise.
SHARPNESS_PENALTY, OFFSET_PENALTY, MIX_UP_PENALTY = 2.0, 0.1, 2.5
START = (1.5, -2.0)  # the log of the sharpness, and the log-odds of the rate
BOUNDS = ((0, 6), (-6, 0))


def chance_wrong(scores: Tensor, labels: Labels) -> Tensor:
    """The chance that each image's label is wrong or, for a set, that any of its yeses and noes is."""
    if not labels.rule.is_set:
        return _chance_changed(scores, labels.numbers)
    columns = zip(scores.T[: len(labels.classes)], labels.truth.T, strict=True)
    return 1 - torch.stack([1 - _chance_changed(torch.stack([-x, x], 1), yes.long()) for x, yes in columns]).prod(0)


def _chance_changed(scores: Tensor, labels: Tensor) -> Tensor:
    """The posterior chance that each label (N,) was changed, under the likeliest model of this kind.

    The true class is drawn from a softmax of the scores (N, K), and a fixed share of labels is then changed. Each
    class has its own sharpness and offset, so that a catch-all class, which fits few of its images well, is not taken
    for a heap of mistakes. Each also has its own likely wrong labels, since people mix up classes that look alike.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    scores, n_classes = scores.double(), scores.shape[1]
    penalties = torch.tensor([SHARPNESS_PENALTY, OFFSET_PENALTY, *[MIX_UP_PENALTY] * n_classes])

    def chances(parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Of seeing each label because it is right, and because it was changed."""
        common, rate, by_class = parameters[0], parameters[1].sigmoid(), parameters[2:].view(-1, n_classes)
        truth = (scores * (common + by_class[0]).exp() + by_class[1]).softmax(1)
        changes = by_class[2:].masked_fill(torch.eye(n_classes, dtype=torch.bool), -torch.inf).softmax(1)
        return (1 - rate) * truth.gather(1, labels[:, None])[:, 0], rate * (truth * changes.T[labels]).sum(1)

    @torch.enable_grad()
    def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        penalty = (penalties * parameters[2:].view(-1, n_classes).square().sum(1)).sum()
        loss = penalty - torch.add(*chances(parameters)).log().sum()
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    n_others = len(penalties) * n_classes
    start, bounds = [*START, *[0] * n_others], [*BOUNDS, *[(-10, 10)] * n_others]
    with threadpool_limits(1, "blas"):  # its waiting threads would take the cores from torch's
        fitted = minimize(loss_and_slope, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 60})
    right, wrong = chances(torch.tensor(fitted.x))
    return wrong / (right + wrong)
