"""Read CSV, TSV and xlsx files as people save them: find the header, and give the rows below it as text."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from ccm_gpu.errors import UserError, require

MAX_TABLE_BYTES = 500_000_000
MAX_ROWS = 2**20  # As many as a spreadsheet holds.
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"
_TOO_LARGE = f"is over the limit of {MAX_TABLE_BYTES // 10**6} MB for a table; keep only the columns and rows needed"
_NAME_COLUMNS = "add one, or name the columns with --path-column and --label"

Row = tuple[int, list[str]]  # The row's number as an editor shows it, and its cells.


@dataclass(frozen=True)
class Table:
    columns: list[str]  # As `column_key` spells them.
    rows: Iterable[Row]  # Each at least as long as `columns`.

    def find(self, name: str) -> int | None:
        key = column_key(name)
        require(self.columns.count(key) <= 1, f"has two columns named {name!r}; rename or delete one")
        return self.columns.index(key) if key in self.columns else None


def usual_columns(columns: list[str], patterns: Sequence[str]) -> list[str]:
    """The columns whose letters and digits match one of `patterns`, in the order of those.

    >>> usual_columns(["id", "patient-id"], ["patientid", "id"])
    ['patient-id', 'id']
    """
    letters = {column: re.sub(r"\W", "", column) for column in columns}
    return [*dict.fromkeys(name for pattern in patterns for name in columns if re.fullmatch(pattern, letters[name]))]


def column_key(name: str) -> str:
    return " ".join(name.replace("_", " ").strip("\ufeff").casefold().split())


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Table:
    """The table below the first row whose keys `is_header` accepts. `expected` describes that row to the user."""
    with _opener(path)(path, "rb") as file:
        file.seek(MAX_TABLE_BYTES)
        require(not file.read(1), _TOO_LARGE)
    require(path.suffix.lower() not in (".xls", ".ods", ".numbers"), "is not a supported table; save it as xlsx or CSV")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    readings = _sheets(path) if is_workbook else {delimiter: _lines(path, delimiter) for delimiter in _DELIMITERS}
    tables, widest = {}, list[str]()
    for name, rows in readings.items():
        try:
            for _, cells in islice(rows, _HEADER_SEARCH_ROWS):
                keys = [column_key(cell) for cell in cells]
                if is_header(keys):
                    tables[name] = Table(keys, _body(rows, keys, check_width=not is_workbook))
                    break
                widest = max(widest, [cell.strip() for cell in cells if cell.strip()], key=len)
        except _BadQuote:
            continue  # Quotes look wrong under the wrong delimiter.
    require(tables or widest, "is empty; list one image a row, below a header")
    if not tables:
        raise NoHeader(f"has no header with {expected} (found: {', '.join(widest)[:200]!r}); {_NAME_COLUMNS}")
    require(len(tables) == 1 or not is_workbook, f"has labels on the sheets {list(tables)}; keep them on one sheet")
    return next(iter(tables.values()))


def check_row_count(number: int) -> None:
    if number > MAX_ROWS:
        raise UserError(f"is over the limit of {MAX_ROWS:,} rows; split it")


class NoHeader(UserError):
    """No row names the columns that are needed."""


class _BadQuote(UserError):
    pass


def _body(rows: Iterator[Row], columns: list[str], check_width: bool) -> Iterator[Row]:
    first = next(index for index, key in enumerate(columns) if key)
    for number, cells in rows:
        check_row_count(number)
        cells += [""] * (len(columns) - len(cells))
        if not "".join(cells).strip():
            continue
        if column_key(cells[first]) == columns[first] and [column_key(cell) for cell in cells] == columns:
            continue  # Files that were joined repeat their header.
        if check_width and "".join(cells[len(columns) :]).strip():
            raise UserError(f"row {number} has more cells than the header; put quotes around text with a separator")
        yield number, cells


def _opener(path: Path) -> Callable[..., IO]:
    return cast(Callable[..., IO], gzip.open if path.suffix.lower() == ".gz" else open)


def _lines(path: Path, delimiter: str) -> Iterator[Row]:
    # Bytes that are not UTF-8 survive as surrogates, and are refused only in the columns that are used.
    with _opener(path)(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        require(
            "\0" not in file.read(4096), "is not UTF-8 text; give a folder, an xlsx file, or a table saved as CSV UTF-8"
        )
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise _BadQuote(f"row {number} has a stray quote or an overlong cell ({error}); mend that row") from error


def _sheets(path: Path) -> dict[str, Iterator[Row]]:
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    require(sum(entry.file_size for entry in zipfile.ZipFile(content).infolist()) <= MAX_TABLE_BYTES, _TOO_LARGE)
    workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
    return {sheet.title: _sheet_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers declare too few rows.
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield number, [_shown(cell) for cell in cells]


def _shown(cell: Any) -> str:
    """A cell's text. The number 1 in the format 00 is the label 01."""
    if cell.value is None:
        return ""
    if cell.data_type == "n" and cell.value == int(cell.value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 1
        return f"{int(cell.value):0{digits}}"
    return str(cell.value)
