"""The pose of each image of an archive, which is its own reference.

The pose finder settles most images alone. Where other poses come close, the image is encoded in each of them, and a
classifier has its say too.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ccm_gpu.classifier.pose import as_stored, fit_poses
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.curation.strangers import LEAST_IMAGES
from ccm_gpu.features.extractor import Described
from ccm_gpu.learning.labels import Labels

# In a small archive many images have no like and fit some other pose better by chance, so a pose needs more evidence.
CAUTION, SMALL = 0.75, 900
SCORE_WEIGHT = 4.0


def pose_evidence(
    described: Described, groups: Tensor, targets: Sequence[Labels], is_searched: Tensor, seed: int
) -> Tensor:
    """(N, 8), and minus infinity for each pose that is out of the question. Only `is_searched` images may have one."""
    evidence, rows = as_stored(len(groups)), is_searched.nonzero()[:, 0]
    if len(rows) < LEAST_IMAGES:
        return evidence
    of_searched = [labels.subset(rows) for labels in targets]
    finder, evidence[rows] = fit_poses(described.subset(rows), groups[rows], of_searched, seed)
    if finder is None:
        return evidence
    evidence[:, 0] += CAUTION * max(math.log(SMALL / len(rows)), 0)
    # Without labels, no classifier could choose among close poses.
    return (finder if targets else replace(finder, doubtful_gap=0)).contenders(evidence)


def tried_poses(evidence: Tensor) -> tuple[Tensor, Tensor]:
    """The images' rows and poses to encode: each image in its likeliest pose, and then some in others."""
    best = evidence.argmax(1)
    rows, poses = evidence.isfinite().scatter_(1, best[:, None], False).nonzero().T
    return torch.cat([torch.arange(len(best)), rows]), torch.cat([best, poses])


def settled_rows(evidence: Tensor, ridge: FoldRidge, targets: Sequence[Labels], is_teacher: Tensor) -> Tensor:
    """For each image, the best of its `tried_poses`, as a row of `ridge`. Its class should claim it in that pose."""
    (rows, poses), evidence = tried_poses(evidence), evidence.clone()
    places = torch.arange(len(rows))
    for labels in targets if len(rows) > len(evidence) else ():
        truth, is_known = labels.truth[rows], labels.known[rows]
        scores = ridge.scores(truth, (is_teacher[rows] & is_known & (places < len(evidence))).float())
        best = scores.amax(1)
        own = torch.where(is_known, scores.mul_(truth).sum(1) / truth.sum(1), best)
        evidence[rows, poses] += SCORE_WEIGHT * (best + own) / len(targets)
    place_of = torch.zeros_like(evidence, dtype=torch.long).index_put_((rows, poses), places)
    return place_of.gather(1, evidence.argmax(1, keepdim=True))[:, 0]
