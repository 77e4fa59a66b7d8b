"""The cue of a frozen network: its pooled last layers and, beside other cues, the patches of a middle layer."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.errors import require, require_whole
from ccm_gpu.features.backbone import load_network, weights_checksum
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.features.rows import Arrays, Rows
from ccm_gpu.features.vectors import Standardise
from ccm_gpu.ops.field import exposed_fields
from ccm_gpu.ops.fisher import mirror_pca, residual_vectors
from ccm_gpu.ops.words import kmeans

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LAST_BLOCKS = 4
PATCH_DEPTH = 0.6  # patches this far into a network suit radiographs better than its last ones
PATCH_LEVELS = 16  # to a standard deviation, when a patch is stored as bytes
N_COMPONENTS, SAMPLED_IMAGES, SAMPLES = 128, 400, 40_000

_loading = threading.Lock()


@dataclass(frozen=True)
class NetworkDescriber:
    """`vector` is the class token and mean patch of a transformer's last blocks, or the last feature map's mean."""

    backbone: str
    weights: str
    side: int
    keep_patches: bool

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        with _loading:
            network = load_network(self.backbone, self.weights, images.device)
        mean, spread = (images.new_tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_SPREAD))
        pixels = (exposed_fields(images, sizes, self.side) - mean) / spread
        with torch.no_grad(), _without_tf32(images.device):
            layers = network(pixel_values=pixels, output_hidden_states=True).hidden_states
        middle = layers[int(PATCH_DEPTH * len(layers))]
        if middle.ndim == 4:
            vector, patches = layers[-1].mean((2, 3)), middle.flatten(2).mT
        else:
            blocks = map(_standardised, layers[-LAST_BLOCKS:])
            vector = torch.cat([part for block in blocks for part in (block[:, 0], block[:, 1:].mean(1))], dim=1)
            patches = middle[:, 1:]
        if not self.keep_patches:
            return {"vector": vector}
        return {"vector": vector, "patches": (_standardised(patches) * PATCH_LEVELS).round_().clamp_(-127, 127).char()}


def _standardised(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def _without_tf32(device: torch.device) -> AbstractContextManager:
    """cuDNN would round convolutions to TF32, which changes rankings. Its flags are global, so the CPU leaves them."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True)


@dataclass(frozen=True)
class EncodePatches(Stage):
    n_words: int

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        patches = rows.sample(SAMPLED_IMAGES, seed).only("patches").take()["patches"].flatten(0, 1)
        samples = Rows({"patches": patches}, rows.device).sample(SAMPLES, seed).take()["patches"].float()
        unchanged = torch.arange(samples.shape[1], device=rows.device)
        centre, axes, _ = mirror_pca(samples, unchanged, min(N_COMPONENTS, len(unchanged)))
        points = (samples - centre) @ axes
        words = kmeans(points, self.n_words, seed)
        spread = torch.cdist(points, words).amin(1).square().mean().clamp(min=1e-6)
        return {"centre": centre, "axes": axes, "words": words, "spread": spread[None]}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        points = (batch["patches"] - state["centre"]) @ state["axes"]
        return batch | {"patches": residual_vectors(points, state["words"], state["spread"]).half()}


@dataclass
class PretrainedCue(Cue):
    """The keys `pretrained.*`."""

    backbone: str = "facebook/dinov2-small"
    weights: str = ""  # their checksum; a saved model has it, and then refuses other weights
    side: int = 224
    patch_words: int = 0  # with 0, only the pooled vector is used

    def __post_init__(self) -> None:
        require_whole("pretrained.side", self.side, 28, 1024)
        require_whole("pretrained.patch_words", self.patch_words, 0, 1024)

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("rbf", 0.3)} | ({"patches": Part("linear", 1.4)} if self.patch_words else {})

    def describer(self) -> NetworkDescriber:
        found = weights_checksum(self.backbone)
        require(
            self.weights in ("", found),
            f"{self.backbone}: has other weights than the model was trained with; name those with --backbone",
        )
        return NetworkDescriber(self.backbone, found, self.side, keep_patches=self.patch_words > 0)

    def stages(self) -> list[Stage]:
        return [EncodePatches(self.patch_words), Standardise()] if self.patch_words else [Standardise()]

    def pinned(self) -> Self:
        return replace(self, weights=self.weights or weights_checksum(self.backbone))

    def portable(self) -> Self:
        return replace(self, backbone="") if Path(self.backbone).is_dir() else self
