"""Object counting for the CPU: one flood fill serves all the grey classes."""

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.compilation import compiled

DONE = -1


def count_objects(classes: Tensor, n_classes: int, largest_small: int) -> Tensor:
    # A frame of finished pixels spares the fill its bounds checks.
    framed = torch.nn.functional.pad(classes.short(), [1, 1, 1, 1], value=DONE)
    return torch.from_numpy(_flood_fill(framed.flatten(1).numpy(), framed.shape[-1], n_classes, largest_small))


@compiled()
def _flood_fill(images: np.ndarray, width: int, n_classes: int, largest_small: int) -> np.ndarray:
    counts = np.zeros((len(images), n_classes, 2), np.int64)
    members = np.empty(images.shape[1], np.int64)
    neighbours = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    for index in range(len(images)):
        pixels = images[index]
        for seed in range(len(pixels)):
            grey_class = pixels[seed]
            if grey_class == DONE:
                continue
            pixels[seed], members[0] = DONE, seed
            visited, area = 0, 1
            while visited < area:
                centre = members[visited]
                visited += 1
                for step in neighbours:
                    if pixels[centre + step] == grey_class:
                        pixels[centre + step], members[area] = DONE, centre + step
                        area += 1
            counts[index, grey_class, 0 if area > largest_small else 1] += 1
    return counts
