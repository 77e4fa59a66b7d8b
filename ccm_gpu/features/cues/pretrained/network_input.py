"""What input a frozen network was trained on: its side and its normalisation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ccm_gpu.errors import require
from ccm_gpu.features.cues.pretrained.backbone import PREPROCESSOR_FILES, Backbone
from ccm_gpu.features.cues.pretrained.network import refusing

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
USUAL_SIDE = 224
TRIAL_SIDE = 251  # no network's own, so a preprocessor that leaves it alone has no side


class Preprocessing(NamedTuple):
    """A grey level x in [0, 1] becomes `(x - mean) / std` in each channel."""

    mean: list[float]
    std: list[float]
    side: int | None = None

    def for_channels_of(self, config: Any) -> "Preprocessing":
        n_channels = _timm_arguments(config).get("in_chans") or getattr(config, "num_channels", 3)
        if n_channels == len(self.mean):
            return self
        mean, std = ([sum(values) / len(values)] * n_channels for values in (self.mean, self.std))
        return Preprocessing(mean, std, self.side)


def network_input(pictures: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Grey pictures (B, 1, H, W) in [0, 1], repeated in each of the network's channels and normalised."""
    from torchvision.transforms import v2  # slow to import, and no other cue needs it

    return v2.Normalize(mean, std)(pictures.expand(-1, len(mean), -1, -1))


def own_preprocessing(backbone: Backbone, config: Any) -> Preprocessing | None:
    """From timm's `pretrained_cfg` or the preprocessor's config, if the backbone has either."""
    timm = getattr(config, "pretrained_cfg", None) or {}
    if "mean" in timm and "std" in timm:
        return Preprocessing(list(timm["mean"]), list(timm["std"]), timm.get("input_size", [None])[-1])
    folder = backbone.folder(PREPROCESSOR_FILES)
    if not any((folder / name).is_file() for name in PREPROCESSOR_FILES):
        return None
    import transformers

    with refusing(backbone.name, "its preprocessor cannot be used; give pretrained.side, .mean and .std"):
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        except ValueError:  # It has no class in transformers. ViT's does what the usual keys say, and no more.
            processor = transformers.ViTImageProcessor.from_pretrained(folder)
            require(not hasattr(processor, "auto_map"), f"{backbone.name}: its preprocessor needs remote code")
        return _measured(processor)


def _measured(processor: Any) -> Preprocessing:
    """Preprocessors differ in their keys and defaults, so see what this one makes of a black and a white picture."""
    is_grey = torch.tensor(getattr(processor, "image_mean", None) or IMAGENET_MEAN).shape == (1,)
    pictures = [Image.new("L" if is_grey else "RGB", (TRIAL_SIDE, TRIAL_SIDE), shade) for shade in ("black", "white")]
    pixels = processor(pictures, return_tensors="pt")["pixel_values"].double()
    _, _, height, width = pixels.shape
    black, white = pixels[:, :, height // 2, width // 2]
    std = 1 / (white - black)
    # Rounding undoes the noise of float32, which gives the published numbers back.
    means, stds = ([float(f"{value:.6g}") for value in values.tolist()] for values in (0 - black * std, std))
    return Preprocessing(means, stds, None if height == TRIAL_SIDE else height)


def likely_sides(config: Any, preprocessed_side: int | None) -> tuple[int, ...]:
    """The sides to try, best first. A config's large side comes last: DINOv2's says 518, yet it is used at 224."""
    built_for = _timm_arguments(config).get("img_size") or getattr(config, "image_size", None) or USUAL_SIDE
    built_for = built_for if isinstance(built_for, int) else built_for[0]
    return tuple(dict.fromkeys(side for side in (preprocessed_side, min(built_for, USUAL_SIDE), built_for) if side))


def _timm_arguments(config: Any) -> dict[str, Any]:
    return getattr(config, "model_args", None) or {}
