"""What training leaves to score with: one head for each term of the kernel, and a bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.encoder import Encoding, Encodings, subset
from ccm_gpu.ops.svm.intersection import select_counts
from ccm_gpu.runtime.progress import timed
from ccm_gpu.svm.kernels import Kernel, Prepared

SCORED_AT_ONCE = 512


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

    def compacted(self) -> Self:
        """The same head, with only the rows that it needs."""
        rows, used = self.support.prepared(self.term.part, self.term.kernel), self.coefficients.any(0)
        if self.term.kernel.is_dot_product and isinstance(rows, Tensor):
            return self.of_weights(self.term, self.scale, self.coefficients.to(rows.dtype) @ rows)
        support = Support(rows[used] if isinstance(rows, Tensor) else select_counts(rows, used))
        return replace(self, support=support, coefficients=self.coefficients[:, used])


class Scorer(NamedTuple):
    heads: Sequence[Head]
    bias: Tensor  # (K,), float64
    nearest: bool = False  # a class then scores the largest of its kernel values, in place of their weighted sum


def decision_values(scorer: Scorer, encodings: Encodings) -> Tensor:
    """(N, K) on the CPU, rounded to float32, which hides the last bits that vary with the batch."""
    n_images = next(iter(encodings.values())).n_images
    scores = scorer.bias.repeat(n_images, 1)
    for rows in torch.arange(n_images).split(SCORED_AT_ONCE):
        images = subset(encodings, rows)
        for head in scorer.heads:
            gram = head.support.gram(images[head.term.cue], head.term.part, head.term.kernel).double()
            scores[rows] += _nearest(gram, head.coefficients) if scorer.nearest else gram @ head.coefficients.T
    return scores.float().cpu()


def _nearest(gram: Tensor, coefficients: Tensor) -> Tensor:
    return torch.stack([functional.pad(gram[:, row > 0], (0, 1)).amax(1) for row in coefficients], dim=1)
