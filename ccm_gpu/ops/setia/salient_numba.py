"""Haar salient points on the CPU. A cell is the 2x2 pixels under one finest coefficient; it holds at most one point."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.setia.salient import LAST
from ccm_gpu.runtime.threads import parallel_for

HALF = np.float32(0.5)
ZERO = np.float32(0)


def strongest_haar_keys(
    images: Tensor, sizes: Tensor, n_points: int, levels: int, threshold: float, border: int
) -> Tensor:
    pixels, shapes = images.numpy()[:, 0], sizes.tolist()
    keys = np.zeros((len(images), n_points), np.int64)

    def find(row: int) -> None:
        height, width = shapes[row]
        saliency = _cell_saliency(pixels[row], height, width, levels, np.float32(threshold))
        found = np.sort(_leading_keys(pixels[row], height, width, saliency, n_points, border))[::-1][:n_points]
        keys[row, : len(found)] = found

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
    image: np.ndarray, height: int, width: int, saliency: np.ndarray, n_points: int, border: int
) -> np.ndarray:
    """The keys of the strongest cells, in no order: at least `n_points` where there are so many, and few more."""
    bits = saliency.view(np.uint32)  # positive floats sort as their bits do
    first = max(border // 2, 0)  # known not to be negative, it spares the loops a check of each index
    # Count the cells wholly inside the border by their leading bits, to find a floor that enough of them reach.
    histogram = np.zeros(1 << 13, np.int32)
    for y in range(first, (height - border) // 2):
        for value in bits[y, first : max((width - border) // 2, 0)]:
            histogram[value >> np.uint32(19)] += 1
    bucket, count = 1 << 12, 0
    while bucket > 0 and count < n_points:
        bucket -= 1
        count += histogram[bucket]
    floor = np.uint32(max(bucket << 19, 1))
    keys = np.empty(count + height + width, np.int64)
    count = 0
    for y in range(first, (height - border + 1) // 2):
        for column, value in enumerate(bits[y, first : max((width - border + 1) // 2, 0)]):
            if value >= floor and value < 1 << 31:
                pixel_y, pixel_x = _steepest_pixel(image, 2 * y, 2 * (first + column))
                if pixel_y < height - border and pixel_x < width - border:
                    keys[count] = np.int64(value) << 32 | (LAST - pixel_y) << 16 | (LAST - pixel_x)
                    count += 1
    return keys[:count]


@njit(inline="always")
def _steepest_pixel(image: np.ndarray, top: int, left: int) -> tuple[int, int]:
    steepest, at = np.float32(-1), (top, left)
    for y in range(top, top + 2):
        for x in range(left, left + 2):
            across, down = image[y, x + 1] - image[y, x - 1], image[y + 1, x] - image[y - 1, x]
            gradient = across * across + down * down
            if gradient > steepest:
                steepest, at = gradient, (y, x)
    return at
