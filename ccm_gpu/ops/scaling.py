"""Scaling one image as it comes from its file, on the CPU: from samples to a few grey values, in one pass."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.backend import fused


class Ramp(NamedTuple):
    """The samples that show as 0 and as 1. Grey values run straight between them, and are clipped beyond."""

    black: float
    white: float


Greys = Ramp | np.ndarray  # A table's length is a power of two, and a sample's lowest bits are its index.


class Draft(NamedTuple):
    """How the samples of an image that was decoded at a lower resolution relate to its pixels."""

    shape: tuple[int, int]  # of the whole image
    step: int  # pixels from one sample to the next; the first one lies on the first pixel
    sharpening: float = 0  # the variance of the blur that would undo it, in square pixels


class Taps(NamedTuple):
    """What each new pixel along one axis is made of."""

    starts: np.ndarray  # (N,): its first sample
    weights: np.ndarray  # (N, taps): of that sample and the next ones


def shade(samples: np.ndarray, greys: Greys) -> np.ndarray:
    """Each sample's grey value, as float32.

    >>> shade(np.array([5, 15, 99]), Ramp(black=30, white=10))
    array([1.  , 0.75, 0.  ], dtype=float32)
    """
    if not isinstance(greys, Ramp):
        return greys.take(samples, mode="wrap")
    above_black = (samples, greys.black) if greys.white > greys.black else (greys.black, samples)
    grey = np.subtract(*above_black, dtype=np.float32)
    grey /= np.float32(abs(greys.white - greys.black))
    return grey.clip(0, 1, out=grey)


def scale_longer_side(
    samples: np.ndarray, side: int, greys: Greys | None = None, draft: Draft | None = None
) -> np.ndarray:
    """Scale an image (H, W) bilinearly, with antialiasing, so that its longer side is `side`.

    Without `greys`, the samples are bytes or floats in [0, 1], and stay as they are if their size is right. Scaling
    subtracts the first sample's grey value throughout. Else rounding would give a constant image a faint texture,
    which the stretch would blow up.

    >>> scale_longer_side(np.array([[2, 9, 16, 23]]), 2, Ramp(0, 100)).round(3)
    array([[0.05, 0.16]], dtype=float32)
    """
    shape = draft.shape if draft else samples.shape
    if max(shape) == side and not draft:
        return samples if greys is None else shade(samples, greys)
    down, across = (
        _tents(n_samples, n_pixels, max(1, round(n_pixels * side / max(shape))), *(draft[1:] if draft else ()))
        for n_samples, n_pixels in zip(samples.shape, shape, strict=True)
    )
    greys = Ramp(0, 255 if samples.dtype == np.uint8 else 1) if greys is None else greys
    samples = np.require(samples.ravel(), requirements="W").reshape(samples.shape)  # as torch takes them
    return mix_samples(torch.from_numpy(samples), greys, down, across).numpy()


@lru_cache(maxsize=256)
def _tents(n_samples: int, n_pixels: int, length: int, step: int = 1, blur: float = 0) -> Taps:
    pitch = n_pixels / length
    reach = max(math.sqrt(pitch**2 + 6 * blur) / step, 1)  # A tent that reaches r has the variance r² / 6.
    centres = (((np.arange(length) + 0.5) * pitch - 0.5) / step).clip(0, n_samples - 1)
    n_taps = min(math.ceil(2 * reach), n_samples)
    starts = (np.floor(centres - reach).astype(np.int64) + 1).clip(0, n_samples - n_taps)
    weights = (reach - np.abs(starts[:, None] + np.arange(n_taps) - centres[:, None])).clip(min=0)
    return Taps(starts, (weights / weights.sum(1, keepdims=True)).astype(np.float32))


@fused("numba")
def mix_samples(samples: Tensor, greys: Greys, down: Taps, across: Taps) -> Tensor:
    """The weighted sums of an image's grey values, less the first one."""
    grey = torch.from_numpy(shade(samples.numpy(), greys))
    grey = grey - grey[0, 0]
    for starts, weights in (down, across):
        terms = [torch.from_numpy(weights[:, [k]]) * grey[starts + k] for k in range(weights.shape[1])]
        grey = sum(terms[1:], start=terms[0]).T
    return grey.contiguous()
