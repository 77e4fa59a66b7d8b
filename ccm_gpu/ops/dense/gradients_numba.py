"""Dense gradient descriptors on the CPU."""

import math

import numpy as np
import torch
from numba import float32, njit, uint64
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.dense.gradients import FLATNESS, N_DIRECTIONS, SPACING
from ccm_gpu.runtime.threads import parallel_for

FAST = {"contract", "reassoc", "nnan", "nsz"}


def direction_cells(images: Tensor, cell: int) -> Tensor:
    pixels, side = images.contiguous().numpy()[:, 0], images.shape[3] // cell
    cells = np.zeros((len(images), side, side, N_DIRECTIONS), np.float32)
    parallel_for(lambda row: _direction_cells(pixels[row], cell, cells[row]), range(len(images)))
    return torch.from_numpy(cells)


@njit(inline="always")
def _lower_cell(pixel: int, cell: int) -> tuple[int, float]:
    """The last cell whose centre is not past the pixel, and the pixel's share in it. The next cell has the rest."""
    place = (pixel + 0.5) / cell - 0.5
    lower = math.floor(place)
    return lower, float32(1 - (place - lower))


@compiled(fastmath=FAST, error_model="numpy")
def _direction_cells(image: np.ndarray, cell: int, cells: np.ndarray) -> None:
    size, side = len(image), len(cells)
    pooled = np.zeros((side + 3, N_DIRECTIONS, size), np.float32)  # down the columns; spare rows at both ends
    dx, dy, scale = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size, np.float32)
    for y in range(size):
        row, above, below = image[y], image[max(y - 1, 0)], image[min(y + 1, size - 1)]
        dx[0], dx[-1] = row[1] - row[0], row[-1] - row[-2]
        for x in range(size - 2):
            dx[x + 1] = row[x + 2] - row[x]
        for x in range(size):
            dy[x] = below[x] - above[x]
            squared = dx[x] * dx[x] + dy[x] * dy[x] + float32(1e-12)
            scale[x] = float32(1 / cell**2) / (squared * np.sqrt(squared))
        lower, share = _lower_cell(y, cell)
        for direction in range(N_DIRECTIONS):
            angle = direction * 2 * math.pi / N_DIRECTIONS
            cos, sin = float32(math.cos(angle)), float32(math.sin(angle))
            first, second = pooled[lower + 1, direction], pooled[lower + 2, direction]
            for x in range(size):
                along = max(dx[x] * cos + dy[x] * sin, float32(0))
                energy = along * along * along * along * scale[x]
                first[x] += share * energy
                second[x] += (float32(1) - share) * energy
    for x in range(size):
        lower, share = _lower_cell(x, cell)
        for column, weight in ((lower, share), (lower + 1, float32(1) - share)):
            for y in range(side if 0 <= column < side else 0):
                for direction in range(N_DIRECTIONS):
                    cells[y, uint64(column), direction] += weight * pooled[y + 1, direction, x]


def turned_patches(cells: Tensor, turns: Tensor, spacing: float = SPACING, flatness: float = FLATNESS) -> Tensor:
    # The directions go round twice, so that turning them is a mere offset.
    doubled = torch.cat([cells, cells], dim=3).numpy()
    angles, cos, sin = (values.contiguous().numpy() for values in (turns, turns.cos(), turns.sin()))
    patches = np.empty((*turns.shape, 16 * N_DIRECTIONS), np.float32)
    steps = ((np.arange(4) - 1.5) * spacing).astype(np.float32)
    parallel_for(
        lambda i: _turned_patches(doubled[i], angles[i], cos[i], sin[i], steps, flatness, patches[i]), range(len(cells))
    )
    return torch.from_numpy(patches)


@compiled(fastmath=FAST, error_model="numpy")
def _turned_patches(
    cells: np.ndarray,
    turns: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    steps: np.ndarray,
    flatness: float,
    out: np.ndarray,
) -> None:
    side, flat = len(cells), cells.reshape(-1)
    right, below = uint64(cells.shape[2]), uint64(side * cells.shape[2])
    values, last = np.empty(16 * N_DIRECTIONS + 1, np.float32), float32(side - 1)
    n_directions = cells.shape[2] // 2  # a count that the compiler doesn't know makes it use one vector for the loop
    for i in range(len(turns)):
        for j in range(len(turns)):
            shift = turns[i, j] * float32(N_DIRECTIONS / (2 * math.pi))
            whole = math.floor(shift)
            for place in range(16):
                across, down = steps[place % 4], steps[place // 4]
                x = min(max(float32(j + 1.5) + cos[i, j] * across - sin[i, j] * down, float32(0)), last)
                y = min(max(float32(i + 1.5) + sin[i, j] * across + cos[i, j] * down, float32(0)), last)
                left, top = min(int(x), side - 2), min(int(y), side - 2)
                x, y = x - float32(left), y - float32(top)
                corner = uint64((top * side + left) * cells.shape[2] + whole % N_DIRECTIONS)
                for k in range(n_directions):
                    at = corner + uint64(k)
                    upper = flat[at] + x * (flat[at + right] - flat[at])
                    lower = flat[at + below] + x * (flat[at + below + right] - flat[at + below])
                    values[uint64(place * N_DIRECTIONS + k)] = upper + y * (lower - upper)
            patch, fraction, length = out[i, j], shift - float32(whole), float32(flatness)
            for k in range(len(patch)):
                patch[k] = values[k] + fraction * (values[k + 1] - values[k])
            for k in range(N_DIRECTIONS - 1, len(patch), N_DIRECTIONS):  # the last direction's next is the first
                patch[k] = values[k] + fraction * (values[k + 1 - N_DIRECTIONS] - values[k])
            for k in range(len(patch)):
                length += patch[k] * patch[k]
            patch *= float32(1) / np.sqrt(length)
