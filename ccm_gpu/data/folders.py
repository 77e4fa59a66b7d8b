"""DATA as a folder: class folders, or DICOM files that carry their labels in their headers."""

import re
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.discovery import has_picture_suffix, is_image
from ccm_gpu.data.labels import tidy
from ccm_gpu.data.listing import Entry, Listing
from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError, require
from ccm_gpu.parallel import parallel_map

_IRMA_2005_FOLDER = re.compile(r"(Train|Test)\d\d")
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def list_folder(folder: Path, files: list[Path], label: str | None, patient: str | None) -> Listing:
    """The images among `files`, labelled by the DICOM tags in `label`, or else by the folder that they are in."""
    images = [file for file in files if is_image(file)]
    require(images, "holds no images; give a folder with DICOM, PNG, JPEG, TIFF, BMP or PGM files")
    listing = Listing()
    listing.note_count("Files left out because they are not images", len(files) - len(images))
    if label is None:
        labels = _folder_labels(folder, images)
        listing.note_count("Images left out because they are in no class folder", len(images) - len(labels))
        images = list(labels)

    headers, faults = _read_headers([image for image in images if not has_picture_suffix(image)], label, patient)
    if label is not None:
        require(headers or faults, f"holds no DICOM files to read {label} from; leave out --label for class folders")
        listing.unreadable = list(faults.values())
        labels = {image: headers[image].label if image in headers else "" for image in images if image not in faults}
        require(any(labels.values()), f"has no readable DICOM file with a value for {label}; choose another --label")

    patients = _patients(headers, listing)
    for image, text in labels.items():
        name = printable(image.relative_to(folder).as_posix())
        listing.entries.append(Entry(image, name, tidy(text) or None, patients.get(image, "")))
    return listing


class _Header(NamedTuple):
    label: str
    patient: str
    study: str


def _folder_labels(folder: Path, images: list[Path]) -> dict[Path, str]:
    parts = {image: image.parts[len(folder.parts) :] for image in images}
    if all(len(names) > 2 and names[0] == folder.name for names in parts.values()):  # An archive unpacked twice deep.
        parts = {image: names[1:] for image, names in parts.items()}
    parts = {image: names for image, names in parts.items() if len(names) > 1}
    require(
        parts,
        "has no class folders; make one folder a class, give a table, or name a DICOM tag with --label",
    )
    require(
        not all(len(names) > 2 and names[0].lower() in _SPLIT_NAMES for names in parts.values()),
        "holds a training or test set and not class folders; name one of its folders",
    )
    if all(_IRMA_2005_FOLDER.fullmatch(names[0]) for names in parts.values()):  # Train01 and Test01 are one class.
        return {image: names[0][-2:] for image, names in parts.items()}
    return {image: printable(names[0]) for image, names in parts.items()}


def _read_headers(
    files: list[Path], label: str | None, patient: str | None
) -> tuple[dict[Path, _Header], dict[Path, str]]:
    """The header of each readable DICOM file, and the fault of each other one."""
    if not files:
        return {}, {}
    from ccm_gpu.data.dicom_tags import parse_tags, read_tags

    label_tags = [] if label is None else parse_tags(label)
    tags = [*label_tags, *parse_tags(patient or "PatientID"), *parse_tags("StudyInstanceUID")]

    def read(file: Path) -> _Header | str:
        try:
            *values, study = read_tags(file, tags)
        except UserError as error:
            return str(error)
        label_values, patient_values = values[: len(label_tags)], values[len(label_tags) :]
        return _Header(
            "+".join(label_values) if all(label_values) else "", "+".join(filter(None, patient_values)), study
        )

    results = dict(zip(files, parallel_map(read, files), strict=True))
    headers = {file: result for file, result in results.items() if isinstance(result, _Header)}
    return headers, {file: result for file, result in results.items() if isinstance(result, str)}


def _patients(headers: dict[Path, _Header], listing: Listing) -> dict[Path, str]:
    """Each file's patient id, or else its study."""
    ids = [header.patient for header in headers.values() if header.patient]
    studies = {header.study for header in headers.values() if header.patient}
    if len(set(ids)) == 1 and len(studies) > 1:
        listing.notes.append("The whole archive has one patient id, which is no grouping; images are grouped by study.")
        return {file: header.study for file, header in headers.items()}
    by_study = {header.study: header.patient for header in headers.values() if header.study and header.patient}
    listing.note_count("DICOM files without a patient id, grouped by their study if any", len(headers) - len(ids))
    return {file: header.patient or by_study.get(header.study, header.study) for file, header in headers.items()}
