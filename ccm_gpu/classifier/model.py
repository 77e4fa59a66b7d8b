"""A trained model. It needs neither scikit-learn nor Hydra, so that labelling one file starts quickly."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.features.encoder import Encoder, Encodings
from ccm_gpu.features.extractor import Described, Reader
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Scorer, decision_values


@dataclass(frozen=True)
class Model:
    method: Method
    classes: list
    encoders: Mapping[str, Encoder]  # of the cues that have a weight
    scorer: Scorer
    calibration: Calibration | None
    solver: str
    cost: float
    synonyms: dict[str, str] = field(default_factory=dict)  # the class of each DICOM code, and of its other meanings

    @property
    def device(self) -> torch.device:
        return self.scorer.bias.device

    @property
    def reader(self) -> Reader:
        describers = {cue: self.method.cues[cue].describer() for cue in self.encoders}
        return Reader(describers, self.method.image_size, self.device, sketches=False)

    def encodings(self, described: Described) -> Encodings:
        return {cue: encoder.encoding(described.cues[cue]) for cue, encoder in self.encoders.items()}

    def scores(self, described: Described) -> Tensor:
        return decision_values(self.scorer, self.encodings(described))

    def compacted(self) -> Self:
        """A model to keep: it holds on to no training image that it can do without."""
        return replace(
            self,
            method=replace(self.method, cues={name: cue.pinned() for name, cue in self.method.cues.items()}),
            encoders={cue: Encoder(encoder.stages, encoder.states) for cue, encoder in self.encoders.items()},
            scorer=self.scorer._replace(heads=[head.compacted() for head in self.scorer.heads]),
        )
