"""How likely each label is to be wrong, given out-of-fold scores."""

import numpy as np
import torch
from torch import Tensor

SHARPNESS_PENALTY, OFFSET_PENALTY = 5.0, 0.3  # hold a class near the common fit unless it has many images
START = (1.5, -2.0)  # the log of the sharpness, and the log-odds of the rate
BOUNDS = ((0, 6), (-6, 0))


def chance_wrong(scores: Tensor, labels: Tensor) -> Tensor:
    """The posterior chance that each label (N,) was changed, under the likeliest model of this kind.

    The true class is drawn from a softmax of the scores (N, K), and a fixed share of labels is then changed to any
    other class. Each class has its own sharpness and offset, so that a catch-all class, which fits few of its images
    well, is not taken for a heap of mistakes.
    """
    from scipy.optimize import minimize

    scores, n_classes = scores.double(), scores.shape[1]

    def chances(parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Of seeing each label because it is right, and because it was changed."""
        common, rate, (sharpness, offset) = parameters[0], parameters[1].sigmoid(), parameters[2:].view(2, -1)
        own = (scores * (common + sharpness).exp() + offset).softmax(1).gather(1, labels[:, None])[:, 0]
        return (1 - rate) * own, rate * (1 - own) / (n_classes - 1)

    @torch.enable_grad()
    def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        sharpness, offset = parameters[2:].view(2, -1).square().sum(1)
        loss = SHARPNESS_PENALTY * sharpness + OFFSET_PENALTY * offset - torch.add(*chances(parameters)).log().sum()
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    start, bounds = [*START, *[0] * 2 * n_classes], [*BOUNDS, *[(-10, 10)] * 2 * n_classes]
    fitted = minimize(loss_and_slope, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 60})
    right, wrong = chances(torch.tensor(fitted.x))
    return wrong / (right + wrong)
