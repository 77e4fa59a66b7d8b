"""Grey-level histograms, their k-means, and the relative normalisation built on it (NCTU section 2)."""

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import refuse_gradient
from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.resampling import resize_each

N_LEVELS = 256
N_GREY_CLASSES = 4
DARK, BRIGHT = 50, 200
NORMALISED_SIDE = 128


def to_levels(images: Tensor) -> Tensor:
    """Round images on the 0..255 scale to whole grey levels, as in the 8-bit pictures of the paper."""
    refuse_gradient("whole grey levels", images)
    return images.round().clamp_(0, N_LEVELS - 1).long()


def count_values(values: Tensor, n_values: int) -> Tensor:
    """Count, for each image, the entries equal to 0, 1, ... n_values - 1: (B, ...) int64 -> (B, n_values) int64."""
    values = values.flatten(1)
    return values.new_zeros(len(values), n_values).scatter_add_(1, values, values.new_ones(1).expand_as(values))


@fused("numba")
def level_histograms(images: Tensor, sizes: Tensor) -> Tensor:
    """Count the pixels (B, 256) of each whole grey level in the images of a canvas on the 0..255 scale."""
    height, width = sizes.to(images.device).T[..., None, None]
    y, x = (torch.arange(length, device=images.device) for length in images.shape[2:])
    levels = to_levels(images[:, 0]).masked_fill_((y[:, None] >= height) | (x >= width), N_LEVELS)
    # Each row has counters of its own, so that a GPU's threads seldom wait for the same one.
    return count_values(levels.flatten(0, 1), N_LEVELS + 1).unflatten(0, levels.shape[:2]).sum(1)[:, :N_LEVELS]


def cluster_grey_levels(histograms: Tensor, n_classes: int) -> Tensor:
    """Give each grey level its k-means class, 0 for the darkest: (B, L) pixel counts -> (B, L) int64.

    The paper names no starting centres. On a line none are needed: a class is a run of levels, so dynamic programming
    finds the classes of least squared error. With fewer occupied levels than classes, the last classes stay empty.

    >>> cluster_grey_levels(torch.tensor([[5, 5, 0, 1, 9]]), 2)
    tensor([[0, 0, 1, 1, 1]])
    """
    levels = torch.arange(histograms.shape[1], device=histograms.device)
    pixels_below = torch.nn.functional.pad(histograms.cumsum(1), (1, 0)).double()
    grey_below = torch.nn.functional.pad((histograms * levels).cumsum(1), (1, 0)).double()
    starts = class_starts(pixels_below, grey_below, n_classes)[:, None, :]
    return ((starts > 0) & (starts <= levels[:, None])).sum(2)  # spare classes share the start 0 and get no number


@fused("numba")
def class_starts(pixels_below: Tensor, grey_below: Tensor, n_classes: int) -> Tensor:
    """Find each class's first level, (B, n_classes), from the running sums (B, L + 1) of pixels and of their grey."""
    # The squared error is a constant less the classes' gains, where gain = (sum of grey)^2 / pixels.
    # gain[b, end, start] is that of the levels in [start, end).
    pixels = (pixels_below[:, :, None] - pixels_below[:, None, :]).clamp_(min=1)
    gain = (grey_below[:, :, None] - grey_below[:, None, :]).square_().div_(pixels)
    gain += torch.full_like(gain[0], -torch.inf).triu_(1)

    best = [gain[:, :, 0]]  # best[k][b, end]: the greatest gain of k + 1 classes that cover the levels below `end`
    for _ in range(n_classes - 2):
        best.append((gain + best[-1][:, None, :]).amax(2))

    images = torch.arange(len(gain), device=gain.device)
    starts = images.new_zeros(len(gain), n_classes)
    end = torch.full_like(images, gain.shape[1] - 1)
    for k in range(n_classes - 1, 0, -1):
        end = starts[:, k] = (gain[images, end] + best[k - 1]).argmax(1)
    return starts


def class_moments(histograms: Tensor, classes: Tensor, n_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pixel count, mean level and standard deviation of each class, as (B, n_classes); 0 when empty."""
    levels = torch.arange(histograms.shape[1], device=histograms.device)
    zeros = histograms.new_zeros(len(histograms), n_classes)
    pixels, total, squares = (zeros.scatter_add(1, classes, histograms * levels**power).double() for power in range(3))
    mean = total / pixels.clamp(min=1)
    variance = squares / pixels.clamp(min=1) - mean**2
    return pixels.float(), mean.float(), variance.clamp(min=0).sqrt().float()


def relative_normalisation(
    images: Tensor,
    sizes: Tensor,
    *,
    n_classes: int = N_GREY_CLASSES,
    dark: float = DARK,
    bright: float = BRIGHT,
    side: int = NORMALISED_SIDE,
) -> Tensor:
    """Map the darkest grey class's mean to `dark` and the brightest's to `bright`, then scale to `side` x `side`.

    `images` is (B, 1, H, W) in [0, 1], and `sizes` (B, 2) the (height, width) of each canvas's valid top-left part.
    The result is (B, 1, side, side) on the 0..255 scale.

    Equation 1 as printed does not send the two means to 50 and 200; this is the linear map that does, as the text asks.
    Values past 0..255 are clipped, the aspect ratio is not kept, and a blank image becomes `dark`.
    """
    grey = images * (N_LEVELS - 1)
    histograms = level_histograms(grey, sizes)
    _, means, _ = class_moments(histograms, cluster_grey_levels(histograms, n_classes), n_classes)

    darkest = means[:, 0, None, None, None]
    span = means.amax(1)[:, None, None, None] - darkest
    gain = torch.where(span > 0, (bright - dark) / span, 0)
    return resize_each(grey.sub_(darkest).mul_(gain).add_(dark).clamp_(0, N_LEVELS - 1), sizes, (side, side))
