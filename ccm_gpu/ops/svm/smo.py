"""Sequential minimal optimisation for many binary SVMs that share one Gram matrix.

Each problem is stated in the signed coefficients `beta = y * alpha`: maximise `y . beta - beta . K beta / 2` with
`sum(beta)` fixed and `lower <= beta <= upper`. An image whose bounds are both 0 takes no part, yet its gradient
`y - K beta` is kept current, so held-out decision values come free.
"""

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import refuse_gradient
from ccm_gpu.ops.backend import fused

MIN_CURVATURE = 1e-12


@fused("numba", "triton")
def smo(
    gram: Tensor, lower: Tensor, upper: Tensor, beta: Tensor, gradient: Tensor, tolerance: float, max_steps: int
) -> Tensor:
    """Improve `beta` and `gradient` in place, and return which problems (P,) converged.

    Each step raises the coefficient i of largest gradient, and lowers the j that then gains most (the second-order
    rule of Fan, Chen and Lin, 2005). A problem is solved when no such pair's gradients differ by `tolerance`.

    Args:
        gram: (n, n) float32, symmetric.
        lower, upper, beta, gradient: (P, n) float64.
    """
    refuse_gradient("the SVM solver", gram, lower, upper, beta, gradient)
    diagonal = gram.diagonal()
    problems = torch.arange(len(beta), device=gram.device)
    unsolved = torch.ones_like(problems, dtype=torch.bool)
    for _ in range(max_steps):
        highest, i = torch.where(beta < upper, gradient, -torch.inf).max(1)
        gaps = torch.where(beta > lower, highest[:, None] - gradient, 0).clamp(min=0)
        unsolved = gaps.amax(1) >= tolerance
        if not unsolved.any():
            break
        curvatures = (diagonal[i, None] + diagonal - 2 * gram[i]).clamp(min=MIN_CURVATURE)
        j = (gaps * gaps / curvatures).argmax(1)
        at_i, at_j = (problems, i), (problems, j)
        rise, fall = upper[at_i] - beta[at_i], beta[at_j] - lower[at_j]
        step = torch.where(unsolved, (gaps[at_j] / curvatures[at_j]).minimum(rise).minimum(fall), 0)
        # A coefficient that reaches its bound is set to it, since rounding could leave it a hair inside.
        beta[at_i] = torch.where(step == rise, upper[at_i], beta[at_i] + step)
        beta[at_j] = torch.where(step == fall, lower[at_j], beta[at_j] - step)
        gradient -= step[:, None] * (gram[i].double() - gram[j])
    return ~unsolved
