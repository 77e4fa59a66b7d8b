"""How likely each label is to be wrong, given out-of-fold evidence for each class.

An image's true class is drawn from a softmax of the evidence, and a share of the labels is then changed. Each class has
its own sharpness and offset, so that a catch-all class, which fits few of its images well, is not taken for a heap of
mistakes. Each also has its own likely wrong labels, since people mix up classes that look alike.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.runtime.progress import timed

# These hold each class near the common fit, and the changes near uniform, until many images say otherwise.
SHARPNESS_PENALTY, OFFSET_PENALTY, FACTOR_PENALTY = 5.0, 0.4, 0.0125
# How many changes the prior counts as. For a class, the number that best predicts the changes is taken.
CHANGES_OF_A_CLASS, CHANGES_TO_A_LABEL = (20.0, 100.0, 2000.0), 20.0
# Rare wrong labels can pass for a model's own slips, so the likeliest rate may be 0, and with it every score.
LEAST_RATE, MOST_RATE, FIRST_RATE = 0.03, 0.5, 0.12
FIRST_SHARPNESS = 12.0
MOST_OF_HINTS = (10.0, 2.0)  # their factors; with more, the second would excuse wrong labels as the model's slips
N_HINTS = len(MOST_OF_HINTS)
ANCHOR_SHARE, ANCHOR_WEIGHT = 0.1, 3.0
N_BEST, N_DRAWN = 16, 8  # of many classes, only an image's best are weighed, and a few that stand for the rest
N_FITS, STEPS_OF_A_FIT, N_RECOUNTS = 2, 20, 3  # the parameters are fitted and the mix-ups counted, in turn


class NoiseModel:
    """Each `fit` goes on from the last, which should have had the same images and labels.

    The evidence is `scores` (N, K), which are near 1 for an image's class and near 0 for the others, and up to N_HINTS
    `hints` of that shape and of a like scale.
    """

    def __init__(self, n_classes: int) -> None:
        # The log-odds of the rate, the log of the sharpness, the hints' factors, and then for each class its change to
        # that sharpness, and its offset.
        start = [_log_odds(FIRST_RATE), np.log(FIRST_SHARPNESS), *[0] * (N_HINTS + 2 * n_classes)]
        self._parameters = torch.tensor(start, dtype=torch.float64)

    def logits(self, scores: Tensor, hints: Sequence[Tensor]) -> Tensor:
        """(N, K), whose softmax is the chance of each true class for an image whose label is not known."""
        return _logits(self._parameters.float(), scores, hints, slice(None))

    def fit(self, scores: Tensor, hints: Sequence[Tensor], labels: Tensor) -> Tensor:
        """The chance that each of `labels` (N,) is wrong."""
        from scipy.optimize import minimize
        from threadpoolctl import threadpool_limits

        n_classes = scores.shape[1]
        rivals, stands_for = _rivals(scores, labels)
        classes = torch.cat([labels[:, None], rivals], dim=1)
        scores, *hints = (values.gather(1, classes).double() for values in (scores, *hints))
        anchors, best = _anchors(scores, classes)
        mix_ups = torch.full(rivals.shape, 1 / (n_classes - 1), dtype=torch.float64)
        by_class = [*[SHARPNESS_PENALTY] * n_classes, *[OFFSET_PENALTY] * n_classes]
        penalties = torch.tensor([0, 0, *[FACTOR_PENALTY] * N_HINTS, *by_class])

        def chances(parameters: Tensor) -> tuple[Tensor, Tensor]:
            """Of each class being the true one, and of that together with the image's getting its label."""
            truth = (_logits(parameters, scores, hints, classes) + stands_for.log()).softmax(1)
            rate = parameters[0].sigmoid()
            return truth, torch.cat([truth[:, :1] * (1 - rate), truth[:, 1:] * mix_ups * rate], dim=1)

        @torch.enable_grad()
        def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(values, requires_grad=True)
            truth, joint = chances(parameters)
            loss = (penalties * parameters.square()).sum() - joint.sum(1).log().sum()
            loss = loss - ANCHOR_WEIGHT * truth[anchors, best].sum()
            return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

        rates = (_log_odds(LEAST_RATE), _log_odds(MOST_RATE))
        bounds = [rates, (0, 6), *[(0, most) for most in MOST_OF_HINTS], *[(-10, 10)] * (2 * n_classes)]
        with timed("noise"), threadpool_limits(1, "blas"):  # its waiting threads would take the cores from torch's
            for number in range(N_FITS + 1):
                for _ in range(N_RECOUNTS):
                    _, joint = chances(self._parameters)
                    changed = joint[:, 1:] / joint.sum(1, keepdim=True)
                    mix_ups = _mix_ups(changed, rivals, labels, n_classes)
                if number < N_FITS:
                    start, options = self._parameters.numpy(), {"maxiter": STEPS_OF_A_FIT}
                    fitted = minimize(loss_and_slope, start, jac=True, bounds=bounds, options=options)
                    self._parameters = torch.from_numpy(fitted.x)
        return changed.sum(1)


