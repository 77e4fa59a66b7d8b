"""The three ways to get from encoded training images to heads: exact SVMs, linear SVMs, the nearest neighbour."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encoding, Encodings, subset
from ccm_gpu.learning.feature_map import N_LANDMARKS, FeatureMap
from ccm_gpu.learning.heads import Head, Scorer, Support, Term, decision_values
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows
from ccm_gpu.svm.exact import EXACT_SOLVERS, Solution, solve_exact
from ccm_gpu.svm.kernels import gram_scale
from ccm_gpu.svm.linear import solve_linear


@dataclass
class Grams:
    """Each term's Gram matrix and scale, kept for other mixes and targets while there is room."""

    room: int  # bytes
    landmarks: Tensor | None = None  # columns that are kept in any case
    _kept: dict[tuple, tuple[Tensor, float]] = field(default_factory=dict)
    _kept_columns: dict[tuple, Tensor] = field(default_factory=dict)

    def with_landmarks(self, encoding: Encoding, term: Term, rows: Tensor) -> Tensor:
        """The term's kernel between some rows and the landmarks."""
        if (columns := self._kept_columns.get((encoding.key, term.part, term.kernel))) is not None:
            return columns[rows]
        assert self.landmarks is not None
        landmarks, chunks = encoding.subset(self.landmarks), rows.split(2 * len(self.landmarks))
        return torch.cat([landmarks.gram(encoding.subset(some), term.part, term.kernel) for some in chunks])

    def add(self, total: Tensor | None, encoding: Encoding, term: Term, centred: bool) -> tuple[Tensor, float]:
        """`total` plus the term's weighted matrix, and its scale."""
        key = (encoding.key, term.part, term.kernel)
        if key not in self._kept:
            gram = encoding.gram(encoding, term.part, term.kernel)
            self._kept[key] = gram, gram_scale(gram, centred)
            if self.landmarks is not None:
                self._kept_columns[key] = gram[self.landmarks].T  # it is symmetric, and rows are quicker to take
        keep = sum(gram.nbytes for gram, _ in self._kept.values()) <= self.room
        gram, scale = self._kept[key] if keep else self._kept.pop(key)
        if total is None:
            return (gram * (term.weight / scale) if keep else gram.mul_(term.weight / scale)), scale
        return total.add_(gram, alpha=term.weight / scale), scale


@dataclass
class Solver(ABC):
    """One kernel on one set of rows. `weights` (n,) are each row's factor on C, and 0 holds a row out."""

    svm: SVMSettings
    encodings: Encodings
    terms: Sequence[Term]
    signs: Tensor  # (K, n), on the device: 1 where the row is of that class, else -1
    is_set: bool
    grams: Grams
    seed: int

    @abstractmethod
    def fit(self, weights: Tensor, cost: float) -> Scorer: ...

    def held_out_scores(self, held_out: Tensor, weights: Tensor, costs: Sequence[float]) -> Tensor:
        """Scores (costs, n, K) of the images in each of the disjoint masks `held_out` (S, n), trained on the others."""
        scores = torch.zeros(len(costs), *self.signs.T.shape)
        for mask in held_out:
            images = subset(self.encodings, mask.nonzero()[:, 0])
            scores[:, mask] = torch.stack(decision_values([self.fit(weights * ~mask, cost) for cost in costs], images))
        return scores


class ExactSolver(Solver):
    @cached_property
    def _summed(self) -> tuple[Tensor, list[float]]:
        total, scales = None, []
        for term in self.terms:
            total, scale = self.grams.add(total, self.encodings[term.cue], term, self.svm.centred)
            scales.append(scale)
        assert total is not None
        return total, scales

    def _solve(self, weights: Tensor, costs: Sequence[float]) -> list[Solution]:
        gram, library = self._summed[0], self.svm.solver if self.svm.solver in EXACT_SOLVERS else "smo"
        with timed("svm"):
            return solve_exact(gram, self.signs, weights.to(gram.device), costs, library, self.svm.tolerance)

    def held_out_scores(self, held_out: Tensor, weights: Tensor, costs: Sequence[float]) -> Tensor:
        masks = held_out[:, None].to(self.signs.device)
        solutions = self._solve(weights * ~held_out, costs)
        return torch.stack([(solution.scores * masks).sum(0).T.float().cpu() for solution in solutions])

    def fit(self, weights: Tensor, cost: float) -> Scorer:
        (solution,) = self._solve(weights[None], [cost])
        heads = [
            Head(term, scale, self.encodings[term.cue], solution.coefficients[0] * (term.weight / scale))
            for term, scale in zip(self.terms, self._summed[1], strict=True)
        ]
        return Scorer(heads, solution.bias[0])


class NearestSolver(Solver):
    def fit(self, weights: Tensor, cost: float) -> Scorer:
        (term,) = self.terms
        votes = self.signs if self.is_set else self.signs.clamp(min=0)
        head = Head(term, 1.0, self.encodings[term.cue], votes * (weights > 0).to(votes.device))
        return Scorer([head], self.signs.new_zeros(len(self.signs)), nearest=True)


class _CentredMap:
    """A term's features, centred and weighted, as the linear SVMs take them."""

    def __init__(self, term: Term, encoding: Encoding, centred: bool, seed: int) -> None:
        sample = encoding.vectors.sample(N_LANDMARKS, seed).tensor(term.part)
        self.term, self.map = term, FeatureMap(term.kernel, term.kernel.prepare(sample))
        self.scale = gram_scale(term.kernel(self.map.landmarks, self.map.landmarks), centred)
        self.factor, self.mean = (term.weight / self.scale) ** 0.5, self.map(sample).mean(0)

    def __call__(self, images: Encodings) -> Tensor:
        return (self.map(images[self.term.cue].part(self.term.part)) - self.mean).mul_(self.factor).half()

    def head(self, weights: Tensor) -> tuple[Head, Tensor]:
        """The head that scores as `weights` (K, features) do, and the bias that the centring adds."""
        weights = weights * self.factor
        if self.term.kernel.is_dot_product:
            head = Head.of_weights(self.term, self.scale, weights)
        else:
            head = Head(self.term, self.scale, Support(self.map.landmarks), (weights @ self.map.whitening.T).double())
        return head, -weights @ self.mean


class LinearSolver(Solver):
    @cached_property
    def _mapped(self) -> tuple[list[_CentredMap], Tensor]:
        maps = [_CentredMap(term, self.encodings[term.cue], self.svm.centred, self.seed) for term in self.terms]

        def features(batch: Arrays) -> Arrays:
            images = subset(self.encodings, batch["row"].cpu())
            return {"features": torch.cat([mapping(images) for mapping in maps], dim=1)}

        with timed("kernel"):
            return maps, Rows({"row": torch.arange(self.signs.shape[1])}, self.signs.device).map(features)["features"]

    def fit(self, weights: Tensor, cost: float) -> Scorer:
        maps, features = self._mapped
        with timed("svm"):
            planes, bias = solve_linear(features, self.signs, weights.to(self.signs.device) * cost, self.seed)
        parts = planes.split([len(mapping.mean) for mapping in maps], dim=1)
        heads, shifts = zip(*(mapping.head(part) for mapping, part in zip(maps, parts, strict=True)), strict=True)
        return Scorer(heads, sum(shifts, start=bias).double())


def solver_class(name: str) -> Callable[..., Solver]:
    return LinearSolver if name == "linear" else NearestSolver if name == "nearest" else ExactSolver
