"""One-vs-rest linear SVMs at a cost linear in the number of images.

This is dual ascent by blocks: each step solves the SVMs of one block of images exactly, with all others held fixed.
The features are read a block at a time, so they can lie in a memory-mapped file.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.smo import smo
from ccm_gpu.progress import progress_bar
from ccm_gpu.svm.exact import coefficient_bounds

BLOCK_SIZE = 256
MAX_PASSES = 12
SETTLED = 0.1  # a pass that finds every margin right to within this is the last; it is LIBLINEAR's default
BLOCK_TOLERANCE, BLOCK_STEPS = 0.02, 4 * BLOCK_SIZE


def solve_linear(features: Tensor, signs: Tensor, costs: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The weights (K, D) and bias (K,). The bias is the weight of a constant feature, so centre the features.

    Args:
        features: (n, D), on any device; the work runs on that of `signs`.
        signs: (K, n), from `class_signs`.
        costs: (n,), each image's C; 0 holds it out.
    """
    device, generator = signs.device, torch.Generator().manual_seed(seed)
    rows = costs.nonzero()[:, 0].cpu()
    blocks = [block.sort().values for block in rows[torch.randperm(len(rows), generator=generator)].split(BLOCK_SIZE)]
    lower, upper = coefficient_bounds(signs, costs)
    beta = torch.zeros_like(signs)
    grams: dict[int, Tensor] = {}
    weights, bias = torch.zeros(len(signs), features.shape[1], device=device), torch.zeros(len(signs), device=device)

    with progress_bar("Solving", MAX_PASSES * len(blocks)) as advance:
        for _ in range(MAX_PASSES):
            # The weights lean towards the latest block, so the answer is their mean over the last pass.
            mean_weights, mean_bias, violation = torch.zeros_like(weights), torch.zeros_like(bias), 0.0
            for b in torch.randperm(len(blocks), generator=generator).tolist():
                block = blocks[b].to(device)
                x = features.index_select(0, block.to(features.device)).to(device).float()
                if b not in grams:
                    grams[b] = functional.pad(x @ x.T + 1, (0, 1, 0, 1))
                gradient = signs[:, block] - torch.addmm(bias, x, weights.T).T
                change, worst = _improve(grams[b], lower[:, block], upper[:, block], beta[:, block], gradient)
                beta[:, block] += change
                weights.addmm_(change.float(), x)
                bias += change.sum(1)
                mean_weights.add_(weights, alpha=1 / len(blocks))
                mean_bias.add_(bias, alpha=1 / len(blocks))
                violation = max(violation, worst)
                advance(1)
            if violation < SETTLED:
                break
    return mean_weights, mean_bias


def _improve(gram: Tensor, lower: Tensor, upper: Tensor, beta: Tensor, gradient: Tensor) -> tuple[Tensor, float]:
    """One block's change of coefficients, and its largest violation of optimality before that."""
    violation = torch.where(gradient > 0, gradient * (beta < upper), -gradient * (beta > lower)).max()
    # SMO keeps the sum of the coefficients fixed. One more of them, unbounded and with no kernel, frees the rest.
    lower, upper = functional.pad(lower, (0, 1), value=-torch.inf), functional.pad(upper, (0, 1), value=torch.inf)
    improved, gradient = functional.pad(beta, (0, 1)), functional.pad(gradient, (0, 1))
    smo(gram, lower, upper, improved, gradient.contiguous(), BLOCK_TOLERANCE, BLOCK_STEPS)
    return improved[:, :-1] - beta, float(violation)
