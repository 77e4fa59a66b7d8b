"""Read chosen tags from DICOM headers, as text."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import pydicom
from pydicom.datadict import keyword_dict
from pydicom.multival import MultiValue

from ccm_gpu.data.datasets.labels import Value, joined
from ccm_gpu.data.faults import reading
from ccm_gpu.data.images.dicom.reader import is_no_image, read_header
from ccm_gpu.errors import NoPicture, UserError, require

_TAG_NUMBER = re.compile(r"\(?\b([0-9a-f]{4}),?([0-9a-f]{4})\b\)?", re.IGNORECASE)
_KEYWORDS = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
_OLD_SNOMED_SCHEMES = ("SRT", "SNM3", "99SDM")


def parse_tags(text: str) -> list[int]:
    """The tags in `text`: keywords in any case, or numbers, joined by `+` or commas.

    >>> [hex(tag) for tag in parse_tags("Body Part Examined+(0018,5101)")]
    ['0x180015', '0x185101']
    """
    return [_parse_tag(name) for name in re.split("[+,]", _TAG_NUMBER.sub(r"\1\2", text.replace(" ", "")))]


def read_tags(path: Path, tags: Sequence[int]) -> list[Value]:
    """Each tag's value, which is empty where the tag is absent."""
    with reading(path, "has a damaged DICOM header; copy or export it again"):
        header = read_header(path)
        require(len(header), "has a DICOM header that is empty or cut short; copy or export it again")
        if is_no_image(header):
            raise NoPicture("is a DICOM object without pixels")
        return [_value(header[tag].value if tag in header else None) for tag in tags]


def _parse_tag(name: str) -> int:
    if _TAG_NUMBER.fullmatch(name):
        return int(name, 16)
    if name.lower() not in _KEYWORDS:
        guess = _KEYWORDS[(get_close_matches(name.lower(), _KEYWORDS, n=1) or ["bodypartexamined"])[0]]
        raise UserError(f"{name!r} is not a DICOM tag; name one such as {guess}")
    return keyword_dict[_KEYWORDS[name.lower()]]


def _value(value: object) -> Value:
    if isinstance(value, MultiValue | pydicom.Sequence):  # Several values, or codes, whose order means nothing.
        return joined(sorted((part for part in map(_value, value) if part.text), key=lambda part: part.code), "/")
    if isinstance(value, pydicom.Dataset):
        return _code(value)
    if isinstance(value, bytes):  # A private tag of unknown type.
        value = value.decode(errors="replace")
    return Value("" if value is None else str(value).strip(" \0"))


def _code(item: pydicom.Dataset) -> Value:
    """An item of a sequence such as ViewCodeSequence. Its scheme and value identify it; its meaning is free text."""
    scheme, meaning = (_value(item.get(name)).text for name in ("CodingSchemeDesignator", "CodeMeaning"))
    code = _value(item.get("CodeValue") or item.get("LongCodeValue") or item.get("URNCodeValue")).text
    if scheme in _OLD_SNOMED_SCHEMES:
        from pydicom.sr.coding import snomed_mapping

        scheme, code = ("SCT", snomed_mapping["SRT"][code]) if code in snomed_mapping["SRT"] else ("SRT", code)
    return Value(meaning or code, code and f"{scheme}:{code}", has_meaning=bool(meaning))
