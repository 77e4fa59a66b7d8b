"""The intersection kernel on the CPU: cache-sized blocks, made of the register tiles of `simd`."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.svm.simd import TILE_COLUMNS, TILE_ROWS, tile_sums
from ccm_gpu.runtime.threads import parallel_for, spans

# A block's rows of `a` stay in the level-2 cache, and a tile's rows of `b` in the level-1 cache, for one chunk.
BLOCK_ROWS = 64
BLOCK_COLUMNS = 1024
CHUNK_BYTES = 4096


def sum_of_distances(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a, b, np.int32)


def sum_of_minima(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a, b, np.float32)


def _pairwise(a: Tensor, b: Tensor, dtype: type) -> Tensor:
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
    for j in range(0, len(b), TILE_COLUMNS):
        for start in range(0, a.shape[1], chunk):
            for i in range(0, len(a), TILE_ROWS):
                sums = tile_sums(a, b, i, j, start, min(start + chunk, a.shape[1]))
                for row in range(min(TILE_ROWS, len(a) - i)):
                    for column in range(min(TILE_COLUMNS, len(b) - j)):
                        out[i + row, j + column] += sums[row * TILE_COLUMNS + column]


def split_counts(counts: Tensor, low: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, _split_counts(counts.numpy(), low.numpy())))


@compiled()
def _split_counts(counts: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, ...]:
    low_sums, n_large = np.empty(len(counts), np.int32), 0
    for i in range(len(counts)):
        total, large = np.int32(0), np.int32(0)
        for k in range(counts.shape[1]):
            low[i, k] = byte = np.uint8(min(counts[i, k], 255))
            total, large = np.int32(total + byte), np.int32(large + (counts[i, k] > 255))
        low_sums[i] = total
        n_large += int(large)
    found, n_large = np.empty((3, n_large), np.int64), 0
    for i in range(len(counts)):
        for k in range(counts.shape[1]):
            if counts[i, k] > 255:
                found[0, n_large], found[1, n_large], found[2, n_large] = i, k, counts[i, k] - 255
                n_large += 1
    return low_sums, found[0], found[1], found[2]


def add_excess(
    gram: Tensor, rows: Tensor, excess: Tensor, first: Tensor, last: Tensor, other_rows: Tensor, other_excess: Tensor
) -> None:
    entries = [tensor.numpy() for tensor in (rows, excess, first, last)]

    def add(block: slice) -> None:  # blocks of whole rows, so no two threads write to one element
        start, stop = np.searchsorted(entries[0], [block.start, block.stop])
        _add_excess(gram.numpy(), *(part[start:stop] for part in entries), other_rows.numpy(), other_excess.numpy())

    parallel_for(add, spans(len(gram), 256))


@compiled()
def _add_excess(
    gram: np.ndarray,
    rows: np.ndarray,
    excess: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    other_rows: np.ndarray,
    other_excess: np.ndarray,
) -> None:
    for e in range(len(rows)):
        out, value = gram[rows[e]], excess[e]
        partners, values = other_rows[first[e] : last[e]], other_excess[first[e] : last[e]]
        for k in range(len(partners)):
            out[np.uint64(partners[k])] += min(value, values[k])
