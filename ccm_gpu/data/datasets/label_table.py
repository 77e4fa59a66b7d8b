"""DATA as a table that lists images and their labels."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.datasets import irma_layout
from ccm_gpu.data.datasets.file_search import locate_files
from ccm_gpu.data.datasets.headers import Header, read_headers
from ccm_gpu.data.datasets.labels import Value, label_key, tidy
from ccm_gpu.data.datasets.listing import Entry, Listing, Need, Selection
from ccm_gpu.data.datasets.patients import real_patients
from ccm_gpu.data.datasets.tables import NoHeader, Table, column_key, read_table, usual_columns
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
    patient: str
    study: str
    fold: str
    labels: tuple[str, ...]


def list_table(path: Path, selection: Selection, need: Need) -> Listing:
    table, names = _open_table(path, selection, need)
    listing = Listing(used={"labels", "path_column"}, targets=selection.labels or ("label",))
    if names.patient and table.find(names.patient) is not None:
        listing.patient_column = f"the column {names.patient!r}"
        listing.used.add("patient")

    rows = _read_rows(table, names, listing)
    require(rows, "lists no image with a class; add rows, or choose another column with --label")
    folder = path.parent.resolve()
    files, found_in = locate_files([cells.path for cells in rows.values()], folder, selection.images)
    if selection.images and (found_in or not all(os.path.isabs(cells.path) for cells in rows.values())):  # noqa: PTH117
        listing.used.add("images")
    if found_in:
        listing.notes.append(
            f"The files of the column {names.path!r} were found in {os.path.relpath(found_in, folder)}."
        )

    is_irma, first_rows = irma_layout.is_irma_table(table.columns), dict[Path, tuple[int, _Cells]]()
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
    if selection.patient and not listing.patient_column and need is not Need.IGNORED:
        _read_patient_tag(selection.patient, listing)
    return listing


def _open_table(path: Path, selection: Selection, need: Need) -> tuple[Table, _Cells]:
    """The table, and the names of the columns to read."""

    def names_in(columns: list[str], has_labels: bool) -> _Cells:
        names = _column_names(columns, selection)
        if need is Need.IGNORED:  # The arguments may be meant for the labelled table beside this one.
            is_given = column_key(names.path) in columns
            names = names._replace(fold="", path=names.path if is_given else _column_names(columns, Selection()).path)
        return names if has_labels else names._replace(labels=())

    def is_header(columns: list[str], has_labels: bool) -> bool:
        names = names_in(columns, has_labels)
        needed = [names.path, *(part for label in names.labels for part in _parts(label, columns))]
        return all(column_key(name) in columns for name in needed)

    def opened(has_labels: bool) -> tuple[Table, _Cells]:
        labels = f" and {', '.join(map(repr, selection.labels or ['label']))}" if has_labels else ""
        expected = f"the column{'s' * has_labels} {selection.path_column or 'path'!r}{labels}"
        fits = partial(is_header, has_labels=has_labels)
        table = irma_layout.read_code_list(path) or read_table(path, fits, expected)
        require(fits(table.columns), "lists only image ids and IRMA codes; leave out --label and --path-column")
        return table, names_in(table.columns, has_labels)

    if need is Need.OPTIONAL and not selection.labels:
        with suppress(NoHeader):
            return opened(has_labels=True)
    return opened(has_labels=need is Need.REQUIRED or bool(selection.labels))


def _column_names(columns: list[str], selection: Selection) -> _Cells:
    def usual(patterns: Sequence[str], default: str = "") -> str:
        return next(iter(usual_columns(columns, patterns)), default)

    is_irma = irma_layout.is_irma_table(columns)
    return _Cells(
        selection.path_column or ("image_id" if is_irma else usual(_PATH_COLUMNS, "path")),
        selection.patient or usual(_PATIENT_COLUMNS),
        usual(_STUDY_COLUMNS),
        "fold",
        tuple(selection.labels) or ("irma_code" if is_irma else usual(_LABEL_COLUMNS, "label"),),
    )


def _parts(label: str, columns: list[str]) -> list[str]:
    """`A+B` joins two columns, unless one has that very name."""
    return [label] if column_key(label) in columns else label.split("+")


def _read_rows(table: Table, names: _Cells, listing: Listing) -> dict[int, _Cells]:
    """The rows that have a class, or none yet, by row number."""
    indices = [table.find(name) if name else None for name in (names.path, names.patient, names.study, names.fold)]
    targets = [{part: table.find(part) or 0 for part in _parts(label, table.columns)} for label in names.labels]
    spares = [table.columns.index(name) for name in usual_columns(table.columns, _PATIENT_COLUMNS)[1:]]
    rows, n_without_class = {}, 0
    for number, cells in table.rows:
        image, *others = ("" if index is None else cells[index] for index in indices)
        patient, study, fold = map(_text, others)
        patient = patient or next(filter(None, (_text(cells[index]) for index in spares)), "")
        labels = [_label(number, cells, parts) for parts in targets]
        if set(labels) == {_NO_CLASS}:
            n_without_class += 1
        elif not image.strip() or "\0" in image:
            raise UserError(f"row {number} has no usable {names.path!r}; fill it in or delete the row")
        elif _NOT_UTF8.search("".join((image, fold, *labels))):
            raise UserError(f"row {number} is not UTF-8 text; save the table as CSV UTF-8 or xlsx")
        else:
            known = tuple("" if label == _NO_CLASS else label for label in labels)
            rows[number] = _Cells(unguard(image), printable(patient), printable(study), fold, known)
    if n_without_class:
        listing.note_count(f"Rows left out because their {names.labels[0]} is {_NO_CLASS} (no class)", n_without_class)
    return rows


def _text(cell: str) -> str:
    return cell and tidy(unguard(cell.strip()))


def _label(number: int, cells: list[str], columns: dict[str, int]) -> str:
    parts = [_text(cells[index]) for index in columns.values()]
    for name, part in zip(columns, parts, strict=True):
        if part in _SPREADSHEET_ERRORS:
            raise UserError(f"row {number} has the spreadsheet error {part} as its {name!r}; mend that cell")
    return _NO_CLASS if _NO_CLASS in parts else "+".join(parts) if all(parts) else ""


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
    pairs = [("label", *pair) for pair in zip(first.labels, cells.labels, strict=True)]
    for field, earlier, later in (*pairs, ("patient", first.patient, cells.patient), ("fold", first.fold, cells.fold)):
        require(
            label_key(earlier) == label_key(later),
            f"rows {first_number} and {number} list {cells.path.strip()} with a different {field}; delete one of them",
        )


def _check_folds(rows: dict[int, _Cells], by_patient: bool) -> None:
    if not any(cells.fold for cells in rows.values()):
        return
    patients = real_patients([cells.patient for cells in rows.values()], [cells.study for cells in rows.values()])
    first_folds: dict[str, tuple[int, str]] = {}
    for (number, cells), patient in zip(rows.items(), patients, strict=True):
        is_empty = cells.fold.lower() in ("", "nan", "na", "n/a", "null") or cells.fold in _SPREADSHEET_ERRORS
        require(not is_empty, f"row {number} has an empty 'fold'; fill it in or delete the column")
        if patient and by_patient:
            first_number, fold = first_folds.setdefault(patient, (number, cells.fold))
            require(
                fold == cells.fold,
                f"rows {first_number} and {number} put one patient in folds {fold} and {cells.fold}; "
                "keep each patient in one fold, or delete the fold column",
            )
