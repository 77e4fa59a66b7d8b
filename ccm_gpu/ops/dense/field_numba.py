"""The texture of a radiograph on the CPU. It is rounded as the plain version rounds it, so both find the same field."""

import numpy as np
import torch
from numba import float32, float64, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.field import FieldRule
from ccm_gpu.ops.matrices_numba import aligned_zeros, transpose
from ccm_gpu.ops.simd import SQUARE, load, store


def texture_profiles(images: Tensor, sizes: Tensor, rule: FieldRule) -> tuple[Tensor, Tensor]:
    pixels = images.float().contiguous().numpy()[:, 0]
    rows, columns = (np.zeros((len(images), length // rule.step - 1), np.int64) for length in pixels.shape[1:])
    for number, size in enumerate(sizes.tolist()):
        if min(size) >= 2 * rule.step:
            small = _block_means(pixels[number], *size, rule.step)
            _count_texture(
                small, float32(rule.least_slope), rule.window, rule.least_votes, rows[number], columns[number]
            )
    return torch.from_numpy(rows), torch.from_numpy(columns)


@compiled()
def _block_means(image: np.ndarray, height: int, width: int, step: int) -> np.ndarray:
    """A block's pixels are added in reading order. With rows of blocks in the lanes, that takes whole vectors."""
    means = np.empty((height // step, width // step), np.float32)
    lines, columns, sums = (
        aligned_zeros(SQUARE, width),
        aligned_zeros(width, SQUARE),
        aligned_zeros(width // step, SQUARE),
    )
    for first in range(0, len(means), SQUARE):
        sums[:] = 0
        for line in range(step):
            for lane in range(min(SQUARE, len(means) - first)):
                y = uint64((first + lane) * step + line)
                for x in range(width):
                    lines[lane, x] = image[y, x]
            transpose(lines, columns)
            for block in range(len(sums)):
                total = load(sums, (block, 0), SQUARE)
                for x in range(step):
                    total += load(columns, (block * step + x, 0), SQUARE)
                store(sums, (block, 0), total / (step * step) if line == step - 1 else total)
        transpose(sums, means[first : first + SQUARE])
    return means


@compiled()
def _count_texture(
    small: np.ndarray, least_slope: float, window: int, least_votes: int, rows: np.ndarray, columns: np.ndarray
) -> None:
    height, width, reach = small.shape[0] - 1, small.shape[1] - 1, uint64(window // 2)
    steep = np.zeros((height + window, width + window), np.uint8)
    for y in range(height):
        for x in range(width):
            falling, rising = float64(small[y + 1, x + 1] - small[y, x]), float64(small[y + 1, x] - small[y, x + 1])
            steep[uint64(y) + reach, uint64(x) + reach] = float32(np.sqrt(falling**2 + rising**2)) > least_slope
    tall, votes = np.empty(steep.shape[1], np.uint8), np.empty(width, np.uint8)
    for y in range(height):
        tall[:], votes[:] = 0, 0
        for shift in range(window):
            for x in range(len(tall)):
                tall[x] += steep[uint64(y + shift), x]
        for shift in range(window):
            for x in range(width):
                votes[x] += tall[uint64(x + shift)]
        count = 0
        for x in range(width):
            count += votes[x] >= least_votes
            columns[x] += votes[x] >= least_votes
        rows[y] = count
