"""The Fisher encoding on the CPU, in blocks of points that stay in the first cache."""

import math

import numpy as np
import torch
from numba import float32, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.fisher import Mixture
from ccm_gpu.ops.matrices_numba import TILE, aligned_zeros, multiply, transpose
from ccm_gpu.ops.simd import FAST, FUSED, LANES, exp2, full, lanes_above, load, padded, store
from ccm_gpu.runtime.threads import in_shares

BLOCK = 48  # points: a multiple of every TILE, with a bit for each in an integer
SUMMED = padded(104, LANES)  # moments at a time, whose sums nearly fill the registers of AVX2
LEAST_EXPONENT = -40  # keeps the shares clear of denormal numbers, which are slow


def weighted_points(
    descriptors: Tensor, places: Tensor, axes: Tensor, offset: Tensor, mirror: Tensor
) -> tuple[Tensor, Tensor]:
    values = descriptors.contiguous().numpy()
    # An even axis needs only the sums of mirrored entries, and an odd one their differences, which halves the product.
    fixed = (places.contiguous().numpy(), offset.numpy(), *_folded(axes.contiguous().numpy(), mirror.numpy()))
    points = np.empty((*values.shape[:2], len(offset) + places.shape[1]), np.float32)
    weights = np.empty(values.shape[:2], np.float32)
    in_shares(_points_of_each, values, points, weights, fixed=fixed)
    return torch.from_numpy(points), torch.from_numpy(weights)


@compiled()
def _points_of_each(descriptors: np.ndarray, points: np.ndarray, weights: np.ndarray, fixed: tuple) -> None:
    for row in range(len(descriptors)):
        _weighted_points(descriptors[row], *fixed, points[row], weights[row])


