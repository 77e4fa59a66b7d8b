"""Read CSV, TSV and xlsx files as people save them: find the header, and give the rows below it as text."""

import csv
import gzip
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from ccm_gpu.data.datasets.labels import tidy
from ccm_gpu.data.output import unguard
from ccm_gpu.errors import UserError, require

MAX_TABLE_BYTES = 500_000_000
MAX_ROWS = 2**20  # As many as a spreadsheet holds.
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"
_MERGED_CELL = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']\s*/?>""")
_TOO_LARGE = f"is over the limit of {MAX_TABLE_BYTES // 10**6} MB for a table; keep only the columns and rows needed"

Row = tuple[int, list[str]]  # The row's number as an editor shows it, and its cells.


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Row]  # Each at least as long as the header.

    @cached_property
    def columns(self) -> list[str]:
        return [*map(column_key, self.header)]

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


def cell_text(cell: str) -> str:
    """Without padding, and without the apostrophe that keeps a spreadsheet from running it."""
    return cell and tidy(unguard(cell.strip()))


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str, remedy: str) -> Table:
    """The table below the first row whose keys `is_header` accepts.

    Where there is none, the message describes that row as `expected`, and ends with the `remedy`.
    """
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
                    tables[name] = Table(cells, _body(rows, keys, check_width=not is_workbook))
                    break
                widest = max(widest, [cell.strip() for cell in cells if cell.strip()], key=len)
        except _BadQuote:
            continue  # Quotes look wrong under the wrong delimiter.
    require(tables or widest, "is empty; list one image a row, below a header")
    if not tables:
        raise NoHeader(f"has no header with {expected} (found: {', '.join(widest)[:200]!r}); {remedy}")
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
    leading = [index for index, key in enumerate(columns) if key][:2]
    for number, cells in rows:
        check_row_count(number)
        cells += [""] * (len(columns) - len(cells))
        if not "".join(cells).strip():
            continue
        if all(column_key(cells[index]) == columns[index] for index in leading):
            continue  # Files that were joined repeat their header, and so do header cells that span two rows.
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
    spans = _row_spans(sheet)
    spanning: dict[int, tuple[int, str]] = {}  # by column: the last row of a merged cell, and its text
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = [*map(_shown, row)]
        spanning = {column: span for column, span in spanning.items() if span[0] >= number}
        spanning |= {column: (last, cells[column]) for column, last in spans.get(number, ()) if column < len(cells)}
        for column, (_, text) in spanning.items():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        yield number, cells


def _row_spans(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and last row of each merged cell, such as a patient's id beside all their images."""
    from openpyxl.utils import range_boundaries

    spans = defaultdict(list)
    with sheet._get_source() as source:  # openpyxl lists merged cells only if it holds every cell in memory.
        for reference in _MERGED_CELL.findall(source.read()):
            column, first, _, last = range_boundaries(reference.decode())
            spans[first].append((column - 1, last))
    return spans


def _shown(cell: Any) -> str:
    """A cell's text. The number 1 in the format 00 is the label 01."""
    if cell.value is None:
        return ""
    if cell.data_type == "n" and cell.value == int(cell.value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 1
        return f"{int(cell.value):0{digits}}"
    return str(cell.value)
