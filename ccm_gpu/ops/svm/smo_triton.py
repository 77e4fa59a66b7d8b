"""SMO on CUDA: one program solves one whole problem."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ccm_gpu.ops.svm.smo import MIN_CURVATURE


def smo(
    gram: Tensor, lower: Tensor, upper: Tensor, beta: Tensor, gradient: Tensor, tolerance: float, max_steps: int
) -> Tensor:
    converged = beta.new_empty(len(beta), dtype=torch.int32)
    block, n_warps = (2048, 8) if len(gram) <= 2048 else (4096, 16)
    _solve[(len(beta),)](
        *(gram, gram.diagonal().contiguous(), lower, upper, beta, gradient, converged),
        *(len(gram), float(tolerance), max_steps),
        MIN_CURVATURE=MIN_CURVATURE,
        BLOCK=block,
        num_warps=n_warps,
    )
    return converged.bool()


@triton.jit(do_not_specialize=["n", "max_steps"])
def _solve(
    gram: tl.tensor,
    diagonal: tl.tensor,
    lower: tl.tensor,
    upper: tl.tensor,
    beta: tl.tensor,
    gradient: tl.tensor,
    converged: tl.tensor,
    n: int,
    tolerance: float,
    max_steps: int,
    MIN_CURVATURE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    offset = tl.program_id(0).to(tl.int64) * n
    lower, upper, beta, gradient = lower + offset, upper + offset, beta + offset, gradient + offset
    i, j, step = tl.zeros([], tl.int64), tl.zeros([], tl.int64), tl.zeros([], tl.float64)
    steps_left, unsolved = max_steps + tl.zeros([], tl.int32), tl.full([], 1, tl.int32)
    while (unsolved != 0) & (steps_left >= 0):
        # Apply the last step to the gradient, and find the highest gradient that may rise.
        best, best_at = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
        for start in range(0, n, BLOCK):
            k = start + tl.arange(0, BLOCK)
            change = tl.load(gram + i * n + k, k < n).to(tl.float64) - tl.load(gram + j * n + k, k < n)
            updated = tl.load(gradient + k, k < n) - step * change
            tl.store(gradient + k, updated, k < n)
            better = (k < n) & (tl.load(beta + k, k < n) < tl.load(upper + k, k < n)) & (updated.to(tl.float32) > best)
            best, best_at = tl.where(better, updated.to(tl.float32), best), tl.where(better, k, best_at)
        highest, i = _best_of(best, best_at)
        tl.debug_barrier()  # below, threads read gradients that other threads stored

        # Find the partner of largest gain among those that may fall.
        best, widest = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        own = tl.load(diagonal + i)
        for start in range(0, n, BLOCK):
            k = start + tl.arange(0, BLOCK)
            can_fall = (k < n) & (tl.load(beta + k, k < n) > tl.load(lower + k, k < n))
            gap = tl.where(can_fall, tl.maximum(highest - tl.load(gradient + k, k < n).to(tl.float32), 0.0), 0.0)
            curvatures = own + tl.load(diagonal + k, k < n) - 2 * tl.load(gram + i * n + k, k < n)
            gain = gap * gap / tl.maximum(curvatures, MIN_CURVATURE)
            best_at = tl.where(gain > best, k, best_at)
            best, widest = tl.where(gain > best, gain, best), tl.maximum(widest, gap)
        _, j = _best_of(best, best_at)

        unsolved = (tl.max(widest) >= tolerance).to(tl.int32)
        steps_left -= 1
        if (unsolved != 0) & (steps_left >= 0):
            curvature = own.to(tl.float64) + tl.load(diagonal + j) - 2 * tl.load(gram + i * n + j)
            beta_i, beta_j, top, bottom = tl.load(beta + i), tl.load(beta + j), tl.load(upper + i), tl.load(lower + j)
            step = (tl.load(gradient + i) - tl.load(gradient + j)) / tl.maximum(curvature, MIN_CURVATURE)
            step = tl.minimum(step, tl.minimum(top - beta_i, beta_j - bottom))
            tl.debug_barrier()  # every thread has read the old coefficients
            tl.store(beta + i, tl.where(step == top - beta_i, top, beta_i + step))
            tl.store(beta + j, tl.where(step == beta_j - bottom, bottom, beta_j - step))
            tl.debug_barrier()
    tl.store(converged + tl.program_id(0), 1 - unsolved)


@triton.jit
def _best_of(values: tl.tensor, indices: tl.tensor) -> tuple:
    largest = tl.max(values)
    return largest, tl.min(tl.where(values == largest, indices, 0x7FFFFFFF)).to(tl.int64)
