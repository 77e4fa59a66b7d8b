"""A trained model. It needs neither scikit-learn nor Hydra, so that labelling one file starts quickly."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.features.cue import Describer
from ccm_gpu.features.encoder import Encoder, Encodings
from ccm_gpu.features.extractor import Described, Reader
from ccm_gpu.learning.feature_map import N_LANDMARKS, FeatureMap
from ccm_gpu.learning.heads import Term, chosen_rows, compacted, decision_values
from ccm_gpu.learning.target import Target
from ccm_gpu.runtime.rows import sample_rows


@dataclass(frozen=True)
class Model:
    method: Method
    describers: Mapping[str, Describer]  # like the encoders, of the cues that some target gives a weight
    encoders: Mapping[str, Encoder]
    targets: list[Target]
    solver: str

    @property
    def device(self) -> torch.device:
        return self.targets[0].scorer.bias.device

    @property
    def reader(self) -> Reader:
        return Reader(self.describers, self.method.image_size, self.device, sketches=False)

    def encodings(self, described: Described) -> Encodings:
        return {cue: encoder.encoding(described.cues[cue]) for cue, encoder in self.encoders.items()}

    def scores(self, described: Described) -> list[Tensor]:
        """Each target's decision values (N, K)."""
        return decision_values([target.scorer for target in self.targets], self.encodings(described))

    @property
    def kernel(self) -> dict[Term, float]:
        """The factor of each term in the model's kernel, which is the mean of its targets' kernels."""
        factors: dict[Term, float] = defaultdict(float)
        for head in (head for target in self.targets for head in target.scorer.heads):
            factors[replace(head.term, weight=1.0)] += head.term.weight / head.scale / len(self.targets)
        return factors

    def vectors(self, described: Described) -> Tensor:
        """Float32 (N, D) on the CPU, whose dot products are the model's kernel, or close to it."""
        images = self.encodings(described)
        parts = [
            self._maps[term](images[term.cue].part(term.part)) * factor**0.5 for term, factor in self.kernel.items()
        ]
        return torch.cat(parts, dim=1).float().cpu()

    @cached_property
    def _maps(self) -> dict[Term, FeatureMap]:
        heads = {replace(head.term, weight=1.0): head for target in self.targets for head in target.scorer.heads}
        maps = {}
        for term, head in heads.items():
            rows = torch.arange(head.coefficients.shape[1])
            is_landmark = torch.isin(rows, sample_rows(len(rows), N_LANDMARKS, seed=0)).to(self.device)
            maps[term] = FeatureMap(
                term.kernel, chosen_rows(head.support.prepared(term.part, term.kernel), is_landmark)
            )
        return maps

    def compacted(self) -> Self:
        """A model to keep: it holds on to no training image that it can do without."""
        scorers = compacted([target.scorer for target in self.targets])
        return replace(
            self,
            encoders={cue: Encoder(encoder.stages, encoder.states) for cue, encoder in self.encoders.items()},
            targets=[replace(target, scorer=scorer) for target, scorer in zip(self.targets, scorers, strict=True)],
        )
