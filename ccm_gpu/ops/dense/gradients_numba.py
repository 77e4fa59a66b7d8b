"""Dense gradient descriptors on the CPU. The eight directions are the lanes of one vector."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, int32, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.gradients import N_DIRECTIONS
from ccm_gpu.ops.matrices_numba import aligned_zeros
from ccm_gpu.ops.simd import FAST, FUSED, full, load, rolled, store, total
from ccm_gpu.runtime.threads import parallel_for

_ANGLES = np.arange(N_DIRECTIONS) * 2 * math.pi / N_DIRECTIONS
COSINES, SINES = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
COSINES_TWICE, SINES_TWICE = np.cos(2 * _ANGLES).astype(np.float32), np.sin(2 * _ANGLES).astype(np.float32)
BLOCK = 32  # windows whose places are worked out together
N_PLACES = 16
DOWN, ACROSS = np.indices((4, 4), np.float32).reshape(2, N_PLACES) - np.float32(1.5)
LENGTH, DOUBLED = N_PLACES * N_DIRECTIONS, 2 * N_DIRECTIONS


def direction_cells(images: Tensor, cell: int) -> Tensor:
    pixels, side = images.contiguous().numpy()[:, 0], images.shape[3] // cell
    cells = np.empty((len(images), side, side, N_DIRECTIONS), np.float32)
    parallel_for(lambda row: _direction_cells(pixels[row], cell, cells[row]), range(len(images)))
    return torch.from_numpy(cells)


@compiled(fastmath=FAST, error_model="numpy")
def _direction_cells(image: np.ndarray, cell: int, cells: np.ndarray) -> None:
    size, side = len(image), len(cells)
    # A span runs from one cell's centre to the next, and its pixels are shared between those two cells. The first
    # span starts `margin` pixels before the image.
    margin, n_pixels = (cell + 1) // 2, (side + 2) * cell
    later_shares = ((np.arange(cell) - margin + 0.5) / cell + 0.5).astype(np.float32)
    dx, dy, scale = np.zeros(n_pixels, np.float32), np.zeros(n_pixels, np.float32), np.zeros(n_pixels, np.float32)
    filling, following = aligned_zeros(n_pixels, N_DIRECTIONS), aligned_zeros(n_pixels, N_DIRECTIONS)
    cos, sin, none = load(COSINES, 0, N_DIRECTIONS), load(SINES, 0, N_DIRECTIONS), full(0, N_DIRECTIONS)
    for span in range(side + 1):
        for y in range(max(span * cell - margin, 0), min((span + 1) * cell - margin, size)):
            _gradients(image, y, dx[margin:], dy[margin:], scale[margin:])
            share = later_shares[(y + margin) % cell]
            for x in range(size + margin):
                along = max(cos * dx[x] + sin * dy[x], 0)
                along *= along
                energy = along * along * scale[x]
                store(filling, (x, 0), load(filling, (x, 0), N_DIRECTIONS) + energy * (float32(1) - share))
                store(following, (x, 0), load(following, (x, 0), N_DIRECTIONS) + energy * share)
        for column in range(side if span else 0):
            summed = none
            for k in range(cell):
                summed += load(filling, (column * cell + k, 0), N_DIRECTIONS) * later_shares[k]
                summed += load(filling, ((column + 1) * cell + k, 0), N_DIRECTIONS) * (float32(1) - later_shares[k])
            store(cells, (span - 1, column, 0), summed * (1 / cell**2))
        filling[:] = 0
        filling, following = following, filling


@compiled(fastmath=FAST, error_model="numpy")
def _gradients(image: np.ndarray, y: int, dx: np.ndarray, dy: np.ndarray, scale: np.ndarray) -> None:
    """One row's central differences, and their length to the power of -3."""
    size = len(image)
    row, above, below = uint64(y), uint64(max(y - 1, 0)), uint64(min(y + 1, size - 1))
    dx[0], dx[size - 1] = image[row, 1] - image[row, 0], image[row, -1] - image[row, -2]
    for x in range(size - 2):
        dx[x + 1] = image[row, x + 2] - image[row, x]
    for x in range(size):
        dy[x] = image[below, x] - image[above, x]
        squared = dx[x] * dx[x] + dy[x] * dy[x] + float32(1e-12)
        scale[x] = float32(1) / (squared * np.sqrt(squared))


