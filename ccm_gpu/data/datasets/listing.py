"""What each kind of DATA is read into, before `load_dataset` applies the rules that all kinds share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ccm_gpu.data.datasets.headers import Header
from ccm_gpu.data.datasets.labels import Value
from ccm_gpu.errors import UserError

NO_LABELLED_IMAGE = "lists no image with a class; add rows, or choose another column with --label"


@dataclass(frozen=True)
class Selection:
    """The command line's arguments that say where DATA keeps its labels, files and patients."""

    labels: Sequence[str] = ()  # one for each target
    label_separator: str | None = None
    path_column: str | None = None
    patient: str | None = None
    patient_pattern: str | None = None
    images: Path | None = None


class Need(Enum):
    """What a command needs of the labels."""

    REQUIRED = auto()
    OPTIONAL = auto()  # DATA may have none
    IGNORED = auto()  # any that it has are not read


class LeftOut(NamedTuple):
    """A file or folder that is not among the images, and why."""

    source: Path | np.ndarray
    name: str
    error: UserError


class Entry(NamedTuple):
    image: Path | np.ndarray
    name: str
    labels: tuple[Value, ...]
    patient: str = ""
    study: str = ""
    fold: str = ""


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the fields of the Selection that applied
    patient_column: str = ""  # in words
    headers: dict[Path, Header] | None = None  # of the DICOM files, once they have been read
    targets: Sequence[str] = ("label",)
    has_class_folders: bool = False

    def drop_labels(self) -> None:
        self.entries = [entry._replace(labels=(Value(""),)) for entry in self.entries]

    def note_count(self, what: str, count: int) -> None:
        if count:
            self.notes.append(f"{what}: {count:,}.")