@compiled()
def _folded(axes: np.ndarray, mirror: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pairs of mirrored entries, the order that puts the even axes first, and both kinds of axis on the pairs."""
    pairs, agreement, n_pairs = np.empty((len(mirror), 2), np.int64), np.zeros(axes.shape[1], np.float32), 0
    for entry in range(len(mirror)):
        pairs[n_pairs, 0], pairs[n_pairs, 1] = entry, mirror[entry]
        n_pairs += entry <= mirror[entry]
        for axis in range(axes.shape[1]):
            agreement[axis] += axes[entry, axis] * axes[mirror[entry], axis]
    order, folded, row, n_even = (
        np.empty(len(agreement), np.int64),
        np.empty((len(agreement), n_pairs), np.float32),
        0,
        0,
    )
    for is_even in (True, False):
        for axis in range(len(agreement)):
            if (agreement[axis] >= 0) == is_even:
                for k in range(n_pairs):
                    folded[row, k] = axes[pairs[k, 0], axis] / (2 if pairs[k, 0] == pairs[k, 1] else 1)
                order[row], row, n_even = axis, row + 1, n_even + is_even
    return pairs[:n_pairs], order, folded[:n_even], folded[n_even:]


@compiled(fastmath=FUSED)
def _weighted_points(
    descriptors: np.ndarray,
    places: np.ndarray,
    offset: np.ndarray,
    pairs: np.ndarray,
    order: np.ndarray,
    even_axes: np.ndarray,
    odd_axes: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
) -> None:
    entries, projected = aligned_zeros(descriptors.shape[1], BLOCK), aligned_zeros(len(order), BLOCK)
    sums, differences = aligned_zeros(len(pairs), BLOCK), aligned_zeros(len(pairs), BLOCK)
    columns, squares = aligned_zeros(points.shape[1], BLOCK), np.empty(BLOCK, np.float32)
    for start in range(0, len(descriptors), BLOCK):
        block = slice(start, start + BLOCK)
        transpose(descriptors[block], entries)
        summed = full(0, BLOCK)
        for entry in range(len(entries)):
            summed += load(entries, (entry, 0), BLOCK) * load(entries, (entry, 0), BLOCK)
        store(squares, 0, summed)
        for k in range(len(pairs)):
            own, mirrored = load(entries, (pairs[k, 0], 0), BLOCK), load(entries, (pairs[k, 1], 0), BLOCK)
            store(sums, (k, 0), own + mirrored)
            store(differences, (k, 0), own - mirrored)
        multiply(even_axes, sums, projected)
        multiply(odd_axes, differences, projected[len(even_axes) :])
        for row in range(len(order)):
            store(columns, (order[row], 0), load(projected, (row, 0), BLOCK) + offset[order[row]])
        for i in range(min(BLOCK, len(points) - start)):
            weights[uint64(start + i)] = squares[i]
            for axis in range(places.shape[1]):
                columns[uint64(len(order) + axis), i] = places[uint64(start + i), axis]
        transpose(columns, points[block])


def word_sums(points: Tensor, weights: Tensor, slopes: Tensor, signs: Tensor, least_share: float) -> Tensor:
    values, factors, n_axes = points.contiguous().numpy(), weights.contiguous().numpy(), len(signs)
    # A twin's log-likelihood is its word's with the odd terms negated, so one product of each kind serves both.
    is_odd = np.concatenate([signs.numpy() < 0, np.zeros(n_axes + 1, bool)])
    even, odd = (np.ascontiguousarray(slopes.numpy()[:, own]) / np.float32(math.log(2)) for own in (~is_odd, is_odd))
    order, width = np.argsort(np.argsort(is_odd, kind="stable")), padded(len(is_odd), SUMMED)
    sums = np.empty((len(values), 2 * len(slopes), 2 * n_axes + 1), np.float32)
    fixed = even, odd, order, width, float(least_share)
    in_shares(_sums_of_each, values, factors, sums, fixed=fixed)
    return torch.from_numpy(sums).unflatten(1, (2, -1))


@compiled()
def _sums_of_each(points: np.ndarray, weights: np.ndarray, sums: np.ndarray, fixed: tuple) -> None:
    for row in range(len(points)):
        _word_sums(points[row], weights[row], *fixed, sums[row])


@compiled()
def _word_sums(
    points: np.ndarray,
    weights: np.ndarray,
    even_slopes: np.ndarray,
    odd_slopes: np.ndarray,
    order: np.ndarray,
    width: int,
    least_share: float,
    out: np.ndarray,
) -> None:
    """`order` gives the row of each of (x, x ** 2, 1) among the moments, whose even rows come first."""
    n_axes, (n_pairs, n_even) = points.shape[1], even_slopes.shape
    columns, block_weights = aligned_zeros(n_axes, BLOCK), np.zeros(BLOCK, np.float32)
    moments, rows = aligned_zeros(width, BLOCK), aligned_zeros(BLOCK, width)
    shares, sums = aligned_zeros(2 * n_pairs, BLOCK), aligned_zeros(2 * n_pairs, width)
    store(moments, (order[-1], 0), full(1, BLOCK))
    for start in range(0, len(points), BLOCK):
        for i in range(BLOCK):  # the last block is filled up with points of no weight
            block_weights[i] = weights[uint64(start + i)] if start + i < len(points) else 0
        transpose(points[start : start + BLOCK], columns)
        for axis in range(n_axes):
            values = load(columns, (axis, 0), BLOCK)
            store(moments, (order[axis], 0), values)
            store(moments, (order[n_axes + axis], 0), values * values)
        multiply(even_slopes, moments[:n_even], shares)
        multiply(odd_slopes, moments[n_even : len(order)], shares[n_pairs:])
        _share(shares, block_weights)
        transpose(moments, rows)
        _add_shares(shares, block_weights, least_share, rows, sums)
    for word in range(len(out)):
        for k in range(len(order)):
            out[word, k] = sums[word, uint64(order[k])]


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
def _add_shares(
    shares: np.ndarray, weights: np.ndarray, least_share: float, rows: np.ndarray, sums: np.ndarray
) -> None:
    """Add to each word's sums only the points that have a share in it."""
    for word in range(len(shares)):
        weighted = load(shares, (word, 0), BLOCK) * load(weights, 0, BLOCK)
        store(shares, (word, 0), weighted)
        members = lanes_above(weighted, least_share)
        for k in range(0, rows.shape[1] if members else 0, SUMMED):
            summed, left = load(sums, (word, k), SUMMED), members
            while left:
                point = uint64(trailing_zeros(left))
                summed += load(rows, (point, k), SUMMED) * shares[word, point]
                left &= left - 1
            store(sums, (word, k), summed)


def normalised_parts(sums: Tensor, mixture: Mixture, damping: float) -> tuple[Tensor, Tensor]:
    given = [x.contiguous().numpy() for x in (sums, *mixture[:3])]
    parts = np.empty((2, len(sums), len(mixture.priors), sums.shape[3] - 1), np.float32)
    _normalised_parts(*given, np.float32(damping), parts)
    even, odd = torch.from_numpy(parts).flatten(2)
    return even, odd


@compiled(fastmath=FAST, error_model="numpy")
def _normalised_parts(
    sums: np.ndarray, means: np.ndarray, variances: np.ndarray, priors: np.ndarray, damping: float, parts: np.ndarray
) -> None:
    n_axes = uint64(means.shape[1])
    for image in range(len(sums)):
        for part in range(2):
            words, sign, all_squares = parts[part, image], float32(1 - 2 * part), float32(0)
            for word in range(len(words)):
                own, twins, values = sums[image, 0, word], sums[image, 1, word], words[word]
                count, scale = own[-1] + sign * twins[-1], float32(1) / np.sqrt(priors[word])
                for k in range(n_axes):
                    first, second = own[k] + sign * twins[k], own[n_axes + k] + sign * twins[n_axes + k]
                    mean, variance = means[word, k], variances[word, k]
                    offsets = first - count * mean
                    values[k] = offsets / np.sqrt(variance) * scale
                    values[n_axes + k] = (
                        ((second - mean * (first + offsets)) / variance - count) * scale * float32(0.5**0.5)
                    )
                squares = float32(0)
                for k in range(len(values)):
                    values[k] /= np.sqrt(abs(values[k]) + damping)
                    squares += values[k] * values[k]
                shrinkage = float32(1) / np.sqrt(np.sqrt(squares) + damping)
                for k in range(len(values)):
                    values[k] *= shrinkage
                all_squares += squares * shrinkage * shrinkage
            flat, shrinkage = words.reshape(-1), float32(1) / (np.sqrt(all_squares) + damping)
            for k in range(len(flat)):
                flat[k] *= shrinkage
