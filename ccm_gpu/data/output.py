"""Write CSV that a spreadsheet shows as text, and that `load_dataset` reads back exactly."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# Spreadsheets skip leading blanks before a formula. Text that already looks guarded is guarded again, so that
# removing one apostrophe always restores it. A plain negative number is no formula.
_NEEDS_GUARD = re.compile(r"(?!-\d+(\.\d+)?\Z)'*[\s=+@-]")
_UNWRITABLE = re.compile("[\r\ud800-\udfff]")  # Python 3.11's csv module leaves a lone \r unquoted.
_ESCAPED = re.compile(r"\\u(000d|dc[89a-f][0-9a-f])")


def write_rows(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a header and then each row as it arrives. Open files with `encoding="utf-8", newline=""`.

    >>> import sys
    >>> write_rows(sys.stdout, ["label", "score"], [["=1+1", -0.5], ["hand", None]])
    label,score
    '=1+1,-0.5
    hand,
    """
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_guard, columns))
    writer.writerows(map(_guard, row) for row in rows)


def unguard(cell: str) -> str:
    """Remove the apostrophe that `write_rows` puts before a would-be formula."""
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell[1:]) else cell


def printable(name: str) -> str:
    """Spell out a file name's carriage returns and its bytes that are not UTF-8, so it can be written anywhere."""
    return _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", name)


def restore_bytes(name: str) -> str:
    """Undo `printable`."""
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), name)


def _guard(cell: object) -> object:
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = printable(str(cell))
    return f"'{text}" if _NEEDS_GUARD.match(text) else text
