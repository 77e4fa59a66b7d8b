"""Stretching and averaging on the CPU, each in one pass through memory."""

import numpy as np
import torch
from numba import float32
from torch import Tensor

from ccm_gpu.ops.compilation import compiled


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
            out[row, k] = (float32(pixels[k]) / white - low) / span
    return out


def area_means(images: Tensor, sizes: Tensor, side: int) -> Tensor:
    return torch.from_numpy(_area_means(images.contiguous().numpy(), sizes.numpy(), side))


@compiled(error_model="numpy")
def _area_means(images: np.ndarray, sizes: np.ndarray, side: int) -> np.ndarray:
    out = np.zeros((len(images), 1, side, side), np.float32)
    for row in range(len(images)):
        height, width = sizes[row]
        tall, wide, sums = height / side, width / side, np.empty(width + 1, np.float32)
        for i in range(side):
            sums[:] = 0
            for y in range(int(i * tall), min(int((i + 1) * tall) + 1, height)):
                share, line = float32((min(y + 1, (i + 1) * tall) - max(y, i * tall)) / tall), images[row, 0, y]
                for x in range(width):
                    sums[x] += share * line[x]
            for j in range(side):
                first, last = int(j * wide), int((j + 1) * wide)
                total = sums[last] * ((j + 1) * wide - last) - sums[first] * (j * wide - first)
                for x in range(first, last):
                    total += sums[x]
                out[row, 0, i, j] = total / wide
    return out
