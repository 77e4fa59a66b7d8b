"""DATA as a table that lists images and their labels."""

import os
import re
from pathlib import Path

from ccm_gpu.data import irma_layout
from ccm_gpu.data.labels import label_key, tidy
from ccm_gpu.data.listing import Entry, Listing
from ccm_gpu.data.output import printable, restore_bytes, unguard
from ccm_gpu.data.tables import Table, column_key, read_table
from ccm_gpu.errors import UserError, require

_NO_CLASS = "\\N"
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def list_table(path: Path, label: str | None, path_column: str | None, patient: str | None) -> Listing:
    def names_for(columns: list[str]) -> tuple[str, str]:
        defaults = irma_layout.COLUMNS if irma_layout.is_irma_table(columns) else ("path", "label")
        return path_column or defaults[0], label or defaults[1]

    def is_header(columns: list[str]) -> bool:
        return all(column_key(name) in columns for name in names_for(columns))

    table = irma_layout.read_code_list(path) or read_table(path, is_header, "the columns %r and %r" % names_for([]))  # noqa: UP031
    require(is_header(table.columns), "lists only image ids and IRMA codes; leave out --label and --path-column")
    path_column, label = names_for(table.columns)
    require(not patient or table.find(patient) is not None, f"has no column {patient!r}; correct --patient")

    listing = Listing()
    rows = _labelled_rows(table, [path_column, label, patient or "patient", "fold"], listing)
    folder = path.parent.resolve()
    written = [cells[0] for cells in rows.values()]
    if irma_layout.is_irma_table(table.columns) and column_key(path_column) == column_key(irma_layout.COLUMNS[0]):
        written = irma_layout.locate_images(folder, [image_id.strip() for image_id in written])

    first_rows: dict[Path, tuple[int, Entry]] = {}
    for (number, cells), text in zip(rows.items(), written, strict=True):
        image, name = _locate(folder, text)
        entry = Entry(image, name, cells[1] or None, cells[2], cells[3])
        _check_repeat(*first_rows.setdefault(image, (number, entry)), number, entry)
    _check_folds(list(first_rows.values()))
    listing.entries = [entry for _, entry in first_rows.values()]
    listing.note_count("Rows left out because they repeat an earlier row", len(rows) - len(first_rows))
    return listing


def _labelled_rows(table: Table, names: list[str], listing: Listing) -> dict[int, list[str]]:
    """The path, label, patient and fold of each row that has a class, by row number."""
    indices = [table.find(name) for name in names]
    is_audit = "predicted" in table.columns  # An audit lists images that have no label yet.
    rows, n_without_class = {}, 0
    for number, cells in table.rows:
        image, *others = ("" if index is None else cells[index] for index in indices)
        label, patient, fold = (tidy(unguard(cell.strip())) for cell in others)
        if label == _NO_CLASS:
            n_without_class += 1
        elif not image.strip() or "\0" in image:
            raise UserError(f"row {number} has no usable {names[0]!r}; fill it in or delete the row")
        elif not (label or is_audit):
            raise UserError(f"row {number} has an empty {names[1]!r}; fill it in or delete the row")
        elif label in _SPREADSHEET_ERRORS:
            raise UserError(f"row {number} has the spreadsheet error {label} as its {names[1]!r}; mend that cell")
        elif _NOT_UTF8.search(image + label + fold):
            raise UserError(f"row {number} is not UTF-8 text; save the table as CSV UTF-8 or xlsx")
        else:
            rows[number] = [unguard(image), label, printable(patient), fold]
    listing.note_count(f"Rows left out because their {names[1]} is {_NO_CLASS} (no class)", n_without_class)
    return rows


def _locate(folder: Path, text: str) -> tuple[Path, str]:
    """The file that a cell means, and its name. Padding and backslashes are literal only if such a file exists."""
    relative = text.strip().replace("\\", "/")
    if relative != text and os.path.lexists(folder / restore_bytes(text)):
        return Path(os.path.normpath(folder / restore_bytes(text))), text
    return Path(os.path.normpath(folder / relative)), text.strip()


def _check_repeat(first_number: int, first: Entry, number: int, entry: Entry) -> None:
    if number == first_number:
        return
    for field in ("label", "patient", "fold"):
        require(
            label_key(getattr(first, field) or "") == label_key(getattr(entry, field) or ""),
            f"rows {first_number} and {number} list {entry.name} with a different {field}; delete one of them",
        )


def _check_folds(rows: list[tuple[int, Entry]]) -> None:
    if not any(entry.fold for _, entry in rows):
        return
    is_grouped = len({label_key(entry.patient) for _, entry in rows}) > 1
    first_folds: dict[str, tuple[int, str]] = {}
    for number, entry in rows:
        require(entry.fold, f"row {number} has an empty 'fold'; fill it in or delete the column")
        if is_grouped and entry.patient:
            first_number, fold = first_folds.setdefault(label_key(entry.patient), (number, entry.fold))
            require(
                fold == entry.fold,
                f"rows {first_number} and {number} put one patient in folds {fold} and {entry.fold}; "
                "keep each patient in one fold, or delete the fold column",
            )
