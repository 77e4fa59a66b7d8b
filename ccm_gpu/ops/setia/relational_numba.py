"""Bilinear samples around points on the CPU."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.runtime.threads import parallel_for


def sample_around(images: Tensor, sizes: Tensor, points: Tensor, offsets: Tensor) -> Tensor:
    pixels, shapes, centres = images.numpy()[:, 0], sizes.numpy(), points.numpy()
    whole = np.floor(offsets.numpy())
    steps, fractions = whole.astype(np.int64), offsets.numpy() - whole
    samples = np.empty((*points.shape[:2], len(offsets)), pixels.dtype)
    parallel_for(
        lambda row: _sample(pixels[row], shapes[row], centres[row], steps, fractions, samples[row]), range(len(images))
    )
    return torch.from_numpy(samples)


@compiled()
def _sample(
    image: np.ndarray, size: np.ndarray, points: np.ndarray, steps: np.ndarray, fractions: np.ndarray, out: np.ndarray
) -> None:
    height, width = size
    flat, stride = image.reshape(-1), image.shape[1]
    reach = np.abs(steps).max()
    flat_steps = steps[:, 1] * stride + steps[:, 0]
    across, down = fractions[:, 0].copy(), fractions[:, 1].copy()
    corners = np.empty((4, len(steps)), image.dtype)
    for n in range(len(points)):
        x, y = points[n, 0], points[n, 1]
        if reach <= x < width - reach - 1 and reach <= y < height - reach - 1:
            for k in range(len(steps)):
                at = y * stride + x + flat_steps[k]  # unsigned below, which spares Numba's check for a negative index
                corners[0, k], corners[1, k] = flat[np.uint64(at)], flat[np.uint64(at + 1)]
                corners[2, k], corners[3, k] = flat[np.uint64(at + stride)], flat[np.uint64(at + stride + 1)]
        else:
            for k in range(len(steps)):
                for corner in range(4):
                    row = min(max(y + steps[k, 1] + corner // 2, 0), height - 1)
                    corners[corner, k] = image[row, min(max(x + steps[k, 0] + corner % 2, 0), width - 1)]
        for k in range(len(steps)):
            top = corners[0, k] + across[k] * (corners[1, k] - corners[0, k])
            bottom = corners[2, k] + across[k] * (corners[3, k] - corners[2, k])
            out[n, k] = top + down[k] * (bottom - top)
