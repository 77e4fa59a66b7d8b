"""What a classifier is given: images, labels, and the names of targets."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ccm_gpu.errors import require
from ccm_gpu.learning.adaptation import MOST_UNLABELLED
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.rows import sample_rows


class _ItemImages(Sequence):
    """The images of a torch dataset, each made only when it is read."""

    def __init__(self, dataset: Any, rows: range) -> None:
        self._dataset, self._rows = dataset, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return _ItemImages(self._dataset, self._rows[rows])
        return _image_of(self._dataset[self._rows[rows]])


def _image_of(item: Any) -> Any:
    """A dataset's item is an image and its label. scikit-learn's splitters hand over lists of those."""
    return item[0] if isinstance(item, tuple) else item


def as_images(images: Any) -> Sequence:
    if isinstance(images, Dataset):
        dataset: Any = images
        if _is_plain_image_folder(dataset):  # its loader would cut 16 bits to 8
            return [path for path, _ in dataset.samples]
        return _ItemImages(dataset, range(len(dataset)))
    shape = tuple(getattr(images, "shape", ()))
    is_one_image = isinstance(images, str | os.PathLike) or len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))
    require(not is_one_image, "give a list of images, or an array (N, H, W); put a single image in a list")
    return [*map(_image_of, images)]


def _is_plain_image_folder(dataset: Any) -> bool:
    if not hasattr(dataset, "loader"):
        return False
    from torchvision.datasets import folder

    is_folder = type(dataset) in (folder.ImageFolder, folder.DatasetFolder)
    return is_folder and dataset.transform is None and dataset.loader is folder.default_loader


def rows_to_adapt_to(n_unlabelled: int, seed: int) -> list[int]:
    return sample_rows(n_unlabelled, MOST_UNLABELLED, seed).tolist()


def meant_targets(names: Sequence[str], targets: Sequence[str]) -> list[str]:
    """The target that each name means: its namesake or, with a name for every target, the one in its place.

    The list is empty if the names fit in neither way.

    >>> [meant_targets(names, ["part", "view"]) for names in (["view"], ["region", "view"], ["view", "region"])]
    [['view'], ['part', 'view'], []]
    """
    if set(names) <= set(targets):
        return list(names)
    is_in_place = (name == own or name not in targets for name, own in zip(names, targets, strict=True))
    return list(targets) if len(names) == len(targets) and all(is_in_place) else []


def plain(value: Any) -> Any:
    """NumPy's, pandas' and torch's values as Python's, which JSON can save."""
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, set | frozenset):
        return frozenset(map(plain, value))
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def or_none(value: Any) -> Any:
    """None for NaN and pandas' NA too."""
    return value if (value == value) is True else None


def label_columns(y: Any, images: Any) -> dict[str, list]:
    """Each target's labels by its name, with None where one is missing. Without `y`, a torch dataset gives its own."""
    if y is None:
        require(isinstance(images, Dataset), "give the labels as y")
        has_list = hasattr(images, "targets") and getattr(images, "target_transform", None) is None
        y = images.targets if has_list else [images[row][1] for row in range(len(images))]
    if isinstance(y, Mapping) or hasattr(y, "columns"):
        columns = {str(name): plain(list(y[name])) for name in y}
    else:
        rows = plain(list(y))
        widths = {len(row) if isinstance(row, list) else None for row in rows}
        require(len(widths) <= 1, "y must have equally many targets for every image; write several labels as a set")
        is_table = bool(rows) and isinstance(rows[0], list)
        columns = {str(n): list(own) for n, own in enumerate(zip(*rows, strict=True))} if is_table else {"label": rows}
    require(columns, "y holds no target")
    return {name: _cells(cells) for name, cells in columns.items()}


def _cells(values: list) -> list:
    cells: list = [frozenset(value) if isinstance(value, list) else or_none(value) for value in values]
    # One missing value makes floats of a whole column of integers.
    were_integers = None in cells and all(
        type(cell) is float and cell.is_integer() for cell in cells if cell is not None
    )
    return [None if cell is None else int(cell) for cell in cells] if were_integers else cells


def as_labels(name: str, cells: list) -> Labels:
    from sklearn.utils.multiclass import check_classification_targets  # The command line can do without its import.

    is_set = any(isinstance(cell, frozenset) for cell in cells)
    sets = [cell if cell is None or isinstance(cell, frozenset) else [cell] for cell in cells]
    values = [label for cell in sets for label in cell or ()]
    require(len({isinstance(value, str) for value in values}) <= 1, f"{name}: mixes text and numbers; use one kind")
    check_classification_targets(np.array(values))
    return Labels.of(name, sets, is_set)
