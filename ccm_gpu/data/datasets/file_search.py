"""Finding the files that a table lists, as published tables name them: by a path, a bare name, or an id."""

import filecmp
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ccm_gpu.data.datasets.labels import id_key, label_key
from ccm_gpu.data.images.discovery import IMAGE_SUFFIXES, is_image, walk_files
from ccm_gpu.data.output import printable, restore_bytes
from ccm_gpu.errors import UserError, require

MOST_SEARCHED_FILES = 2_000_000  # in a folder that the user did not name, which may be a whole disk
_LEADING_UID = re.compile(r"\d+(\.\d+){3,}")
_ASK = "name the folder of the images with --images"


def locate_files(cells: Sequence[str], table_folder: Path, images: Path | None) -> tuple[list[Path], Path | None]:
    """The file that each cell means, and the folder that holds them if the cells are no paths from the table.

    One way of reading serves the whole table, so that a missing file is never replaced by a namesake elsewhere.
    """
    require(images is None or images.is_dir(), f"--images {images} is no folder; check the path")
    home = images.resolve() if images else table_folder
    written = [_as_path(home, cell) for cell in cells]
    paths, best = sorted(set(written)), dict[str, str]()
    for found in _readings(paths, home, is_named=images is not None):
        best = max(best, found, key=len)
        if 2 * len(best) > len(paths):
            break
    literal = [_joined(home, path) for path in written]
    files = [*map(best.get, written, literal)]
    found_in = None if files == literal else Path(os.path.commonpath({*map(os.path.dirname, best.values())}))
    return [*map(Path, files)], found_in


def _as_path(folder: Path, cell: str) -> str:
    """Padding and backslashes are literal only if such a file exists."""
    path = cell.strip().replace("\\", "/")
    return restore_bytes(cell) if path != cell and os.path.lexists(folder / restore_bytes(cell)) else path


def _joined(folder: Path, path: str) -> str:
    """As text, since making a Path takes longer than finding its file."""
    return os.path.normpath(path if os.path.isabs(path) else f"{folder}/{path}")  # noqa: PTH117


def _existing(file: str) -> str | None:
    """macOS stores an accent apart from its letter, and other systems don't, so a table may spell it either way."""
    spellings = [file] if file.isascii() else [file, *(unicodedata.normalize(form, file) for form in ("NFC", "NFD"))]
    return next(filter(os.path.isfile, spellings), None)


def _readings(paths: list[str], home: Path, is_named: bool) -> Iterator[dict[str, str]]:
    """The files found under each way of reading the paths, the plainest way first."""

    def below(folder: Path, n_dropped: int = 0) -> dict[str, str]:
        files = {path: _existing(_joined(folder, path.split("/", n_dropped)[-1])) for path in paths}
        return {path: file for path, file in files.items() if file}

    is_relative = not all(map(os.path.isabs, paths))
    if is_relative or not is_named:
        yield below(home)
    if is_relative and all("/" in path for path in paths):
        yield below(home.parent)
    # The set may have been moved or renamed. Its last folder must stay, or test/1.png could become train/1.png.
    for n_dropped in range(1, min(path.count("/") for path in paths) + is_named):
        if len({tuple(path.split("/")[:n_dropped]) for path in paths}) == 1:
            yield below(home, n_dropped)
    if is_relative:
        yield _searched(paths, home, None if is_named else MOST_SEARCHED_FILES)
    if is_relative and not is_named and home.parent != home.parent.parent:
        yield _searched(paths, home.parent, MOST_SEARCHED_FILES, at_least=len(paths) // 2 + 1)  # a few may be by chance


def _name_key(name: str) -> str:
    """What a file's name and an id for it have in common.

    >>> [_name_key(name) for name in ("0017.PNG", "1.2.840.5-c.dcm", "IM1", "17.0")]
    ['17', '1.2.840.5', 'im1', '17']
    """
    stem, suffix = os.path.splitext(label_key(name))  # noqa: PTH122 (quicker)
    stem += "" if suffix in IMAGE_SUFFIXES else suffix
    uid = _LEADING_UID.match(stem)
    return uid[0] if uid else id_key(stem)


def _path_key(parts: Sequence[str]) -> tuple[str, ...]:
    return *map(label_key, parts[:-1]), _name_key(parts[-1])


def _searched(paths: list[str], root: Path, limit: int | None, at_least: int = 1) -> dict[str, str]:
    """The images below `root` whose paths end as the listed ones do."""
    keys = {path: _path_key(os.path.normpath(path).split("/")) for path in paths}
    depths, matches = {len(key) for key in keys.values()}, {key: list[Path]() for key in keys.values()}
    names = {key[-1] for key in matches}
    files = walk_files(root, {})
    for file in islice(files, limit):
        if _name_key(file.name) in names and is_image(file):
            for key in {_path_key(file.parts[-depth:]) for depth in depths} & matches.keys():
                matches[key].append(file)
    require(next(files, None) is None, f"lists files that are not beside it, and {root} is too large to search; {_ASK}")
    candidates = {path: own for path, key in keys.items() if (own := _closest(path, matches[key]))}
    return {path: str(file) for path, file in _unambiguous(candidates).items()} if len(candidates) >= at_least else {}


def _closest(path: str, files: list[Path]) -> list[Path]:
    """The files whose name holds all of the listed one. Of 1.png and 01.png in one folder, the one spelt as listed."""
    name, by_folder = path.rpartition("/")[2], defaultdict(list)
    if len(files) == 1 and name in (files[0].name, files[0].stem):  # the usual case, at a fraction of the cost
        return files
    start = label_key(name).lstrip("0")
    for file in files:
        if label_key(file.name).lstrip("0").startswith(start) or id_key(file.stem) == id_key(name):
            by_folder[file.parent].append(file)
    return [file for own in by_folder.values() for file in [one for one in own if name in (one.name, one.stem)] or own]


def _unambiguous(candidates: dict[str, list[Path]]) -> dict[str, Path]:
    """Another set may reuse some names. Its folder holds at most half as many of ours, and few that no other holds."""
    if all(len(files) == 1 for files in candidates.values()):
        return {path: file for path, (file,) in candidates.items()}
    held = Counter(folder for files in candidates.values() for file in files for folder in file.parents)
    shared = Counter(folder for files in candidates.values() for file in files if files[1:] for folder in file.parents)
    chosen, foreign = {}, set()
    for path, (best, *rivals) in candidates.items():
        for rival in rivals:
            depth = len(Path(os.path.commonpath([best, rival])).parts) + 1  # of the folders where their paths part
            (lesser, worse), (greater, best) = sorted(
                ((Path(*file.parts[:depth]), file) for file in (rival, best)), key=lambda pair: held[pair[0]]
            )
            if filecmp.cmp(best, worse, shallow=False):
                continue
            if not 0 < 2 * held[lesser] <= min(held[greater], 4 * shared[lesser]):
                remedy = "give the files' whole names" if worse.parent == best.parent else _ASK
                raise UserError(printable(f"lists {path}, which may be {best} or {worse}; {remedy}"))
            foreign.add(lesser)
        chosen[path] = best
    return {path: file for path, file in chosen.items() if foreign.isdisjoint(file.parents)}
