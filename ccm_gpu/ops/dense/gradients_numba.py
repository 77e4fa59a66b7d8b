"""Dense gradient descriptors on the CPU. The eight directions are the lanes of one vector."""

import math

import numpy as np
import torch
from numba import float32, int32, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.gradients import FLATNESS, N_DIRECTIONS, SPACING
from ccm_gpu.ops.matrices_numba import aligned_zeros
from ccm_gpu.ops.simd import FAST, FUSED, full, load, rolled, store, total
from ccm_gpu.runtime.threads import parallel_for

_ANGLES = np.arange(N_DIRECTIONS) * 2 * math.pi / N_DIRECTIONS
COSINES, SINES = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
WAVES = np.stack([np.sin(2 * _ANGLES), np.cos(2 * _ANGLES), SINES, COSINES]).astype(np.float32)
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


def direction_waves(cells: Tensor) -> Tensor:
    n = cells.shape[1] - 3
    values, waves = cells.contiguous().numpy(), np.empty((len(cells), 4, n, n), np.float32)
    parallel_for(lambda row: _direction_waves(values[row], waves[row]), range(len(cells)))
    return torch.from_numpy(waves)


@compiled(fastmath=FUSED)
def _direction_waves(cells: np.ndarray, waves: np.ndarray) -> None:
    tall = np.empty((len(cells), N_DIRECTIONS), np.float32)
    for i in range(waves.shape[1]):
        for j in range(len(cells)):
            summed = load(cells, (i, j, 0), N_DIRECTIONS)
            for k in range(1, 4):
                summed += load(cells, (i + k, j, 0), N_DIRECTIONS)
            store(tall, (j, 0), summed)
        for j in range(waves.shape[2]):
            summed = load(tall, (j, 0), N_DIRECTIONS)
            for k in range(1, 4):
                summed += load(tall, (j + k, 0), N_DIRECTIONS)
            for k in range(4):
                waves[k, i, j] = total(summed * load(WAVES, (k, 0), N_DIRECTIONS))


def turned_patches(cells: Tensor, turns: Tensor, spacing: float = SPACING, flatness: float = FLATNESS) -> Tensor:
    values, angles, cos, sin = (x.contiguous().numpy() for x in (cells, turns, turns.cos(), turns.sin()))
    patches = torch.empty(*turns.shape, LENGTH, dtype=torch.float32).numpy()  # torch aligns its arrays
    rule = float(spacing), float(flatness)
    parallel_for(lambda i: _turned_patches(values[i], angles[i], cos[i], sin[i], *rule, patches[i]), range(len(cells)))
    return torch.from_numpy(patches)


@compiled(fastmath=FAST, error_model="numpy")
def _turned_patches(
    cells: np.ndarray,
    turns: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    spacing: float,
    flatness: float,
    out: np.ndarray,
) -> None:
    side, n = len(cells), len(turns)
    # With each cell's directions stored twice, turning them is a mere offset.
    doubled, next_cell, next_row = aligned_zeros(side * side, DOUBLED).reshape(-1), DOUBLED, side * DOUBLED
    for row in range(side):
        for column in range(side):
            for start in (0, N_DIRECTIONS):
                store(doubled, row * next_row + column * next_cell + start, load(cells, (row, column, 0), N_DIRECTIONS))
    xs, ys = np.empty(n * N_PLACES, np.float32), np.empty(n * N_PLACES, np.float32)
    corners = np.empty(n * N_PLACES, np.uint32)
    for i in range(n):
        right, below = load(ACROSS, 0, N_PLACES) * spacing, load(DOWN, 0, N_PLACES) * spacing
        for j in range(n):
            store(xs, j * N_PLACES, min(max(right * cos[i, j] - below * sin[i, j] + (j + 1.5), 0), side - 1))
            store(ys, j * N_PLACES, min(max(right * sin[i, j] + below * cos[i, j] + (i + 1.5), 0), side - 1))
        for k in range(len(corners)):  # each place's first cell, and how far past it the place lies
            left, top = int32(min(xs[k], float32(side - 2))), int32(min(ys[k], float32(side - 2)))
            corners[k] = uint32(top * int32(next_row) + left * int32(next_cell))
            xs[k], ys[k] = xs[k] - float32(left), ys[k] - float32(top)
        for j in range(n):
            shift = turns[i, j] * float32(N_DIRECTIONS / (2 * math.pi))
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
                store(out, (i, j, place * N_DIRECTIONS), values)
                squares += values * values
            length = np.sqrt(total(squares) + float32(flatness))
            store(out, (i, j, 0), load(out, (i, j, 0), LENGTH) * (float32(1) / length))
