"""Haar salient points on the CPU. A cell is the 2x2 pixels under one finest coefficient; it holds at most one point."""

import numpy as np
import torch
from numba import njit, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.setia.salient import LAST
from ccm_gpu.runtime.threads import parallel_for

HALF = np.float32(0.5)
ZERO = np.float32(0)
DROPPED_BITS = 19  # of a saliency, for its bucket in a histogram; positive floats sort as their bits do
ROWS_IN_A_GROUP = 4


def strongest_haar_keys(
    images: Tensor, sizes: Tensor, n_points: int, levels: int, threshold: float, border: int
) -> Tensor:
    pixels, shapes = images.numpy()[:, 0], sizes.tolist()
    keys = np.zeros((len(images), n_points), np.int64)

    def find(row: int) -> None:
        found = _leading_keys(pixels[row], *shapes[row], n_points, levels, np.float32(threshold), border)
        found.sort()
        keys[row, : len(found)] = found[::-1][:n_points]

    parallel_for(find, range(len(images)))
    return torch.from_numpy(keys)


@njit(inline="always")
def _haar(a: np.float32, b: np.float32, c: np.float32, d: np.float32) -> tuple[np.float32, ...]:
    """The smooth value and three detail magnitudes of [[a, b], [c, d]], rounded as `wavelet_details` rounds."""
    top, bottom, top_step, bottom_step = a + b, c + d, a - b, c - d
    return (
        (top + bottom) * HALF,
        abs(top - bottom) * HALF,
        abs(top_step + bottom_step) * HALF,
        abs(top_step - bottom_step) * HALF,
    )


@compiled()
def _haar_level(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The planes (smooth, horizontal, vertical, diagonal). Each has a spare row and column, of -1 for the details."""
    rows, columns = (height + 1) // 2, (width + 1) // 2
    planes = np.empty((4, rows + 1, columns + 1), np.float32)
    for y in range(rows):
        top, bottom = image[2 * y], image[min(2 * y + 1, height - 1)]
        smooth, first, second, third = planes[0, y], planes[1, y], planes[2, y], planes[3, y]
        for x in range(width // 2):
            smooth[x], first[x], second[x], third[x] = _haar(
                top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]
            )
        if width % 2:
            x, edge = columns - 1, width - 1
            smooth[x], first[x], second[x], third[x] = _haar(top[edge], top[edge], bottom[edge], bottom[edge])
        first[columns] = second[columns] = third[columns] = -1
    planes[1:, rows] = -1
    return planes


@compiled()
def _cell_saliency(image: np.ndarray, height: int, width: int, levels: int, threshold: np.float32) -> np.ndarray:
    """The best track that ends in each cell."""
    finer = _haar_level(image, height, width)
    saliency = np.empty(finer.shape[1:], np.float32)
    best, bands = saliency.reshape(-1), finer.reshape(4, -1)
    for cell in range(len(best)):
        largest = max(bands[1, cell], bands[2, cell], bands[3, cell])
        best[cell] = largest if largest > threshold else ZERO
    totals = bands  # a track from the finest level is its own coefficient, and ends in its own cell
    ends = np.empty((4, 0), np.uint32)
    for level in range(1, levels):
        stride = finer.shape[2]
        planes = _haar_level(finer[0], finer.shape[1] - 1, stride - 1)
        rows, columns = planes.shape[1] - 1, planes.shape[2] - 1
        new_totals = np.empty((4, planes[0].size), np.float32)
        new_ends = np.empty((4, planes[0].size), np.uint32)
        children = np.empty(columns, np.uint32)
        for band in range(1, 4):
            for y in range(rows):
                _largest_children(finer[band, 2 * y], finer[band, 2 * y + 1], 2 * y * stride, children)
                for x in range(columns):
                    child, magnitude = children[x], planes[band, y, x]
                    total = magnitude + totals[band, child]
                    end = child if level == 1 else ends[band, child]
                    here = np.uint64(y * (columns + 1) + x)
                    new_totals[band, here], new_ends[band, here] = total, end
                    best[end] = max(best[end], total if magnitude > threshold else ZERO)
        finer, totals, ends = planes, new_totals, new_ends
    return saliency


@njit(inline="always")
def _largest_children(top: np.ndarray, bottom: np.ndarray, start: int, children: np.ndarray) -> None:
    for x in range(len(children)):
        a, b, c, d = top[2 * x], top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]
        children[x] = start + 2 * x + (len(top) + (d > c) if max(c, d) > max(a, b) else np.int64(b > a))


@compiled()
def _leading_keys(
    image: np.ndarray, height: int, width: int, n_points: int, levels: int, threshold: np.float32, border: int
) -> np.ndarray:
    """The keys of the strongest cells, in no order: at least `n_points` where there are so many, and few more."""
    bits, first = _cell_saliency(image, height, width, levels, threshold).view(np.uint32), border // 2
    floor = _floor(bits, first, (height - border) // 2, (width - border) // 2, n_points)
    keys, n_keys, columns = np.empty(bits.size, np.int64), 0, np.empty(bits.shape[1], np.uint32)
    for row in range(first, (height - border + 1) // 2):
        n_strong = uint64(0)
        for column in range(uint64(first), uint64(max((width - border + 1) // 2, 0))):
            columns[n_strong] = column
            n_strong += uint64(floor <= bits[row, column])
        for k in range(n_strong):
            y, x = _steepest_pixel(image, 2 * row, 2 * np.int64(columns[k]))
            value = np.int64(bits[row, columns[k]])
            keys[n_keys] = value << 32 | (LAST - y) << 16 | (LAST - x)
            n_keys += (y < height - border) & (x < width - border) & (value < 1 << 31)
    return keys[:n_keys]


@compiled()
def _floor(bits: np.ndarray, first: int, bottom: int, right: int, n_points: int) -> np.uint32:
    """A saliency that `n_points` cells within the border reach. To save time, only the best of each group counts."""
    histogram = np.zeros(1 << (32 - DROPPED_BITS), np.int32)
    best = np.empty(max(right - first, 0), np.uint32)
    for top in range(first, bottom, ROWS_IN_A_GROUP):
        best[:] = 0
        for row in range(top, min(top + ROWS_IN_A_GROUP, bottom)):
            line = bits[row, first:]
            for x in range(len(best)):
                best[x] = max(best[x], line[x])
        for value in best:
            histogram[value >> uint32(DROPPED_BITS)] += 1
    bucket, count = len(histogram) // 2, 0  # the upper half has the sign bit
    while bucket > 0 and count < n_points:
        bucket -= 1
        count += histogram[bucket]
    return uint32(max(bucket << DROPPED_BITS, 1))


@njit(inline="always")
def _steepest_pixel(image: np.ndarray, top: int, left: int) -> tuple[int, int]:
    steepest, corner, one = np.float32(-1), 0, uint64(1)
    for k in range(4):
        y, x = uint64(top + k // 2), uint64(left + k % 2)
        across, down = image[y, x + one] - image[y, x - one], image[y + one, x] - image[y - one, x]
        gradient = across * across + down * down
        steepest, corner = max(steepest, gradient), corner + (k - corner) * (gradient > steepest)
    return top + corner // 2, left + corner % 2
