"""Dense gradient descriptors on the CPU. Unless said otherwise, the eight directions are a vector's lanes."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, int32, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.gradients import N_DIRECTIONS
from ccm_gpu.ops.matrices_numba import aligned_zeros, transpose
from ccm_gpu.ops.simd import FAST, FUSED, LANES, full, load, rolled, store, total
from ccm_gpu.runtime.threads import in_shares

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
    in_shares(_cells_of_each, pixels, cells, fixed=(cell,))
    return torch.from_numpy(cells)


@compiled()
def _cells_of_each(images: np.ndarray, cells: np.ndarray, fixed: tuple) -> None:
    for row in range(len(images)):
        _direction_cells(images[row], *fixed, cells[row])


@compiled(fastmath=FAST, error_model="numpy")
def _direction_cells(image: np.ndarray, cell: int, cells: np.ndarray) -> None:
    size, side = len(image), len(cells)
    # A span runs from one cell's centre to the next, and its pixels are shared between those two cells. The first
    # span starts `margin` pixels before the image.
    margin, n_pixels = (cell + 1) // 2, ((side + 2) * cell // LANES + 1) * LANES
    later_shares = ((np.arange(cell) - margin + 0.5) / cell + 0.5).astype(np.float32)
    dx, dy, scale = aligned_zeros(cell, n_pixels), aligned_zeros(cell, n_pixels), aligned_zeros(cell, n_pixels)
    finished, begun = aligned_zeros(N_DIRECTIONS, n_pixels), aligned_zeros(N_DIRECTIONS, n_pixels)
    columns = aligned_zeros(n_pixels, N_DIRECTIONS)
    for span in range(side + 1):
        for k in range(cell):
            if 0 <= span * cell - margin + k < size:
                _gradients(image, span * cell - margin + k, dx[k, margin:], dy[k, margin:], scale[k, margin:])
            else:
                scale[k] = 0
        _share_rows(dx, dy, scale, later_shares, finished, begun)
        transpose(finished, columns)
        for column in range(side if span else 0):
            summed = full(0, N_DIRECTIONS)
            for k in range(cell):
                summed += load(columns, (column * cell + k, 0), N_DIRECTIONS) * later_shares[k]
                summed += load(columns, ((column + 1) * cell + k, 0), N_DIRECTIONS) * (float32(1) - later_shares[k])
            store(cells, (span - 1, column, 0), summed * (1 / cell**2))


@compiled(fastmath=FUSED, _nrt=False)
def _share_rows(
    dx: np.ndarray, dy: np.ndarray, scale: np.ndarray, later_shares: np.ndarray, finished: np.ndarray, begun: np.ndarray
) -> None:
    """Add a span's energy to the row of cells that was begun, and begin the next. Here the lanes are pixels."""
    for forth in range(N_DIRECTIONS // 2):
        back, cos, sin = forth + N_DIRECTIONS // 2, COSINES[forth], SINES[forth]
        for x in range(0, dx.shape[1], LANES):
            upper_forth, upper_back = load(begun, (forth, x), LANES), load(begun, (back, x), LANES)
            lower_forth = lower_back = full(0, LANES)
            for y in range(len(later_shares)):
                along = load(dx, (y, x), LANES) * cos + load(dy, (y, x), LANES) * sin
                signed = along * abs(along) * (along * along) * load(scale, (y, x), LANES)
                to_forth, share = max(signed, 0), later_shares[y]
                to_back = to_forth - signed
                upper_forth += to_forth * (float32(1) - share)
                upper_back += to_back * (float32(1) - share)
                lower_forth += to_forth * share
                lower_back += to_back * share
            store(finished, (forth, x), upper_forth)
            store(finished, (back, x), upper_back)
            store(begun, (forth, x), lower_forth)
            store(begun, (back, x), lower_back)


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
    in_shares(_descriptors_of_each, values, descriptors.numpy(), fixed=fixed)
    return descriptors


@compiled()
def _descriptors_of_each(cells: np.ndarray, out: np.ndarray, fixed: tuple) -> None:
    for row in range(len(cells)):
        _window_descriptors(cells[row], *fixed, out[row])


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
