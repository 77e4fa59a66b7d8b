"""The three ways to get from encoded training images to a decision: exact SVMs, linear SVMs, the nearest neighbour."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.features.encoder import Encoding
from ccm_gpu.learning.heads import Decision, Head, Term
from ccm_gpu.ops.svm.intersection import select_counts
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows
from ccm_gpu.svm.exact import Solution, class_signs, solve_exact
from ccm_gpu.svm.kernels import Prepared, gram_scale
from ccm_gpu.svm.linear import solve_linear

N_LANDMARKS = 2048

Encodings = Mapping[str, Encoding]
Grams = dict[tuple, tuple[Tensor, float]]


class Solved(Protocol):
    def scores(self, encodings: Encodings) -> Tensor: ...

    def decision(self) -> Decision: ...


@dataclass
class Machine(ABC):
    method: Method
    encodings: Encodings
    terms: Sequence[Term]
    labels: Tensor
    n_classes: int

    @property
    def device(self) -> torch.device:
        return self.encodings[self.terms[0].cue].device

    @cached_property
    def signs(self) -> Tensor:
        return class_signs(self.labels.to(self.device), self.n_classes)

    @abstractmethod
    def fit(self, weights: Tensor, cost: float) -> Solved:
        """Train with `weights` (n,) as each image's factor on C."""

    def held_out_scores(self, held_out: Tensor, weights: Tensor, costs: Sequence[float]) -> Tensor:
        """Scores (costs, n, K) of the images in each of the disjoint masks `held_out` (S, n), trained on the others."""
        scores = torch.zeros(len(costs), len(self.labels), self.n_classes)
        for mask in held_out:
            rows = mask.nonzero()[:, 0]
            encodings = {cue: encoding.subset(rows) for cue, encoding in self.encodings.items()}
            scores[:, rows] = torch.stack([self.fit(weights * ~mask, cost).scores(encodings) for cost in costs])
        return scores


@dataclass
class ExactMachine(Machine):
    grams: Grams | None = None  # each term's Gram matrix and scale, kept for a search that tries many mixes

    @cached_property
    def summed(self) -> tuple[Tensor, list[float]]:
        """The weighted sum of the terms' Gram matrices, and each one's scale."""
        total, scales = None, []
        for term in self.terms:
            gram, scale = self._gram(term)
            scales.append(scale)
            if total is None:
                total = gram.mul_(term.weight / scale) if self.grams is None else gram * (term.weight / scale)
            else:
                total.add_(gram, alpha=term.weight / scale)
        assert total is not None
        return total, scales

    def _gram(self, term: Term) -> tuple[Tensor, float]:
        encoding = self.encodings[term.cue]
        key, kept = (encoding.key, term.part, term.kernel), {} if self.grams is None else self.grams
        if key not in kept:
            gram = encoding.gram(term.part, term.kernel, encoding)
            kept[key] = gram, gram_scale(gram, self.method.svm.centred)
        return kept[key]

    def _solve(self, weights: Tensor, costs: Sequence[float]) -> list[Solution]:
        svm = self.method.svm
        solver = "smo" if svm.solver in ("auto", "linear") else svm.solver
        with timed("svm"):
            return solve_exact(self.summed[0], self.signs, weights.to(self.device), costs, solver, svm.tolerance)

    def held_out_scores(self, held_out: Tensor, weights: Tensor, costs: Sequence[float]) -> Tensor:
        masks = held_out[:, None].to(self.device)
        solutions = self._solve(weights * ~held_out, costs)
        return torch.stack([(solution.scores * masks).sum(0).T.float().cpu() for solution in solutions])

    def fit(self, weights: Tensor, cost: float) -> Solved:
        (solution,) = self._solve(weights[None], [cost])
        return _ExactSolved(self.encodings, self.terms, self.summed[1], solution.coefficients[0], solution.bias[0])


