"""Pair counting on the CPU."""

import math

import numpy as np
import torch
from numba import njit, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.setia.pairs import ON_EDGE, Bins, reading_order
from ccm_gpu.ops.simd import FUSED
from ccm_gpu.runtime.threads import in_shares, parallel_for

STRIPS_IN_REACH = 2
NO_STRIP = 1 << 62  # that of a missing point
ARCTANGENT = tuple((-1) ** k / (2 * k + 1) for k in range(15))[::-1]  # its series, to 1e-13 up to a sixteenth of a turn
STEP = 1e200  # the slope of a ramp that is as good as a step


def count_pairs(x: Tensor, y: Tensor, words: Tensor, table: Tensor, n_clusters: int, n_sectors: int) -> Tensor:
    xs, ys, all_words, reach = x.numpy(), y.numpy(), words.numpy(), len(table) - 1
    # Points are paired within upright strips and their neighbours. The table is widened to cover all steps among
    # those, and each word pair gets a leading slot for "no sector", so that counting needs no test.
    width = -(-reach // STRIPS_IN_REACH)
    margin = (STRIPS_IN_REACH + 1) * width - reach
    slots = np.pad((table.numpy()[:reach] + 1).astype(np.min_scalar_type(n_sectors)), ((0, 0), (margin, margin)))
    counts = np.empty((len(x), n_clusters * n_clusters, n_sectors), np.int32)
    in_shares(_count_each, xs, ys, all_words, counts, fixed=(n_clusters, slots, width))
    return torch.from_numpy(counts).flatten(1)


@compiled()
def _count_each(x: np.ndarray, y: np.ndarray, words: np.ndarray, out: np.ndarray, fixed: tuple) -> None:
    for row in range(len(x)):
        _count(x[row], y[row], words[row], *fixed, out[row])


@compiled(error_model="numpy")
def _count(
    x: np.ndarray, y: np.ndarray, words: np.ndarray, n_clusters: int, slots: np.ndarray, width: int, out: np.ndarray
) -> None:
    (reach, stride), flat_slots, n_slots = slots.shape, slots.reshape(-1), out.shape[1] + 1
    counts, strips = np.zeros(len(out) * n_slots, np.int32), np.empty(len(x), np.int64)
    near, own = np.empty(len(x), np.uint64), np.empty(len(x), np.uint64)
    places, starts = np.empty(len(x), np.uint32), np.empty(len(x), np.uint32)
    for k in range(len(x)):
        strips[k] = math.floor(x[k] / width) if words[k] >= 0 else NO_STRIP
    strip = strips.min()
    while strip < NO_STRIP:
        n_near, n_own, following, end = 0, 0, NO_STRIP, uint64(0)
        for k in range(len(x)):
            near[uint64(n_near)], own[uint64(n_own)] = k, n_near
            n_near, n_own = n_near + (abs(strips[k] - strip) <= STRIPS_IN_REACH), n_own + (strips[k] == strip)
            following = min(following, strips[k] if strips[k] > strip else NO_STRIP)
        for k in range(n_near):  # a difference of two places indexes the table
            places[k], starts[k] = y[near[k]] * stride + x[near[k]], words[near[k]] * n_slots
        for i in own[:n_own]:
            while end < n_near and y[near[end]] - y[near[i]] < reach:
                end += uint64(1)
            later, origin = slice(i + uint64(1), end), uint32(places[i] - stride // 2)
            _count_partners(places[later], starts[later], origin, flat_slots, counts[starts[i] * n_clusters :])
        strip = following
    for pair in range(len(out)):
        for sector in range(out.shape[1]):
            out[pair, sector] = counts[uint64(pair * n_slots + 1 + sector)]


@compiled(_nrt=False)
def _count_partners(places: np.ndarray, starts: np.ndarray, origin: int, slots: np.ndarray, counts: np.ndarray) -> None:
    """Count one point's pairs. Four cells are found before any is written, so that the look-ups need not wait."""

    def cell(k: int) -> int:
        return starts[uint64(k)] + slots[uint32(places[uint64(k)] - origin)]

    n_in_fours = len(places) // 4 * 4
    for k in range(0, n_in_fours, 4):
        a, b, c, d = cell(k), cell(k + 1), cell(k + 2), cell(k + 3)
        counts[a] += 1
        counts[b] += 1
        counts[c] += 1
        counts[d] += 1
    for k in range(n_in_fours, len(places)):
        counts[cell(k)] += 1


def sum_pairs(points: Tensor, words: Tensor, scales: Tensor | None, n_clusters: int, bins: Bins) -> Tensor:
    order = reading_order(points)
    scales = torch.ones_like(words) if scales is None else scales
    given = (*points.double().unbind(2), scales.double().rsqrt(), words)
    x, y, shrinkage, all_words = (values.gather(1, order).numpy() for values in given)
    # A value's place among the bins is a sum of ramps: one from each centre to the next, or a step at each edge.
    edges = [np.array(axis, np.float64) - ON_EDGE for axis in bins[:2]]
    ramps = [np.stack([axis[1:-1], np.full(len(axis) - 2, STEP)]) for axis in edges]
    if bins.centres:
        ramps = [np.stack([np.array(axis[:-1]), 1 / np.diff(axis)]) for axis in bins.centres]
    sums = np.zeros((len(x), n_clusters, n_clusters, bins.shape[0] + 1, bins.shape[1] + 1))  # the last bins get only 0

    def add(row: int) -> None:
        own = (values[row, all_words[row] >= 0] for values in (x, y, shrinkage, all_words))
        _sum(*own, *edges, *ramps, bins.centres is not None, sums[row])

    parallel_for(add, range(len(x)))
    return torch.from_numpy(sums)[..., :-1, :-1]


@compiled(fastmath=FUSED, error_model="numpy")
def _sum(
    x: np.ndarray,
    y: np.ndarray,
    shrinkage: np.ndarray,
    words: np.ndarray,
    distance_edges: np.ndarray,
    angle_edges: np.ndarray,
    ring_ramps: np.ndarray,
    wedge_ramps: np.ndarray,
    fuzzy: bool,
    sums: np.ndarray,
) -> None:
    """Each point's pairs with the later ones pass through a few short loops, most of which the compiler vectorises."""
    dx, dy, distances, angles = np.empty(len(x)), np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    rings, wedges = np.empty(len(x)), np.empty(len(x))
    squares, factors, starts = np.empty(len(x)), np.empty(len(x)), np.empty(len(x), np.uint64)
    n_slots, n_wedges, reach = sums[0, 0].size, uint64(sums.shape[3]), distance_edges[-1] + ON_EDGE
    least = shrinkage.min() if len(x) else 1.0
    for i in range(len(x)):
        later, n = uint64(i + 1), 0
        n_later = np.searchsorted(y, y[i] + reach / (shrinkage[i] * least) + 1) - i - 1  # the rest lie too far down
        for k in range(n_later):
            j = later + uint64(k)
            squares[k] = ((x[j] - x[i]) ** 2 + (y[j] - y[i]) ** 2) * (shrinkage[i] * shrinkage[j]) ** 2
        for k in range(n_later):
            starts[uint64(n)] = later + uint64(k)
            n += squares[k] <= reach * reach
        for k in range(n):
            j = starts[k]
            dx[k], dy[k], factors[k], starts[k] = (
                x[j] - x[i],
                y[j] - y[i],
                shrinkage[i] * shrinkage[j],
                words[j] * n_slots,
            )
        for k in range(n):
            length = np.sqrt(dx[k] * dx[k] + dy[k] * dy[k])
            distances[k], angles[k] = length * factors[k], _degrees(dx[k], dy[k], length)
        _places(distances, n, ring_ramps, rings)
        _places(angles, n, wedge_ramps, wedges)
        row, one = sums[words[i]].reshape(-1), uint64(1)
        for k in range(n):
            if distance_edges[0] <= distances[k] < distance_edges[-1] and angle_edges[0] <= angles[k] < angle_edges[-1]:
                ring, wedge = int(rings[k]), int(wedges[k])
                slot = starts[k] + uint64(ring) * n_wedges + uint64(wedge)
                if fuzzy:
                    outer, turned = rings[k] - ring, wedges[k] - wedge
                    row[slot] += (1 - outer) * (1 - turned)
                    row[slot + one] += (1 - outer) * turned
                    row[slot + n_wedges] += outer * (1 - turned)
                    row[slot + n_wedges + one] += outer * turned
                else:
                    row[slot] += 1


@njit(inline="always")
def _degrees(dx: float, dy: float, length: float) -> float:
    """atan2 for dy >= 0, without a call that would stop vectorising. The angle from the y axis is halved twice."""
    halved = length + dy
    tangent, series = dx / (halved + np.sqrt(halved * halved + dx * dx)), 0.0
    for factor in ARCTANGENT:
        series = series * (tangent * tangent) + factor
    return 90 - 720 / np.pi * tangent * series if length > 0 else 0.0


@njit(inline="always")
def _places(values: np.ndarray, n: int, ramps: np.ndarray, out: np.ndarray) -> None:
    for k in range(n):
        out[k] = 0
    for ramp in range(ramps.shape[1]):
        start, slope = ramps[0, ramp], ramps[1, ramp]
        for k in range(n):
            out[k] += min(max((values[k] - start) * slope, 0.0), 1.0)
