"""Find the image files in folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ccm_gpu.data.faults import reading

HEAD_BYTES = 132

_PICTURE_SUFFIXES = {".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"}
_DICOM_SUFFIXES = {".dcm", ".dicom"}
_STRAY_NAMES = {"dicomdir", "thumbs.db", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
# Old archives omit the preamble, and open with an early element of group 2 or 8, then its VR or a short length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|[\0-\x80]\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}")


def find_images(paths: Sequence[Path]) -> Iterator[Path]:
    """Each named file, even a missing one, and the images anywhere below each named folder, in sorted order."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            yield from filter(is_image, walk_files(path))
        else:
            yield path


def walk_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files below `folder`, without hidden and stray ones. Links are followed unless they lead back up."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    with reading(folder, "cannot be listed; check the disk"), os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not _is_stray(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112 (a link may loop)
            yield from walk_files(folder / entry.name, ancestors | {real})
        elif entry.is_symlink() or entry.is_file():
            yield folder / entry.name


def is_image(path: Path) -> bool:
    return has_picture_suffix(path) or path.suffix.lower() in _DICOM_SUFFIXES or is_dicom_file(path)


def has_picture_suffix(path: Path) -> bool:
    return path.suffix.lower() in _PICTURE_SUFFIXES


def is_dicom(head: bytes) -> bool:
    """Whether a file that starts with these HEAD_BYTES bytes is DICOM."""
    return head[128:132] == b"DICM" or _BARE_DICOM.match(head) is not None


def is_dicom_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(HEAD_BYTES))
    except PermissionError:
        return True  # It may be one, so the reader should report it.
    except OSError:
        return False


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _STRAY_NAMES
