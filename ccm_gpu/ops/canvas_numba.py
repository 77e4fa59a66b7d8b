"""Stretching and averaging on the CPU, each in one pass through memory."""

import math

import numpy as np
import torch
from numba import float32
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.simd import SQUARE, transpose_square

# A byte times the first is exact, and adding its product with the second rounds as dividing it by 255 does.
ROUGHLY_A_255TH = np.float32(257 / 2**16)
REST_OF_A_255TH = np.float32(1 / 255 - 257 / 2**16)


def stretch_bytes(images: Tensor) -> Tensor:
    return torch.from_numpy(_stretch(images.numpy().reshape(len(images), -1))).view(images.shape)


@compiled(error_model="numpy")
def _stretch(images: np.ndarray) -> np.ndarray:
    out, white = np.empty(images.shape, np.float32), float32(255)
    for row in range(len(images)):
        pixels = images[row]
        darkest = brightest = pixels[0]
        for k in range(len(pixels)):
            darkest, brightest = min(darkest, pixels[k]), max(brightest, pixels[k])
        low = float32(darkest) / white
        span = float32(brightest) / white - low if brightest > darkest else float32(1)
        for k in range(len(pixels)):
            value = float32(pixels[k])
            out[row, k] = (value * ROUGHLY_A_255TH + value * REST_OF_A_255TH - low) / span
    return out


def area_means(images: Tensor, sizes: Tensor, side: int) -> Tensor:
    return torch.from_numpy(_area_means(images.contiguous().numpy(), sizes.numpy(), side))


@compiled(error_model="numpy")
def _area_means(images: np.ndarray, sizes: np.ndarray, side: int) -> np.ndarray:
    """Columns are averaged as rows are, after a transposition."""
    out = np.empty((len(images), 1, side, side), np.float32)
    bands = np.zeros((side + SQUARE, images.shape[3] + SQUARE), np.float32)  # with room for whole squares
    columns, means = np.empty(bands.shape[::-1], np.float32), np.empty((side, side), np.float32)
    for row in range(len(images)):
        height, width = sizes[row]
        _average_rows(images[row, 0], height, width, side, bands)
        for y in range(0, side, SQUARE):
            for x in range(0, width, SQUARE):
                transpose_square(bands, columns, y, x)
        _average_rows(columns, width, side, side, means)
        for y in range(side):
            for x in range(side):
                out[row, 0, y, x] = means[x, y]
    return out


@compiled(error_model="numpy", _nrt=False)
def _average_rows(image: np.ndarray, height: int, width: int, n_bands: int, out: np.ndarray) -> None:
    tall = height / n_bands
    for band in range(n_bands):
        sums = out[band]
        for x in range(width):
            sums[x] = 0
        for y in range(int(band * tall), min(math.ceil((band + 1) * tall), height)):
            share, line = float32((min(y + 1, (band + 1) * tall) - max(y, band * tall)) / tall), image[y]
            for x in range(width):
                sums[x] += share * line[x]
