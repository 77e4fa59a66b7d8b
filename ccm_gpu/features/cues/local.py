"""Setia's local features: points, their relational descriptors, and the words that a codebook gives those."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ccm_gpu.features.cue import Stage
from ccm_gpu.ops import relational_features, salient_points
from ccm_gpu.ops.canvas import by_size
from ccm_gpu.ops.setia.dog import DOG_RULE, DogRule, dog_points
from ccm_gpu.ops.setia.relational import LBP_MARGIN
from ccm_gpu.ops.setia.salient import BORDER
from ccm_gpu.ops.setia.words import kmeans, nearest_words, to_bytes
from ccm_gpu.runtime.rows import Arrays, Rows


@dataclass(frozen=True)
class LocalDescriber:
    """Gives `points` (B, N, 2), -1 where there is none; `descriptors` (B, N, D) as bytes; and DoG points' `scales`."""

    detector: str
    n_points: int
    min_saliency: float
    wavelet: str
    levels: int
    coefficient_threshold: float
    epsilon: float
    rings: tuple[tuple[float, ...], ...]
    n_directions: int
    rotation_invariant: bool
    position_weight: float
    border: int = field(default=BORDER, kw_only=True)
    dog_rule: tuple = field(default=DOG_RULE, kw_only=True)
    lbp_margin: float = field(default=LBP_MARGIN, kw_only=True)

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        points, saliency, scales = self._detect(images, sizes)
        if self.min_saliency > 0:
            points = torch.where(saliency[..., None] > self.min_saliency, points, -1)
        features = relational_features(
            images,
            points,
            self.epsilon,
            rings=self.rings,
            n_directions=self.n_directions,
            lbp_margin=self.lbp_margin,
            scales=scales,
            sizes=sizes,
        )
        if self.rotation_invariant:  # the paper's sum of each ring, as a mean so that it stays within [0, 1]
            features = features.unflatten(2, (len(self.rings), self.n_directions)).mean(3)
        if self.position_weight > 0:
            place = points.clamp(min=0) / sizes.flip(1).to(points.device)[:, None]
            features = torch.cat([features, place * self.position_weight], dim=2) / max(self.position_weight, 1)
        return {"points": points.short(), "descriptors": to_bytes(features)} | (
            {} if scales is None else {"scales": scales}
        )

    def _detect(self, images: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        if self.detector == "wavelet":
            points, saliency = salient_points(
                images,
                self.n_points,
                wavelet=self.wavelet,
                levels=self.levels,
                threshold=self.coefficient_threshold,
                border=self.border,
                sizes=sizes,
            )
            return points, saliency, None
        rows, groups = zip(*by_size(images, sizes), strict=True)
        order = torch.tensor([row for group in rows for row in group]).argsort()
        rule = DogRule(*self.dog_rule)
        found = zip(*(dog_points(group, self.n_points, border=self.border, rule=rule) for group in groups), strict=True)
        points, saliency, scales = (torch.cat(parts)[order] for parts in found)
        return points, saliency, scales


@dataclass(frozen=True)
class ShiftRings(Stage):
    """A virtual sample: each ring's values move round by `steps`, as if the patch had turned."""

    steps: int
    n_rings: int
    n_directions: int

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        descriptors, length = batch["descriptors"].clone(), self.n_rings * self.n_directions
        rings = descriptors[..., :length].unflatten(2, (self.n_rings, self.n_directions))
        descriptors[..., :length] = rings.roll(self.steps, dims=3).flatten(2)
        return batch | {"descriptors": descriptors}


@dataclass(frozen=True)
class Codebook(Stage):
    """Replaces `descriptors` with `words` (B, N), -1 where there is no point."""

    n_clusters: int
    n_samples: int

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        rows = rows.sample(self.n_samples, seed)
        # Points come strongest first and missing ones last, so a count says which of an image's points exist.
        counts = rows.only("points").map(lambda batch: {"n": (batch["points"][..., 0] >= 0).sum(1)})["n"].cpu()
        ends = counts.cumsum(0)
        rng = torch.Generator().manual_seed(seed)
        chosen = torch.randint(max(int(ends[-1]), 1), (self.n_samples if ends[-1] else 0,), generator=rng)
        image = torch.searchsorted(ends, chosen, right=True)
        samples = rows.entries("descriptors", image, chosen - (ends - counts)[image])
        return {"centres": kmeans(samples, self.n_clusters, seed).round().clamp(0, 255).to(torch.uint8)}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        words = nearest_words(batch["descriptors"], state["centres"])
        kept = {name: values for name, values in batch.items() if name != "descriptors"}
        return kept | {"words": torch.where(batch["points"][..., 0] >= 0, words, -1).short()}
