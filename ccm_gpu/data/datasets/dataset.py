"""A labelled set of images, from any kind of DATA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ccm_gpu.data.datasets.folders import NAME_THE_LABELS, are_patient_folders, list_folder
from ccm_gpu.data.datasets.headers import Header
from ccm_gpu.data.datasets.label_table import list_table
from ccm_gpu.data.datasets.labels import as_sets, equal_numbers, likely_separator, merge_spellings, name_codes, tidy
from ccm_gpu.data.datasets.listing import NO_LABELLED_IMAGE, LeftOut, Listing, Need, Selection
from ccm_gpu.data.datasets.medmnist import list_medmnist, unpack_listed
from ccm_gpu.data.datasets.patients import Patients, find_patients
from ccm_gpu.data.faults import reading
from ccm_gpu.errors import require, summarised


class Column(NamedTuple):
    """One target's labels."""

    cells: list[str | None]  # None: not known. Such an image stays out of training and gets a suggestion.
    separator: str | None = None  # between the labels of a set; None for one class an image
    synonyms: Mapping[str, str] = {}  # the label of each DICOM code, and of its other meanings

    @property
    def sets(self) -> list[list[str] | None]:
        return [None if x is None else x.split(self.separator) if self.separator else [x] for x in self.cells]

    @property
    def classes(self) -> list[str]:
        return sorted({label for labels in self._replace(cells=[*{*self.cells}]).sets for label in labels or ()})


@dataclass(frozen=True)
class Dataset:
    images: list[Path | np.ndarray]  # Absolute paths, or MedMNIST's arrays.
    names: list[str]  # What outputs show as the path: as written in the table, or relative to the folder.
    targets: dict[str, Column]
    patients: Patients
    folds: list[str] | None = None
    notes: list[str] = field(default_factory=list)  # One-line facts for the log and the report; no header values.
    left_out: list[LeftOut] = field(default_factory=list)
    used: frozenset[str] = frozenset()  # The fields of the Selection that applied.
    other_files: list[Path] = field(default_factory=list)  # Those of a folder that are no images by name or content.
    headers: dict[Path, Header] | None = None  # Of the DICOM files, if the listing had to read them.

    @cached_property
    def labels(self) -> list[str | None]:
        """Each image's known labels of all targets as one text, or None if it has none."""
        columns = (column.cells for column in self.targets.values())
        return [", ".join(filter(None, cells)) or None for cells in zip(*columns, strict=True)]

    def subset(self, rows: Sequence[int]) -> "Dataset":
        def taken(values: list) -> list:
            return [values[row] for row in rows]

        return replace(
            self,
            images=taken(self.images),
            names=taken(self.names),
            targets={name: column._replace(cells=taken(column.cells)) for name, column in self.targets.items()},
            patients=self.patients._replace(ids=taken(self.patients.ids)),
            folds=self.folds and taken(self.folds),
        )


def load_dataset(
    path: Path,
    selection: Selection = Selection(),  # noqa: B008
    split: str | None = None,
    need: Need = Need.REQUIRED,
) -> Dataset:
    """List the images of a folder, a table or a MedMNIST file, without decoding them.

    `split` is "train" or "test" if the set serves for that alone. It chooses among the parts of a MedMNIST file.
    """
    with reading(path, "is damaged, or is not the kind of file that its name says; save it again"):
        listing = _listed(path, selection, split, need)
        require(listing.entries, f"holds no image that can be read: {summarised(x.error for x in listing.left_out)}")
        patients = find_patients(listing, selection, is_test=split == "test")
        is_by_patient = (
            listing.has_class_folders
            and split != "test"  # A small test set may well have one patient a class.
            and are_patient_folders([entry.labels[0].text for entry in listing.entries], patients.ids)
        )
        require(
            not (is_by_patient and need is Need.REQUIRED),
            f"holds a folder for each patient or study, and not for each class; {NAME_THE_LABELS}",
        )
        if is_by_patient or need is Need.IGNORED:
            listing.drop_labels()
        entries = listing.entries
        targets = {name: _column(listing, n, selection.label_separator, need) for n, name in enumerate(listing.targets)}
        require(need is not Need.REQUIRED or any(any(column.cells) for column in targets.values()), NO_LABELLED_IMAGE)
    return Dataset(
        images=[entry.image for entry in entries],
        names=[entry.name for entry in entries],
        targets=targets,
        patients=patients,
        folds=[entry.fold for entry in entries] if entries[0].fold else None,
        notes=listing.notes,
        left_out=listing.left_out,
        used=frozenset(listing.used),
        other_files=listing.other_files,
        headers=listing.headers,
    )


def _listed(path: Path, selection: Selection, split: str | None, need: Need) -> Listing:
    require(path.exists(), "no such file or folder; check the path")
    if path.is_dir():
        return list_folder(path.resolve(), selection, need)
    if path.suffix.lower() == ".npz":
        return list_medmnist(path, split)
    require(path.is_file(), "is not a regular file; save the table to one")
    listing = list_table(path, selection, need)
    listing.entries = unpack_listed(listing.entries)
    return listing


def _column(listing: Listing, number: int, separator: str | None, need: Need) -> Column:
    values = [entry.labels[number] for entry in listing.entries]
    names = name_codes(values)
    meanings = {tidy(value.text): names[value.code] for value in values if value.code}
    text_of = {x: names.get(x.code) or meanings.get(tidy(x.text), tidy(x.text)) or None for x in set(values)}
    texts = [text_of[value] for value in values]
    if separator and any(separator in text for text in texts if text):
        name = listing.targets[number]
        require(
            separator == "+" or "+" not in name, f"{name} would join sets of labels; give each part its own --label"
        )
        cells, notes = as_sets(texts, separator)
        listing.used.add("label_separator")
    else:
        (cells, notes), separator = merge_spellings(texts), None
        if found := likely_separator({cell for cell in cells if cell}):
            notes.append(
                f"{found[1]!r} counts as one class; if it is several labels, add --label-separator {found[0]!r}."
            )
    if pair := equal_numbers(Column(cells, separator).classes):
        notes.append(f"{pair[0]!r} and {pair[1]!r} count as two classes; if they are one, write them alike.")
    coded = {(label, value) for label, value in zip(cells, values, strict=True) if value.code and label}
    renamed = sorted({(label, tidy(value.text)) for label, value in coded})
    listing.notes += notes
    listing.notes += [f"Read {text!r} as the label {label!r}, by its code." for label, text in renamed if text != label]
    which = f"label for {listing.targets[number]}" if len(listing.targets) > 1 else "label"
    if need is Need.REQUIRED:
        listing.note_count(f"Images without a {which}, which are neither learned from nor scored", cells.count(None))
    synonyms = {value.code: label for label, value in sorted(coded)} | {text: label for label, text in renamed}
    return Column(cells, separator, synonyms)
