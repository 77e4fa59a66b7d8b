"""Finding images that don't belong in an archive, although their headers don't say so.

Such strangers resemble each other, so having close neighbours proves nothing. Two signs give some of them away: they
are grainier than radiographs, and no class fits them. A classifier then learns from those, and from the images whose
headers name another modality, what the rest look like.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.curation.neighbours import Neighbours
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.runtime.rows import Arrays, Rows

LEAST_IMAGES = 40  # fewer don't show what is usual
OWN_SHARE = 0.25  # each sign is a mean over an image and its neighbours, in which the image has this share
# As multiples of the archive's median. An image's oddness is its grain over its fit.
GRAINY, GRAINY_ALONE = 2.4, 4.5
ODD, PLAIN = 4.0, 1.5
# The upper quartile of grain over the lower. If the usual images vary more than radiographs do, grain says nothing.
WIDEST_QUARTILES = 3.0
N_ROUNDS, LEAST_LIKENESS = 3, 0.3


def graininess(identity: Rows) -> Tensor:
    """Each sketch's fine detail over its coarse contrast, which is two or three times as high for a slice.

    A radiograph sums through the body, so its detail is faint. Detail is the lesser of the two curvatures at a pixel,
    which is 0 along the straight edge of a bone or a collimator.
    """

    def measure(batch: Arrays) -> Arrays:
        x = batch["sketches"].float()
        down, across = x[:, :, 1:-1].diff(n=2, dim=1), x[:, 1:-1].diff(n=2, dim=2)
        mixed = (x[:, 2:, 2:] + x[:, :-2, :-2] - x[:, 2:, :-2] - x[:, :-2, 2:]) / 4
        detail = ((down + across).abs() / 2 - torch.hypot((down - across) / 2, mixed)).abs().mean((1, 2))
        y = functional.avg_pool2d(x, 4)
        contrast = torch.hypot(y[:, 1:, 1:] - y[:, :-1, :-1], y[:, 1:, :-1] - y[:, :-1, 1:]).mean((1, 2))
        return {"grain": (detail + 0.1) / (contrast + 1)}

    return identity.only("sketches").map(measure, "Looking for other modalities")["grain"].cpu()


def find_strangers(
    ridge: FoldRidge, nearest: Neighbours, grain: Tensor, fits: Tensor, is_labelled: Tensor, is_declared: Tensor
) -> Tensor:
    """Whether each image is a stranger that is not declared as one.

    Args:
        fits: how well the best class fits each image; it counts only for the `is_labelled` ones.
        is_declared: the images whose headers name another modality.
    """
    if (~is_declared).sum() < LEAST_IMAGES:
        return torch.zeros_like(is_declared)

    def around(values: Tensor) -> Tensor:
        return OWN_SHARE * values + (1 - OWN_SHARE) * values[nearest.rows].mean(1)

    lower, median, upper = grain[~is_declared].quantile(torch.tensor([0.25, 0.5, 0.75]))
    grain = grain / median if upper < WIDEST_QUARTILES * lower else torch.ones_like(grain)
    usual_grain = around(grain.log()).exp()
    oddness = usual_grain / (around(fits) / fits[is_labelled].median()).clamp(min=0.1)  # NaN if none is labelled
    is_sure, is_plain = (is_labelled & (oddness > ODD)) | (grain > GRAINY_ALONE), is_labelled & (oddness < PLAIN)
    is_stranger = is_sure | (usual_grain > GRAINY)
    for _ in range(N_ROUNDS if (is_stranger | is_declared).any() else 0):
        # Each image is scored by the other folds, so one that resembles no other example is cleared.
        likeness = ridge.scores((is_stranger | is_declared)[:, None], torch.ones_like(grain))[:, 0]
        is_stranger = is_sure | ((likeness > LEAST_LIKENESS) & ~is_plain)
    return is_stranger & ~is_declared
