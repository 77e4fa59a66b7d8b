"""DATA as a table that lists images and their labels."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.datasets import irma_layout
from ccm_gpu.data.datasets.file_search import locate_files
from ccm_gpu.data.datasets.headers import Header, read_headers
from ccm_gpu.data.datasets.labels import Value, label_key, tidy
from ccm_gpu.data.datasets.listing import Entry, Listing, Selection
from ccm_gpu.data.datasets.patients import real_patients
from ccm_gpu.data.datasets.tables import Table, column_key, read_table, usual_column
from ccm_gpu.data.output import printable, unguard
from ccm_gpu.errors import UserError, require

# The usual names of each column, as letters and digits, the surest first. Some sets name their files by patient.
_PATH_COLUMNS = (
    "path",
    "(file|image|img|dicom)(path|file(name|path)?|name)|file",
    "imageindex|(image|img|dicom|file)id|sopinstanceuid|image|img",
    "id",
    "patientid",
)
_LABEL_COLUMNS = ("label", "labels|class|target")
_PATIENT_COLUMNS = (
    "patient",
    "patientid",
    "(patient|pat|pt|subject|subj|participant|person)(id|uid|key|code|no|nr|num|number)|subject|participant|mrn|pid",
    ".*(patient|subject)id.*|patientname|caseid",
)
_STUDY_COLUMNS = ("study(instance)?u?id", "accession(no|number)?|examid")
_NO_CLASS = "\\N"
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class _Cells(NamedTuple):
    """What is read of one row, or the names of those columns."""

    path: str
    label: str
    patient: str
    study: str
    fold: str


def list_table(path: Path, selection: Selection) -> Listing:
    def is_header(columns: list[str]) -> bool:
        return all(column_key(name) in columns for name in _column_names(columns, selection)[:2])

    expected = f"the columns {selection.path_column or 'path'!r} and {selection.label or 'label'!r}"
    table = irma_layout.read_code_list(path) or read_table(path, is_header, expected)
    require(is_header(table.columns), "lists only image ids and IRMA codes; leave out --label and --path-column")
    names = _column_names(table.columns, selection)
    listing = Listing(used={"label", "path_column", "images"})
    if names.patient and table.find(names.patient) is not None:
        listing.patient_column = names.patient
        listing.used.add("patient")

    rows = _read_rows(table, names, listing)
    require(rows, "lists no image with a class; add rows, or choose another column with --label")
    folder = path.parent.resolve()
    files, found_in = locate_files([cells.path for cells in rows.values()], folder, selection.images)
    if found_in:
        listing.notes.append(
            f"The files of the column {names.path!r} were found in {os.path.relpath(found_in, folder)}."
        )

    is_irma, first_rows = irma_layout.is_irma_table(table.columns), dict[Path, tuple[int, _Cells]]()
    for (number, cells), file in zip(rows.items(), files, strict=True):
        _check_repeat(*first_rows.setdefault(file, (number, cells)), number, cells)
    _check_folds(dict(first_rows.values()))
    for file, (_, cells) in first_rows.items():
        is_literal = cells.path != cells.path.strip() and os.path.lexists(folder / cells.path)
        name = printable(os.path.relpath(file, folder)) if is_irma else cells.path if is_literal else cells.path.strip()
        listing.entries.append(Entry(file, name, Value(cells.label), cells.patient, cells.study, cells.fold))
    listing.note_count("Rows left out because they repeat an earlier row", len(rows) - len(first_rows))
    if selection.patient and not listing.patient_column:
        _read_patient_tag(selection.patient, listing)
    return listing


def _column_names(columns: list[str], selection: Selection) -> _Cells:
    is_irma = irma_layout.is_irma_table(columns)
    return _Cells(
        selection.path_column or ("image_id" if is_irma else usual_column(columns, _PATH_COLUMNS) or "path"),
        selection.label or ("irma_code" if is_irma else usual_column(columns, _LABEL_COLUMNS) or "label"),
        selection.patient or usual_column(columns, _PATIENT_COLUMNS) or "",
        usual_column(columns, _STUDY_COLUMNS) or "",
        "fold",
    )


def _read_rows(table: Table, names: _Cells, listing: Listing) -> dict[int, _Cells]:
    """The rows that have a class, or none yet, by row number."""
    indices = [table.find(name) if name else None for name in names]
    rows, n_without_class = {}, 0
    for number, cells in table.rows:
        image, *others = ("" if index is None else cells[index] for index in indices)
        label, patient, study, fold = (cell and tidy(unguard(cell.strip())) for cell in others)
        if label == _NO_CLASS:
            n_without_class += 1
        elif not image.strip() or "\0" in image:
            raise UserError(f"row {number} has no usable {names.path!r}; fill it in or delete the row")
        elif label in _SPREADSHEET_ERRORS:
            raise UserError(f"row {number} has the spreadsheet error {label} as its {names.label!r}; mend that cell")
        elif _NOT_UTF8.search(image + label + fold):
            raise UserError(f"row {number} is not UTF-8 text; save the table as CSV UTF-8 or xlsx")
        else:
            rows[number] = _Cells(unguard(image), label, printable(patient), printable(study), fold)
    listing.note_count(f"Rows left out because their {names.label} is {_NO_CLASS} (no class)", n_without_class)
    return rows


def _read_patient_tag(tag: str, listing: Listing) -> None:
    """A `--patient` that names no column may name a tag of the DICOM files that the table lists."""
    headers: dict[Path, Header] = {}
    with suppress(UserError):  # it is no tag either
        headers, _ = read_headers([entry.image for entry in listing.entries], patient=tag)
    require(any(header.patient for header in headers.values()), f"has no column {tag!r}; correct --patient")
    listing.used.add("patient")
    listing.has_read_headers = True
    for row, entry in enumerate(listing.entries):
        if isinstance(entry.image, Path) and (header := headers.get(entry.image)):
            listing.entries[row] = entry._replace(patient=header.patient, study=header.study)


def _check_repeat(first_number: int, first: _Cells, number: int, cells: _Cells) -> None:
    if number == first_number:
        return
    for field in ("label", "patient", "fold"):
        require(
            label_key(getattr(first, field)) == label_key(getattr(cells, field)),
            f"rows {first_number} and {number} list {cells.path.strip()} with a different {field}; delete one of them",
        )


def _check_folds(rows: dict[int, _Cells]) -> None:
    if not any(cells.fold for cells in rows.values()):
        return
    patients = real_patients([cells.patient for cells in rows.values()], [cells.study for cells in rows.values()])
    first_folds: dict[str, tuple[int, str]] = {}
    for (number, cells), patient in zip(rows.items(), patients, strict=True):
        is_empty = cells.fold.lower() in ("", "nan", "na", "n/a", "null") or cells.fold in _SPREADSHEET_ERRORS
        require(not is_empty, f"row {number} has an empty 'fold'; fill it in or delete the column")
        if patient:
            first_number, fold = first_folds.setdefault(patient, (number, cells.fold))
            require(
                fold == cells.fold,
                f"rows {first_number} and {number} put one patient in folds {fold} and {cells.fold}; "
                "keep each patient in one fold, or delete the fold column",
            )
