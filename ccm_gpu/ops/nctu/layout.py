"""Where the grey values lie: the facade and the fuzzy histogram layout (NCTU sections 2.1 and 2.2)."""

import torch
from torch import Tensor

from ccm_gpu.ops.nctu.grey_levels import N_LEVELS, count_values, to_levels

FACADE_SIDE = 8
GRID, N_BINS, DELTA = 3, 16, 10


def facade(images: Tensor, side: int = FACADE_SIDE) -> Tensor:
    """Scale each image down to `side` x `side` by block means: (B, 1, H, W) -> (B, side * side), row by row.

    >>> facade(torch.tensor([[[[0.0, 2, 10, 10], [2, 4, 10, 30]]]]), side=1)
    tensor([[8.5000]])
    """
    return torch.nn.functional.adaptive_avg_pool2d(images, side).flatten(1)


def fuzzy_histogram_layout(images: Tensor, *, grid: int = GRID, n_bins: int = N_BINS, delta: float = DELTA) -> Tensor:
    """Histogram each section of a grid, a pixel of level p being spread evenly over [p - delta / 2, p + delta / 2].

    (B, 1, H, W) on the 0..255 scale -> (B, grid * grid * n_bins): the sections row by row, each from dark to bright.

    Equation 2 divides by the pixels of the whole image, so all the values together sum to 1. Where the paper is silent:
    the bins cut [0, 256) evenly, what spreads past either end stays in the outer bin, and row y of H lies in section
    row floor(y * grid / H), which cuts 128 pixels into 43, 43 and 42.
    """
    height, width = images.shape[-2:]
    rows, columns = (torch.arange(length, device=images.device) * grid // length for length in (height, width))
    sections = rows[:, None] * grid + columns
    counts = count_values(sections * N_LEVELS + to_levels(images), grid * grid * N_LEVELS)

    levels = torch.arange(N_LEVELS, dtype=torch.float64, device=images.device)
    edges = torch.linspace(0, N_LEVELS, n_bins + 1, dtype=torch.float64, device=images.device)
    edges[0], edges[-1] = -torch.inf, torch.inf
    share_below_edge = ((edges - levels[:, None]) / delta + 0.5).clamp(0, 1)
    histograms = counts.unflatten(1, (-1, N_LEVELS)).double() @ share_below_edge.diff(dim=1)
    return (histograms.flatten(1) / (height * width)).float()
