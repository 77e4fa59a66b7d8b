"""The separable blur of the scale space for the CPU, a row at a time so that it stays in the cache."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled


def separable_blur(images: Tensor, weights: list[float]) -> Tensor:
    return torch.from_numpy(_blur(images.contiguous().numpy(), np.array(weights, np.float32)))


@compiled()
def _blur(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    n_images, height, width = images.shape
    radius = len(weights) // 2
    blurred = np.zeros_like(images)
    row = np.empty(width + 2 * radius, np.float32)
    for image in range(n_images):
        for y in range(height):
            row[:] = 0
            for shift, weight in enumerate(weights):
                _add_scaled(row[radius:-radius], images[image, min(max(y + shift - radius, 0), height - 1)], weight)
            row[:radius], row[-radius:] = row[radius], row[-radius - 1]
            for shift, weight in enumerate(weights):
                _add_scaled(blurred[image, y], row[shift:], weight)
    return blurred


@compiled()
def _add_scaled(total: np.ndarray, values: np.ndarray, weight: float) -> None:
    for x in range(len(total)):
        total[x] += weight * values[x]
