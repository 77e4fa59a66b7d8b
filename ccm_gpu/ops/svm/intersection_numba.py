"""The intersection kernel on the CPU."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.svm.blocks_numba import pairwise
from ccm_gpu.runtime.threads import parallel_for, spans


def sum_of_distances(a: Tensor, b: Tensor) -> Tensor:
    return pairwise(a, b, np.int32)


def sum_of_minima(a: Tensor, b: Tensor) -> Tensor:
    return pairwise(a, b, np.float32)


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
