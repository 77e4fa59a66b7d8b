"""Scaling on the CPU. Mixing whole rows suits the vector registers, so columns are mixed between two transposes.

The weights are rounded, and the axes are taken, as in torch's `interpolate`. That matters to saved models: where a
picture is flat, the rounding alone decides which way a steered descriptor turns.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.matrices_numba import aligned_zeros, transpose
from ccm_gpu.ops.simd import FUSED, full, load, store
from ccm_gpu.runtime.threads import in_shares

STRIP = 64  # pixels that are mixed at a time


def resize_boxes(images: Tensor, boxes: Sequence[Sequence[int]], size: tuple[int, int]) -> Tensor:
    if min(images.shape[2:]) < STRIP:
        images = functional.pad(images, (0, STRIP, 0, STRIP))
    given = images.numpy()
    pixels = np.ascontiguousarray(given[:, 0], np.float32)
    out = np.empty((len(images), 1, size[0], max(size[1], STRIP)), np.float32)
    in_shares(_resize_each, pixels, np.array(boxes, np.int64), out, fixed=(size[1],))
    return torch.from_numpy(np.ascontiguousarray(out[..., : size[1]], given.dtype))


@compiled()
def _resize_each(images: np.ndarray, boxes: np.ndarray, out: np.ndarray, fixed: tuple) -> None:
    for row, (top, bottom, left, right) in enumerate(boxes):
        _resize(images[row], top, bottom, left, right, *fixed, out[row, 0])


@compiled()
def _resize(image: np.ndarray, top: int, bottom: int, left: int, right: int, width: int, out: np.ndarray) -> None:
    columns, mixed = aligned_zeros(image.shape[1], STRIP), aligned_zeros(out.shape[1], STRIP)
    narrow, across = np.empty((len(image), out.shape[1]), np.float32), _tents(right - left, width)
    for strip in range(top, bottom, STRIP):
        y = min(strip, len(image) - STRIP)
        transpose(image[y : y + STRIP], columns)
        _mix_rows(columns[left:], *across, mixed)
        transpose(mixed, narrow[y : y + STRIP])
    _mix_rows(narrow[top:], *_tents(bottom - top, len(out)), out)


@compiled(error_model="numpy")
def _tents(n_old: int, n_new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the range of old pixels that it is mixed from, and their weights."""
    step = float32(n_old) / float32(n_new)
    reach = max(step, float32(1))
    ranges, weights = np.empty((n_new, 2), np.int64), np.empty((n_new, int(2 * reach) + 2), np.float32)
    for i in range(n_new):
        centre, total = float32(step * (i + 0.5)), float32(0)
        first, last = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), n_old)
        ranges[i, 0], ranges[i, 1] = first, last
        for k in range(last - first):
            distance = float32((float32(first + k) - centre + 0.5) * (float32(1) / reach))
            weights[i, k] = max(float32(1) - abs(distance), float32(0))
            total += weights[i, k]
        for k in range(last - first):
            weights[i, k] /= total
    return ranges, weights


@compiled(fastmath=FUSED)
def _mix_rows(image: np.ndarray, ranges: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for y in range(len(ranges)):
        for strip in range(0, out.shape[1], STRIP):
            x, mixed = min(strip, out.shape[1] - STRIP), full(0, STRIP)
            for k in range(ranges[y, 1] - ranges[y, 0]):
                mixed += load(image, (ranges[y, 0] + k, x), STRIP) * weights[y, uint64(k)]
            store(out, (y, x), mixed)
