"""The grey correlogram: how far apart an image's brightest pixels lie (NCTU section 2.4)."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ccm_gpu.ops.nctu.grey_levels import to_levels

BRIGHT_FRACTION, BRIGHT_THRESHOLD = 0.2, 0
DISTANCE_EDGES = (0, 2, 4, 6, 8, 12, 16, 26, 36, 46, 56, 76, 100)


def grey_correlogram(
    images: Tensor,
    *,
    fraction: float = BRIGHT_FRACTION,
    threshold: float = BRIGHT_THRESHOLD,
    edges: Sequence[float] = DISTANCE_EDGES,
) -> Tensor:
    """Give the probability that two of the brightest pixels lie at a distance in each interval of `edges`.

    (B, 1, H, W) on the 0..255 scale -> (B, len(edges) - 1). The pixels are the brightest `fraction` of the image, less
    those not above `threshold`. Among equal levels the one nearer the centre comes first, then the earlier one.

    Where the paper is silent: distances are Euclidean, intervals are [low, high), and a pixel makes no pair with
    itself. Pairs beyond the last edge count in the total only. Fewer than two pixels give zeros.

    >>> row = torch.tensor([[[[9.0, 9, 0, 9]]]])  # distances of 1, 2 and 3
    >>> grey_correlogram(row, fraction=1, edges=(0, 2, 4))
    tensor([[0.3333, 0.6667]])
    """
    chosen = _brightest(to_levels(images[:, 0]), fraction, threshold)
    n_chosen = chosen.sum((1, 2))
    n_pairs = (n_chosen * (n_chosen - 1) // 2).clamp(min=1)
    return (_count_pairs(chosen, edges) / n_pairs[:, None]).float()


@lru_cache(maxsize=4)
def _centre_rank(height: int, width: int, device: torch.device) -> Tensor:
    y, x = (2 * torch.arange(length, device=device) - (length - 1) for length in (height, width))
    return (y[:, None] ** 2 + x**2).flatten().argsort(stable=True).argsort()


def _brightest(levels: Tensor, fraction: float, threshold: float) -> Tensor:
    centre_rank = _centre_rank(*levels.shape[-2:], levels.device)
    order = centre_rank - levels.flatten(1) * len(centre_rank)  # no two are equal
    last = order.kthvalue(max(1, round(fraction * len(centre_rank))), dim=1, keepdim=True).values
    return (order <= last).view_as(levels) & (levels > threshold)


def _count_pairs(masks: Tensor, edges: Sequence[float]) -> Tensor:
    """Count the unordered pairs of set pixels in each interval. A mask's autocorrelation counts them by offset."""
    height, width = masks.shape[-2:]
    spectrum = torch.fft.rfft2(masks.float(), s=(2 * height, 2 * width))  # doubled, so that no offset wraps round
    power = spectrum.real**2 + spectrum.imag**2
    # The power is real, so a forward transform gives the offsets with dy >= 0, one of each pair, at half the work.
    along_y = torch.fft.ihfft(power, dim=1)[:, :height]
    pairs = torch.fft.irfft(along_y, n=2 * width, dim=2).round_().flatten(1)
    return pairs.double() @ _intervals(height, width, tuple(edges), masks.device)


@lru_cache(maxsize=4)
def _intervals(height: int, width: int, edges: tuple[float, ...], device: torch.device) -> Tensor:
    """1 where an offset lies in an interval, else 0: (H * 2 W, len(edges) - 1)."""
    dy, dx = torch.arange(height)[:, None], torch.arange(-width, width).roll(width)
    squared = torch.where((dy == 0) & (dx <= 0), -1, dy**2 + dx**2).reshape(-1, 1)
    squared_edges = torch.tensor(edges, dtype=torch.float64) ** 2
    return ((squared_edges[:-1] <= squared) & (squared < squared_edges[1:])).to(device, torch.float64)
