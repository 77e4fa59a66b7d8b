"""Read chosen tags from DICOM headers, as text."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import pydicom
from pydicom.datadict import keyword_dict
from pydicom.multival import MultiValue

from ccm_gpu.data.dicom import read_header
from ccm_gpu.data.faults import reading
from ccm_gpu.errors import UserError, require

_TAG_NUMBER = re.compile(r"\(?\b([0-9a-f]{4}),?([0-9a-f]{4})\b\)?", re.IGNORECASE)
_KEYWORDS = {keyword.lower(): keyword for keyword in keyword_dict if keyword}


def parse_tags(text: str) -> list[int]:
    """The tags in `text`: keywords in any case, or numbers, joined by `+` or commas.

    >>> [hex(tag) for tag in parse_tags("Body Part Examined+(0018,5101)")]
    ['0x180015', '0x185101']
    """
    return [_parse_tag(name) for name in re.split("[+,]", _TAG_NUMBER.sub(r"\1\2", text.replace(" ", "")))]


def read_tags(path: Path, tags: Sequence[int]) -> list[str]:
    """Each tag's value, or "" where it is absent or empty."""
    with reading(path, "has a damaged DICOM header; copy or export it again"):
        header = read_header(path)
        require(len(header), "has a DICOM header that is empty or cut short; copy or export it again")
        return [_text(header[tag].value) if tag in header else "" for tag in tags]


def _parse_tag(name: str) -> int:
    if _TAG_NUMBER.fullmatch(name):
        return int(name, 16)
    if name.lower() not in _KEYWORDS:
        guess = _KEYWORDS[(get_close_matches(name.lower(), _KEYWORDS, n=1) or ["bodypartexamined"])[0]]
        raise UserError(f"{name!r} is not a DICOM tag; name one such as {guess}, or leave it out for class folders")
    return keyword_dict[_KEYWORDS[name.lower()]]


def _text(value: object) -> str:
    if isinstance(
        value, MultiValue | pydicom.Sequence
    ):  # Several values, or a sequence of codes such as ViewCodeSequence.
        return "/".join(filter(None, map(_text, value)))
    if isinstance(value, pydicom.Dataset):
        return _text(value.get("CodeMeaning") or value.get("CodeValue"))
    if isinstance(value, bytes):  # A private tag of unknown type.
        value = value.decode(errors="replace")
    return "" if value is None else str(value).strip(" \0")
