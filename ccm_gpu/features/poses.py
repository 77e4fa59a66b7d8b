"""The eight poses in which an image may be stored: four quarter turns, each as it is or inverted.

Pose p is the usual image turned anticlockwise `p % 4` times, and inverted if p is 4 or more. Pose 0 is the usual one.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.ops.dense.gradients import N_DIRECTIONS

N_POSES = 8


class Posed(NamedTuple):
    """An image that is to be read with its pose undone."""

    image: ImageSource
    pose: int


def pose_name(pose: int) -> str | None:
    """
    >>> [pose_name(pose) for pose in (0, 1, 4, 6)]
    [None, 'turned 90', 'inverted', 'inverted, turned 180']
    """
    return ", ".join(["inverted"] * (pose >= 4) + [f"turned {90 * (pose % 4)}"] * (pose % 4 > 0)) or None


def is_inverted(poses: Tensor) -> Tensor:
    return poses >= N_POSES // 2


def undone_pixels(pixels: np.ndarray, pose: int) -> np.ndarray:
    """
    >>> undone_pixels(np.array([[0, 9]]), 5)
    array([[9],
           [0]])
    """
    return np.ascontiguousarray(np.rot90(pixels.max() - pixels if pose >= 4 else pixels, -pose))


def undone_cells(cells: Tensor, pose: int) -> Tensor:
    """The gradient directions (B, n, n, 8) of the images with `pose` undone. Inverting reverses every gradient."""
    return cells.rot90(-pose, (1, 2)).roll(pose * N_DIRECTIONS // 4 + (pose >= 4) * N_DIRECTIONS // 2, dims=3)


def in_every_pose(cells: Tensor) -> Tensor:
    """`undone_cells` for each pose, flattened: (B, N_POSES, n * n * 8)."""
    places = _places_in_every_pose(cells.shape[1], cells.device)
    return cells.flatten(1).index_select(1, places).view(len(cells), N_POSES, -1)


@cache
def _places_in_every_pose(side: int, device: torch.device) -> Tensor:
    places = torch.arange(side * side * N_DIRECTIONS, device=device).view(1, side, side, N_DIRECTIONS)
    return torch.cat([undone_cells(places, pose).flatten() for pose in range(N_POSES)])
