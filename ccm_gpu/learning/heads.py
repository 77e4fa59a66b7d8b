"""What training leaves to score with: one head for each weighted vector, and a bias."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encoding
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.threads import spans
from ccm_gpu.svm.kernels import Kernel, Prepared

SCORED_AT_ONCE = 512


@dataclass(frozen=True)
class Term:
    """One summand of the model's kernel."""

    cue: str
    part: str
    kernel: Kernel
    weight: float = 1.0


@dataclass(frozen=True)
class Head:
    """A term's share of the decision values: `kernel(x, support) @ coefficients.T`."""

    term: Term
    scale: float  # the term enters the model's kernel as weight * kernel / scale; the coefficients include that
    support: Prepared
    coefficients: Tensor  # (K, rows of support), float64

    @classmethod
    def of_weights(cls, term: Term, scale: float, weights: Tensor) -> Self:
        """For a dot-product kernel, each class needs only one row (K, D)."""
        return cls(term, scale, weights.float(), torch.eye(len(weights), dtype=torch.float64, device=weights.device))


@dataclass(frozen=True)
class Decision:
    heads: list[Head]
    bias: Tensor  # (K,), float64
    nearest: bool = False  # a class then scores the largest of its kernel values, in place of their weighted sum

    def scores(self, encodings: Mapping[str, Encoding]) -> Tensor:
        """Decision values (N, K), rounded to float32, which hides the last bits that vary with the batch."""
        n_images = len(encodings[self.heads[0].term.cue].vectors)
        scores = self.bias.repeat(n_images, 1)
        for head in self.heads:
            term = head.term
            for rows in spans(n_images, SCORED_AT_ONCE):
                vectors = encodings[term.cue].part(term.part, rows)
                with timed("kernel"):
                    gram = term.kernel(term.kernel.prepare(vectors), head.support).double()
                    if self.nearest:
                        classes = head.coefficients.argmax(0).expand_as(gram)
                        scores[rows] = scores[rows].scatter_reduce(1, classes, gram, "amax")
                    else:
                        scores[rows] += gram @ head.coefficients.T
        return scores.float().cpu()

    def decision(self) -> Self:
        return self
