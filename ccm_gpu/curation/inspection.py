"""All that an audit learns from an archive's vectors: its strangers, and a judgement of each target."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ccm_gpu.curation.judgement import Judgement, judge
from ccm_gpu.curation.neighbours import nearest_neighbours
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.curation.strangers import find_strangers
from ccm_gpu.learning.labels import Labels


def inspect(
    ridge: FoldRidge, targets: Sequence[Labels], grain: Tensor, is_declared: Tensor, is_plain: Tensor
) -> tuple[Tensor, dict[str, Judgement]]:
    """Whether each image is a stranger, and the judgement of each target that has two classes to learn from.

    Args:
        is_declared: the images whose headers name another modality. They are neither learned from nor judged.
        is_plain: the images without a finding so far, which alone are learned from.
    """
    nearest = nearest_neighbours(ridge.vectors, ridge.groups, is_plain)

    def judged(is_stranger: Tensor) -> dict[str, Judgement]:
        is_judged, is_teacher = ~is_declared & ~is_stranger, is_plain & ~is_stranger
        varied = [labels for labels in targets if len(labels.numbers[labels.known & is_teacher].unique()) > 1]
        return {labels.name: judge(labels, ridge, nearest, is_judged, is_teacher) for labels in varied}

    judgements = judged(torch.zeros_like(is_declared))
    fits = torch.full(grain.shape, torch.nan)
    for judgement in judgements.values():  # an image is no stranger if any target knows it
        fits = fits.fmax(judgement.fits)
    is_labelled = torch.stack([torch.zeros_like(is_plain), *(labels.known for labels in targets)]).any(0)
    is_stranger = find_strangers(ridge, nearest, grain, fits, is_labelled & ~is_declared, is_declared)
    for labels in targets:
        is_stranger &= ~_in_classes_of_strangers(labels, is_stranger, is_declared)
    return is_stranger, judged(is_stranger) if is_stranger.any() else judgements


def _in_classes_of_strangers(labels: Labels, is_stranger: Tensor, is_declared: Tensor) -> Tensor:
    """If most of a class is strange, and not just an image or two, that is what the class looks like."""
    n_strange, sizes = (labels.truth[mask].sum(0) for mask in (is_stranger, ~is_declared))
    return labels.truth[:, n_strange > (sizes * 0.8).clamp(min=2)].any(1)
