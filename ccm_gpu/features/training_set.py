"""Training images, encoded once for whatever is then learned from them."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ccm_gpu.features.cue import Cue
from ccm_gpu.features.encoder import Encoding, Encodings, FittingEncoder
from ccm_gpu.features.extractor import Described
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.rows import Rows, collect, digest

MOST_SEARCHED_IMAGES = 2000  # the search for settings runs on a sample of a larger training set


class TrainingSet:
    """Its rows are the images, followed by their virtual samples. Only feature selection looks at `labels`."""

    def __init__(self, cues: Mapping[str, Cue], described: Described, labels: Tensor, seed: int, cache: Cache) -> None:
        self._cues, self._described, self._seed, self._cache = cues, described, seed, cache
        self._rows = {name: _with_virtual_samples(cue, described.cues[name]) for name, cue in cues.items()}
        self.source = torch.arange(len(next(iter(self._rows.values())))) % len(described)  # each row's image
        self._labels = labels[self.source]
        self.encoders = {name: self._encoder(name, rows, self._labels) for name, rows in self._rows.items()}
        self.encodings = {name: encoder.training_encoding() for name, encoder in self.encoders.items()}
        for name in described.reader.sampled:
            self._fit_to_sample(name)
        self.uses_labels = any(stage.uses_labels for encoder in self.encoders.values() for stage in encoder.stages)

    def _encoder(self, cue: str, rows: Rows, labels: Tensor) -> FittingEncoder:
        return FittingEncoder(self._cues[cue].stages(), rows, labels, self._seed, self._cache)

    def _fit_to_sample(self, cue: str) -> None:
        """For a cue that describes only some of the images. The others are read again if it earns a weight."""
        described, rows = self._described, self.searched(torch.ones_like(self.source, dtype=torch.bool))
        self.encoders[cue] = encoder = self._encoder(cue, described.subset(rows).whole(cue), self._labels[rows])
        self.encodings[cue] = Encoding(
            digest(encoder.key, self._rows[cue].key),
            len(described),
            lambda: encoder.encoding(described.whole(cue)).vectors,
            described.reader.device,
            self._cache,
        )

    def searched(self, is_eligible: Tensor) -> Tensor:
        """The rows to search settings on. The lowest fingerprints are as good as random, and a Reader knows them."""
        rows = is_eligible.nonzero()[:, 0]
        order = self._described.fingerprints.cpu()[self.source[rows]].argsort(stable=True)
        return rows[order[:MOST_SEARCHED_IMAGES]].sort().values

    def refitted(self, kept: Tensor) -> Encodings:
        """All rows, through stages that learned from the `kept` ones alone."""
        labels = self._labels[kept]
        return {cue: self._encoder(cue, rows.subset(kept), labels).encoding(rows) for cue, rows in self._rows.items()}

    def sample(self, rows: Tensor, needed: Collection[str]) -> Encodings:
        """Some rows. A cue that may never be needed for the others encodes these alone."""

        def alone(cue: str) -> Encoding:
            is_sampled = cue in self._described.reader.sampled
            described = self._described.subset(rows).whole(cue) if is_sampled else self._rows[cue].subset(rows)
            return self.encoders[cue].encoding(described)

        return {cue: whole.subset(rows) if cue in needed else alone(cue) for cue, whole in self.encodings.items()}


def _with_virtual_samples(cue: Cue, rows: Rows) -> Rows:
    stages = cue.virtual_samples()
    if not stages:
        return rows
    batches = chain(rows.batches(dict), *(rows.batches(partial(stage.encode, state={})) for stage in stages))
    arrays = collect(batches, len(rows) * (1 + len(stages)), "Virtual samples")
    return Rows(arrays, rows.device, digest(rows.key, stages))
