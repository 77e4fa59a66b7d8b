"""A trained model. It needs neither scikit-learn nor Hydra, so that labelling one file starts quickly."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.features.encoder import Encoding, encode
from ccm_gpu.features.extractor import Described, Reader
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Decision
from ccm_gpu.runtime.rows import Arrays


@dataclass(frozen=True)
class Model:
    method: Method
    classes: list
    states: dict[str, list[Arrays]]  # by cue and stage, for the cues that have a weight
    decision: Decision
    calibration: Calibration | None
    solver: str
    cost: float
    synonyms: dict[str, str] = field(default_factory=dict)  # the class of each DICOM code, and of its other meanings

    @property
    def device(self) -> torch.device:
        return self.decision.bias.device

    @property
    def reader(self) -> Reader:
        """Describes images with only the cues that have a weight."""
        describers = {cue: self.method.cues[cue].describer() for cue in self.states}
        return Reader(describers, self.method.image_size, self.device, sketches=False)

    def encodings(self, described: Described) -> dict[str, Encoding]:
        return {
            cue: Encoding("", partial(encode, self.method.cues[cue].stages(), states, described.cues[cue]), self.device)
            for cue, states in self.states.items()
        }

    def scores(self, described: Described) -> Tensor:
        """Decision values (N, K), on the CPU."""
        return self.decision.scores(self.encodings(described))
