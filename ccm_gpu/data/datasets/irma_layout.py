"""IRMA's tables as distributed, which name each image by an id and not by a path."""

import re
from collections.abc import Iterator
from pathlib import Path

from ccm_gpu.data.datasets.irma import is_irma_code
from ccm_gpu.data.datasets.tables import Row, Table, check_row_count, column_key
from ccm_gpu.errors import require

COLUMNS = ("image_id", "irma_code")
_CODE_LINE = re.compile(r"\s*(\d+)\s+(\S+)\s*")


def is_irma_table(columns: list[str]) -> bool:
    image_id, irma_code = map(column_key, COLUMNS)
    return image_id in columns and "path" not in columns and any(irma_code in column for column in columns)


def read_code_list(path: Path) -> Table | None:
    """The table of 2007, which has no header: an id and a code on each line. None for any other file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = _CODE_LINE.fullmatch(file.read(4096).lstrip().partition("\n")[0])
    return Table(COLUMNS, _code_lines(path)) if first and is_irma_code(first[2]) else None


def _code_lines(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            check_row_count(number)
            if cells := line.split():
                require(len(cells) == 2 and is_irma_code(cells[1]), f"row {number} is not an id and a code; mend it")
                yield number, cells
