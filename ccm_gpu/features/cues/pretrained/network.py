"""Building a frozen network from a backbone's files, and running it."""

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from ccm_gpu.errors import UserError, require
from ccm_gpu.features.cues.pretrained.backbone import Backbone

CPU = torch.device("cpu")
# What transformers and timm raise on a file or an input that they cannot use.
LIBRARY_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)

_loading = threading.Lock()


@dataclass(frozen=True)
class Network:
    name: str
    module: Any
    absent: list[str]  # weights that the files lack or hold in another shape. They are NaN, so any use of one shows.

    def layers(self, pixels: Tensor) -> list[Tensor]:
        """The hidden states, each as tokens (B, N, C) or as a map of four dimensions."""
        inputs = {"pixel_values": pixels}
        if self.module.config.model_type == "vit_mae":  # it orders the patches by this noise, which is else random
            n_patches = self.module.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(n_patches, device=pixels.device).float().expand(len(pixels), -1)
        with torch.no_grad(), _without_tf32(pixels.device):
            output = self.module(**inputs, output_hidden_states=True, return_dict=True)
        layers = list(output.get("hidden_states") or ())
        require(layers, f"{self.name}: gives no hidden states to take features from; choose another backbone")
        if not torch.stack([layer.sum() for layer in layers]).isfinite().all():
            require(self.absent, f"{self.name}: gives values that are not finite; check its weights")
            raise UserError(
                f"{self.name}: {len(self.absent)} of its weights are missing or of another shape than config.json "
                f"says, such as {self.absent[0]}; copy it again, or choose another backbone"
            )
        return layers


def load_network(backbone: Backbone, device: torch.device = CPU) -> Network:
    """The files are read once, so the network outlives them."""
    with _loading:
        return _build(backbone) if device == CPU else _copy_to(backbone, device)


@contextmanager
def refusing(name: str, what: str) -> Iterator[None]:
    """Report a library's failure as one line, in the library's own words."""
    from huggingface_hub.errors import StrictDataclassError

    try:
        yield
    except UserError:
        raise
    except (*LIBRARY_ERRORS, ImportError, OSError, SafetensorError, StrictDataclassError) as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
        raise UserError(f"{name}: {what} ({type(error).__name__}: {cause})") from error


@lru_cache(maxsize=2)
def _copy_to(backbone: Backbone, device: torch.device) -> Network:
    network = _build(backbone)
    return replace(network, module=copy.deepcopy(network.module).to(device))


@lru_cache(maxsize=2)
def _build(backbone: Backbone) -> Network:
    with refusing(backbone.name, "its weights cannot be read"):
        weights = backbone.read_weights()

    import transformers

    transformers.logging.set_verbosity_error()  # it would list the classifier's weights, which we leave unused
    transformers.logging.disable_progress_bar()
    with refusing(backbone.name, "transformers cannot build it"):
        config = _read_config(backbone)
        architecture: Any = transformers.MODEL_MAPPING[type(config)]
        # Given tensors and no folder, transformers opens no file that the config names, so no pickle.
        module, report = architecture.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    not_loaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    absent = {name: t for name, t in module.state_dict().items() if name in not_loaded and t.is_floating_point()}
    for values in absent.values():
        values.fill_(torch.nan)
    if module.main_input_name != "pixel_values":  # CLIP and SigLIP also have a tower for text
        require(hasattr(module, "vision_model"), f"{backbone.name}: is no image model; choose another backbone")
        module = module.vision_model
    return Network(backbone.name, module.eval(), list(absent))


def _read_config(backbone: Backbone) -> Any:
    import transformers

    name, folder = backbone.name, backbone.folder()
    require((folder / "config.json").is_file(), f"{name}: holds no config.json; give a backbone saved by transformers")
    written, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    require(
        "auto_map" not in written or written.get("model_type") in transformers.CONFIG_MAPPING,
        f"{name}: needs remote code, which is never run; choose another backbone",
    )
    require(not written.get("quantization_config"), f"{name}: is quantised; choose a backbone with plain weights")
    require(
        ":" not in written.get("architecture", "") and "checkpoint_path" not in (written.get("model_args") or {}),
        f"{name}: its config.json tells timm to open other files; choose another backbone",
    )
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = None  # a config may name a kernel on the hub, which is remote code
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    return config


def _without_tf32(device: torch.device) -> AbstractContextManager:
    """cuDNN would round convolutions to TF32, which changes rankings. Its flags are global, so the CPU leaves them."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True)
