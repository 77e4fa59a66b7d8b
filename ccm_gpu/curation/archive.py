"""What an audit leaves in its RUN for `review` and `export`: each image's vector, labels and findings."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.data.datasets.listing import Entry
from ccm_gpu.data.datasets.medmnist import unpack_listed
from ccm_gpu.data.faults import parsing, reading
from ccm_gpu.errors import require

ARCHIVE_FILE = "archive.npz"
AXES_FILE = "axes.safetensors"  # beside it: a model whose scores place a new image among the archive's vectors
ARCHIVE_FORMAT = 1
_ARRAYS = ("vectors", "groups", "fingerprints")  # the other fields are saved as one JSON record


class Kind(StrEnum):
    NOT_AN_IMAGE = "not_an_image"
    OTHER_MODALITY = "other_modality"
    BLANK = "blank"
    UNFAMILIAR = "unfamiliar"
    POSE = "pose"
    COPY = "copy"


class Finding(NamedTuple):
    path: str  # a file that shows no picture has a finding, but no row in the archive
    kind: Kind
    detail: str


class Audited(NamedTuple):
    """One target. Its lists have an entry for each image."""

    labels: Column  # as the archive has them
    suggestions: list[str | None]
    suspicion: list[float | None]  # the chance that the label is wrong; None if there is none, or it is unchecked
    alike_labels: list[list[str]]
    unchecked_labels: list[str]


@dataclass(frozen=True)
class Archive:
    paths: list[str]  # absolute
    vectors: Tensor  # (N, D) float16, centred, the leading axis first; their dot products approximate the kernel
    groups: Tensor  # (N,): equal for a patient's images, and for copies
    targets: dict[str, Audited]  # by the column or DICOM tag that --label named
    findings: list[Finding]
    fingerprints: Tensor | None = None  # (N,), of the pixels; version 0.3.0 stored none

    def save(self, run: Path) -> None:
        record = {"format": ARCHIVE_FORMAT, "paths": self.paths, "targets": self.targets, "findings": self.findings}
        text = np.frombuffer(json.dumps(record).encode(), np.uint8)
        arrays = {name: values.numpy() for name in _ARRAYS if (values := getattr(self, name)) is not None}
        np.savez(run / ARCHIVE_FILE, record=text, **arrays)

    @classmethod
    def load(cls, run: Path) -> Self:
        file = run / ARCHIVE_FILE
        require(file.is_file(), f"{run}: holds no {ARCHIVE_FILE}; name the RUN of an audit, or audit the images again")
        with reading(file, "is damaged or cut short; audit the images again"), parsing(), np.load(file) as arrays:
            record = json.loads(arrays["record"].tobytes())
            require(record["format"] <= ARCHIVE_FORMAT, "is from a newer ccm-gpu; upgrade to open it")
            targets = record["targets"].items()
            return cls(
                paths=record["paths"],
                targets={name: Audited(Column(*labels), *rest) for name, (labels, *rest) in targets},
                findings=[Finding(path, Kind(kind), detail) for path, kind, detail in record["findings"]],
                **{name: torch.from_numpy(arrays[name]) for name in _ARRAYS if name in arrays},
            )


def images_at(paths: Iterable[str]) -> list[Path | np.ndarray]:
    """What an archive's paths stand for: files, or the arrays of a MedMNIST file."""
    return [entry.image for entry in unpack_listed([Entry(Path(path), path, ()) for path in paths])]
