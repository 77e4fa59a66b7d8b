"""DATA as a folder: class folders, or DICOM files that carry their labels in their headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from statistics import median

from ccm_gpu.data.datasets.headers import NO_HEADER, Header, read_headers
from ccm_gpu.data.datasets.irma import is_irma_code
from ccm_gpu.data.datasets.labels import Value
from ccm_gpu.data.datasets.listing import Entry, LeftOut, Listing, Need, Selection
from ccm_gpu.data.images.discovery import is_image, walk_files
from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError, require

_IRMA_2005_FOLDER = re.compile(r"(Train|Test)\d\d")
_TRAINING_WORDS = {"train", "training", "trainval", "trainset"}
_OTHER_SPLIT_WORDS = {"val", "valid", "validation", "test", "testing", "testset", "dev", "holdout"}
_SET_WORDS = {"set", "data", "images", "imgs"}
_ASIDE_WORDS = _OTHER_SPLIT_WORDS - {"valid", "dev"} | {"unlabelled", "unlabeled"}  # those two may well be classes
_PATIENT_FOLDER = re.compile(
    r"(patient|pat|subject|subj|case|study)[\W_]*\d+|(p|pt|sub|id)[\W_]*\d{2,}|\d+(\.\d+){3,}", re.I
)
NAME_THE_LABELS = "name a DICOM tag with --label, or give a table of paths and labels"


def list_folder(folder: Path, selection: Selection, need: Need) -> Listing:
    """The images below `folder`, labelled by the DICOM tags of `--label`, or else by the folder that they are in."""
    unlisted: dict[Path, UserError] = {}
    files = list(walk_files(folder, unlisted))
    if folder in unlisted:
        raise UserError(str(unlisted[folder]).rpartition(": ")[2])
    images, other_files = list[Path](), list[Path]()
    for file in files:
        (images if is_image(file) else other_files).append(file)
    require(images, "holds no images; give a folder with DICOM, PNG, JPEG, TIFF, BMP or PGM files")
    listing = Listing(other_files=other_files)
    listing.note_count("Files left out because they are not images", len(listing.other_files))
    if selection.labels:
        labels, headers = _header_labels(images, selection, need, listing, unlisted)
    else:
        labels = {image: (value,) for image, value in _class_labels(folder, images, need, listing).items()}
        listing.note_count("Images left out because they are in no class folder", len(images) - len(labels))
        headers, _ = read_headers(labels, patient=selection.patient)

    def name_of(path: Path) -> str:
        return printable("/".join(path.parts[len(folder.parts) :]))

    listing.headers = headers
    listing.left_out = [LeftOut(path, name_of(path), error) for path, error in unlisted.items()]
    if any(header.patient for header in headers.values()):
        listing.used.add("patient")
    for image, values in labels.items():
        header = headers.get(image, NO_HEADER)
        listing.entries.append(Entry(image, name_of(image), values, header.patient, header.study))
    return listing


def _header_labels(
    images: list[Path], selection: Selection, need: Need, listing: Listing, unlisted: dict[Path, UserError]
) -> tuple[dict[Path, tuple[Value, ...]], dict[Path, Header]]:
    names = listing.targets = selection.labels
    headers, faults = read_headers(images, names, selection.patient)
    require(headers or faults, f"holds no DICOM files to read {names[0]} from; leave out --label for class folders")
    for number, name in enumerate(names if need is Need.REQUIRED else ()):
        has_values = any(header.labels[number].text for header in headers.values())
        require(has_values, f"has no readable DICOM file with a value for {name}; choose another --label")
    unlabelled = Header((Value(""),) * len(names))
    labels = {image: headers.get(image, unlabelled).labels for image in images if image not in faults}
    unlisted |= faults
    listing.used.add("labels")
    return labels, headers


def _class_labels(folder: Path, images: list[Path], need: Need, listing: Listing) -> dict[Path, Value]:
    """Unless labels are required, every image is kept, and subfolders that are no classes give no labels."""
    labels: dict[Path, Value] = {}
    if need is not Need.IGNORED:
        with suppress(UserError) if need is Need.OPTIONAL else nullcontext():
            labels = _folder_labels(folder, images, listing.notes)
    if need is Need.REQUIRED:
        listing.has_class_folders = True
        return labels
    listing.has_class_folders = len(set(labels.values())) > 1
    return dict.fromkeys(images, Value("")) | (labels if listing.has_class_folders else {})


def _folder_labels(folder: Path, images: list[Path], notes: list[str]) -> dict[Path, Value]:
    parts = {image: image.parts[len(folder.parts) :] for image in images}
    if all(len(names) > 2 and names[0] == folder.name for names in parts.values()):  # An archive unpacked twice deep.
        parts = {image: names[1:] for image, names in parts.items()}
    tops = {image: names[0] for image, names in parts.items() if len(names) > 1}
    require(tops, "has no class folders; make one folder a class, give a table, or name a DICOM tag with --label")
    names = set(tops.values())
    if all(map(_IRMA_2005_FOLDER.fullmatch, names)):  # Train01 and Test01 are one class.
        return {image: Value(name[-2:]) for image, name in tops.items()}
    words = {name: _words(name) for name in names}
    require(
        not any(own & _TRAINING_WORDS for own in words.values())
        and not all(own & _OTHER_SPLIT_WORDS for own in words.values()),
        "holds a training or test set and not class folders; name one of its folders",
    )
    # `test_images` is a set of images of any classes, but `stress test` is a class.
    aside = sorted(name for name, own in words.items() if own & _ASIDE_WORDS and own <= _ASIDE_WORDS | _SET_WORDS)
    notes += [f"The folder {name!r} counts as a set of its own; rename it if it is a class." for name in aside]
    classes = {name: Value(printable(name)) for name in names - {*aside}}
    if aside and len(classes) < 2:
        raise UserError(f"holds the set {aside[0]!r} and not class folders; name one of the folders, or rename that")
    return {image: classes[name] for image, name in tops.items() if name in classes}


def _words(name: str) -> set[str]:
    """The words of a folder's name, in lower case.

    >>> sorted(_words("stage_2_TestImages"))
    ['images', 'stage', 'test']
    """
    return set(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def are_patient_folders(folders: Sequence[str], patients: Sequence[str | None]) -> bool:
    """Whether the folders' names, or the patients of their images, show them to be no classes."""
    sizes, held = Counter(filter(None, folders)), defaultdict(set)
    for folder, patient in zip(folders, patients, strict=True):
        held[folder].add(patient)
    own_patients = {min(ids) for ids in held.values() if len(ids) == 1 and None not in ids}  # type: ignore[type-var]
    n_named = sum(bool(_PATIENT_FOLDER.fullmatch(name)) for name in sizes)
    # Classes are numbered too, but then they hold more images than a patient has.
    is_numbered = len(sizes) >= 10 and all(re.search(r"\d", name) and not is_irma_code(name) for name in sizes)
    are_ids = is_numbered and median(sizes.values()) <= (9 if all(re.search(r"\d{4}", name) for name in sizes) else 4)
    most = max(0.8 * len(sizes), 3)
    return len(own_patients) >= most or n_named >= most or are_ids
