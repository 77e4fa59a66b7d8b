"""Scaling without a float copy of the image: each row becomes grey once, and is kept while new rows need it."""

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.scaling import Greys, Ramp, Taps, shade
from ccm_gpu.ops.simd import full, load, padded, store

TAPS_AT_ONCE = 4
STRIP = 64  # pixels of a row that are mixed at a time
_NO_TABLE = np.empty(0, np.float32)


def mix_samples(samples: Tensor, greys: Greys, down: Taps, across: Taps) -> Tensor:
    image, n_taps = samples.numpy(), across.weights.shape[1]
    ramp, table = (greys, _NO_TABLE) if isinstance(greys, Ramp) else (Ramp(0, 1), greys)
    levels = np.array([ramp.black, ramp.white - ramp.black, shade(image[0, :1], greys)[0]], np.float32)
    weights = np.zeros((len(across.starts), padded(n_taps, TAPS_AT_ONCE)), np.float32)
    weights[:, :n_taps] = across.weights
    return torch.from_numpy(_mix(image, table, levels, *down, across.starts, weights))


@compiled(error_model="numpy")
def _mix(
    image: np.ndarray,
    table: np.ndarray,
    levels: np.ndarray,
    tops: np.ndarray,
    down: np.ndarray,
    lefts: np.ndarray,
    across: np.ndarray,
) -> np.ndarray:
    width, n_taps = image.shape[1], down.shape[1]
    room = (width + TAPS_AT_ONCE) // STRIP * STRIP + STRIP
    out, mixed = np.empty((len(tops), len(lefts)), np.float32), np.zeros(room, np.float32)
    lines, n_shaded = np.zeros((n_taps, room), np.float32), 0  # a ring, in which row y is y % n_taps
    weights = np.empty(n_taps, np.float32)
    for row, top in enumerate(tops):
        for y in range(max(n_shaded, top), top + n_taps):
            _shade_line(image[y], table, levels[0], levels[1], levels[2], lines[y % n_taps])
        n_shaded = top + n_taps
        for k in range(n_taps):
            weights[(top + k) % n_taps] = down[row, k]
        for x in range(0, width, STRIP):
            sums = full(0, STRIP)
            for k in range(n_taps):
                sums += load(lines, (k, x), STRIP) * weights[uint64(k)]
            store(mixed, x, sums)
        _mix_columns(mixed, lefts, across, out[row])
    return out


@compiled(error_model="numpy")
def _shade_line(
    samples: np.ndarray, table: np.ndarray, black: float, span: float, corner: float, line: np.ndarray
) -> None:
    if len(table):
        low_bits = uint64(len(table) - 1)
        for x in range(len(samples)):
            line[x] = table[uint64(samples[x]) & low_bits] - corner
    else:
        for x in range(len(samples)):
            line[x] = min(max((float32(samples[x]) - black) / span, float32(0)), float32(1)) - corner


@compiled()
def _mix_columns(line: np.ndarray, lefts: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """The lanes are added in a fixed order, so that one picture gives the same bits from every type of sample."""
    lanes = np.empty((len(out), TAPS_AT_ONCE), np.float32)
    for x in range(len(out)):
        sums = full(0, TAPS_AT_ONCE)
        for k in range(0, weights.shape[1], TAPS_AT_ONCE):
            sums += load(weights, (x, k), TAPS_AT_ONCE) * load(line, lefts[x] + k, TAPS_AT_ONCE)
        store(lanes, (x, 0), sums)
    for x in range(len(out)):
        out[x] = (lanes[x, 0] + lanes[x, 1]) + (lanes[x, 2] + lanes[x, 3])
