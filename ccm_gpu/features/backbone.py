"""Finding, checking and loading a frozen network from the Hugging Face hub or a local folder."""

import hashlib
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ccm_gpu.errors import UserError, require


@cache
def _locate(backbone: str) -> Path:
    """The folder with the backbone's config and safetensors. Neither code nor pickles are ever fetched."""
    require(find_spec("transformers"), "a pretrained backbone needs an extra: pip install '.[pretrained]'")
    require(backbone, "this model was trained with a backbone from a local folder: name that with --backbone")
    if Path(backbone).is_dir():
        return Path(backbone)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(backbone, allow_patterns=["config.json", "model*.safetensors*"]))
    except Exception as error:  # the hub's client raises many kinds
        cause = type(error).__name__
        raise UserError(f"{backbone}: is no folder, and the hub did not give it ({cause}); check --backbone") from error


@lru_cache(maxsize=8)
def _checksum(files: tuple[Path, ...], stamps: tuple[int, ...]) -> str:
    hasher = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()


def weights_checksum(backbone: str) -> str:
    files = tuple(sorted(_locate(backbone).glob("model*.safetensors")))
    require(files, f"{backbone}: holds no model.safetensors; give a backbone saved in that format")
    return _checksum(files, tuple(path.stat().st_ctime_ns for path in files))


@lru_cache(maxsize=2)
def load_network(backbone: str, weights: str, device: torch.device) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the classifier's weights, which we leave unused
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(
            _locate(backbone), trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"{backbone}: cannot be loaded without remote code ({cause}); choose another") from error
    require(network.main_input_name == "pixel_values", f"{backbone}: is no image model; choose another")
    return network.to(device).eval()
