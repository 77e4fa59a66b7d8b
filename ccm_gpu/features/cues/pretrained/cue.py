"""The cue of a frozen network: its pooled last layers and, beside other cues, the patches of a middle layer."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.errors import require, require_whole, warn_once
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.features.cues.pretrained.backbone import Backbone, find_backbone
from ccm_gpu.features.cues.pretrained.network import load_network
from ccm_gpu.features.cues.pretrained.network_input import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Preprocessing,
    likely_sides,
    network_input,
    own_preprocessing,
)
from ccm_gpu.features.cues.pretrained.network_trial import try_network
from ccm_gpu.features.cues.vectors import Standardise
from ccm_gpu.ops.dense.field import FIELD_RULE, FieldRule, exposed_fields
from ccm_gpu.ops.dense.fisher import DAMPING, RESIDUAL_SHARPNESS, mirror_pca, residual_vectors
from ccm_gpu.ops.setia.words import kmeans
from ccm_gpu.runtime.rows import Arrays, Rows

LAST_BLOCKS = 4
PATCH_DEPTH = 0.6  # patches this far into a network suit radiographs better than its last ones
PATCH_LEVELS = 16  # to a standard deviation, when a patch is stored as bytes
N_COMPONENTS, SAMPLED_IMAGES, SAMPLES = 128, 400, 40_000


@dataclass(frozen=True)
class NetworkDescriber:
    """`vector` is any class token and the mean patch of a transformer's last blocks, or the last feature map's mean."""

    backbone: Backbone
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    leading_tokens: int
    channels_last: bool
    keep_patches: bool
    field_rule: tuple = field(default=FIELD_RULE, kw_only=True)
    last_blocks: int = field(default=LAST_BLOCKS, kw_only=True)
    patch_depth: float = field(default=PATCH_DEPTH, kw_only=True)
    patch_levels: float = field(default=PATCH_LEVELS, kw_only=True)

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        network = load_network(self.backbone, images.device)
        pictures = exposed_fields(images, sizes, self.side, FieldRule(*self.field_rule))
        layers = network.layers(network_input(pictures, self.mean, self.std))
        if self.channels_last:
            layers = [layer.movedim(3, 1) for layer in layers]
        middle = layers[int(self.patch_depth * len(layers))]
        if middle.ndim == 4:
            vector, patches = layers[-1].mean((2, 3)), middle.flatten(2).mT
        else:
            vector = torch.cat([self._pooled(_standardised(block)) for block in layers[-self.last_blocks :]], dim=1)
            patches = middle[:, self.leading_tokens :]
        if not self.keep_patches:
            return {"vector": vector}
        levels = _standardised(patches) * self.patch_levels
        return {"vector": vector, "patches": levels.round_().clamp_(-127, 127).char()}

    def _pooled(self, tokens: Tensor) -> Tensor:
        mean_patch = tokens[:, self.leading_tokens :].mean(1)
        return torch.cat([tokens[:, 0], mean_patch], dim=1) if self.leading_tokens else mean_patch


def _standardised(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


@dataclass(frozen=True)
class EncodePatches(Stage):
    n_words: int
    residual_sharpness: float = field(default=RESIDUAL_SHARPNESS, kw_only=True)
    damping: float = field(default=DAMPING, kw_only=True)

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        patches = rows.sample(SAMPLED_IMAGES, seed).tensor("patches").flatten(0, 1)
        samples = Rows({"patches": patches}, rows.device).sample(SAMPLES, seed).tensor("patches").float()
        unchanged = torch.arange(samples.shape[1], device=rows.device)
        centre, axes, _ = mirror_pca(samples, unchanged, min(N_COMPONENTS, len(unchanged)))
        points = (samples - centre) @ axes
        words = kmeans(points, self.n_words, seed)
        spread = torch.cdist(points, words).amin(1).square().mean().clamp(min=1e-6)
        return {"centre": centre, "axes": axes, "words": words, "spread": spread[None]}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        points = (batch["patches"] - state["centre"]) @ state["axes"]
        residuals = residual_vectors(points, state["words"], state["spread"], self.residual_sharpness, self.damping)
        return batch | {"patches": residuals.half()}


@dataclass
class PretrainedCue(Cue):
    """The keys `pretrained.*`. Training fills the empty ones from the backbone, and a saved model keeps them."""

    backbone: str = "facebook/dinov2-small"
    revision: str = ""  # a branch, tag or commit on the hub
    weights: str = ""  # their checksum; a saved model has it, and then refuses other weights
    side: int | None = None
    mean: list[float] | None = None  # of each input channel, for grey levels from 0 to 1
    std: list[float] | None = None
    leading_tokens: int | None = None  # before the patches; the first of them is the class token
    channels_last: bool | None = None  # in the feature maps
    patch_words: int = 0  # with 0, only the pooled vector is used

    def __post_init__(self) -> None:
        if self.side is not None:
            require_whole("pretrained.side", self.side, 28, 1024)
        if self.leading_tokens is not None:
            require_whole("pretrained.leading_tokens", self.leading_tokens, 0, 1024)
        require_whole("pretrained.patch_words", self.patch_words, 0, 1024)
        if self.mean is not None or self.std is not None:
            require(
                _are_numbers(self.mean, above=-math.inf)
                and _are_numbers(self.std, above=0)
                and len(self.mean or ()) == len(self.std or ()),
                f"pretrained.mean={self.mean} and pretrained.std={self.std} must each list one number a channel, "
                "with std above 0",
            )

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("rbf", 0.3)} | ({"patches": Part("linear", 1.4)} if self.patch_words else {})

    def describer(self) -> NetworkDescriber:
        cue = self.pinned()
        assert cue.side and cue.mean and cue.std and cue.leading_tokens is not None and cue.channels_last is not None
        layout = (cue.leading_tokens, cue.channels_last)
        return NetworkDescriber(cue._backbone(), cue.side, (*cue.mean,), (*cue.std,), *layout, cue.patch_words > 0)

    def stages(self) -> list[Stage]:
        return [EncodePatches(self.patch_words), Standardise()] if self.patch_words else [Standardise()]

    def pinned(self) -> Self:
        if self.weights and None not in vars(self).values():
            return self
        backbone = find_backbone(self.backbone, self.revision)
        backbone._replace(weights=self.weights or backbone.weights).check_weights()
        config = load_network(backbone).module.config
        given = Preprocessing(self.mean, self.std) if self.mean and self.std else None
        own = None if given and self.side else own_preprocessing(backbone, config)
        mean, std, _ = (given or own or Preprocessing(IMAGENET_MEAN, IMAGENET_STD)).for_channels_of(config)
        require(not given or len(given.mean) in (1, len(mean)), f"pretrained.mean must list 1 or {len(mean)} numbers")
        sides = (self.side,) if self.side else likely_sides(config, own.side if own else None)
        trial = try_network(backbone, sides, len(mean))
        if not (given or own):
            warn_once(
                f"{self.backbone} has no preprocessor_config.json, so ImageNet's normalisation is assumed; "
                "add that file, or give pretrained.mean and pretrained.std."
            )
        found = trial._asdict()
        for key, value in found.items():
            require(getattr(self, key) in (None, value), f"pretrained.{key} is {value} for {self.backbone}: drop it")
        return replace(self, revision=backbone.revision, weights=backbone.weights, mean=mean, std=std, **found)

    def portable(self) -> Self:
        return replace(self, backbone="") if Path(self.backbone).is_dir() else self

    def load(self) -> None:
        """Check a trained model's backbone and read it into memory, so that the model no longer needs its files."""
        self._backbone().check_weights()
        load_network(self._backbone())

    def _backbone(self) -> Backbone:
        return Backbone(self.backbone, self.revision, self.weights)


def _are_numbers(values: object, above: float) -> bool:
    return (
        bool(values)
        and isinstance(values, list)
        and all(type(x) in (int, float) and above < x < math.inf for x in values)
    )
