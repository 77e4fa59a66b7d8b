"""Training images, encoded once for whatever is then learned from them."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ccm_gpu.features.cue import Cue
from ccm_gpu.features.encoder import Encodings, FittingEncoder
from ccm_gpu.features.extractor import Described
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.rows import Rows, collect, digest


class TrainingSet:
    """Its rows are the images, followed by their virtual samples. Only feature selection looks at `labels`."""

    def __init__(self, cues: Mapping[str, Cue], described: Described, labels: Tensor, seed: int, cache: Cache) -> None:
        self._cues, self._seed, self._cache = cues, seed, cache
        self._rows = {name: _with_virtual_samples(cue, described.cues[name]) for name, cue in cues.items()}
        self.source = torch.arange(len(next(iter(self._rows.values())))) % len(described)  # each row's image
        self._labels = labels[self.source]
        self.encoders = {name: self._encoder(name, rows, self._labels) for name, rows in self._rows.items()}
        self.encodings: Encodings = {name: encoder.training_encoding() for name, encoder in self.encoders.items()}
        self.uses_labels = any(stage.uses_labels for encoder in self.encoders.values() for stage in encoder.stages)

    def _encoder(self, cue: str, rows: Rows, labels: Tensor) -> FittingEncoder:
        return FittingEncoder(self._cues[cue].stages(), rows, labels, self._seed, self._cache)

    def refitted(self, kept: Tensor) -> Encodings:
        """All rows, through stages that learned from the `kept` ones alone."""
        labels = self._labels[kept]
        return {cue: self._encoder(cue, rows.subset(kept), labels).encoding(rows) for cue, rows in self._rows.items()}

    def sample(self, rows: Tensor, needed: Collection[str]) -> Encodings:
        """Some rows. A cue that may never be needed for the others encodes these alone."""
        return {
            cue: whole.subset(rows) if cue in needed else self.encoders[cue].encoding(self._rows[cue].subset(rows))
            for cue, whole in self.encodings.items()
        }


def _with_virtual_samples(cue: Cue, rows: Rows) -> Rows:
    stages = cue.virtual_samples()
    if not stages:
        return rows
    batches = chain(rows.batches(dict), *(rows.batches(partial(stage.encode, state={})) for stage in stages))
    arrays = collect(batches, len(rows) * (1 + len(stages)), "Virtual samples")
    return Rows(arrays, rows.device, digest(rows.key, stages))
