"""Names for what a data set holds, by which the cache and a repeated run know it again."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import xxhash

from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.faults import reading
from ccm_gpu.errors import UserError
from ccm_gpu.runtime.atomic import version_of
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Rows, digest
from ccm_gpu.workflows.inputs import REMEMBERED_FILES, check_once


@lru_cache(maxsize=REMEMBERED_FILES)
def _file_digest(path: Path, version: object) -> str:
    check_once(path, version)
    with reading(path, "cannot be read; check the disk"):
        return xxhash.xxh3_128_hexdigest(path.read_bytes())


def content_digest(images: Sequence[Path | np.ndarray]) -> str:
    """Equal for the same files' bytes in the same order. It needs no decoding."""

    def content(image: Path | np.ndarray) -> object:
        try:
            return _file_digest(image, version_of(image)) if isinstance(image, Path) else torch.tensor(image)
        except UserError:
            return None

    with timed("cache"):
        return digest(*map(content, images))


def data_digest(data: Dataset, identity: Rows, *earlier: str) -> str:
    """Equal for sets of the same pixels, labels, groups and folds in the same order, wherever the files lie."""
    firsts = {patient: row for row, patient in reversed(list(enumerate(data.patients.ids))) if patient}
    patients = [firsts.get(patient or "") for patient in data.patients.ids]  # an id itself could be guessed from it
    labels = [column.cells for column in data.targets.values()]
    return digest(*earlier, identity.tensor("fingerprints"), labels, patients, data.folds)
