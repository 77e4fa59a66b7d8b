"""A labelled set of images, from any kind of DATA."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ccm_gpu.data.datasets.folders import list_folder, refuse_patient_folders
from ccm_gpu.data.datasets.label_table import list_table
from ccm_gpu.data.datasets.labels import merge_spellings, name_codes, tidy
from ccm_gpu.data.datasets.listing import Listing, Selection
from ccm_gpu.data.datasets.medmnist import list_medmnist, unpack_listed
from ccm_gpu.data.datasets.patients import Patients, find_patients
from ccm_gpu.data.faults import reading
from ccm_gpu.errors import UserError, require


@dataclass(frozen=True)
class Dataset:
    images: list[Path | np.ndarray]  # Absolute paths, or MedMNIST's arrays.
    names: list[str]  # What outputs show as the path: as written in the table, or relative to the folder.
    labels: list[str | None]  # None: not known. Such an image stays out of training and gets a suggestion.
    patients: Patients
    folds: list[str] | None = None
    synonyms: dict[str, str] = field(default_factory=dict)  # The label of each DICOM code, and of its other meanings.
    notes: list[str] = field(default_factory=list)  # One-line facts for the log and the report; no header values.
    left_out: list[UserError] = field(default_factory=list)  # Why each file or folder is not among the images.
    used: frozenset[str] = frozenset()  # The fields of the Selection that applied.

    def subset(self, rows: Sequence[int]) -> "Dataset":
        return replace(
            self,
            images=[self.images[row] for row in rows],
            names=[self.names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            patients=self.patients._replace(ids=[self.patients.ids[row] for row in rows]),
            folds=None if self.folds is None else [self.folds[row] for row in rows],
        )


def load_dataset(path: Path, selection: Selection = Selection(), split: str | None = None) -> Dataset:  # noqa: B008
    """List the images of a folder, a table or a MedMNIST file, without decoding them.

    `split` is "train" or "test" if the set serves for that alone. It chooses among the parts of a MedMNIST file.
    """
    with reading(path, "is damaged, or is not the kind of file that its name says; save it again"):
        listing = _listed(path, selection, split)
        entries = listing.entries
        labels, synonyms = _labels(listing)
        require(any(labels), "lists no image with a class; add rows, or choose another column with --label")
        patients = find_patients(listing, selection)
        if listing.has_class_folders and split != "test":  # A small test set may well have one patient a class.
            refuse_patient_folders([entry.label.text for entry in entries], patients.ids)
    listing.note_count("Images without a label, which stay out of training", labels.count(None))
    return Dataset(
        images=[entry.image for entry in entries],
        names=[entry.name for entry in entries],
        labels=labels,
        patients=patients,
        folds=[entry.fold for entry in entries] if entries[0].fold else None,
        synonyms=synonyms,
        notes=listing.notes,
        left_out=listing.left_out,
        used=frozenset(listing.used),
    )


def _listed(path: Path, selection: Selection, split: str | None) -> Listing:
    require(path.exists(), "no such file or folder; check the path")
    if path.is_dir():
        return list_folder(path.resolve(), selection)
    if path.suffix.lower() == ".npz":
        return list_medmnist(path, split)
    require(path.is_file(), "is not a regular file; save the table to one")
    listing = list_table(path, selection)
    listing.entries = unpack_listed(listing.entries)
    return listing


def _labels(listing: Listing) -> tuple[list[str | None], dict[str, str]]:
    values = [entry.label for entry in listing.entries]
    names = name_codes(values)
    meanings = {tidy(value.text): names[value.code] for value in values if value.code}
    labels, merges = merge_spellings(
        [names.get(x.code) or meanings.get(tidy(x.text), tidy(x.text)) or None for x in values]
    )
    renamed = sorted({(label, tidy(x.text)) for label, x in zip(labels, values, strict=True) if x.code and label})
    listing.notes += merges
    listing.notes += [f"Read {text!r} as the label {label!r}, by its code." for label, text in renamed if text != label]
    codes = {value.code: label for value, label in zip(values, labels, strict=True) if value.code and label}
    return labels, codes | {text: label for label, text in renamed}
