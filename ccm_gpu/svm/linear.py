"""One-vs-rest linear SVMs at a cost linear in the number of images.

This is dual ascent by blocks: each step solves the SVMs of one block of images exactly, with all others held fixed.
The features are read a block at a time, so they can lie in a memory-mapped file. A plane is a class's weights, followed
by its bias.
"""

import math
import warnings

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.svm.smo import smo
from ccm_gpu.runtime.progress import progress_bar
from ccm_gpu.svm.exact import coefficient_bounds

BLOCK_SIZE = 256
BLOCK_TOLERANCE, BLOCK_STEPS = 0.003, 4 * BLOCK_SIZE
# Fixed blocks stall far from the optimum, so each round deals new ones. Their Gram matrices cost a few passes.
PASSES_IN_A_ROUND = 3
MAX_PASSES = 210
LARGEST_GAP = 0.03  # a class is solved once its objective is proven to be within this share of the least possible
SETTLED_MARGIN = 0.1  # an image that lies this far on its own side of every margin sits a round out
STRETCHES = (1.0, *(1 + 2.0**-power for power in range(2, 10)))


def solve_linear(features: Tensor, signs: Tensor, costs: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The weights (K, D) and bias (K,). The bias is the weight of a constant feature, so centre the features.

    Args:
        features: (n, D), on any device; the work runs on that of `signs`.
        signs: (K, n), from `class_signs`.
        costs: (n,), each image's C; 0 holds it out.
    """
    generator = torch.Generator().manual_seed(seed)
    answers = torch.zeros(len(signs), features.shape[1] + 1, device=signs.device)
    # These hold the unsolved classes alone.
    classes, planes, beta = torch.arange(len(signs), device=signs.device), answers.clone(), torch.zeros_like(signs)
    rows = used = costs.nonzero()[:, 0]

    with progress_bar("Solving", len(signs)) as advance:
        for _ in range(0, MAX_PASSES, PASSES_IN_A_ROUND):
            mean_planes = _run_round(features, rows, signs, costs, beta, planes, generator)
            margins = signs[:, used] * _scores(features, used, mean_planes)
            primal, stretches = _least_primal(mean_planes, margins, costs[used])
            dual = (signs * beta).sum(1) - planes.square().sum(1) / 2
            answers[classes] = mean_planes * stretches[:, None]

            gaps = 1 - dual / primal
            unsolved = gaps > LARGEST_GAP
            advance(int((~unsolved).sum()))
            if not unsolved.any():
                break
            classes, planes, beta, signs, margins = (x[unsolved] for x in (classes, planes, beta, signs, margins))
            rows = used[_unsettled(margins, beta[:, used].abs(), costs[used])]
        else:
            _warn_unsolved(len(classes), float(costs.max()), float(gaps.max()))
    return answers[:, :-1], answers[:, -1]


def _run_round(
    features: Tensor,
    rows: Tensor,
    signs: Tensor,
    costs: Tensor,
    beta: Tensor,
    planes: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Improve `beta` and `planes` in place. The planes lean towards the latest block, so return their mean."""
    dealt = rows[torch.randperm(len(rows), generator=generator)].tensor_split(math.ceil(len(rows) / BLOCK_SIZE))
    blocks, grams = [block.sort().values for block in dealt], {}
    lower, upper = coefficient_bounds(signs, costs)
    mean_planes = torch.zeros_like(planes)
    for number in range(PASSES_IN_A_ROUND):
        for b in torch.randperm(len(blocks), generator=generator).tolist():
            block, x = blocks[b], _read(features, blocks[b])
            if b not in grams:
                grams[b] = functional.pad(x @ x.T + 1, (0, 1, 0, 1))
            gradient = signs[:, block] - _apply(planes, x)
            change = _improve(grams[b], lower[:, block], upper[:, block], beta[:, block], gradient)
            beta[:, block] += change
            planes[:, :-1].addmm_(change.float(), x)
            planes[:, -1] += change.sum(1)
            if number == PASSES_IN_A_ROUND - 1:
                mean_planes.add_(planes, alpha=1 / len(blocks))
    return mean_planes


def _improve(gram: Tensor, lower: Tensor, upper: Tensor, beta: Tensor, gradient: Tensor) -> Tensor:
    """One block's change of coefficients."""
    # SMO keeps the sum of the coefficients fixed. One more of them, unbounded and with no kernel, frees the rest.
    lower, upper = functional.pad(lower, (0, 1), value=-torch.inf), functional.pad(upper, (0, 1), value=torch.inf)
    improved, gradient = functional.pad(beta, (0, 1)), functional.pad(gradient, (0, 1))
    smo(gram, lower, upper, improved, gradient.contiguous(), BLOCK_TOLERANCE, BLOCK_STEPS)
    return improved[:, :-1] - beta


def _read(features: Tensor, rows: Tensor) -> Tensor:
    return features.index_select(0, rows.to(features.device)).to(rows.device).float()


def _apply(planes: Tensor, x: Tensor) -> Tensor:
    return torch.addmm(planes[:, -1], x, planes[:, :-1].T).T


def _scores(features: Tensor, rows: Tensor, planes: Tensor) -> Tensor:
    return torch.cat([_apply(planes, _read(features, block)) for block in rows.split(BLOCK_SIZE)], dim=1)


def _least_primal(planes: Tensor, margins: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's objective, and the stretch of its plane that gives it.

    At a large C, margins a hair under 1 make up most of the objective, and a slightly longer plane clears them all.
    """
    half_squares = planes.square().sum(1) / 2
    objectives = [half_squares * stretch**2 + (1 - stretch * margins).clamp_(min=0) @ costs for stretch in STRETCHES]
    least, which = torch.stack(objectives).min(0)
    return least, planes.new_tensor(STRETCHES)[which]


def _unsettled(margins: Tensor, alpha: Tensor, costs: Tensor) -> Tensor:
    """The images whose coefficient may still move in some class, or all if none seems to."""
    movable = ((margins < 1 + SETTLED_MARGIN) & (alpha < costs)) | ((margins > 1 - SETTLED_MARGIN) & (alpha > 0))
    return movable.any(0) | ~movable.any()


def _warn_unsolved(n_classes: int, cost: float, gap: float) -> None:
    from sklearn.exceptions import ConvergenceWarning

    message = f"{n_classes} linear SVMs with C={cost:g} did not converge in {MAX_PASSES} passes"
    warnings.warn(f"{message} (their duality gap is up to {gap:.0%}); lower C", ConvergenceWarning, stacklevel=3)
