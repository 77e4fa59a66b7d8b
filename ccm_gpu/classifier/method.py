"""A method: its cues and every setting that shapes the model. These dataclasses hold the defaults of the config."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import torch

from ccm_gpu.classifier.pose import POSE_DESCRIBERS
from ccm_gpu.errors import UserError, require, require_whole
from ccm_gpu.features.cue import Cue
from ccm_gpu.features.cues.fisher import FisherCue
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.extractor import Reader
from ccm_gpu.features.registry import known_cues
from ccm_gpu.features.training_set import MOST_SEARCHED_IMAGES
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.learning.tuning import starting_mix
from ccm_gpu.svm.kernels import COEF0, DEGREE, Kernel

SAMPLED_IMAGES = 1.3 * MOST_SEARCHED_IMAGES  # so that the search finds enough of them when a fold is held out


@dataclass
class Method:
    name: str = ""
    cues: dict[str, Cue] = field(default_factory=dict)
    svm: SVMSettings = field(default_factory=SVMSettings)
    tune: bool = True
    inner_folds: int = 5
    undo_poses: bool = False  # turn and invert each image to lie as the training images do
    false_alarms: float = 0.05  # the share of ordinary images that are called unfamiliar
    image_size: int = 512  # the longer side, to which every image is scaled first
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.cues, "the method has no cue left: leave fewer out")
        for key in ("tune", "undo_poses"):
            require(isinstance(getattr(self, key), bool), f"{key}={getattr(self, key)} must be true or false")
        is_rate = isinstance(self.false_alarms, int | float) and 0 < self.false_alarms <= 0.5
        require(is_rate, f"false_alarms={self.false_alarms} must be a fraction over 0 and up to 0.5, such as 0.05")
        for key, low, high in (("inner_folds", 2, 100), ("image_size", 16, 2048), ("seed", 0, 2**32 - 1)):
            require_whole(key, getattr(self, key), low, high)
        kernels = [term.kernel for term in self.terms()]
        for name, cue in self.cues.items():
            for kernel in (self.svm.kernel or part.kernel for part in cue.parts().values()):
                require(
                    cue.is_histogram or kernel not in ("intersection", "hellinger"),
                    f"svm.kernel={kernel} makes no sense for {name} features that can be negative: use svm.kernel=rbf",
                )
            require(
                len(self.cues) == 1 or not cue.virtual_samples(), f"{name}.virtual_shifts needs a method of one cue"
            )
        names = {kernel.name for kernel in kernels}
        for key, applies in (
            ("gamma", self.svm.gamma is None or any(kernel.has_gamma for kernel in kernels)),
            ("degree", self.svm.degree is None or "poly" in names),
            ("coef0", self.svm.coef0 == COEF0 or "poly" in names),
        ):
            require(applies, f"svm.{key} makes no sense with the {'/'.join(sorted(names))} kernel: drop it")
        require(
            self.svm.solver != "nearest" or (len(kernels) == 1 and names <= {"rbf", "l1_rbf"}),
            "svm.solver=nearest needs one cue and a distance: use svm.kernel=rbf or l1_rbf",
        )

    def terms(self) -> list[Term]:
        """Every part of every cue, with weights that sum to 1. A gamma that is not given is still to be measured."""
        svm = self.svm
        shape = (1.0 if svm.gamma is None else svm.gamma, DEGREE if svm.degree is None else svm.degree, svm.coef0)
        parts = {(name, key): part for name, cue in self.cues.items() for key, part in cue.parts().items()}
        total = sum(part.weight for part in parts.values())
        return [
            Term(*key, Kernel(svm.kernel or part.kernel, *shape), part.weight / total) for key, part in parts.items()
        ]

    def with_backbone(self, backbone: str | None) -> Self:
        if backbone is None:
            return self
        cue = self.cues.get("pretrained")
        if not isinstance(cue, PretrainedCue):
            raise UserError(f"--backbone makes no sense with method={self.name}: drop it, or use fusion_pretrained")
        return replace(self, cues=self.cues | {"pretrained": replace(cue, backbone=backbone)})

    def pinned(self) -> Self:
        """The method to train with: whatever its cues refer to outside, such as a network, is fixed as it is now."""
        return replace(self, cues={name: cue.pinned() for name, cue in self.cues.items()})

    @property
    def takes_drafts(self) -> bool:
        """Whether a large file may be decoded at a lower resolution. The papers' methods depend on every pixel."""
        return any(isinstance(cue, FisherCue | PretrainedCue) for cue in self.cues.values())

    def reader(self, device: torch.device, n_training: int | None = None) -> Reader:
        """Told how many of its images are for training, it spares the cues that tuning tries on only some of those."""
        describers = {name: cue.describer() for name, cue in self.cues.items()}
        reader = Reader(
            describers | (POSE_DESCRIBERS if self.undo_poses else {}),
            self.image_size,
            device,
            may_draft=self.takes_drafts,
        )
        uses_labels = any(stage.uses_labels for cue in self.cues.values() for stage in cue.stages())
        if not self.tune or uses_labels or n_training is None or 0 < n_training <= SAMPLED_IMAGES:
            return reader
        starting = {term.cue for term in starting_mix(self.terms())}
        others = [*reader.describers.values()]  # a description that two cues share costs the second nothing
        sampled = tuple(name for name, own in describers.items() if name not in starting and others.count(own) == 1)
        return replace(reader, sampled=sampled, share=n_training and SAMPLED_IMAGES / n_training) if sampled else reader

    def to_config(self) -> dict[str, Any]:
        """Plain values under their config keys."""
        config = asdict(self)
        return {**config.pop("cues"), **config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The method of a config; its other keys are ignored. Each section named after a cue adds that cue."""
        plain = {key.name: config[key.name] for key in fields(cls) if key.name in config.keys() - {"cues", "svm"}}
        cues = {name: _section(name, cue, config[name]) for name, cue in known_cues().items() if name in config}
        return cls(cues=cues, svm=_section("svm", SVMSettings, config.get("svm", {})), **plain)


def _section(name: str, settings: Any, values: dict[str, Any]) -> Any:
    """A key that `values` lacks takes its default, so a file that is older than a setting stays valid."""
    for key in values.keys() - {key.name for key in fields(settings)}:
        raise UserError(f"{name}.{key} is no setting of the installed version: correct it, or upgrade")
    return settings(**values)
