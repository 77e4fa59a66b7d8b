"""SMO on the CPU: one problem to a thread. Maxima are taken over integer keys, which the compiler vectorises."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.svm.smo import MIN_CURVATURE
from ccm_gpu.runtime.threads import parallel_map, spans

NO_KEY = np.int32(-(2**31))


def smo(
    gram: Tensor, lower: Tensor, upper: Tensor, beta: Tensor, gradient: Tensor, tolerance: float, max_steps: int
) -> Tensor:
    matrix, diagonal = gram.numpy(), gram.diagonal().contiguous().numpy()
    problems = [tensor.numpy() for tensor in (lower, upper, beta, gradient)]

    def solve(rows: slice) -> np.ndarray:
        return _solve_each(matrix, diagonal, *(part[rows] for part in problems), float(tolerance), max_steps)

    # Small problems go several to a task, or handing them out would take longer than solving them.
    return torch.from_numpy(np.concatenate(list(parallel_map(solve, spans(len(beta), 8192 // len(gram))))))


@compiled()
def _solve_each(
    gram: np.ndarray,
    diagonal: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    beta: np.ndarray,
    gradient: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> np.ndarray:
    converged = np.zeros(len(beta), np.bool_)
    keys, rounded = np.empty(len(gram), np.int32), np.empty(len(gram), np.float32)
    for p in range(len(beta)):
        can_rise, can_fall = beta[p] < upper[p], beta[p] > lower[p]
        i, j, step = 0, 0, 0.0
        for _ in range(max_steps):
            i = _update_and_choose_first(gradient[p], step, gram[i], gram[j], can_rise, rounded, keys)
            j, widest_gap = _choose_second(i, rounded, gram[i], diagonal, can_fall, keys)
            if not can_rise[i] or widest_gap < tolerance:
                converged[p] = True
                break
            curvature = max(np.float64(diagonal[i]) + diagonal[j] - 2.0 * gram[i, j], MIN_CURVATURE)
            rise, fall = upper[p, i] - beta[p, i], beta[p, j] - lower[p, j]
            step = min((gradient[p, i] - gradient[p, j]) / curvature, rise, fall)
            beta[p, i] = upper[p, i] if step == rise else beta[p, i] + step
            beta[p, j] = lower[p, j] if step == fall else beta[p, j] - step
            for k in (i, j):
                can_rise[k], can_fall[k] = beta[p, k] < upper[p, k], beta[p, k] > lower[p, k]
        else:  # the last step is still missing from the gradient
            _update_and_choose_first(gradient[p], step, gram[i], gram[j], can_rise, rounded, keys)
    return converged


@compiled()
def _update_and_choose_first(
    gradient: np.ndarray,
    step: float,
    row_i: np.ndarray,
    row_j: np.ndarray,
    can_rise: np.ndarray,
    rounded: np.ndarray,
    keys: np.ndarray,
) -> int:
    for k in range(len(gradient)):
        gradient[k] -= step * (np.float64(row_i[k]) - row_j[k])
        rounded[k] = gradient[k]
    all_bits, best = rounded.view(np.int32), NO_KEY
    for k in range(len(keys)):
        bits = all_bits[k]
        key = np.int32(bits ^ 0x7FFFFFFF) if bits < 0 else bits  # integers in the order of the floats
        keys[k] = key = key if can_rise[k] else NO_KEY
        best = max(best, key)
    return _find(keys, best)


@compiled(error_model="numpy")
def _choose_second(
    i: int, gradient: np.ndarray, row_i: np.ndarray, diagonal: np.ndarray, can_fall: np.ndarray, keys: np.ndarray
) -> tuple[int, np.float32]:
    highest, own, zero = gradient[i], diagonal[i], np.float32(0)
    best, widest = np.int32(0), np.int32(0)
    for k in range(len(keys)):
        gap = highest - gradient[k]
        gap = gap if can_fall[k] & (gap > zero) else zero
        curvature = max(own + diagonal[k] - np.float32(2) * row_i[k], np.float32(MIN_CURVATURE))
        keys[k] = key = np.float32(gap * gap / curvature).view(np.int32)
        best, widest = max(best, key), max(widest, np.float32(gap).view(np.int32))
    return _find(keys, best), np.int32(widest).view(np.float32)


@njit(inline="always")
def _find(keys: np.ndarray, wanted: np.int32) -> int:
    """The first index of `wanted`. Counting a chunk's matches vectorises, where a loop that stops early does not."""
    for start in range(0, len(keys), 128):
        chunk, matches = keys[start : start + 128], np.int32(0)
        for k in range(len(chunk)):
            matches = np.int32(matches + (chunk[k] == wanted))
        if matches:
            for k in range(len(chunk)):
                if chunk[k] == wanted:
                    return start + k
    return 0
