"""IRMA's tables as distributed, which name each image by an id and not by a path."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ccm_gpu.data.irma import is_irma_code
from ccm_gpu.data.output import printable
from ccm_gpu.data.tables import Row, Table, check_row_count, column_key
from ccm_gpu.errors import require

COLUMNS = ("image_id", "irma_code")
_SEARCH_DEPTH = 3
_CODE_LINE = re.compile(r"\s*(\d+)\s+(\S+)\s*")


def is_irma_table(columns: list[str]) -> bool:
    image_id, irma_code = map(column_key, COLUMNS)
    return image_id in columns and "path" not in columns and any(irma_code in column for column in columns)


def read_code_list(path: Path) -> Table | None:
    """The table of 2007, which has no header: an id and a code on each line. None for any other file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = _CODE_LINE.fullmatch(file.read(4096).lstrip().partition("\n")[0])
    return Table(list(map(column_key, COLUMNS)), _code_lines(path)) if first and is_irma_code(first[2]) else None


def locate_images(folder: Path, image_ids: list[str]) -> list[str]:
    """The path of each `<image_id>.png`, relative to the table's `folder`. It is looked for below, then beside that."""
    wanted = {image_id.lstrip("0") for image_id in image_ids}
    found: dict[str, Path] = {}
    # Another year's set may reuse some ids, so all images come from the one folder that holds the most.
    for matches in chain(_matches_by_folder(folder, wanted), _matches_by_folder(folder.parent, wanted)):
        found = max(found, matches, key=len)
        if len(found) == len(wanted):
            break
    require(found or not wanted, "has none of its <image_id>.png files near it; unpack them in a folder beside it")
    home = next(iter(found.values()), folder).parent
    images = (found.get(image_id.lstrip("0"), home / f"{image_id}.png") for image_id in image_ids)
    return [printable(os.path.relpath(image, folder)) for image in images]


def _code_lines(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            check_row_count(number)
            if cells := line.split():
                require(len(cells) == 2 and is_irma_code(cells[1]), f"row {number} is not an id and a code; mend it")
                yield number, cells


def _matches_by_folder(root: Path, wanted: set[str]) -> Iterator[dict[str, Path]]:
    for parent, folders, files in os.walk(root, followlinks=True):
        is_deepest = len(Path(parent).relative_to(root).parts) == _SEARCH_DEPTH
        folders[:] = [] if is_deepest else sorted(name for name in folders if not name.startswith("."))
        keys = {name[:-4].lstrip("0"): name for name in files if name.lower().endswith(".png")}
        yield {key: Path(parent, keys[key]) for key in keys.keys() & wanted}
