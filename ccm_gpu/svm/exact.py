"""One-vs-rest SVMs on one Gram matrix, for many training subsets and values of C at once."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.errors import UserError, require
from ccm_gpu.ops.svm.smo import smo
from ccm_gpu.runtime.threads import map_on

DEFAULT_C = 10.0
TOLERANCE = 1e-3
MAX_STEPS = 1_000_000
LIBRARIES = {"libsvm": "sklearn.svm", "cuml": "cuml.svm"}
EXACT_SOLVERS = ("smo", *LIBRARIES)


class Solution(NamedTuple):
    """The SVMs of one C, for S subsets, K classes and n images. Decision values are `gram @ coefficients + bias`."""

    coefficients: Tensor  # (S, K, n)
    bias: Tensor  # (S, K)
    scores: Tensor  # (S, K, n): the decision values of all images, held-out ones too


def class_signs(labels: Tensor, n_classes: int) -> Tensor:
    """(K, n) float64: 1 where the image is of that class, else -1."""
    return (labels == torch.arange(n_classes, device=labels.device)[:, None]).double() * 2 - 1


def coefficient_bounds(signs: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    limits = signs * costs
    return limits.clamp(max=0), limits.clamp(min=0)


def solve_exact(
    gram: Tensor,
    signs: Tensor,
    weights: Tensor,
    costs: Sequence[float],
    solver: str = "smo",
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> list[Solution]:
    """Solve every class on every subset, for each C of `costs`, which must rise.

    Args:
        gram: (n, n) float32.
        signs: (K, n), from `class_signs`.
        weights: (S, n), each image's factor on C in each subset; 0 holds it out.
    """
    if solver != "smo":
        return [_solve_with_library(gram, signs, weights * cost, solver, tolerance) for cost in costs]
    shape = (len(weights), *signs.shape)
    gradient = signs.repeat(len(weights), 1)
    beta = torch.zeros_like(gradient)
    solutions = []
    for cost in costs:  # the last solution stays feasible as C rises, and is a close start
        lower, upper = (bound.flatten(0, 1) for bound in coefficient_bounds(signs, weights[:, None] * cost))
        converged = smo(gram.contiguous(), lower, upper, beta, gradient, tolerance, max_steps)
        if not converged.all():
            from sklearn.exceptions import ConvergenceWarning

            message = f"{int((~converged).sum())} SVMs with C={cost:g} did not converge in {max_steps} steps; lower C"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        bias = _bias(beta, gradient, lower, upper).view(shape[:2])
        solutions.append(Solution(beta.view(shape).clone(), bias, signs - gradient.view(shape) + bias[..., None]))
    return solutions


def _bias(beta: Tensor, gradient: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The mean gradient of the free coefficients or, without any, the middle of the range that the others allow."""
    can_rise, can_fall = beta < upper, beta > lower
    free = can_rise & can_fall
    floor = torch.where(can_rise, gradient, -torch.inf).amax(1)
    ceiling = torch.where(can_fall, gradient, torch.inf).amin(1)
    middle = ((floor + ceiling) / 2).nan_to_num(nan=0, posinf=1, neginf=-1)  # infinite when a side has no image
    return torch.where(free.any(1), (gradient * free).sum(1) / free.sum(1), middle)


def binary_svc(solver: str) -> type:
    """The other library's `SVC` class. Both have scikit-learn's interface."""
    require(solver != "cuml" or torch.cuda.is_available(), "svm.solver=cuml needs a GPU: use svm.solver=smo")
    try:
        return import_module(LIBRARIES[solver]).SVC
    except ImportError as error:
        raise UserError(
            f"svm.solver={solver} cannot be imported ({error}): install it, or use svm.solver=smo"
        ) from None


def _solve_with_library(gram: Tensor, signs: Tensor, costs: Tensor, solver: str, tolerance: float) -> Solution:
    svc = binary_svc(solver)
    coefficients = signs.new_zeros(len(costs), *signs.shape)
    bias = signs.new_zeros(len(costs), len(signs))
    for subset, cost in enumerate(costs):
        rows = cost.nonzero()[:, 0]
        matrix, weights = gram[rows][:, rows].double().cpu().numpy(), cost[rows].cpu().numpy()

        def fit(sides: Tensor, matrix: object = matrix, weights: object = weights) -> tuple[list, list, float]:
            if sides.min() == sides.max():
                return [], [], float(sides[0])
            model = svc(kernel="precomputed", C=1.0, tol=tolerance).fit(matrix, sides.numpy(), sample_weight=weights)
            return model.support_.tolist(), model.dual_coef_[0].tolist(), model.intercept_.item()

        for k, (support, values, intercept) in enumerate(map_on(gram.device, fit, signs[:, rows].cpu())):
            coefficients[subset, k, rows[support]] = signs.new_tensor(values)
            bias[subset, k] = intercept
    return Solution(coefficients, bias, (coefficients.float() @ gram).double() + bias[..., None])
