"""Loupias and Sebe's wavelet salient points (Setia, section 2.1)."""

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.autograd import needs_gradient
from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.canvas import by_size, checked_canvas
from ccm_gpu.ops.setia.wavelet import filter_bank, wavelet_details

N_POINTS = 1000
WAVELET = "haar"
LEVELS = 6
BORDER = 6

# A point is ranked by one int64 key: the bits of its saliency, then LAST - y, then LAST - x. Key 0 is no point.
LAST = 0xFFFF


def salient_points(
    images: Tensor,
    n_points: int = N_POINTS,
    *,
    wavelet: str = WAVELET,
    levels: int = LEVELS,
    threshold: float = 0.0,
    border: int = BORDER,
    sizes: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The pixels at which the strongest coarse-to-fine tracks of wavelet coefficients end.

    A track starts at every detail coefficient above `threshold`, steps to its child of largest magnitude in the same
    orientation, and ends on the pixel of largest gradient under its last coefficient. Its saliency is the sum of its
    magnitudes (equation 1). A pixel keeps its best track, `border` pixels along each edge are left out, and ties go to
    the first position in reading order.

    Args:
        images: (B, 1, H, W).
        sizes: (B, 2), each image's height and width, for a canvas of mixed sizes.

    Returns:
        Points (B, N, 2) as int64 (x, y), and their saliency (B, N), strongest first. An image with fewer than N
        points is filled up with (-1, -1) and saliency 0. The saliency is float32, and carries its gradient.

    >>> image = torch.zeros(1, 1, 16, 16)
    >>> image[0, 0, 8, 8] = 1  # two levels see 1/2 and 1/4 of the dot; the gradient is largest beside it
    >>> salient_points(image, n_points=2, levels=2)
    (tensor([[[ 9,  8],
             [-1, -1]]]), tensor([[0.7500, 0.0000]]))
    """
    images, sizes = checked_canvas(images, sizes)
    if n_points < 1 or levels < 1 or threshold < 0 or max(images.shape[2:]) > LAST:
        raise ValueError(f"need n_points >= 1, levels >= 1, threshold >= 0 and sides of at most {LAST} px")
    if border < 2 or border % 2:  # the fused kernels work on cells of 2 x 2 pixels, and read their neighbours
        raise ValueError(f"border must be even and at least 2, not {border}")
    if wavelet == "haar":
        keys = strongest_haar_keys(images.detach(), sizes, n_points, levels, threshold, border)
    else:
        keys = _strongest_keys(images.detach(), sizes, n_points, levels, threshold, border, wavelet)
    points = LAST - (torch.stack([keys, keys >> 16], dim=-1) & LAST)
    points, saliency = torch.where(keys[..., None] > 0, points, -1), (keys >> 32).int().view(torch.float32)
    if needs_gradient(images):  # the keys hold only its bits, so it is computed again
        for rows, group in by_size(images, sizes):
            x, y = points[rows].unbind(2)
            places = (y * group.shape[3] + x).clamp(min=0)
            saliency[rows] = saliency_map(group, wavelet, levels, threshold).flatten(1).gather(1, places) * (x >= 0)
    return points, saliency


@fused("numba", "triton")
def strongest_haar_keys(
    images: Tensor, sizes: Tensor, n_points: int, levels: int, threshold: float, border: int
) -> Tensor:
    return _strongest_keys(images, sizes, n_points, levels, threshold, border, "haar")


def top_keys(keys: Tensor, n_points: int) -> Tensor:
    """The largest keys of each row (B, any), in order, filled up with 0 to (B, N)."""
    found = keys.topk(min(n_points, keys.shape[1])).values
    return functional.pad(found, (0, n_points - found.shape[1]))


def _strongest_keys(
    images: Tensor, sizes: Tensor, n_points: int, levels: int, threshold: float, border: int, wavelet: str
) -> Tensor:
    strongest = images.new_zeros(len(images), n_points, dtype=torch.int64)
    for rows, group in by_size(images, sizes):
        saliency = saliency_map(group, wavelet, levels, threshold)
        y, x = (torch.arange(length, device=images.device) for length in saliency.shape[1:])
        keys = saliency.view(torch.int32).long() << 32 | (LAST - y[:, None]) << 16 | (LAST - x)
        inside = torch.where(saliency > 0, keys, 0)[:, border:-border, border:-border]
        strongest[rows] = top_keys(inside.flatten(1), n_points)
    return strongest


def saliency_map(images: Tensor, wavelet: str, levels: int, threshold: float) -> Tensor:
    """Each pixel's best track (B, H, W). Tracks are built from the fine end, so each is summed once."""
    n_images, _, height, width = images.shape
    n_taps = len(filter_bank(wavelet)[0])
    saliency = images.new_zeros(n_images, height * width)
    finer = _squared_gradient(images).expand(-1, 3, -1, -1)
    totals = images.new_zeros(n_images, 3, height * width)
    ends = torch.arange(height * width, device=images.device).expand(n_images, 3, -1)
    for details in wavelet_details(images, wavelet, levels):
        magnitudes = details.abs()
        child = _largest_child(finer, n_taps)
        totals = magnitudes.flatten(2) + totals.gather(2, child)
        ends = ends.gather(2, child)
        started = torch.where(magnitudes.flatten(2) > threshold, totals, 0)
        saliency = saliency.scatter_reduce(1, ends.flatten(1), started.flatten(1), "amax")
        finer = magnitudes
    return saliency.view(n_images, height, width)


def _squared_gradient(images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    across = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2]
    down = padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]
    return across * across + down * down


def _largest_child(finer: Tensor, n_taps: int) -> Tensor:
    """For each coefficient i, the flat index of the largest of `finer` at 2 i + 2 - n_taps, ..., 2 i + 1."""
    before = n_taps - 2
    padded = functional.pad(finer, (before, n_taps - 1, before, n_taps - 1), value=-1)
    _, index = functional.max_pool2d(padded, n_taps, stride=2, return_indices=True)
    y, x = index // padded.shape[3] - before, index % padded.shape[3] - before
    return (y * finer.shape[3] + x).flatten(2)
