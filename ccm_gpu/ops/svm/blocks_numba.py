"""A Gram matrix on the CPU: cache-sized blocks, made of the register tiles of `simd`."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.svm.simd import TILE_COLUMNS, TILE_ROWS, tile_sums
from ccm_gpu.runtime.threads import parallel_for, spans

# A block's rows of `a` stay in the level-2 cache, and a tile's rows of `b` in the level-1 cache, for one chunk.
BLOCK_ROWS = 64
BLOCK_COLUMNS = 1024
CHUNK_BYTES = 3200


def pairwise(a: Tensor, b: Tensor, dtype: type) -> Tensor:
    """Every two aligned rows' sum, as `tile_sums` defines it for their type."""
    symmetric = a.is_set_to(b)
    left, right = a.numpy(), b.numpy()
    out: np.ndarray = np.empty((len(a), len(b)), dtype)

    def fill(block: tuple[slice, slice]) -> None:
        rows, columns = block
        if symmetric:
            columns = slice(max(rows.start, columns.start), columns.stop)
        sums: np.ndarray = np.zeros((rows.stop - rows.start, columns.stop - columns.start), dtype)
        _block(left[rows], right[columns], sums)
        out[rows, columns] = sums
        if symmetric:
            out[columns, rows] = sums.T

    blocks = [(rows, columns) for columns in spans(len(b), BLOCK_COLUMNS) for rows in spans(len(a), BLOCK_ROWS)]
    parallel_for(fill, [(rows, columns) for rows, columns in blocks if not symmetric or rows.start < columns.stop])
    return torch.from_numpy(out)


@compiled()
def _block(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    chunk = CHUNK_BYTES // a.itemsize
    for start in range(0, a.shape[1], chunk):
        for j in range(0, len(b), TILE_COLUMNS):
            for i in range(0, len(a), TILE_ROWS):
                sums = tile_sums(a, b, i, j, start, min(start + chunk, a.shape[1]))
                for row in range(min(TILE_ROWS, len(a) - i)):
                    for column in range(min(TILE_COLUMNS, len(b) - j)):
                        out[i + row, j + column] += sums[row * TILE_COLUMNS + column]
