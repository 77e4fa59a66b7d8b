"""Telling whether an image is like any that a model learned from.

An image is familiar if some class claims it, and if it lies about as near to its nearest training images as those lie
to theirs. Chests resemble each other far more than feet do, so nearness alone would miss a stranger beside the chests.
Nearness is an angle on the kernel's leading axes. That overlooks an image whose kernel values are all low, such as
noise, so those values have a lower bound of their own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.encoder import Encodings, subset
from ccm_gpu.learning.cosines import nearest_references
from ccm_gpu.learning.feature_map import principal_axes
from ccm_gpu.learning.heads import Head, Scorer, Term
from ccm_gpu.learning.solvers import Grams
from ccm_gpu.runtime.rows import sample_rows

# These and the constants of Neighbourhood were chosen on UNIFESP.
N_AXES, N_NEIGHBOURS = 128, 16
IMAGES_FOR_AN_AXIS, IMAGES_FOR_A_NEIGHBOUR = 3, 80  # a small training set gets fewer of both
N_LANDMARKS, MOST_REFERENCES = 1024, 8192
N_FOLDS, ENOUGH_HELD_OUT = 5, 1500
UNDER_THE_BOUND = 0.02  # the share of ordinary images


class _Nearest(NamedTuple):
    neighbours: Tensor  # (N, count)
    nearness: Tensor  # (N,): the mean cosine with them
    likeness: Tensor  # (N,): the mean kernel value with them, as far as the coordinates hold it, plus a constant


@dataclass(frozen=True)
class Neighbourhood:
    projection: Scorer  # gives an image's coordinates: on the kernel's leading axes, and then its mean kernel value
    references: Tensor  # float16, on the CPU: the coordinates of training images
    nearness: Tensor  # of each of those, to references of other groups
    n_neighbours: int = field(default=N_NEIGHBOURS, kw_only=True)
    least_likeness: float = field(default=0.0, kw_only=True)
    expected_share: float = field(default=0.9, kw_only=True)  # of its neighbours' nearness, which an image should have
    nearness_weight: float = field(default=5.0, kw_only=True)  # beside a decision value
    likeness_weight: float = field(default=10.0, kw_only=True)

    def closeness(self, coordinates: Tensor) -> Tensor:
        """(N,): what an image's neighbours add to its best decision value, to give its familiarity."""
        nearest = _nearest(coordinates, self.references, self.n_neighbours)
        return self._by_angle(nearest) + self._by_likeness(nearest.likeness)

    def _by_angle(self, nearest: _Nearest) -> Tensor:
        return self.nearness_weight * (
            nearest.nearness - self.expected_share * self.nearness[nearest.neighbours].mean(1)
        )

    def _by_likeness(self, likeness: Tensor) -> Tensor:
        return self.likeness_weight * (likeness - self.least_likeness).clamp(max=0)


def landmark_rows(n_images: int, seed: int) -> Tensor:
    """The images that the axes are taken from. They are among the references."""
    references = sample_rows(n_images, MOST_REFERENCES, seed)
    return references[sample_rows(len(references), N_LANDMARKS, seed)]


def fit_neighbourhood(
    kernel: Mapping[Term, float], encodings: Encodings, grams: Grams, groups: Tensor, seed: int
) -> tuple[Neighbourhood, Tensor]:
    """Also gives each image's closeness to the other groups when its own is held out, or NaN if it never is.

    Args:
        kernel: the factor of each term.
        grams: of the encodings, with `landmark_rows` as their landmarks.
        groups: of the images, which are the first rows of the encodings.
    """
    rows = sample_rows(len(groups), MOST_REFERENCES, seed)
    chosen = torch.searchsorted(rows, landmark_rows(len(groups), seed))
    landmarks = subset(encodings, rows[chosen])
    n_axes = min(N_AXES, max(len(chosen) // IMAGES_FOR_AN_AXIS, 2))
    n_neighbours = min(N_NEIGHBOURS, max(len(rows) // IMAGES_FOR_A_NEIGHBOUR, 3), len(rows))
    parts = (factor * grams.with_landmarks(encodings[term.cue], term, rows) for term, factor in kernel.items())
    gram = sum(parts, start=torch.zeros(())).double()

    def fitted(is_kept: Tensor) -> tuple[Neighbourhood, _Nearest]:
        """With the axes of some of the landmarks."""
        among = gram[chosen[is_kept]][:, is_kept]
        axes = functional.pad(principal_axes(among, n_axes), (0, 1), value=1 / len(among))
        bias = -among.mean(0) @ axes
        axes = axes.new_zeros(len(chosen), len(bias)).index_put_((is_kept.to(axes.device),), axes)
        heads = [Head(term, 1 / factor, landmarks[term.cue], axes.T * factor) for term, factor in kernel.items()]
        references = (gram @ axes + bias).half().cpu()
        nearest = _nearest(references, references, n_neighbours, groups[rows])
        return Neighbourhood(Scorer(heads, bias), references, nearest.nearness, n_neighbours=n_neighbours), nearest

    # An image that shaped the axes stands out on them more than a new one would.
    folds = groups[rows].unique(return_inverse=True)[1] % N_FOLDS
    by_angle, likeness = torch.full((2, len(groups)), torch.nan)
    for fold in folds.unique():
        if (~by_angle.isnan()).sum() < ENOUGH_HELD_OUT and (folds[chosen] != fold).any():
            without, nearest = fitted(folds[chosen] != fold)
            by_angle[rows[folds == fold]] = without._by_angle(nearest)[folds == fold]
            likeness[rows[folds == fold]] = nearest.likeness[folds == fold]
    whole, _ = fitted(torch.ones_like(chosen, dtype=torch.bool))
    whole = replace(whole, least_likeness=lowest_familiar(likeness, UNDER_THE_BOUND))
    return whole, by_angle + whole._by_likeness(likeness)


def _nearest(coordinates: Tensor, references: Tensor, count: int, groups: Tensor | None = None) -> _Nearest:
    """With `groups`, which are those of both, an image's own group is left out."""
    (own, own_means), (theirs, their_means) = ((x[:, :-1].float(), x[:, -1].float()) for x in (coordinates, references))
    cosines, neighbours = nearest_references(own, theirs, count, None if groups is None else (groups, groups))
    products = cosines * own.norm(dim=1, keepdim=True) * theirs.norm(dim=1)[neighbours]
    return _Nearest(neighbours, cosines.mean(1), (products + their_means[neighbours]).mean(1) + own_means)


def lowest_familiar(familiarity: Tensor, false_alarms: float) -> float:
    """The threshold under which a new image like these falls at the given rate. NaN stands for an image not scored.

    >>> lowest_familiar(torch.arange(39.0), 0.05)  # a 40th image is one of the two lowest once in 20 times
    1.0
    """
    ranked = familiarity[~familiarity.isnan()].sort().values
    rank = int(false_alarms * (len(ranked) + 1))
    return float(ranked[max(rank - 1, 0)]) if len(ranked) else 0.0