@dataclass
class _ExactSolved:
    """Scores through cached kernel values, so that a sweep over C needs no vectors at all."""

    training: Encodings
    terms: Sequence[Term]
    scales: list[float]
    coefficients: Tensor
    bias: Tensor

    def scores(self, encodings: Encodings) -> Tensor:
        scores = self.bias
        for term, scale in zip(self.terms, self.scales, strict=True):
            gram = encodings[term.cue].gram(term.part, term.kernel, self.training[term.cue])
            scores = scores + gram.double() @ (self.coefficients * (term.weight / scale)).T
        return scores.float().cpu()

    def decision(self) -> Decision:
        used = self.coefficients.any(0)
        heads = []
        for term, scale in zip(self.terms, self.scales, strict=True):
            encoding, coefficients = self.training[term.cue], self.coefficients * (term.weight / scale)
            prepared = encoding.prepared(term.part, term.kernel)
            if term.kernel.is_dot_product:
                assert isinstance(prepared, Tensor)
                heads.append(Head.of_weights(term, scale, coefficients.to(prepared.dtype) @ prepared))
            else:
                support = prepared[used] if isinstance(prepared, Tensor) else select_counts(prepared, used)
                heads.append(Head(term, scale, support, coefficients[:, used]))
        return Decision(heads, self.bias)


class NearestMachine(Machine):
    def fit(self, weights: Tensor, cost: float) -> Solved:
        (term,) = self.terms
        rows = weights.nonzero()[:, 0]
        support = term.kernel.prepare(self.encodings[term.cue].subset(rows).part(term.part))
        head = Head(term, 1.0, support, self.signs[:, rows].clamp(min=0))
        return Decision([head], self.signs.new_zeros(self.n_classes), nearest=True)


class _FeatureMap:
    """Centred, weighted features whose dot products are a term's kernel, or nearly so (Nystrom's approximation)."""

    def __init__(self, term: Term, vectors: Rows, method: Method) -> None:
        self.term = term
        sample = vectors.sample(N_LANDMARKS, method.seed).only(term.part).take()[term.part]
        self.landmarks: Prepared = term.kernel.prepare(sample)
        gram = term.kernel(self.landmarks, self.landmarks)
        self.scale = gram_scale(gram, method.svm.centred)
        self.factor = (term.weight / self.scale) ** 0.5
        if not term.kernel.is_dot_product:
            values, axes = torch.linalg.eigh(gram.double())
            kept = values > 1e-6 * values[-1]
            self.whitening = (axes[:, kept] * values[kept].rsqrt()).float()
        self.mean = self._uncentred(sample).mean(0)

    def _uncentred(self, vectors: Tensor) -> Tensor:
        prepared = self.term.kernel.prepare(vectors)
        if self.term.kernel.is_dot_product and isinstance(prepared, Tensor):
            return prepared
        return self.term.kernel(prepared, self.landmarks) @ self.whitening

    def __call__(self, vectors: Tensor) -> Tensor:
        return (self._uncentred(vectors) - self.mean).mul_(self.factor).half()

    def head(self, weights: Tensor) -> tuple[Head, Tensor]:
        """The head that scores as `weights` (K, features) do, and the bias that the centring adds."""
        weights = weights * self.factor
        if self.term.kernel.is_dot_product:
            head = Head.of_weights(self.term, self.scale, weights)
        else:
            head = Head(self.term, self.scale, self.landmarks, (weights @ self.whitening.T).double())
        return head, -weights @ self.mean


class LinearMachine(Machine):
    @cached_property
    def _mapped(self) -> tuple[list[_FeatureMap], Tensor]:
        maps = [_FeatureMap(term, self.encodings[term.cue].vectors, self.method) for term in self.terms]

        def features(batch: Arrays) -> Arrays:
            encodings = [self.encodings[term.cue].subset(batch["row"].cpu()) for term in self.terms]
            parts = [
                mapping(encoding.part(mapping.term.part)) for mapping, encoding in zip(maps, encodings, strict=True)
            ]
            return {"features": torch.cat(parts, dim=1)}

        with timed("kernel"):
            return maps, Rows({"row": torch.arange(len(self.labels))}, self.device).map(features)["features"]

    def fit(self, weights: Tensor, cost: float) -> Solved:
        maps, features = self._mapped
        with timed("svm"):
            planes, bias = solve_linear(features, self.signs, weights.to(self.device) * cost, self.method.seed)
        parts = planes.split([len(mapping.mean) for mapping in maps], dim=1)
        heads, shifts = zip(*(mapping.head(part) for mapping, part in zip(maps, parts, strict=True)), strict=True)
        return Decision(list(heads), sum(shifts, start=bias).double())
