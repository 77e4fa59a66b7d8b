"""The files of a frozen network, from the Hugging Face hub or a local folder. No code or pickle is ever fetched."""

import hashlib
import json
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from ccm_gpu.errors import UserError, require
from ccm_gpu.runtime.atomic import version_of

NETWORK_FILES = ("config.json", "model*.safetensors*")
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


class Backbone(NamedTuple):
    """One network, fixed. It names no file of the hub's cache, so another machine can find its own copy."""

    name: str  # a hub id or a folder
    revision: str  # the hub's commit; "" for a folder, and for the hub's main branch
    weights: str  # their checksum

    def folder(self, files: tuple[str, ...] = NETWORK_FILES) -> Path:
        return _locate(self.name, self.revision, files)

    def check_weights(self) -> None:
        require(
            _weights_checksum(self.name, self.folder()) == self.weights,
            f"{self.name}: has other weights than the model was trained with; name those with --backbone",
        )

    def read_weights(self) -> dict[str, Tensor]:
        """The tensors, in memory: a mapped file would change the network when it is overwritten."""
        self.check_weights()
        files = {path.name: path for path in _weight_files(self.name, self.folder())}
        index, wanted = self.folder() / "model.safetensors.index.json", {"model.safetensors"}
        if "model.safetensors" not in files and index.is_file():
            wanted = set(json.loads(index.read_bytes())["weight_map"].values())
        tensors: dict[str, Tensor] = {}
        for name in sorted(wanted):
            require(name in files, f"{self.name}: lacks the safetensors file {name}; copy the backbone again")
            tensors |= safetensors.torch.load(files[name].read_bytes())
        self.check_weights()  # they may have changed meanwhile
        return tensors


def find_backbone(name: str, revision: str) -> Backbone:
    """What a folder, or a branch, tag or commit on the hub, holds now."""
    folder = _locate(name, revision, NETWORK_FILES)
    is_local = Path(name).is_dir()
    require(not (is_local and revision), f"pretrained.revision makes no sense with the folder {name}: drop it")
    return Backbone(name, "" if is_local else folder.name, _weights_checksum(name, folder))


def _locate(name: str, revision: str, files: tuple[str, ...]) -> Path:
    require(find_spec("transformers"), "a pretrained backbone needs an extra: pip install '.[pretrained]'")
    require(name, "this model was trained with a backbone from a local folder: name that with --backbone")
    return Path(name) if Path(name).is_dir() else _download(name, revision, files)


@cache  # so that a branch stays at one commit for the whole run
def _download(name: str, revision: str, files: tuple[str, ...]) -> Path:
    """The commit's folder in the hub's cache. Without a connection, the client answers from that cache."""
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=list(files)))
    except (OSError, errors.HFValidationError, errors.HTTPError) as error:
        raise UserError(f"{name}: {_hub_fault(error, revision)}") from error


def _hub_fault(error: BaseException, revision: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # why the client had to fall back on its cache
    uncached = f"{f'revision {revision} ' if revision else ''}is not wholly in the hub's local cache"
    match error:
        case errors.HFValidationError():
            return "is neither a folder nor a hub id; check --backbone"
        case errors.GatedRepoError():
            return "is gated; accept its terms on the hub, and set HF_TOKEN"
        case errors.RepositoryNotFoundError():
            return "is no folder, and the hub shows no such model; check --backbone, or set HF_TOKEN if it is private"
        case errors.RevisionNotFoundError():
            return f"has no revision {revision or 'main'} on the hub; check pretrained.revision, or give a folder"
        case errors.HfHubHTTPError():
            return f"is no folder, and the hub answered with HTTP status {error.response.status_code}"
        case errors.OfflineModeIsEnabled() | errors.LocalEntryNotFoundError():
            return f"{uncached}, and the client is offline; unset HF_HUB_OFFLINE, or give --backbone a folder"
        case OSError(strerror=str(cause)) if not isinstance(error, ConnectionError):
            return f"cannot be stored in the hub's local cache ({cause}); set HF_HOME to a writable folder with room"
    return f"{uncached}, and the hub cannot be reached ({type(error).__name__}); connect, or give --backbone a folder"


def _weight_files(name: str, folder: Path) -> tuple[Path, ...]:
    files = tuple(sorted(folder.glob("model*.safetensors")))
    require(files, f"{name}: holds no model.safetensors; give a backbone saved in that format")
    return files


def _weights_checksum(name: str, folder: Path) -> str:
    files = _weight_files(name, folder)
    try:
        return _checksum(files, tuple(map(version_of, files)))
    except OSError as error:
        raise UserError(f"{name}: its weights cannot be opened ({error.strerror}); check the files") from error


@lru_cache(maxsize=8)
def _checksum(files: tuple[Path, ...], stamps: tuple) -> str:
    hasher = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()
