"""What training leaves to score with: one head for each term of the kernel, and a bias."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.encoder import Encoding, Encodings, subset
from ccm_gpu.ops.svm.intersection import select_counts
from ccm_gpu.runtime.progress import timed
from ccm_gpu.svm.kernels import Kernel, Prepared

SCORED_AT_ONCE = 512
SUMMED_AT_ONCE = 512  # rows of a support, which may be float16


@dataclass(frozen=True)
class Term:
    """One summand of the model's kernel."""

    cue: str
    part: str
    kernel: Kernel
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Support:
    """Rows that a model keeps to compare images with. Until it is compacted, the training images' Encoding serves."""

    rows: Prepared

    def prepared(self, part: str, kernel: Kernel) -> Prepared:
        return self.rows

    def gram(self, images: Encoding, part: str, kernel: Kernel) -> Tensor:
        with timed("kernel"):
            return kernel(images.prepared(part, kernel), self.rows)


@dataclass(frozen=True)
class Head:
    """A term's share of the decision values: `kernel(x, support) @ coefficients.T`."""

    term: Term
    scale: float  # the term enters the model's kernel as weight * kernel / scale; the coefficients include that
    support: Support | Encoding
    coefficients: Tensor  # (K, rows of support), float64

    @classmethod
    def of_weights(cls, term: Term, scale: float, weights: Tensor) -> Self:
        """For a dot-product kernel, each class needs only one row (K, D)."""
        identity = torch.eye(len(weights), dtype=torch.float64, device=weights.device)
        return cls(term, scale, Support(weights.float()), identity)


class Scorer(NamedTuple):
    heads: Sequence[Head]
    bias: Tensor  # (K,), float64
    nearest: bool = False  # a class then scores the largest of its kernel values, in place of their weighted sum


def mean_kernel(scorers: Sequence[Scorer], power: float = 1) -> dict[Term, float]:
    """The factor of each term in the mean of the scorers' kernels, with their weights raised to `power`."""
    factors: dict[Term, float] = defaultdict(float)
    for scorer in scorers:
        total = sum(head.term.weight**power for head in scorer.heads) * len(scorers)
        for head in scorer.heads:
            factors[replace(head.term, weight=1.0)] += head.term.weight**power / total / head.scale
    return factors


def decision_values(scorers: Sequence[Scorer], encodings: Encodings) -> list[Tensor]:
    """(N, K) for each scorer, on the CPU, rounded to float32, which hides the last bits that vary with the batch."""
    n_images = next(iter(encodings.values())).n_images
    scores = [scorer.bias.repeat(n_images, 1) for scorer in scorers]
    for rows in torch.arange(n_images).split(SCORED_AT_ONCE):
        images, grams = subset(encodings, rows), dict[tuple, Tensor]()  # targets share their kernel values
        for scorer, own in zip(scorers, scores, strict=True):
            for head in scorer.heads:
                term, key = head.term, (head.support, head.term.part, head.term.kernel)
                if key not in grams:
                    grams[key] = head.support.gram(images[term.cue], term.part, term.kernel).double()
                own[rows] += _nearest(grams[key], head) if scorer.nearest else grams[key] @ head.coefficients.T
    return [own.float().cpu() for own in scores]


def _nearest(gram: Tensor, head: Head) -> Tensor:
    """The nearest image of each class, less the nearest that counts against it."""

    def largest(columns: Tensor) -> Tensor:
        return functional.pad(gram[:, columns], (0, 1)).amax(1)

    return torch.stack([largest(row > 0) - largest(row < 0) for row in head.coefficients], dim=1)


def compacted(scorers: Sequence[Scorer]) -> list[Scorer]:
    """The same scorers with only the rows that they need, which heads of one part share."""
    used: dict[tuple, Tensor] = {}
    for head in (head for scorer in scorers for head in scorer.heads):
        key = (head.support, head.term.part)
        used[key] = head.coefficients.any(0) | used.get(key, False)
    supports: dict[tuple, Support] = {}

    def compact(head: Head) -> Head:
        key, rows = (head.support, head.term.part), head.support.prepared(head.term.part, head.term.kernel)
        if head.term.kernel.is_dot_product and isinstance(rows, Tensor):
            blocks = zip(head.coefficients.split(SUMMED_AT_ONCE, dim=1), rows.split(SUMMED_AT_ONCE), strict=True)
            sums = (own.float() @ some.float() for own, some in blocks)
            return Head.of_weights(head.term, head.scale, reduce(torch.add, sums))
        if key not in supports:
            supports[key] = Support(chosen_rows(rows, used[key]))
        return replace(head, support=supports[key], coefficients=head.coefficients[:, used[key]])

    return [scorer._replace(heads=[*map(compact, scorer.heads)]) for scorer in scorers]


def chosen_rows(rows: Prepared, mask: Tensor) -> Prepared:
    return rows[mask] if isinstance(rows, Tensor) else select_counts(rows, mask)
