"""Which labels the images can tell apart, judged from out-of-fold scores and from neighbours."""

import torch
from torch import Tensor

from ccm_gpu.curation.neighbours import Neighbours
from ccm_gpu.learning.metrics import area_under_curve
from ccm_gpu.ops.graphs import components

MOST_RANKED = 500
MOST_LUCK = 5e-4
LEAST_LIFT = 0.5  # of the way from a label's share of all images to 1
LEAST_RIVALRY = 0.1  # the mean score for another class that makes a label worth testing against it
LEAST_OF_A_NAME, LEAST_TOGETHER = 11, 0.6  # how many of a name's images must look like the class, and what share
# The AUC between two names of one class is surely under a limit. A rare name is more often a class of its own, so the
# limit rises from the first of these to the second with the name's share.
AUC_LIMITS, LIMIT_PER_SHARE, STANDARD_ERRORS = (0.65, 0.8), 0.5, 1.5
VOTES = torch.tensor([5.0, 4, 3, 2, 1])  # of the nearest neighbours


def stands_out(evidence: Tensor, has_label: Tensor) -> bool:
    """Whether some run of the images with the most evidence has the label mostly, and far too often for luck.

    This asks whether a label has a look of its own, and holds even if most of its images carry it wrongly.

    >>> has_label = torch.arange(30) < 6
    >>> stands_out(-torch.arange(30), has_label), stands_out(torch.arange(30) % 7, has_label)
    (True, False)
    """
    hits = has_label[evidence.topk(min(MOST_RANKED, len(evidence))).indices].cumsum(0).double()
    drawn, n_images, size = torch.arange(len(hits)) + 1.0, hits.new_tensor(len(evidence)), has_label.sum().double()
    luck = _log_choices(size, hits) + _log_choices(n_images - size, drawn - hits) - _log_choices(n_images, drawn)
    is_high = hits / drawn >= LEAST_LIFT + (1 - LEAST_LIFT) * size / n_images
    return bool((is_high & (luck.exp() < MOST_LUCK)).any())


def _log_choices(n: Tensor, k: Tensor) -> Tensor:
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()


def first_names(scores: Tensor, truth: Tensor, neighbours: Neighbours, is_used: Tensor) -> Tensor:
    """For each column of `scores` and `truth` (N, K), the first that names the same class, which may be itself."""
    truth, columns = truth & is_used[:, None], torch.arange(truth.shape[1])
    sizes, (rows, labels) = truth.sum(0), truth.nonzero().T
    sums = scores.new_zeros(len(columns), len(columns)).index_add_(0, labels, scores[rows] * ~truth[rows])
    is_larger = (sizes > sizes[:, None]) | ((sizes == sizes[:, None]) & (columns < columns[:, None]))
    rivalry, rivals = sums.masked_fill(~is_larger, -torch.inf).max(1)
    tested = columns[(sizes >= LEAST_OF_A_NAME) & (rivalry > LEAST_RIVALRY * sizes)]
    pairs = torch.stack([tested, rivals[tested]], dim=1)
    are_alike = [_is_second_name(scores, truth, neighbours, is_used, pair) for pair in pairs]
    return components(len(columns), pairs[torch.tensor(are_alike, dtype=torch.bool)].T)


def _is_second_name(scores: Tensor, truth: Tensor, neighbours: Neighbours, is_used: Tensor, pair: Tensor) -> bool:
    """Whether two labels together have a look of their own, and the first, smaller one has none beside the other."""
    (has_own, has_rival), (own, rival) = truth[:, pair].T, scores[:, pair].T
    rows = (has_own ^ has_rival).nonzero()[:, 0]
    is_own, looks_so = has_own[rows], (own + rival)[rows] > scores[rows].index_fill_(1, pair, 0).amax(1).clamp(max=0.5)
    n_own, n_rival = int((is_own & looks_so).sum()), int((~is_own & looks_so).sum())
    if min(n_own, n_rival) < LEAST_OF_A_NAME or n_own < LEAST_TOGETHER * is_own.sum():
        return False
    area = area_under_curve((own - rival)[rows[looks_so]].numpy(), is_own[looks_so].nonzero()[:, 0].tolist()) or 0
    error = ((n_own + n_rival + 1) / (12 * n_own * n_rival)) ** 0.5  # Mann and Whitney's, for no difference
    # A small class that is swamped with the other's images has a low AUC too, but its true members find each other.
    nearest = neighbours.rows[rows, : len(VOTES)]
    votes = (has_own[nearest] * VOTES[: nearest.shape[1]] - has_rival[nearest].float()).sum(1) - 0.01 * rival[rows]
    return (
        area + STANDARD_ERRORS * error < min(AUC_LIMITS[0] + LIMIT_PER_SHARE * n_own / (n_own + n_rival), AUC_LIMITS[1])
        and not stands_out(votes, is_own)
        and stands_out((own + rival)[is_used], (has_own | has_rival)[is_used])
    )
