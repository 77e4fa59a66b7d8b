"""Pair counting on the CPU."""

import numpy as np
import torch
from numba import uint32
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.runtime.threads import parallel_for

STRIPS_IN_REACH = 2


def count_pairs(x: Tensor, y: Tensor, words: Tensor, table: Tensor, n_clusters: int, n_sectors: int) -> Tensor:
    xs, ys, all_words, reach = x.numpy(), y.numpy(), words.numpy(), len(table) - 1
    # Points are paired within upright strips and their neighbours. The table is widened to cover all steps among
    # those, and each word pair gets a leading slot for "no sector", so that counting needs no test.
    width = -(-reach // STRIPS_IN_REACH)
    margin = (STRIPS_IN_REACH + 1) * width - reach
    slots = np.pad((table.numpy()[:reach] + 1).astype(np.min_scalar_type(n_sectors)), ((0, 0), (margin, margin)))
    counts = np.zeros((len(x), n_clusters, n_clusters, n_sectors + 1), np.int32)
    parallel_for(lambda row: _count(xs[row], ys[row], all_words[row], slots, width, counts[row]), range(len(x)))
    return torch.from_numpy(counts[..., 1:].copy().reshape(len(x), -1))


@compiled()
def _count(x: np.ndarray, y: np.ndarray, words: np.ndarray, slots: np.ndarray, width: int, counts: np.ndarray) -> None:
    present = words >= 0
    strip_of, y, words = x[present] // width, y[present], words[present]
    places = y * slots.shape[1] + x[present]  # a difference of two places indexes the table
    starts, flat_slots = (words * counts.shape[2]).astype(np.uint32), slots.reshape(-1)
    for strip in np.unique(strip_of):
        near = np.flatnonzero(np.abs(strip_of - strip) <= STRIPS_IN_REACH)
        near_y, near_places, near_starts = y[near], places[near], starts[near]
        end = 0
        for i in np.flatnonzero(strip_of[near] == strip):
            while end < len(near) and near_y[end] - near_y[i] < len(slots):
                end += 1
            later_places, later_starts = near_places[i + 1 : end], near_starts[i + 1 : end]
            origin, row = near_places[i] - slots.shape[1] // 2, counts[words[near[i]]].reshape(-1)
            for j in range(len(later_places)):
                row[uint32(later_starts[j] + flat_slots[uint32(later_places[j] - origin)])] += 1
