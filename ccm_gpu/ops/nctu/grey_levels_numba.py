"""Grey-level histograms and their k-means for the CPU, one image at a time so that its table stays in the cache."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.nctu.grey_levels import N_LEVELS


def level_histograms(images: Tensor, sizes: Tensor) -> Tensor:
    return torch.from_numpy(_level_histograms(images.contiguous().numpy(), sizes.contiguous().numpy()))


@compiled()
def _level_histograms(images: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(images), N_LEVELS), np.int64)
    for image in range(len(images)):
        for y in range(sizes[image, 0]):
            for x in range(sizes[image, 1]):
                counts[image, np.uint64(min(max(int(np.rint(images[image, 0, y, x])), 0), N_LEVELS - 1))] += 1
    return counts


def class_starts(pixels_below: Tensor, grey_below: Tensor, n_classes: int) -> Tensor:
    return torch.from_numpy(_class_starts(pixels_below.numpy(), grey_below.numpy(), n_classes))


@compiled(error_model="numpy")
def _class_starts(pixels_below: np.ndarray, grey_below: np.ndarray, n_classes: int) -> np.ndarray:
    n_images, n_cuts = pixels_below.shape
    starts = np.zeros((n_images, n_classes), np.int64)
    gain = np.empty((n_cuts, n_cuts))  # [start, end]
    for image in range(n_images):
        pixels, grey = pixels_below[image], grey_below[image]
        for start in range(n_cuts):
            for end in range(n_cuts):
                gain[start, end] = (grey[end] - grey[start]) ** 2 / max(pixels[end] - pixels[start], 1.0)

        best = np.zeros((n_classes, n_cuts))
        best[0] = gain[0]
        for k in range(1, n_classes - 1):
            for start in range(n_cuts):
                darker, gains, bests = best[k - 1, start], gain[start, start:], best[k, start:]
                for step in range(len(bests)):
                    bests[step] = max(bests[step], gains[step] + darker)

        end = n_cuts - 1
        for k in range(n_classes - 1, 0, -1):
            end = starts[image, k] = int(np.argmax(gain[: end + 1, end] + best[k - 1, : end + 1]))
    return starts
