"""Fitting a cue's stages and encoding images with them, lazily: only what the cache lacks is computed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from ccm_gpu.features.cue import Stage
from ccm_gpu.runtime.cache import NO_CACHE, Cache
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows, digest
from ccm_gpu.svm.kernels import Kernel, Prepared

GAMMA_SAMPLE = 1000


def encode(stages: Sequence[Stage], states: Sequence[Arrays], rows: Rows, cache: Cache = NO_CACHE) -> Rows:
    for number, (stage, state) in enumerate(zip(stages, states, strict=True), start=1):
        # The last stage's vectors are large, and it is their Gram matrix that later jobs ask for.
        rows = _apply(stage, state, rows, NO_CACHE if number == len(stages) else cache)
    return rows


def _apply(stage: Stage, state: Arrays, rows: Rows, cache: Cache) -> Rows:
    key = digest(rows.key, stage, *(state[name] for name in sorted(state))) if cache.enabled else rows.key
    with timed("encode"):
        return Rows(cache.get(key, partial(rows.map, lambda batch: stage.encode(batch, state))), rows.device, key)


class Encoding:
    """A cue's vectors for some images."""

    def __init__(
        self, key: str, n_images: int, compute: Callable[[], Rows], device: torch.device, cache: Cache
    ) -> None:
        self.key, self.n_images, self.device, self._compute, self._cache = key, n_images, device, compute, cache
        self._prepared: dict[tuple[str, str], Prepared] = {}

    @cached_property
    def vectors(self) -> Rows:
        return self._compute()

    def subset(self, rows: Tensor) -> "Encoding":
        return Encoding(digest(self.key, rows), len(rows), lambda: self.vectors.subset(rows), self.device, self._cache)

    def joined(self, other: "Encoding") -> "Encoding":
        key, n_images = digest(self.key, other.key), self.n_images + other.n_images
        return Encoding(key, n_images, lambda: self.vectors.joined(other.vectors), self.device, self._cache)

    def part(self, name: str, rows: slice = slice(None)) -> Tensor:
        return self.vectors.tensor(name, rows)

    def prepared(self, part: str, kernel: Kernel) -> Prepared:
        if (part, kernel.name) not in self._prepared:
            self._prepared[part, kernel.name] = kernel.prepare(self.part(part))
        return self._prepared[part, kernel.name]

    def gram(self, images: "Encoding", part: str, kernel: Kernel) -> Tensor:
        """The kernel between each of `images` (rows) and each of these (columns)."""

        def compute() -> Arrays:
            return {"gram": kernel(images.prepared(part, kernel), self.prepared(part, kernel))}

        with timed("kernel"):
            return self._cache.get(digest("gram", images.key, self.key, part, kernel), compute)["gram"].to(self.device)

    def typical_gamma(self, part: str, kernel: Kernel) -> float:
        def compute() -> Arrays:
            sample = kernel.prepare(self.vectors.sample(GAMMA_SAMPLE, seed=0).tensor(part))
            return {"gamma": torch.tensor(kernel.typical_gamma(sample), dtype=torch.float64)}

        return float(self._cache.get(digest("gamma", self.key, part, kernel.name), compute)["gamma"])


Encodings = Mapping[str, Encoding]  # by cue


def subset(encodings: Encodings, rows: Tensor) -> Encodings:
    return {cue: encoding.subset(rows) for cue, encoding in encodings.items()}


class Encoder:
    """A cue's stages, and what each has learned."""

    key, cache = "", NO_CACHE

    def __init__(self, stages: list[Stage], states: list[Arrays]) -> None:
        self.stages, self.states = stages, states

    def encoding(self, described: Rows) -> Encoding:
        def compute() -> Rows:
            return encode(self.stages, self.states, described, self.cache)

        return Encoding(digest(self.key, described.key), len(described), compute, described.device, self.cache)


class FittingEncoder(Encoder):
    """An encoder that learns from training images when it is first needed."""

    def __init__(self, stages: list[Stage], training: Rows, labels: Tensor, seed: int, cache: Cache) -> None:
        self.stages, self._rows, self._labels, self._seed, self.cache = stages, training, labels, seed, cache
        self.key = digest(training.key, stages, seed, labels if any(stage.uses_labels for stage in stages) else None)

    @cached_property
    def _fitted(self) -> tuple[list[Arrays], Rows]:
        """The states, and the training rows as the last stage takes them."""
        rows, states = self._rows, []
        for number, stage in enumerate(self.stages, start=1):
            key = digest("state", self._rows.key, self.stages[:number], self._seed, stage.uses_labels and self.key)
            labels = self._labels if stage.uses_labels else self._labels[:0]  # or the inner folds would leak
            with timed("codebook"):
                state = self.cache.get(key, partial(stage.fit, rows, labels, self._seed))
            states.append({name: values.to(rows.device).contiguous() for name, values in state.items()})
            if number < len(self.stages):
                rows = _apply(stage, states[-1], rows, self.cache)
        return states, rows

    @property
    def states(self) -> list[Arrays]:  # type: ignore[override]
        return self._fitted[0]

    def training_encoding(self) -> Encoding:
        """That of the training images, which fitting has taken through all stages but the last."""

        def compute() -> Rows:
            return encode(self.stages[-1:], self.states[-1:], self._fitted[1])

        return Encoding(digest(self.key, self._rows.key), len(self._rows), compute, self._rows.device, self.cache)
