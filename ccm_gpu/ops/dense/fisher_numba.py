"""The Fisher encoding on the CPU, in blocks of points that stay in the first cache."""

import math

import numpy as np
import torch
from numba import float32, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.fisher import LEAST_SHARE
from ccm_gpu.ops.matrices_numba import TILE, aligned_zeros, multiply, transpose
from ccm_gpu.ops.simd import FAST, FUSED, LANES, exp2, full, lanes_above, load, padded, store
from ccm_gpu.runtime.threads import parallel_for

BLOCK = 48  # points: a multiple of every TILE, with a bit for each in an integer
SUMMED = padded(56, LANES)  # axes at a time: the sums of their values and squares fill the registers of AVX2
LEAST_EXPONENT = -40  # keeps the shares clear of denormal numbers, which are slow


def weighted_points(descriptors: Tensor, places: Tensor, axes: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    values, fixed = descriptors.contiguous().numpy(), [x.contiguous().numpy() for x in (places, axes, offset)]
    points = np.empty((*values.shape[:2], len(offset) + places.shape[1]), np.float32)
    weights, width = np.empty(values.shape[:2], np.float32), padded(len(offset), TILE)
    parallel_for(lambda i: _weighted_points(values[i], *fixed, width, points[i], weights[i]), range(len(values)))
    return torch.from_numpy(points), torch.from_numpy(weights)


@compiled(fastmath=FAST)
def _weighted_points(
    descriptors: np.ndarray,
    places: np.ndarray,
    axes: np.ndarray,
    offset: np.ndarray,
    width: int,
    points: np.ndarray,
    weights: np.ndarray,
) -> None:
    wide_axes, projected = aligned_zeros(len(axes), width), aligned_zeros(BLOCK, width)
    for k in range(len(axes)):
        for axis in range(len(offset)):
            wide_axes[k, axis] = axes[k, axis]
    for start in range(0, len(descriptors), BLOCK):
        block = descriptors[start : start + BLOCK]
        multiply(block, wide_axes, projected)
        for i in range(len(block)):
            point, weight = uint64(start + i), float32(0)
            for k in range(block.shape[1]):
                weight += block[i, k] * block[i, k]
            weights[point] = weight
            for axis in range(len(offset)):
                points[point, axis] = projected[i, axis] + offset[axis]
            for axis in range(places.shape[1]):
                points[point, uint64(len(offset) + axis)] = places[point, axis]


def word_sums(points: Tensor, weights: Tensor, slopes: Tensor, signs: Tensor) -> Tensor:
    values, factors, n_axes = points.contiguous().numpy(), weights.contiguous().numpy(), len(signs)
    # A twin's log-likelihood is its word's with the odd terms negated, so one product of each kind serves both.
    is_odd = np.concatenate([signs.numpy() < 0, np.zeros(n_axes + 1, bool)])
    even, odd = (np.ascontiguousarray(slopes.numpy()[:, own]) / np.float32(math.log(2)) for own in (~is_odd, is_odd))
    order, width = np.argsort(np.argsort(is_odd, kind="stable")), padded(n_axes + 1, SUMMED)
    sums = np.empty((len(values), 2 * len(slopes), 2 * n_axes + 1), np.float32)
    parallel_for(lambda i: _word_sums(values[i], factors[i], even, odd, order, width, sums[i]), range(len(values)))
    return torch.from_numpy(sums).unflatten(1, (2, -1))


@compiled()
def _word_sums(
    points: np.ndarray,
    weights: np.ndarray,
    even_slopes: np.ndarray,
    odd_slopes: np.ndarray,
    order: np.ndarray,
    width: int,
    out: np.ndarray,
) -> None:
    """`order` gives the row of each of (x, x ** 2, 1) among the moments, whose even rows come first."""
    n_axes, (n_pairs, n_even) = points.shape[1], even_slopes.shape
    rows, columns, block_weights = aligned_zeros(BLOCK, width), aligned_zeros(width, BLOCK), np.zeros(BLOCK, np.float32)
    moments, shares = aligned_zeros(len(order), BLOCK), aligned_zeros(2 * n_pairs, BLOCK)
    sums = aligned_zeros(2 * n_pairs, 2 * width)
    store(moments, (order[-1], 0), full(1, BLOCK))
    for start in range(0, len(points), BLOCK):
        for i in range(BLOCK):  # the last block is filled up with points of no weight
            point = uint64(min(start + i, len(points) - 1))
            for axis in range(n_axes):
                rows[i, axis] = points[point, axis]
            rows[i, n_axes], block_weights[i] = 1, weights[point] if start + i < len(points) else 0
        transpose(rows, columns)
        for axis in range(n_axes):
            values = load(columns, (axis, 0), BLOCK)
            store(moments, (order[axis], 0), values)
            store(moments, (order[n_axes + axis], 0), values * values)
        multiply(even_slopes, moments[:n_even], shares)
        multiply(odd_slopes, moments[n_even:], shares[n_pairs:])
        _share(shares, block_weights)
        _add_shares(shares, block_weights, rows, sums)
    for word in range(len(out)):
        for axis in range(n_axes):
            out[word, axis], out[word, uint64(n_axes + axis)] = sums[word, axis], sums[word, uint64(width + axis)]
        out[word, -1] = sums[word, n_axes]


@compiled(fastmath=FUSED)
def _share(shares: np.ndarray, weights: np.ndarray) -> None:
    """Turn the even and odd terms into the likelihoods of the words and twins, and divide the weights by their sum."""
    n_pairs = len(shares) // 2
    for j in range(0, BLOCK, TILE):
        largest, summed = full(-np.inf, TILE), full(0, TILE)
        for word in range(n_pairs):
            largest = max(largest, load(shares, (word, j), TILE) + abs(load(shares, (n_pairs + word, j), TILE)))
        for word in range(n_pairs):
            even, odd = load(shares, (word, j), TILE) - largest, load(shares, (n_pairs + word, j), TILE)
            own, twin = exp2(max(even + odd, LEAST_EXPONENT)), exp2(max(even - odd, LEAST_EXPONENT))
            store(shares, (word, j), own)
            store(shares, (n_pairs + word, j), twin)
            summed += own + twin
        store(weights, j, load(weights, j, TILE) / summed)


@compiled(fastmath=FUSED)
def _add_shares(shares: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add to each word's sums the few points that have a share in it."""
    width = rows.shape[1]
    for word in range(len(shares)):
        weighted = load(shares, (word, 0), BLOCK) * load(weights, 0, BLOCK)
        store(shares, (word, 0), weighted)
        members = lanes_above(weighted, LEAST_SHARE)
        for axis in range(0, width if members else 0, SUMMED):
            first, second = load(sums, (word, axis), SUMMED), load(sums, (word, width + axis), SUMMED)
            left = members
            while left:
                point = uint64(trailing_zeros(left))
                left &= left - 1
                values = load(rows, (point, axis), SUMMED)
                part = values * shares[word, point]
                first += part
                second += part * values
            store(sums, (word, axis), first)
            store(sums, (word, width + axis), second)
