"""Stretching bytes on the CPU, in one pass through memory where torch takes six."""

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
