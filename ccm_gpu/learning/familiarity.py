"""Telling whether an image is like any that a model learned from.

An image is familiar if some class claims it, and if it lies about as near to its nearest training images as those lie
to theirs. Chests resemble each other far more than feet do, so nearness alone would miss a stranger beside the chests.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.encoder import Encodings, subset
from ccm_gpu.learning.heads import Head, Scorer, Term
from ccm_gpu.runtime.rows import sample_rows
from ccm_gpu.runtime.threads import spans

# These and the constants of Neighbourhood were chosen on UNIFESP.
N_AXES, N_NEIGHBOURS = 128, 16
IMAGES_FOR_AN_AXIS, IMAGES_FOR_A_NEIGHBOUR = 3, 80  # a small training set gets fewer of both
N_LANDMARKS, MOST_REFERENCES = 1024, 8192
N_FOLDS, ENOUGH_HELD_OUT = 5, 1500
COMPARED_AT_ONCE = 1024


@dataclass(frozen=True)
class Neighbourhood:
    projection: Scorer  # its decision values are an image's coordinates on the kernel's leading axes
    references: Tensor  # (R, axes), float16 on the CPU: the directions of training images
    nearness: Tensor  # (R,): each one's mean cosine with its nearest references of other groups
    n_neighbours: int = field(default=N_NEIGHBOURS, kw_only=True)
    expected_share: float = field(default=0.9, kw_only=True)  # of its neighbours' nearness, which an image should have
    weight: float = field(default=5.0, kw_only=True)  # beside a decision value

    def closeness(self, coordinates: Tensor) -> Tensor:
        """(N,): what an image's neighbours add to its best decision value, to give its familiarity."""
        return self._closeness(*_nearest(coordinates, self.references, self.n_neighbours))

    def _closeness(self, nearness: Tensor, neighbours: Tensor) -> Tensor:
        return self.weight * (nearness - self.expected_share * self.nearness[neighbours].mean(1))


def fit_neighbourhood(
    kernel: Mapping[Term, float], encodings: Encodings, groups: Tensor, seed: int
) -> tuple[Neighbourhood, Tensor]:
    """Also gives each image's closeness to the other groups when its own is held out, or NaN if it never is.

    Args:
        kernel: the factor of each term.
        groups: of the images, which are the first rows of the encodings.
    """
    rows = sample_rows(len(groups), MOST_REFERENCES, seed)
    chosen = sample_rows(len(rows), N_LANDMARKS, seed)
    images, landmarks = subset(encodings, rows), subset(encodings, rows[chosen])

    def against_landmarks(span: slice) -> Tensor:
        some = subset(images, torch.arange(len(rows))[span])
        grams = (factor * landmarks[t.cue].gram(some[t.cue], t.part, t.kernel) for t, factor in kernel.items())
        return sum(grams, start=torch.zeros(()))

    gram = torch.cat([*map(against_landmarks, spans(len(rows), 2 * N_LANDMARKS))]).double()
    n_axes = min(N_AXES, max(len(chosen) // IMAGES_FOR_AN_AXIS, 2))
    n_neighbours = min(N_NEIGHBOURS, max(len(rows) // IMAGES_FOR_A_NEIGHBOUR, 3), len(rows))

    def fitted(is_kept: Tensor) -> tuple[Neighbourhood, Tensor]:
        """With the axes of some of the landmarks, and the closeness of every reference."""
        axes, bias = _leading_axes(gram[chosen[is_kept]][:, is_kept], n_axes)
        axes = axes.new_zeros(len(chosen), len(bias)).index_put_((is_kept.to(axes.device),), axes)
        heads = [Head(term, 1 / factor, landmarks[term.cue], axes.T * factor) for term, factor in kernel.items()]
        references = functional.normalize(gram @ axes + bias).half().cpu()
        nearness, neighbours = _nearest(references, references, n_neighbours, groups[rows])
        found = Neighbourhood(Scorer(heads, bias), references, nearness, n_neighbours=n_neighbours)
        return found, found._closeness(nearness, neighbours)

    # An image that shaped the axes stands out on them more than a new one would.
    folds, closeness = groups[rows].unique(return_inverse=True)[1] % N_FOLDS, torch.full(groups.shape, torch.nan)
    for fold in folds.unique():
        if (~closeness.isnan()).sum() < ENOUGH_HELD_OUT and (folds[chosen] != fold).any():
            closeness[rows[folds == fold]] = fitted(folds[chosen] != fold)[1][folds == fold]
    return fitted(torch.ones_like(chosen, dtype=torch.bool))[0], closeness


def _leading_axes(gram: Tensor, n_axes: int) -> tuple[Tensor, Tensor]:
    """Kernel PCA: the coordinates of an image are its kernel values times the axes (L, n_axes), plus the bias."""
    means = gram.mean(1)
    variances, axes = torch.linalg.eigh((gram - means - means[:, None] + means.mean()).float())
    variances, axes = variances[-n_axes:].double(), axes[:, -n_axes:].double()
    axes = (axes - axes.mean(0)) * torch.where(variances > 1e-5 * variances[-1].abs(), variances.abs().rsqrt(), 0)
    return axes, -means @ axes


def _nearest(
    coordinates: Tensor, references: Tensor, count: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The mean cosine (N,) with the nearest references (N, count). With `groups`, those of its own are left out."""
    directions, others, found = functional.normalize(coordinates.float()), references.float().T, []
    for rows in spans(len(directions), COMPARED_AT_ONCE):
        cosines = directions[rows] @ others
        if groups is not None:
            cosines.masked_fill_(groups[rows, None] == groups, -1)
        found.append(cosines.topk(count))
    return torch.cat([one.values.mean(1) for one in found]), torch.cat([one.indices for one in found])


def lowest_familiar(familiarity: Tensor, false_alarms: float) -> float:
    """The threshold under which a new image like these falls at the given rate. NaN stands for an image not scored.

    >>> lowest_familiar(torch.arange(39.0), 0.05)  # a 40th image is one of the two lowest once in 20 times
    1.0
    """
    ranked = familiarity[~familiarity.isnan()].sort().values
    rank = int(false_alarms * (len(ranked) + 1))
    return float(ranked[max(rank - 1, 0)])