def _log_odds(chance: float) -> float:
    return np.log(chance / (1 - chance))


def _logits(parameters: Tensor, scores: Tensor, hints: Sequence[Tensor], classes: Tensor | slice) -> Tensor:
    changes, offsets = parameters[2 + N_HINTS :].view(2, -1)
    logits = torch.addcmul(offsets[classes], scores, (parameters[1] + changes).exp()[classes])
    for factor, hint in zip(parameters[2:], hints, strict=False):
        logits.addcmul_(hint, factor)
    return logits


def _rivals(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's other classes (N, R), and how many classes its label and each of those stands for (1 + R,)."""
    others, n_others = scores.scatter(1, labels[:, None], -torch.inf), scores.shape[1] - 1
    if n_others <= N_BEST + N_DRAWN:
        return others.topk(n_others).indices, torch.ones(1 + n_others)
    best = others.topk(N_BEST).indices
    draws = others.uniform_(generator=torch.Generator().manual_seed(0))
    drawn = draws.scatter_(1, best, -1).scatter_(1, labels[:, None], -1).topk(N_DRAWN).indices
    stands_for = [*[1] * (1 + N_BEST), *[(n_others - N_BEST) / N_DRAWN] * N_DRAWN]
    return torch.cat([best, drawn], dim=1), torch.tensor(stands_for)


def _anchors(scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of the clearest images of each predicted class, which are taken to be of that class.

    Without them, evenly spread wrong labels could as well be put down to a model that is evenly unsure.
    """
    top = scores.topk(2)
    predicted = classes.gather(1, top.indices[:, :1])[:, 0]
    by_margin = top.values.diff()[:, 0].argsort(stable=True)
    kinds, places = predicted[by_margin].sort(stable=True)
    ranks = torch.arange(len(kinds)) - torch.searchsorted(kinds, kinds)
    rows = by_margin[places][ranks < ANCHOR_SHARE * kinds.bincount()[kinds]]
    return rows, top.indices[rows, 0]


def _mix_ups(changed: Tensor, rivals: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """The chance that a changed image of each rival class gets this image's label, from the other images' changes."""
    cells = rivals * n_classes + labels[:, None]
    counts = cells.flatten().bincount(changed.flatten(), n_classes**2).view(n_classes, n_classes)
    favour = counts.sum(0) + CHANGES_TO_A_LABEL  # such as a scanner's default label has
    prior = favour[labels, None] / (favour.sum() - favour[rivals])
    alike, in_all = counts.flatten()[cells] - changed, counts.sum(1)[rivals] - changed
    choices = ((alike + weight * prior) / (in_all + weight) for weight in CHANGES_OF_A_CLASS)
    return max(choices, key=lambda chances: float(changed.xlogy(chances).sum()))
