"""Find the image files in folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ccm_gpu.data.faults import reading
from ccm_gpu.errors import UserError

HEAD_BYTES = 132

_PICTURE_SUFFIXES = {
    *(".bmp", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"),
}
IMAGE_SUFFIXES = {*_PICTURE_SUFFIXES, ".dcm", ".dicom"}
_STRAY_NAMES = {"dicomdir", "thumbs.db", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
# Old archives omit the preamble, and open with an early element of group 2 or 8, then its VR or a short length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|[\0-\x80]\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}")


def find_images(paths: Sequence[Path], unlisted: dict[Path, UserError]) -> Iterator[Path]:
    """Each named file, even a missing one, and the images anywhere below each named folder, in sorted order."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            yield from filter(is_image, walk_files(path, unlisted))
        else:
            yield path


def walk_files(folder: Path, unlisted: dict[Path, UserError]) -> Iterator[Path]:
    """The files below `folder`, without hidden and stray ones. Links are followed unless they lead back up.

    A folder that is locked or has vanished goes into `unlisted` with the reason, and the walk goes on.
    """

    def walk(folder: Path, real_folders: tuple[Path, ...]) -> Iterator[Path]:
        try:
            with reading(folder, "cannot be listed; check the disk"), os.scandir(folder) as listing:
                entries = sorted((one for one in listing if not _is_stray(one.name)), key=lambda one: one.name)
        except UserError as error:
            unlisted[folder] = error
            return
        for entry in entries:
            path = folder / entry.name
            if not entry.is_symlink():
                if entry.is_dir():
                    yield from walk(path, (*real_folders, real_folders[-1] / entry.name))
                elif entry.is_file():
                    yield path
            elif not os.path.isdir(entry):  # noqa: PTH112 (a link may loop)
                yield path
            elif not any(ancestor.is_relative_to(path.resolve()) for ancestor in real_folders):
                yield from walk(path, (*real_folders, path.resolve()))

    return walk(folder, (folder.resolve(),))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or is_dicom_file(path)


def has_picture_suffix(path: Path) -> bool:
    return path.suffix.lower() in _PICTURE_SUFFIXES


def is_dicom(head: bytes) -> bool:
    """Whether a file that starts with these HEAD_BYTES bytes is DICOM."""
    return head[128:132] == b"DICM" or _BARE_DICOM.match(head) is not None


def is_dicom_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(HEAD_BYTES))
    except OSError:  # Unless it is a link that leads nowhere, it may be one, so the reader should report it.
        return os.path.exists(path) or not os.path.islink(path)  # noqa: PTH110, PTH114 (Path's can raise)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _STRAY_NAMES
