"""Write tables that a spreadsheet shows as text, and that `load_dataset` reads back exactly."""

import csv
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

# Spreadsheets skip leading blanks before a formula. Text that already looks guarded is guarded again, so that
# removing one apostrophe always restores it. A plain negative number is no formula.
_NEEDS_GUARD = re.compile(r"(?!-\d+(\.\d+)?\Z)'*[\s=+@-]")
# A workbook holds no control characters, and Python 3.11's csv module leaves a lone \r unquoted.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u(00[01][0-9a-f]|dc[89a-f][0-9a-f])")
_TEXT_FORMAT = "@"
_NO_TEXT = (float, int, type(None))


def write_rows(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a header and then each row as it arrives.

    >>> import sys
    >>> write_rows(sys.stdout, ["label", "score"], [["=1+1", -0.5], ["hand", None]])
    label,score
    '=1+1,-0.5
    hand,
    """
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_guard, columns))
    writer.writerows(map(_guard, row) for row in rows)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8. Excel garbles that unless a byte order mark opens it, which plain ASCII can do without."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as text:
        write_rows(text, columns, rows)
        text.seek(0)
        encoding = "utf-8" if all(line.isascii() for line in text) else "utf-8-sig"
        text.seek(0)
        with path.open("w", encoding=encoding, newline="") as file:
            shutil.copyfileobj(text, file)


def write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write xlsx. All but numbers stays text, and so does what is typed over it."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("images")
    sheet.freeze_panes = "A2"
    for number, name in enumerate(columns, start=1):
        sheet.column_dimensions[get_column_letter(number)].width = 70 if name == "path" else 22

    def as_cell(value: object) -> object:
        if isinstance(value, int | float):
            return value
        text = "" if value is None else printable(str(value))
        cell = WriteOnlyCell(sheet, (text if unguard(text) == text else f"'{text}") or None)
        cell.data_type, cell.number_format = "s", _TEXT_FORMAT  # or openpyxl would take =1 for a formula
        return cell

    sheet.append([*map(as_cell, columns)])
    for row in rows:
        sheet.append([*map(as_cell, row)])
    workbook.save(path)


def unguard(cell: str) -> str:
    """Remove the apostrophe that `write_rows` puts before a would-be formula."""
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell[1:]) else cell


def printable(name: str) -> str:
    """Spell out a file name's control characters and its bytes that are not UTF-8, so it can be written anywhere."""
    return _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", name)


def restore_bytes(name: str) -> str:
    """Undo `printable`."""
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), name)


def _guard(cell: object) -> object:
    if isinstance(cell, _NO_TEXT):
        return cell
    text = printable(str(cell))
    return f"'{text}" if _NEEDS_GUARD.match(text) else text