def window_descriptors(cells: Tensor, windows: Tensor, steered: bool, spacing: float, flatness: float) -> Tensor:
    values, fixed = cells.contiguous().numpy(), (windows.contiguous().numpy(), steered, float(spacing), float(flatness))
    descriptors = torch.empty(len(cells), len(windows), LENGTH, dtype=torch.float32)  # torch aligns its arrays
    out = descriptors.numpy()
    parallel_for(lambda i: _window_descriptors(values[i], *fixed, out[i]), range(len(cells)))
    return descriptors


@compiled(fastmath=FUSED, inline="always")
def _weighed(energy: Any, wave: np.ndarray) -> float:
    return total(energy * load(wave, 0, N_DIRECTIONS))


@compiled(fastmath=FUSED)
def _dominant_direction(cells: np.ndarray, x: int, y: int) -> tuple[float, float, float]:
    """A window's angle, and its cosine and sine."""
    energy = full(0, N_DIRECTIONS)
    for column in range(4):
        tall = load(cells, (y, x + column, 0), N_DIRECTIONS)
        for row in range(1, 4):
            tall += load(cells, (y + row, x + column, 0), N_DIRECTIONS)
        energy += tall
    sin_twice, cos_twice = _weighed(energy, SINES_TWICE), _weighed(energy, COSINES_TWICE)
    axis = np.arctan2(sin_twice, cos_twice) * float32(0.5)
    cos, sin = np.cos(axis), np.sin(axis)
    is_reversed = _weighed(energy, SINES) * sin + _weighed(energy, COSINES) * cos < 0
    sign = float32(1 - 2 * is_reversed)
    return axis + float32(math.pi) * float32(is_reversed), sign * cos, sign * sin


@compiled(fastmath=FAST, error_model="numpy")
def _window_descriptors(
    cells: np.ndarray, windows: np.ndarray, steered: bool, spacing: float, flatness: float, out: np.ndarray
) -> None:
    side, roots = len(cells), np.sqrt(cells.reshape(-1))
    # With each cell's directions stored twice, turning them is a mere offset.
    doubled, next_cell, next_row = aligned_zeros(side * side, DOUBLED).reshape(-1), DOUBLED, side * DOUBLED
    for cell in range(side * side):
        for start in (0, N_DIRECTIONS):
            store(doubled, cell * next_cell + start, load(roots, cell * N_DIRECTIONS, N_DIRECTIONS))
    xs, ys = np.empty(BLOCK * N_PLACES, np.float32), np.empty(BLOCK * N_PLACES, np.float32)
    corners, turns = np.empty(BLOCK * N_PLACES, np.uint32), np.zeros(BLOCK, np.float32)
    for start in range(0, len(windows), BLOCK):
        block = windows[start : start + BLOCK]
        for j in range(len(block)):
            cos, sin = float32(1), float32(0)
            if steered:
                turns[j], cos, sin = _dominant_direction(cells, block[j, 0], block[j, 1])
            right, below = load(ACROSS, 0, N_PLACES) * spacing, load(DOWN, 0, N_PLACES) * spacing
            store(xs, j * N_PLACES, min(max(right * cos - below * sin + (block[j, 0] + 1.5), 0), side - 1))
            store(ys, j * N_PLACES, min(max(right * sin + below * cos + (block[j, 1] + 1.5), 0), side - 1))
        for k in range(len(block) * N_PLACES):  # each place's first cell, and how far past it the place lies
            left, top = int32(min(xs[k], float32(side - 2))), int32(min(ys[k], float32(side - 2)))
            corners[k] = uint32(top * int32(next_row) + left * int32(next_cell))
            xs[k], ys[k] = xs[k] - float32(left), ys[k] - float32(top)
        for j in range(len(block)):
            shift = turns[j] * float32(N_DIRECTIONS / (2 * math.pi))
            whole = math.floor(shift)
            first, fraction, squares = whole % N_DIRECTIONS, shift - float32(whole), full(0, N_DIRECTIONS)
            for place in range(N_PLACES):
                k = uint64(j * N_PLACES + place)
                at, x = np.int64(corners[k]) + first, xs[k]
                upper, lower = load(doubled, at, N_DIRECTIONS), load(doubled, at + next_row, N_DIRECTIONS)
                upper += (load(doubled, at + next_cell, N_DIRECTIONS) - upper) * x
                lower += (load(doubled, at + next_row + next_cell, N_DIRECTIONS) - lower) * x
                values = upper + (lower - upper) * ys[k]
                values += (rolled(values) - values) * fraction
                store(out, (start + j, place * N_DIRECTIONS), values)
                squares += values * values
            length = np.sqrt(total(squares) + float32(flatness))
            store(out, (start + j, 0), load(out, (start + j, 0), LENGTH) * (float32(1) / length))
