"""Whose each image is: from a pattern in its path, a table's column, its DICOM header, or at least its study."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ccm_gpu.data.datasets.headers import PATIENT_TAG, Header, read_headers
from ccm_gpu.data.datasets.labels import label_key
from ccm_gpu.data.datasets.listing import Entry, Listing, Selection
from ccm_gpu.errors import UserError, require

Ids = list[str | None]  # one for each image; None where it is not known

# An id is a placeholder if it has this many studies, ten times a usual patient's, and 5% of all or else 500.
MANY_STUDIES, TIMES_USUAL, LARGE_SHARE, IMPOSSIBLY_MANY = 20, 10, 0.05, 500
_NO_ID = re.compile(
    r"[\W_]*(anon(ym(e|o|ous|i[sz]ed))?|unk(nown)?|none|null|nan|n\W?[/a]?a?|missing|removed|redacted|de-?identified"
    r"|(no|not)[\W_]*(id|patient|available|known|given|set)|x{3,})?[\W_]*(patient|id)?[\W_]*"
)
_FILLER_NUMBER = re.compile(r"-\d+|0|9{3,}")
_NUMBER = re.compile(r"0*(\d+)(\.0+)?")  # a spreadsheet makes 7 of 007, and pandas makes 7.0
_AUDIT_ID = re.compile(r"(p[0-9a-f]{6})-\d+")


class Patients(NamedTuple):
    ids: Ids
    source: str  # in words, for the report; empty if no image has an id
    scheme: str | None  # two sets with the same one can be said to share no patient; None if some are not known


def find_patients(listing: Listing, selection: Selection) -> Patients:
    """Each image takes its id from the first source that has one for it, or for an image that it is linked to."""
    entries = listing.entries
    ids, studies = [entry.patient for entry in entries], [entry.study for entry in entries]
    scheme, source = f"tag {selection.patient or PATIENT_TAG}", f"the DICOM tag {selection.patient or PATIENT_TAG}"
    if selection.patient_pattern:
        ids, scheme, source = _matched(selection.patient_pattern, entries), "pattern", "--patient-pattern"
        listing.used |= {"patient_pattern"} if any(ids) else set()
    elif listing.patient_column:
        scheme, source = "column", f"the column {listing.patient_column!r}"
    patients = real_patients(ids, studies)
    n_placeholders = sum(bool(given and not real) for given, real in zip(ids, patients, strict=True))
    listing.note_count("Images whose patient id is a placeholder, which is no grouping", n_placeholders)
    if any(patients) and all(_AUDIT_ID.fullmatch(patient) for patient in patients if patient):
        scheme = f"audit {next(filter(None, patients)).partition('-')[0]}"
    sources, is_whole = [source] * any(patients), all(patients)

    if not is_whole and not listing.has_read_headers:
        in_headers, header_studies = header_patients([entry.image for entry in entries])
        if any(in_headers):
            scheme, is_whole = f"tag {PATIENT_TAG}", all(in_headers) and not any(patients)
            sources.append(f"the DICOM tag {PATIENT_TAG}")
        patients = _filled(patients, in_headers)
        studies = [own or other for own, other in zip(studies, header_studies, strict=True)]
    with_studies = _filled(patients, _real_studies(studies, patients))
    sources += ["the study"] * (with_studies != patients)
    return Patients(with_studies, ", else ".join(sources), scheme if is_whole else None)


def header_patients(images: Sequence[object]) -> tuple[Ids, list[str]]:
    """The patient and the study in the header of each DICOM file."""
    found, _ = read_headers(images)
    headers = [found.get(image, Header()) if isinstance(image, Path) else Header() for image in images]
    studies = [header.study for header in headers]
    return real_patients([header.patient for header in headers], studies), studies


def real_patients(ids: Sequence[str], studies: Sequence[str]) -> Ids:
    """The ids in one spelling each, with None for those that name nobody.

    >>> real_patients(["007", "7", "Anonymous", "", "P2"], [""] * 5)
    ['7', '7', None, None, 'p2']
    """
    spellings = {text: _id_key(text) for text in set(ids)}
    keys = [spellings[text] for text in ids]
    visits: dict[str, set[object]] = defaultdict(set)
    for row, (key, study) in enumerate(zip(keys, studies, strict=True)):
        if key:  # Many images without a study may well be one patient's, unless the id itself looks like a filler.
            visits[key].add(study or (row if _FILLER_NUMBER.fullmatch(key) else None))
    if len(visits) == 1 and len(keys) > 1 and all(keys):
        return [None] * len(keys)
    counts = {key: len(own) for key, own in visits.items()}
    usual = median(sorted(counts.values())[:-1] or [1])
    many = max(MANY_STUDIES, TIMES_USUAL * usual, min(LARGE_SHARE * sum(counts.values()), IMPOSSIBLY_MANY))
    return [key if key and counts[key] < many else None for key in keys]


def _id_key(text: str) -> str | None:
    key = label_key(text)
    number = _NUMBER.fullmatch(key)
    return number[1] if number else None if _NO_ID.fullmatch(key) else key


def _real_studies(studies: Sequence[str], patients: Ids) -> Ids:
    """Without the placeholders: a study of several patients, or the one study of a whole set."""
    keys = [study and _id_key(study) for study in studies]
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
