"""Products and transposes of small float32 matrices, for use inside the Numba kernels."""

import numpy as np
from numba import uint64

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.simd import FUSED, LANES, SQUARE, full, load, store, transpose_square

TILE = 3 * LANES  # four rows of it take twelve registers, which leaves four of AVX2's for the factors


@compiled()
def aligned_zeros(n_rows: int, n_columns: int) -> np.ndarray:
    """A matrix that starts on a cache line. A vector that straddles two lines takes twice as long to load."""
    spare = np.zeros(n_rows * n_columns + 16, np.float32)
    start = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@compiled(fastmath=FUSED)
def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """`out[: len(a)] = a @ b`. The width of `b` must be a multiple of TILE."""
    last = len(a) - 1
    for i in range(0, len(a), 4):
        i0, i1, i2, i3 = uint64(i), uint64(min(i + 1, last)), uint64(min(i + 2, last)), uint64(min(i + 3, last))
        for j in range(0, b.shape[1], TILE):
            sum0 = sum1 = sum2 = sum3 = full(0, TILE)
            for k in range(len(b)):
                row = load(b, (k, j), TILE)
                sum0 += a[i0, k] * row
                sum1 += a[i1, k] * row
                sum2 += a[i2, k] * row
                sum3 += a[i3, k] * row
            store(out, (i0, j), sum0)
            store(out, (i1, j), sum1)
            store(out, (i2, j), sum2)
            store(out, (i3, j), sum3)


@compiled()
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    """`target = source.T`, as far as both reach."""
    n_rows, n_columns = min(len(source), target.shape[1]), min(len(target), source.shape[1])
    if min(n_rows, n_columns) < SQUARE:
        for row in range(n_rows):
            for column in range(n_columns):
                target[column, row] = source[row, column]
        return
    for row in range(0, n_rows, SQUARE):
        for column in range(0, n_columns, SQUARE):
            transpose_square(source, target, min(row, n_rows - SQUARE), min(column, n_columns - SQUARE))
