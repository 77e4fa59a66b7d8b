"""Whose each image is: from a pattern in its path, a table's column, its DICOM header, or at least its study."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ccm_gpu.data.datasets.headers import NO_HEADER, PATIENT_TAG, Header, read_headers
from ccm_gpu.data.datasets.labels import id_key
from ccm_gpu.data.datasets.listing import Entry, Listing, Selection
from ccm_gpu.data.datasets.tables import SPREADSHEET_ERRORS
from ccm_gpu.errors import UserError, require

Ids = list[str | None]  # one for each image; None where it is not known

# An id is a placeholder if it has this many studies, ten times a usual patient's, and 5% of all or else 500.
MANY_STUDIES, TIMES_USUAL, LARGE_SHARE, IMPOSSIBLY_MANY = 20, 10, 0.05, 500
_NO_ID = re.compile(
    r"[\W_]*(anon(ym(e|o|ous|i[sz]ed))?|unk(nown)?|none|null|nan|n\W?[/a]?a?|missing|removed|redacted|de-?identified"
    r"|(no|not)[\W_]*(id|patient|available|known|given|set)|x{3,})?[\W_]*(patient|id)?[\W_]*"
)
_FILLER_NUMBER = re.compile(r"-\d+|0|9{3,}")
_AUDIT_ID = re.compile(r"p[0-9a-f]{6}-\d+")


class Patients(NamedTuple):
    ids: Ids
    source: str  # in words, for the report; empty if no image has an id
    scheme: str | None  # two sets with the same one can be said to share no patient; None if some are not known


def find_patients(listing: Listing, selection: Selection, is_test: bool) -> Patients:
    """Each image takes its id from the first source that has one for it, or for an image that it is linked to."""
    entries = listing.entries
    studies = [entry.study for entry in entries]
    patients: Ids = [None] * len(entries)
    sources: dict[str, str] = {}  # each scheme that gave ids, in words
    placeholders: set[int] = set()

    def take(ids: Sequence[str], scheme: str, source: str) -> None:
        nonlocal patients
        real = real_patients(ids, studies, may_be_one=is_test and len(ids) < MANY_STUDIES)
        placeholders.update(row for row, given in enumerate(ids) if given and not real[row])
        if (filled := _filled(patients, real)) != patients:
            patients, sources[scheme] = filled, source

    if selection.patient_pattern:
        matched = _matched(selection.patient_pattern, entries)
        listing.used |= {"patient_pattern"} if any(matched) else set()
        take(matched, "pattern", "--patient-pattern")
    tag, listed = selection.patient or PATIENT_TAG, [entry.patient for entry in entries]
    if listing.patient_column:
        take(listed, "audit" if any(map(_AUDIT_ID.fullmatch, listed)) else "column", listing.patient_column)
    else:
        take(listed, tag, f"the DICOM tag {tag}")
    if not all(patients) and (selection.patient or listing.headers is None):
        images = [entry.image for entry in entries]
        listing.headers, _ = read_headers(images)
        ids, in_headers = _in_headers(images, listing.headers)
        studies = [own or other for own, other in zip(studies, in_headers, strict=True)]
        take(ids, PATIENT_TAG, f"the DICOM tag {PATIENT_TAG}")

    n_placeholders = sum(not patients[row] for row in placeholders)
    listing.note_count("Images whose patient id is a placeholder, which is no grouping", n_placeholders)
    # An audit's made-up ids may stand for studies, and say nothing of any other set's patients.
    scheme = min(sources) if all(patients) and len(sources) == 1 and "audit" not in sources else None
    with_studies = _filled(patients, _real_studies(studies, patients))
    return Patients(
        with_studies, ", else ".join([*sources.values(), *["the study"] * (with_studies != patients)]), scheme
    )


def header_patients(images: Sequence[object]) -> Ids:
    return real_patients(*_in_headers(images, read_headers(images)[0]))


def _in_headers(images: Sequence[object], found: dict[Path, Header]) -> tuple[list[str], list[str]]:
    """The patient and the study in the header of each DICOM file."""
    headers = [found.get(image, NO_HEADER) if isinstance(image, Path) else NO_HEADER for image in images]
    return [header.patient for header in headers], [header.study for header in headers]


def real_patients(ids: Sequence[str], studies: Sequence[str], may_be_one: bool = False) -> Ids:
    """The ids in one spelling each, with None for those that name nobody.

    >>> real_patients(["007", "7", "Anonymous", "", "P2"], [""] * 5)
    ['7', '7', None, None, 'p2']
    """
    keys = _keys(ids)
    if len(set(keys)) == 1 and len(keys) > 1 and not may_be_one:
        return [None] * len(keys)
    visits: dict[str, set[object]] = defaultdict(set)
    for row, (key, study) in enumerate(zip(keys, studies, strict=True)):
        if key:
            visits[key].add(study or row)
    counts = sorted(map(len, visits.values()))
    many = max(MANY_STUDIES, TIMES_USUAL * median(counts[:-1] or [1]), min(LARGE_SHARE * sum(counts), IMPOSSIBLY_MANY))
    # Many images without a study may well be one patient's, unless the id itself looks like a filler.
    n_visits = {
        key: len(own) if _FILLER_NUMBER.fullmatch(key) else sum(isinstance(visit, str) for visit in own)
        for key, own in visits.items()
        if len(own) >= many
    }
    return [None if n_visits.get(key or "", 0) >= many else key for key in keys]


def _keys(ids: Sequence[str]) -> Ids:
    keys = {text: id_key(text) for text in set(ids)}
    real = {text: key for text, key in keys.items() if not _NO_ID.fullmatch(key) and text not in SPREADSHEET_ERRORS}
    return [*map(real.get, ids)]


def _real_studies(studies: Sequence[str], patients: Ids) -> Ids:
    """Without the placeholders: a study of several patients, or the one study of a whole set."""
    keys = _keys(studies)
    owners = Counter(study for study, patient in set(zip(keys, patients, strict=True)) if patient)
    is_single = len(set(keys)) == 1
    return [f"study {key}" if key and owners[key] <= 1 and not is_single else None for key in keys]


def _filled(ids: Ids, others: Ids) -> Ids:
    known = {other: own for own, other in zip(ids, others, strict=True) if own and other}
    return [own or (other and known.get(other, other)) for own, other in zip(ids, others, strict=True)]


def _matched(pattern: str, entries: Sequence[Entry]) -> list[str]:
    """The first group in each image's path as DATA names it or, if that finds fewer, in its whole path."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--patient-pattern {pattern} is no regular expression ({error}); correct it") from error
    require(compiled.groups, f"--patient-pattern {pattern} has no group; put the patient's part in parentheses")

    def found_in(paths: list[str]) -> list[str]:
        return [(match and match[1]) or "" for match in map(compiled.search, paths)]

    names = [entry.name.replace("\\", "/") for entry in entries]
    paths = [entry.image.as_posix() if isinstance(entry.image, Path) else "" for entry in entries]
    return min(found_in(names), found_in(paths), key=lambda ids: ids.count(""))
