"""The coherence moment: how each grey class breaks into connected objects (NCTU section 2.3)."""

import torch
from torch import Tensor

from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.graphs import components
from ccm_gpu.ops.nctu.grey_levels import N_LEVELS, class_moments, cluster_grey_levels, count_values, to_levels

N_CLASSES = 8
BIG_FRACTION = 0.05
SMOOTHING_WINDOW = 3


def coherence_moment(
    images: Tensor, n_classes: int = N_CLASSES, *, big_fraction: float = BIG_FRACTION, window: int = SMOOTHING_WINDOW
) -> Tensor:
    """Describe each k-means grey class by seven values: (B, 1, H, W) on the 0..255 scale -> (B, 7 * n_classes).

    Class by class from the darkest: its pixel count, mean and standard deviation; its numbers of big and of small
    8-connected objects; and those two numbers after the image is smoothed and clustered again. A big object covers more
    than `big_fraction` of the image. An empty class gives zeros.

    The paper speaks of 4 classes but of 56 values, which need 8. It names no smoothing: here it is the mean of an odd
    `window` x `window` square, with the edge pixels repeated.
    """
    levels = to_levels(images)
    both = torch.cat([levels, to_levels(_box_mean(levels.float(), window))])
    histograms = count_values(both, N_LEVELS)
    class_of_level = cluster_grey_levels(histograms, n_classes)
    classes = class_of_level.gather(1, both.flatten(1)).view_as(both)

    largest_small = int(big_fraction * images.shape[-2] * images.shape[-1])
    objects = count_objects(classes, n_classes, largest_small)
    moments = torch.stack(class_moments(histograms, class_of_level, n_classes), dim=2)
    return torch.cat([moments[: len(images)], *objects.float().chunk(2)], dim=2).flatten(1)


@fused("numba")
def count_objects(classes: Tensor, n_classes: int, largest_small: int) -> Tensor:
    """Count each class's (big, small) 8-connected objects: (B, 1, H, W) int64 -> (B, n_classes, 2) int64."""
    # All images and classes are taken at once. An object is a set of runs, which are stretches of one class in a row.
    classes, width = classes[:, 0], classes.shape[3]
    starts = classes.diff(dim=2, prepend=torch.full_like(classes[..., :1], -1)) != 0
    runs, firsts = starts.flatten().cumsum(0).view_as(classes) - 1, starts.flatten().nonzero()[:, 0]
    links = []
    for shift in (-1, 0, 1):  # two runs that touch do so at the start of one of them
        lower, upper = (
            (slice(None), rows, slice(max(step, 0), width + min(step, 0)))
            for rows, step in ((slice(1, None), shift), (slice(-1), -shift))
        )
        touching = ((classes[lower] == classes[upper]) & (starts[lower] | starts[upper])).nonzero(as_tuple=True)
        links.append(torch.stack([runs[lower][touching], runs[upper][touching]]))
    roots = components(len(firsts), torch.cat(links, dim=1))
    areas = torch.zeros_like(roots).index_add_(0, roots, firsts.diff(append=firsts.new_full((1,), classes.numel())))
    owners = firsts // classes[0].numel() * n_classes + classes.flatten()[firsts]
    kinds = torch.stack([areas > largest_small, (areas > 0) & (areas <= largest_small)], dim=1)
    return areas.new_zeros(len(classes) * n_classes, 2).index_add_(0, owners, kinds.long()).view(-1, n_classes, 2)


def _box_mean(images: Tensor, window: int) -> Tensor:
    height, width = images.shape[-2:]
    padded = torch.nn.functional.pad(images, [window // 2] * 4, mode="replicate")
    rows = torch.stack([padded[..., shift : shift + height, :] for shift in range(window)]).sum(0)
    return torch.stack([rows[..., shift : shift + width] for shift in range(window)]).sum(0) / window**2
