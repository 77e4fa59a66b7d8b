"""What lies near each image of an archive, among other patients' images.

Only the leading axes count, since the later ones tell patients apart and not kinds of image. In a large archive, an
image is compared with a sample, which keeps the time in step with the size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.learning.cosines import cosine_blocks, nearest_references
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import sample_rows

N_NEIGHBOURS, NEIGHBOUR_AXES = 8, 100
CLOSENESS_AXES, CLOSENESS_SHARPNESS = 50, 8.0
MOST_COMPARED, LEAST_OF_A_CLASS = 10_000, 10


class Neighbours(NamedTuple):
    rows: Tensor  # (N, k), the nearest first
    similarities: Tensor  # (N, k) cosines; -1 where there are too few candidates


def nearest_neighbours(vectors: Tensor, groups: Tensor, is_candidate: Tensor) -> Neighbours:
    """For every image, its nearest candidates from other groups. The result is on the CPU."""
    candidates = is_candidate.nonzero()[:, 0]
    candidates = candidates[sample_rows(len(candidates), MOST_COMPARED, seed=0)]
    leading, groups, count = vectors[:, :NEIGHBOUR_AXES], groups.to(vectors.device), min(N_NEIGHBOURS, len(candidates))
    with timed("neighbours"):
        cosines, places = nearest_references(leading, leading[candidates], count, (groups, groups[candidates]))
    return Neighbours(candidates[places.cpu()], cosines.cpu())


def class_closeness(vectors: Tensor, groups: Tensor, labels: Labels, is_trusted: Tensor) -> Tensor:
    """(N, K) on the CPU: a soft maximum of each image's cosines with the trusted images of each class."""
    members = [(column & is_trusted).nonzero()[:, 0] for column in labels.truth.T.contiguous()]
    most = max(MOST_COMPARED // len(members), LEAST_OF_A_CLASS)
    candidates = torch.cat([rows[sample_rows(len(rows), most, seed=0)] for rows in members])
    leading, groups = vectors[:, :CLOSENESS_AXES], groups.to(vectors.device)
    classes = labels.numbers[candidates].to(vectors.device)
    with timed("neighbours"):
        sums = [
            block.new_ones(len(block), len(members)).index_add_(1, classes, block.mul_(CLOSENESS_SHARPNESS).exp_())
            for block in cosine_blocks(leading, leading[candidates], (groups, groups[candidates]))
        ]
    stands_for = torch.tensor([max(len(rows) / most, 1) for rows in members])
    return torch.cat(sums).cpu().mul_(stands_for).log_().div_(CLOSENESS_SHARPNESS)
