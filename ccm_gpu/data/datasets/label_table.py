"""DATA as a table that lists images and their labels."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ccm_gpu.data.datasets import irma_layout
from ccm_gpu.data.datasets.file_search import locate_files
from ccm_gpu.data.datasets.headers import Header, read_headers
from ccm_gpu.data.datasets.labels import Value, id_key, label_key
from ccm_gpu.data.datasets.listing import NO_LABELLED_IMAGE, Entry, Listing, Need, Selection
from ccm_gpu.data.datasets.patients import real_patients
from ccm_gpu.data.datasets.table_columns import PATIENT_COLUMNS, Cells, joined_columns, open_table
from ccm_gpu.data.datasets.tables import (
    SPREADSHEET_ERRORS,
    Table,
    cell_text,
    usual_columns,
)
from ccm_gpu.data.output import printable, unguard
from ccm_gpu.errors import UserError, require

_NO_CLASS = "\\N"
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d{1,5}E\+[1-9]\d")  # what a spreadsheet saves of twelve digits or more
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def list_table(path: Path, selection: Selection, need: Need) -> Listing:
    table, names = open_table(path, selection, need)
    listing = Listing(used={"labels", "path_column"}, targets=selection.labels or ("label",))
    if names.patient and table.find(names.patient) is not None:
        listing.patient_column = f"the column {names.patient!r}"
        listing.used.add("patient")

    rows = _read_rows(table, names, listing)
    require(rows, NO_LABELLED_IMAGE if names.labels else "lists no image; add a row for each")
    folder = path.parent.resolve()
    files, found_in = locate_files([cells.path for cells in rows.values()], folder, selection.images)
    if selection.images and (found_in or not all(os.path.isabs(cells.path) for cells in rows.values())):  # noqa: PTH117
        listing.used.add("images")
    if found_in:
        listing.notes.append(
            f"The files of the column {names.path!r} were found in {os.path.relpath(found_in, folder)}."
        )

    is_irma, first_rows = irma_layout.is_irma_table(table.columns), dict[Path, tuple[int, Cells]]()
    for (number, cells), file in zip(rows.items(), files, strict=True):
        _check_repeat(*first_rows.setdefault(file, (number, cells)), number, cells)
    # Whoever names the patients means the folds to follow them. Any other group that folds part is kept from leaking.
    _check_folds(dict(first_rows.values()), by_patient=names.patient in ("patient", selection.patient))
    for file, (_, cells) in first_rows.items():
        is_literal = cells.path != cells.path.strip() and os.path.lexists(folder / cells.path)
        name = printable(os.path.relpath(file, folder)) if is_irma else cells.path if is_literal else cells.path.strip()
        labels = tuple(map(Value, cells.labels or ("",)))
        listing.entries.append(Entry(file, name, labels, cells.patient, cells.study, cells.fold))
    listing.note_count("Rows left out because they repeat an earlier row", len(rows) - len(first_rows))
    if selection.patient and not listing.patient_column:
        _read_patient_tag(selection.patient, listing)
    return listing


def _read_rows(table: Table, names: Cells, listing: Listing) -> dict[int, Cells]:
    """The rows that have a class, or none yet, by row number."""
    indices = [table.find(name) if name else None for name in (names.path, names.patient, names.study, names.fold)]
    targets = [{part: table.find(part) or 0 for part in joined_columns(label, table.columns)} for label in names.labels]
    spares = [table.columns.index(name) for name in usual_columns(table.columns, PATIENT_COLUMNS)[1:]]
    rows, n_without_class = {}, 0
    folds: dict[str, str] = {}  # the first spelling of each, since tables that were joined may have 1 and 1.0
    for number, cells in table.rows:
        image, *others = ("" if index is None else cells[index] for index in indices)
        patient, study, fold = map(cell_text, others)
        patient = patient or next(filter(None, (cell_text(cells[index]) for index in spares)), "")
        labels = [_label(number, cells, parts) for parts in targets]
        if set(labels) == {_NO_CLASS}:
            n_without_class += 1
        elif not image.strip() or "\0" in image:
            raise UserError(f"row {number} has no usable {names.path!r}; fill it in or delete the row")
        elif _ROUNDED_NUMBER.fullmatch(image) or _ROUNDED_NUMBER.fullmatch(patient):
            raise UserError(f"row {number} has an id that a spreadsheet has rounded; save the original ids as text")
        elif _NOT_UTF8.search("".join((image, fold, *labels))):
            raise UserError(f"row {number} is not UTF-8 text; save the table as CSV UTF-8 or xlsx")
        else:
            fold = fold and folds.setdefault(id_key(fold), fold)
            known = tuple("" if label == _NO_CLASS else label for label in labels)
            rows[number] = Cells(unguard(image), printable(patient), printable(study), fold, known)
    if n_without_class:
        listing.note_count(f"Rows left out because their {names.labels[0]} is {_NO_CLASS} (no class)", n_without_class)
    return rows


def _label(number: int, cells: list[str], columns: dict[str, int]) -> str:
    parts = [cell_text(cells[index]) for index in columns.values()]
    for name, part in zip(columns, parts, strict=True):
        if part in SPREADSHEET_ERRORS:
            raise UserError(f"row {number} has the spreadsheet error {part} as its {name!r}; mend that cell")
    return _NO_CLASS if _NO_CLASS in parts else "+".join(parts) if all(parts) else ""


def _read_patient_tag(tag: str, listing: Listing) -> None:
    """A `--patient` that names no column may name a tag of the DICOM files that the table lists."""
    headers: dict[Path, Header] = {}
    with suppress(UserError):  # it is no tag either
        headers, _ = read_headers([entry.image for entry in listing.entries], patient=tag)
    require(any(header.patient for header in headers.values()), f"has no column {tag!r}; correct --patient")
    listing.used.add("patient")
    listing.headers = headers
    for row, entry in enumerate(listing.entries):
        if isinstance(entry.image, Path) and (header := headers.get(entry.image)):
            listing.entries[row] = entry._replace(patient=header.patient, study=header.study)


def _check_repeat(first_number: int, first: Cells, number: int, cells: Cells) -> None:
    if number == first_number:
        return
    agreements = {
        "label": [*map(label_key, first.labels)] == [*map(label_key, cells.labels)],
        "patient": id_key(first.patient) == id_key(cells.patient),
        "fold": first.fold == cells.fold,
    }
    for field, is_same in agreements.items():
        require(
            is_same,
            f"rows {first_number} and {number} list {cells.path.strip()} with a different {field}; delete one of them",
        )


def _check_folds(rows: dict[int, Cells], by_patient: bool) -> None:
    if not any(cells.fold for cells in rows.values()):
        return
    patients = real_patients([cells.patient for cells in rows.values()], [cells.study for cells in rows.values()])
    first_folds: dict[str, tuple[int, str]] = {}
    for (number, cells), patient in zip(rows.items(), patients, strict=True):
        is_empty = cells.fold.lower() in ("", "nan", "na", "n/a", "null") or cells.fold in SPREADSHEET_ERRORS
        require(not is_empty, f"row {number} has an empty 'fold'; fill it in or delete the column")
        if patient and by_patient:
            first_number, fold = first_folds.setdefault(patient, (number, cells.fold))
            require(
                fold == cells.fold,
                f"rows {first_number} and {number} put one patient in folds {fold} and {cells.fold}; "
                "keep each patient in one fold, or delete the fold column",
            )
