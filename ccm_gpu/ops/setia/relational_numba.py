"""Bilinear samples around points, and their comparison, on the CPU."""

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.simd import load, store
from ccm_gpu.runtime.threads import in_shares


def sample_around(images: Tensor, sizes: Tensor, points: Tensor, offsets: Tensor) -> Tensor:
    pixels, shapes, centres = images.numpy()[:, 0], sizes.numpy(), points.numpy()
    whole = np.floor(offsets.numpy())
    steps, fractions = whole.astype(np.int64), offsets.numpy() - whole
    samples = np.empty((*points.shape[:2], len(offsets)), pixels.dtype)
    in_shares(_sample_each, pixels, shapes, centres, samples, fixed=(steps, fractions))
    return torch.from_numpy(samples)


@compiled()
def _sample_each(images: np.ndarray, sizes: np.ndarray, points: np.ndarray, out: np.ndarray, fixed: tuple) -> None:
    for row in range(len(images)):
        _sample(images[row], sizes[row], points[row], *fixed, out[row])


@compiled()
def _sample(
    image: np.ndarray, size: np.ndarray, points: np.ndarray, steps: np.ndarray, fractions: np.ndarray, out: np.ndarray
) -> None:
    height, width = size
    flat, stride = image.reshape(-1), image.shape[1]
    reach = np.abs(steps).max()
    flat_steps = steps[:, 1] * stride + steps[:, 0]
    across, down = fractions[:, 0].copy(), fractions[:, 1].copy()
    tops, bottoms = np.empty(2 * len(steps), np.float32), np.empty(2 * len(steps), np.float32)  # left and right pixels
    for n in range(len(points)):
        x, y = points[n, 0], points[n, 1]
        if reach <= x < width - reach - 1 and reach <= y < height - reach - 1:
            for k in range(len(steps)):
                at = y * stride + x + flat_steps[k]
                store(tops, 2 * k, load(flat, at, 2))
                store(bottoms, 2 * k, load(flat, at + stride, 2))
        else:
            for k in range(len(steps)):
                top, bottom = _within(y + steps[k, 1], height)
                left, right = _within(x + steps[k, 0], width)
                tops[2 * k], tops[2 * k + 1] = image[top, left], image[top, right]
                bottoms[2 * k], bottoms[2 * k + 1] = image[bottom, left], image[bottom, right]
        for k in range(len(steps)):
            upper = tops[2 * k] + across[k] * (tops[2 * k + 1] - tops[2 * k])
            lower = bottoms[2 * k] + across[k] * (bottoms[2 * k + 1] - bottoms[2 * k])
            out[n, k] = upper + down[k] * (lower - upper)


@njit(inline="always")
def _within(position: int, length: int) -> tuple[int, int]:
    """A position and the next one, each moved to the nearest pixel."""
    return uint64(min(max(position, 0), length - 1)), uint64(min(max(position + 1, 0), length - 1))


def compare_samples(samples: Tensor, epsilon: float, lbp_margin: float) -> Tensor:
    values = samples.contiguous().numpy()
    numbers = np.array([epsilon, 0.5 / epsilon if epsilon else 0, lbp_margin, 0, 1], values.dtype)
    out = np.empty((*values.shape[:2], values.shape[2] // 2), values.dtype)
    _compare(values, *numbers, out)
    return torch.from_numpy(out)


@compiled()
def _compare(
    samples: np.ndarray, epsilon: float, slope: float, lbp_margin: float, zero: float, one: float, out: np.ndarray
) -> None:
    """The numbers have the type of the samples, so that each step rounds as torch's does."""
    length = out.shape[2]
    for row in range(len(out)):
        for n in range(out.shape[1]):
            for k in range(length):
                out[row, n, k] = samples[row, n, uint64(length + k)] - samples[row, n, k]
        values = out[row].reshape(-1)
        for k in range(len(values)):
            ramp = min(max((epsilon - values[k]) * slope, zero), one)
            values[k] = ramp if epsilon > zero else one if values[k] < -lbp_margin else zero
