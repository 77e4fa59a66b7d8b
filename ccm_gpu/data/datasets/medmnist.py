"""DATA as a MedMNIST `.npz` file."""

import zipfile
from pathlib import Path

import numpy as np

from ccm_gpu.data.datasets.labels import Value
from ccm_gpu.data.datasets.listing import Entry, Listing
from ccm_gpu.errors import UserError, require, require_choice

MAX_UNPACKED_BYTES = 16_000_000_000
_PARTS = {None: ("train", "val", "test"), "train": ("train", "val"), "test": ("test",)}


def list_medmnist(path: Path, split: str | None) -> Listing:
    require_choice("split", split, _PARTS)
    with zipfile.ZipFile(path) as packed:
        size = sum(member.file_size for member in packed.infolist() if member.filename.startswith(_PARTS[split]))
    require(size <= MAX_UNPACKED_BYTES, f"unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB; use a smaller image size")
    listing = Listing()
    with np.load(path, allow_pickle=False) as arrays:
        parts = [part for part in _PARTS[split] if f"{part}_images" in arrays and f"{part}_labels" in arrays]
        first = _PARTS[split][0]
        require(parts, f"has no arrays {first}_images and {first}_labels; give a MedMNIST file")
        for part in parts:
            try:
                images, labels = arrays[f"{part}_images"], arrays[f"{part}_labels"]
            except ValueError as error:
                raise UserError("holds damaged or pickled arrays; save them as plain numbers or text") from error
            require(
                labels.shape[1:] in ((), (1,)), "gives each image several labels; use a set with one class an image"
            )
            is_flat = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3))
            require(is_flat, f"has {part}_images of shape {images.shape}; use a set of 2D images")
            require(len(images) == len(labels), f"has {len(images)} {part} images but {len(labels)} labels; mend it")
            for index, (image, label) in enumerate(zip(images, labels.ravel().astype(str).tolist(), strict=True)):
                listing.entries.append(Entry(image, f"{part}/{index}", (Value(label),)))
    listing.notes.append(f"MedMNIST parts used: {', '.join(parts)}.")
    return listing


def unpack_listed(entries: list[Entry]) -> list[Entry]:
    """Give their arrays to a table's rows with paths such as `set.npz/train/17`, which `audit` writes."""
    arrays: dict[Path, Path | np.ndarray] = {}
    paths = [entry.image for entry in entries if isinstance(entry.image, Path)]
    for file in {path.parent.parent for path in paths if ".npz" in str(path).lower()}:
        if file.suffix.lower() == ".npz" and file.is_file():
            arrays |= {file / entry.name: entry.image for entry in list_medmnist(file, None).entries}
    if not arrays:
        return entries
    return [entry._replace(image=arrays.get(path, path)) for entry, path in zip(entries, paths, strict=True)]
