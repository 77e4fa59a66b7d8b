"""The scale space and its extrema on the CPU, a row at a time so that it stays in the cache."""

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.matrices_numba import aligned_zeros
from ccm_gpu.ops.simd import FAST, full, load, padded, store

STRIP = 64  # pixels that are filtered at a time


def separable_blur(images: Tensor, weights: list[float]) -> Tensor:
    pixels, taps = images.contiguous().numpy(), np.array(weights, np.float32)
    blurred = np.empty_like(pixels)
    for image, out in zip(pixels, blurred, strict=True):
        _blur(image, taps, padded(image.shape[1], STRIP), out)
    return torch.from_numpy(blurred)


@compiled()
def _blur(image: np.ndarray, weights: np.ndarray, wide: int, out: np.ndarray) -> None:
    (height, width), n_taps, radius = image.shape, len(weights), len(weights) // 2
    # The rows under the filter take turns in a small buffer. Its rows are a little longer than needed, since rows of a
    # power of two would compete for the same places in the cache.
    recent, slots = aligned_zeros(n_taps, wide + 16), np.empty(n_taps, np.int64)
    across, done = np.zeros(wide + 2 * radius, np.float32), np.empty(wide, np.float32)
    for y in range(1 - n_taps, height):
        source, slot = uint64(min(max(y + radius, 0), height - 1)), uint64((y - 1) % n_taps)
        for x in range(width):
            recent[slot, x] = image[source, x]
        for tap in range(n_taps - 1):
            slots[tap] = slots[tap + 1]
        slots[-1] = slot
        if y < 0:
            continue
        for x in range(0, wide, STRIP):
            total = full(0, STRIP)
            for tap in range(n_taps):
                total += load(recent, (slots[tap], x), STRIP) * weights[tap]
            store(across, radius + x, total)
        for x in range(radius):
            across[x], across[radius + width + x] = across[radius], across[radius + width - 1]
        for x in range(0, wide, STRIP):
            total = full(0, STRIP)
            for tap in range(n_taps):
                total += load(across, x + tap, STRIP) * weights[tap]
            store(done, x, total)
        for x in range(width):
            out[uint64(y), x] = done[x]


def extrema(differences: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    values = differences.contiguous().numpy()
    found = np.zeros((len(values), *(max(length - 2, 0) for length in values.shape[1:])), bool)
    for image, own in zip(values, found, strict=True):
        _mark_extrema(image, np.float32(threshold), own)
    corners = np.stack(np.unravel_index(np.flatnonzero(found), found.shape), axis=1)
    return torch.from_numpy(corners), torch.from_numpy(_cubes(values, corners))


@compiled(fastmath=FAST)
def _mark_extrema(values: np.ndarray, threshold: float32, found: np.ndarray) -> None:
    highest, lowest = np.empty(values.shape[2], np.float32), np.empty(values.shape[2], np.float32)
    for y in range(found.shape[1]):
        for layer in range(len(found)):
            for x in range(len(highest)):
                high, low = threshold, -threshold
                for step in range(9):
                    value = values[layer + step // 3, y + step % 3, x]
                    high, low = max(high, value), min(low, value)
                highest[x], lowest[x] = high, low
            for x in range(found.shape[2]):
                centre = values[layer + 1, y + 1, x + 1]
                is_peak = centre >= max(highest[x], highest[x + 1], highest[x + 2])
                found[layer, y, x] = is_peak | (centre <= min(lowest[x], lowest[x + 1], lowest[x + 2]))


@compiled()
def _cubes(values: np.ndarray, corners: np.ndarray) -> np.ndarray:
    cubes = np.empty((len(corners), 3, 3, 3), np.float32)
    for k in range(len(corners)):
        image, layer, y, x = corners[k]
        for i, j, m in np.ndindex(3, 3, 3):
            cubes[k, i, j, m] = values[image, layer + i, y + j, x + m]
    return cubes
