"""Pair counting on the CPU."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ccm_gpu.parallel import parallel_for


def count_pairs(x: Tensor, y: Tensor, words: Tensor, table: Tensor, n_clusters: int, n_sectors: int) -> Tensor:
    xs, ys, all_words, sectors = x.numpy(), y.numpy(), words.numpy(), table.numpy()
    # Each word pair has a leading slot for sector -1, so that counting needs no branch.
    counts = np.zeros((len(x), n_clusters, n_clusters, n_sectors + 1), np.int32)
    parallel_for(lambda row: _count(xs[row], ys[row], all_words[row], sectors, counts[row]), range(len(x)))
    return torch.from_numpy(counts[..., 1:].reshape(len(x), -1).copy())


@njit(nogil=True, cache=True)
def _count(x: np.ndarray, y: np.ndarray, words: np.ndarray, table: np.ndarray, counts: np.ndarray) -> None:
    present = words >= 0
    x, y, words = x[present], y[present], words[present]
    reach, sectors = len(table) - 1, table.reshape(-1)
    slots = (words * counts.shape[2] + 1).astype(np.int32)
    places = (y * table.shape[1] + x).astype(np.int32)  # a difference of two places indexes the table
    # Points also lie in overlapping upright strips, each wide enough for all partners of the points in its middle.
    # That spares most pairs that are too far apart sideways.
    width = max(reach // 4, 1)
    strip_of = (x - x.min()) // width if len(x) else x.astype(np.int64)
    cells = np.empty(len(x), np.uint32)
    for strip in np.unique(strip_of):
        members = np.flatnonzero(np.abs(strip_of - strip) <= (reach + width - 1) // width)
        strip_x, strip_y, strip_places, strip_slots = x[members], y[members], places[members], slots[members]
        end = 0
        for i in range(len(members)):
            if strip_of[members[i]] != strip:
                continue
            while end < len(members) and strip_y[end] - strip_y[i] < reach:
                end += 1
            later_x, later_places, later_slots = strip_x[i + 1 : end], strip_places[i + 1 : end], strip_slots[i + 1 :]
            own_x, origin = strip_x[i], strip_places[i] - reach
            for j in range(len(later_x)):
                cells[j] = later_places[j] - origin if abs(later_x[j] - own_x) < reach else 0
            row = counts[words[members[i]]].reshape(-1)
            for j in range(len(later_x)):
                row[np.uint32(later_slots[j] + sectors[cells[j]])] += 1
