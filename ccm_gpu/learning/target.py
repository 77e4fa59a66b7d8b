"""What is learned for one target, and how it turns decision values into labels."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Scorer
from ccm_gpu.learning.labels import Rule


class Verdict(NamedTuple):
    chosen: Tensor  # (N, K): the predicted labels
    probabilities: Tensor | None = None
    confidence: Tensor | None = None  # (N,): the chance that the chosen labels are exactly right


@dataclass(frozen=True)
class Target:
    name: str
    classes: list
    rule: Rule
    scorer: Scorer
    cost: float
    calibration: Calibration | None
    lowest_familiar: float | None = None  # the least clearness plus closeness of a familiar image
    unadapted: Scorer | None = None  # judges familiarity, since adapting makes a scorer sure of strangers too
    separator: str = "|"  # between the labels of a set, in tables
    synonyms: dict[str, str] = field(default_factory=dict)  # the class of each DICOM code, and of its other meanings

    def verdict(self, scores: Tensor) -> Verdict:
        chosen = self.rule.choose(scores)
        return Verdict(chosen, *self.calibration.link.chances(scores, chosen)) if self.calibration else Verdict(chosen)
