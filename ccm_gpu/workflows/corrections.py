"""What the confirmed changes of one file come to in its header. Nothing is written here."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import DataElement
from pydicom.tag import Tag

from ccm_gpu.curation.archive import Archive
from ccm_gpu.data.datasets.dicom_tags import parse_tags, read_tags
from ccm_gpu.data.datasets.tag_target import Tagged, TagTarget
from ccm_gpu.data.faults import reading
from ccm_gpu.data.images.dicom.elements import as_text, tag_name
from ccm_gpu.data.images.discovery import has_picture_suffix, is_dicom_file
from ccm_gpu.data.images.reader import check_image
from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError, require
from ccm_gpu.review.answers import Change
from ccm_gpu.runtime.atomic import version_of

_UID_TAGS = [*map(Tag, ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"))]


@dataclass
class Correction:
    path: Path
    version: object  # of the file, before it was read
    rows: list[tuple[str, str | None, str]]  # a tag or column, with its old and its new value
    uids: Sequence[str] = ("", "", "")
    elements: list[DataElement] = field(default_factory=list)
    note: str = ""  # why the file cannot be corrected
    is_faulty: bool = False  # It could have been, had it been as the audit saw it.
    refusal: str = ""  # why a tag cannot hold its new value


def tag_targets(archive: Archive) -> dict[str, TagTarget]:
    """The targets whose labels stand in the headers. The others came from a table or from class folders."""
    targets = {}
    for name, audited in archive.targets.items():
        with suppress(UserError):  # It names no tag.
            targets[name] = TagTarget(parse_tags(name), archive.paths, audited.labels)
    return {name: target for name, target in targets.items() if not target.is_only_a_column()}


def plan_correction(path: Path, changes: Sequence[Change], targets: Mapping[str, TagTarget]) -> Correction:
    correction = Correction(path, version_of(path), [(change.target, change.old, change.new) for change in changes])
    of_tags = [change for change in changes if change.target in targets]
    if has_picture_suffix(path) or not is_dicom_file(path):
        correction.note = "is not a DICOM file"
        return correction
    try:
        uids = [value.text for value in read_tags(path, _UID_TAGS)]
        check_image(path)
        files = [_still_as_audited(path, change, targets[change.target]) for change in of_tags]
    except UserError as error:
        correction.note, correction.is_faulty = str(error).rpartition(": ")[2], bool(of_tags)
        return correction

    correction.uids = uids
    correction.rows = [(change.target, change.old, change.new) for change in changes if change not in of_tags]
    try:
        for change, file in zip(of_tags, files, strict=True):
            for element in targets[change.target].changed_elements(file, change.old, change.new):
                _add(correction, file.header.get(element.tag), element)
    except UserError as error:
        correction.refusal = printable(f"{path}: {error}")
    return correction


def _still_as_audited(path: Path, change: Change, target: TagTarget) -> Tagged:
    file = target.read(path)
    with reading(path, "has a damaged DICOM header; copy or export it again"):
        require(
            target.carries(file, change.old) or target.carries(file, change.new),
            f"holds another {change.target} than the audit saw; audit the archive again, and look at this image",
        )
        target.check_private_blocks(file, change.new)
    return file


def _add(correction: Correction, old: DataElement | None, new: DataElement) -> None:
    """Two targets may share a tag, as A and A+B do."""
    earlier = next((element for element in correction.elements if element.tag == new.tag), None)
    if earlier is None:
        correction.elements.append(new)
        correction.rows.append((tag_name(new.tag), as_text(old), as_text(new)))
    else:
        require(
            as_text(earlier) == as_text(new),
            f"two targets give {tag_name(new.tag)} different values; make their answers agree in the review",
        )
