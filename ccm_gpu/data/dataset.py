"""A labelled set of images, from any kind of DATA."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ccm_gpu.data.discovery import walk_files
from ccm_gpu.data.faults import reading
from ccm_gpu.data.folders import list_folder
from ccm_gpu.data.label_table import list_table
from ccm_gpu.data.labels import merge_spellings
from ccm_gpu.data.listing import Listing
from ccm_gpu.data.medmnist import list_medmnist, unpack_listed
from ccm_gpu.data.output import printable
from ccm_gpu.errors import require


@dataclass(frozen=True)
class Dataset:
    images: list[Path | np.ndarray]  # Absolute paths, or MedMNIST's arrays.
    names: list[str]  # What outputs show as the path: as written in the table, or relative to the folder.
    labels: list[str | None]  # None: not known. Such an image stays out of training and gets a suggestion.
    patients: list[str] | None = None
    folds: list[str] | None = None
    notes: list[str] = field(default_factory=list)  # One-line facts for the log and the report; no header values.
    unreadable: list[str] = field(default_factory=list)  # A message for each file left out for its DICOM header.

    def subset(self, rows: Sequence[int]) -> "Dataset":
        return replace(
            self,
            images=[self.images[row] for row in rows],
            names=[self.names[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            patients=None if self.patients is None else [self.patients[row] for row in rows],
            folds=None if self.folds is None else [self.folds[row] for row in rows],
        )


def load_dataset(
    path: Path,
    label: str | None = None,
    path_column: str | None = None,
    patient: str | None = None,
    split: str | None = None,
) -> Dataset:
    """List the images of a folder, a table or a MedMNIST file, without decoding them or checking that they exist.

    `label` and `patient` name a table's columns, or a folder's DICOM tags. `split` is "train" or "test", and chooses
    among the parts of a MedMNIST file.
    """
    with reading(path, "is damaged, or is not the kind of file that its name says; save it again"):
        require(path.exists(), "no such file or folder; check the path")
        if path.is_dir():
            folder = path.resolve()
            listing = list_folder(folder, list(walk_files(folder)), label, patient)
        elif path.suffix.lower() == ".npz":
            listing = list_medmnist(path, split)
        else:
            require(path.is_file(), "is not a regular file; save the table to one")
            listing = list_table(path, label, path_column, patient)
            listing.entries = unpack_listed(listing.entries)
        entries = listing.entries
        require(entries, "lists no image with a class; add rows, or choose another column with --label")

    labels, merges = merge_spellings([entry.label for entry in entries])
    listing.notes += merges
    listing.note_count("Images without a label, which stay out of training", labels.count(None))
    return Dataset(
        images=[entry.image for entry in entries],
        names=[entry.name for entry in entries],
        labels=labels,
        patients=_patients(listing),
        folds=[entry.fold for entry in entries] if entries[0].fold else None,
        notes=listing.notes,
        unreadable=listing.unreadable,
    )


def _patients(listing: Listing) -> list[str] | None:
    ids, _ = merge_spellings([entry.patient or None for entry in listing.entries])
    if not any(ids):
        return None
    if len(set(ids)) == 1 and len(ids) > 1:
        listing.notes.append("All images have one patient id, which is no grouping; each image stands alone.")
        return None
    listing.note_count("Images without a patient, each of which stands alone", ids.count(None))
    # The image's own path is an id that no image of another set shares by chance.
    return [patient or printable(str(entry.image)) for patient, entry in zip(ids, listing.entries, strict=True)]
