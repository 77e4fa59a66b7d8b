"""Dense gradient descriptors on the CPU. The eight directions are the lanes of one vector."""

import math

import numpy as np
import torch
from numba import float32, int32, uint32, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.gradients import FLATNESS, N_DIRECTIONS, SPACING
from ccm_gpu.ops.matrices_numba import aligned_zeros
from ccm_gpu.ops.simd import FAST, full, load, rolled, store, total
from ccm_gpu.runtime.threads import parallel_for

_ANGLES = np.arange(N_DIRECTIONS) * 2 * math.pi / N_DIRECTIONS
COSINES, SINES = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
N_PLACES = 16
LENGTH = N_PLACES * N_DIRECTIONS


def direction_cells(images: Tensor, cell: int) -> Tensor:
    pixels, side = images.contiguous().numpy()[:, 0], images.shape[3] // cell
    cells = np.zeros((len(images), side, side, N_DIRECTIONS), np.float32)
    parallel_for(lambda row: _direction_cells(pixels[row], cell, cells[row]), range(len(images)))
    return torch.from_numpy(cells)


@compiled(fastmath=FAST, error_model="numpy")
def _direction_cells(image: np.ndarray, cell: int, cells: np.ndarray) -> None:
    size, side = len(image), len(cells)
    # A pixel is shared between the cells `after - 1` and `after`, which may lie outside.
    after, shares = np.empty(size, np.int64), np.empty(size, np.float32)
    for x in range(size):
        place = (x + 0.5) / cell + 0.5
        after[x], shares[x] = int(place), place - int(place)
    dx, dy, scale = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size, np.float32)
    pooled = aligned_zeros(side + 3, N_DIRECTIONS)  # one row's energy in each cell, and in spare ones at both ends
    cos, sin = load(COSINES, 0, N_DIRECTIONS), load(SINES, 0, N_DIRECTIONS)
    for y in range(size):
        above, below = uint64(max(y - 1, 0)), uint64(min(y + 1, size - 1))
        dx[0], dx[-1] = image[y, 1] - image[y, 0], image[y, -1] - image[y, -2]
        for x in range(size - 2):
            dx[x + 1] = image[y, x + 2] - image[y, x]
        for x in range(size):
            dy[x] = image[below, x] - image[above, x]
            squared = dx[x] * dx[x] + dy[x] * dy[x] + float32(1e-12)
            scale[x] = float32(1 / cell**2) / (squared * np.sqrt(squared))
        carried = full(0, N_DIRECTIONS)
        for column in range(side + 2):
            whole = later = full(0, N_DIRECTIONS)
            for x in range(max(column * cell - (cell + 1) // 2, 0), min(column * cell + cell // 2, size)):
                along = max(cos * dx[uint64(x)] + sin * dy[uint64(x)], 0)
                along *= along
                energy = along * along * scale[uint64(x)]
                whole += energy
                later += energy * shares[uint64(x)]
            store(pooled, (column, 0), carried + (whole - later))
            carried = later
        for row, share in ((after[y] - 1, float32(1) - shares[y]), (after[y], shares[y])):
            for column in range(side if 0 <= row < side else 0):
                energy = load(pooled, (column + 1, 0), N_DIRECTIONS) * share
                store(cells, (row, column, 0), load(cells, (row, column, 0), N_DIRECTIONS) + energy)


def turned_patches(cells: Tensor, turns: Tensor, spacing: float = SPACING, flatness: float = FLATNESS) -> Tensor:
    values, angles, cos, sin = (x.contiguous().numpy() for x in (cells, turns, turns.cos(), turns.sin()))
    patches = torch.empty(*turns.shape, LENGTH, dtype=torch.float32).numpy()  # torch aligns its arrays
    steps = ((np.arange(4) - 1.5) * spacing).astype(np.float32)
    grid = np.tile(steps, 4), np.repeat(steps, 4)
    parallel_for(
        lambda i: _turned_patches(values[i], angles[i], cos[i], sin[i], *grid, flatness, patches[i]), range(len(cells))
    )
    return torch.from_numpy(patches)


@compiled(fastmath=FAST, error_model="numpy")
def _turned_patches(
    cells: np.ndarray,
    turns: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    flatness: float,
    out: np.ndarray,
) -> None:
    side, n = len(cells), len(turns)
    doubled = aligned_zeros(side * side, 2 * N_DIRECTIONS)  # with the directions twice, turning them is a mere offset
    for row in range(side):
        for column in range(side):
            for start in (0, N_DIRECTIONS):
                store(doubled, (row * side + column, start), load(cells, (row, column, 0), N_DIRECTIONS))
    xs, ys, corners = (
        np.empty(n * N_PLACES, np.float32),
        np.empty(n * N_PLACES, np.float32),
        np.empty(n * N_PLACES, np.uint32),
    )
    for i in range(n):
        for j in range(n):
            right, below = load(across, 0, N_PLACES), load(down, 0, N_PLACES)
            store(xs, j * N_PLACES, min(max(right * cos[i, j] - below * sin[i, j] + (j + 1.5), 0), side - 1))
            store(ys, j * N_PLACES, min(max(right * sin[i, j] + below * cos[i, j] + (i + 1.5), 0), side - 1))
        for k in range(len(corners)):  # each place's first cell, and how far past it the place lies
            left, top = int32(min(xs[k], float32(side - 2))), int32(min(ys[k], float32(side - 2)))
            corners[k], xs[k], ys[k] = uint32(top * int32(side) + left), xs[k] - float32(left), ys[k] - float32(top)
        for j in range(n):
            shift = turns[i, j] * float32(N_DIRECTIONS / (2 * math.pi))
            whole = math.floor(shift)
            first, fraction, squares = whole % N_DIRECTIONS, shift - float32(whole), full(0, N_DIRECTIONS)
            for place in range(N_PLACES):
                k = uint64(j * N_PLACES + place)
                at, x = np.int64(corners[k]), xs[k]
                upper, lower = load(doubled, (at, first), N_DIRECTIONS), load(doubled, (at + side, first), N_DIRECTIONS)
                upper += (load(doubled, (at + 1, first), N_DIRECTIONS) - upper) * x
                lower += (load(doubled, (at + side + 1, first), N_DIRECTIONS) - lower) * x
                values = upper + (lower - upper) * ys[k]
                values += (rolled(values) - values) * fraction
                store(out, (i, j, place * N_DIRECTIONS), values)
                squares += values * values
            length = np.sqrt(total(squares) + float32(flatness))
            store(out, (i, j, 0), load(out, (i, j, 0), LENGTH) * (float32(1) / length))
