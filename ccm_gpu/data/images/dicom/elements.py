"""New elements for a DICOM header, which hold only what the standard lets them hold."""

import re
from collections.abc import Sequence

from pydicom import DataElement, Dataset, config
from pydicom.charset import convert_encodings, decode_bytes, default_encoding, encode_string
from pydicom.datadict import dictionary_VM, keyword_for_tag
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR, validate_value

from ccm_gpu.data.images.dicom.rewriting import PIXEL_GROUP
from ccm_gpu.errors import UserError, require

_CODE_KEYWORDS = ("CodeValue", "LongCodeValue", "URNCodeValue", "CodingSchemeDesignator")
_NUMBER_TYPES = dict.fromkeys(("US", "SS", "UL", "SL", "UV", "SV"), int) | dict.fromkeys(("FL", "FD"), float)
_WRITABLE_VRS = {*STR_VR, *_NUMBER_TYPES, "SQ", "UN"} - {"UI"}
_ONE_TEXT_VRS = ("ST", "LT", "UT")  # A backslash is a plain character in these, and parts values in all others.
_PIXEL_LAYOUT = range(Tag("SamplesPerPixel"), Tag("PixelRepresentation") + 1)
_RULES = {
    "CS": "at most 16 capital letters A to Z, digits, spaces and underscores",
    "SH": "at most 16 characters",
    "LO": "at most 64 characters",
    "UN": "at most 64 ASCII characters, since the file does not give its type",
}
_ENUMERATED = {
    "Laterality": ("R", "L"),
    "ImageLaterality": ("R", "L", "U", "B"),
    "PatientSex": ("M", "F", "O"),
    "BurnedInAnnotation": ("YES", "NO"),
}

Content = Sequence[str] | Sequence[Dataset]  # an element's values as text, or its items


def tag_name(tag: BaseTag) -> str:
    return keyword_for_tag(tag) or str(tag)


def content_of(element: DataElement) -> Content:
    if element.VR == "SQ" or element.is_empty:
        return list(element.value or ())
    value = element.value.decode(errors="replace") if isinstance(element.value, bytes) else element.value
    return [str(part).strip(" \0") for part in (value if isinstance(value, MultiValue | list) else [value])]


def as_text(element: DataElement | None) -> str:
    """The value in DICOM's own notation: several values with backslashes, and a code as (value, scheme, "meaning")."""

    def text(part: str | Dataset) -> str:
        if isinstance(part, str):
            return part
        code = ", ".join(str(part[keyword].value) for keyword in _CODE_KEYWORDS if part.get(keyword))
        return f'({code}, "{part.get("CodeMeaning") or ""}")'

    return "" if element is None else "\\".join(map(text, content_of(element)))


def holds_several(tag: BaseTag, vr: str) -> bool:
    return vr == "SQ" or (dictionary_VM(tag) != "1" if keyword_for_tag(tag) else vr == "CS")


def new_element(header: Dataset, tag: BaseTag, vr: str, content: Content) -> DataElement:
    """The element to put into `header`, or a UserError if the tag cannot hold `content` there."""
    is_structure = not 8 <= tag.group < PIXEL_GROUP or tag in _PIXEL_LAYOUT or tag == "SpecificCharacterSet"
    require(
        vr in _WRITABLE_VRS and not (is_structure or tag.is_private_creator or tag.element == 0),
        f"{tag_name(tag)} identifies the file or tells how to read it, and is never changed; audit another tag",
    )
    if vr == "SQ":
        return DataElement(tag, vr, [_code(header, tag, item) for item in content if isinstance(item, Dataset)])
    texts = [*map(str, content)]
    if keyword_for_tag(tag) and not _fits_multiplicity(len(texts), dictionary_VM(tag)):
        raise _refusal(tag, "\\".join(texts), f"{dictionary_VM(tag)} values, with / between them")
    values = [_checked(header, tag, vr, text) for text in texts]
    if vr == "UN":
        require(as_text(header.get(tag)).isprintable(), f"{tag_name(tag)} holds no text; audit another tag")
        data = "\\".join(texts).encode()
        return DataElement(tag, vr, data + b" " * (len(data) % 2))
    return DataElement(tag, vr, values)


def _code(header: Dataset, tag: BaseTag, item: Dataset) -> Dataset:
    """The header's own item with this code, or else the bare code: an item's modifiers belong to its own image."""
    for own in header[tag].value if tag in header and header[tag].VR == "SQ" else ():
        if all(own.get(keyword) == item.get(keyword) for keyword in _CODE_KEYWORDS):
            return own
    code = Dataset()
    for keyword in (*_CODE_KEYWORDS, "CodingSchemeVersion", "CodeMeaning"):
        if item.get(keyword):
            code.add(new_element(header, Tag(keyword), item[keyword].VR, content_of(item[keyword])))
    return code


def _checked(header: Dataset, tag: BaseTag, vr: str, text: str) -> object:
    try:
        value = _NUMBER_TYPES.get(vr, str)(text)
        validate_value("LO" if vr == "UN" else vr, value, config.RAISE)
    except ValueError:
        raise _refusal(tag, text, _RULES.get(vr, f"values of the DICOM type {vr}")) from None
    if re.search("[\0-\x1f\x7f-\x9f]", text) or ("\\" in text and vr not in (*_ONE_TEXT_VRS, "UN")):
        raise _refusal(tag, text, "no backslash or control character")
    if vr == "UN" and not text.isascii():
        raise _refusal(tag, text, _RULES[vr])
    if not _is_in_character_set(text, header):
        raise _refusal(tag, text, "only the characters of this file's character set")
    if text not in (allowed := _ENUMERATED.get(keyword_for_tag(tag), (text,))):
        raise _refusal(tag, text, f"one of {', '.join(allowed)}")
    return value


def _refusal(tag: BaseTag, text: str, rule: str) -> UserError:
    return UserError(f"{tag_name(tag)} cannot hold {text!r}, as it takes {rule}; change that label in the review")


def _fits_multiplicity(count: int, multiplicity: str) -> bool:
    """
    >>> _fits_multiplicity(2, "1"), _fits_multiplicity(3, "2-n"), _fits_multiplicity(3, "2-2n")
    (False, True, False)
    """
    least, _, most = multiplicity.partition("-")
    if most.endswith("n"):
        return count >= int(least) and count % int(most[:-1] or 1) == 0
    return int(least) <= count <= int(most or least)


def _is_in_character_set(text: str, header: Dataset) -> bool:
    encodings = convert_encodings(header.get("SpecificCharacterSet"))
    if encodings[0] == default_encoding and re.search("[\x80-\xff]", text):
        return False  # DICOM's default is ASCII, but pydicom would write these as Latin-1.
    try:
        return decode_bytes(encode_string(text, encodings), encodings, set()) == text
    except UnicodeError:
        return False
