"""Copy a DICOM file with some elements replaced, and with their old values in its Original Attributes Sequence.

Every other byte is copied as it is. pydicom's own writer would drop group lengths and encode some values anew.
"""

import io
import shutil
import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom import DataElement, Dataset, uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator, read_dataset, read_preamble
from pydicom.filewriter import write_data_element, write_sequence_item
from pydicom.tag import BaseTag, ItemTag, Tag

from ccm_gpu.data.images.dicom.values import items
from ccm_gpu.version import __version__

PIXEL_GROUP = 0x7FE0
_ORIGINAL_ATTRIBUTES = Tag("OriginalAttributesSequence")

Encoded = tuple[BaseTag, bytes]  # a whole element, as it stands in the file


def write_corrected(original: Path, copy: BinaryIO, elements: Sequence[DataElement]) -> None:
    """`elements` must come before the pixels in the order of tags."""
    with original.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        copy.write(_read_file_start(file))
        if header.file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return _copy_data_set(file, copy, header, elements)
        inflated, corrected = io.BytesIO(zlib.decompress(file.read(), -zlib.MAX_WBITS)), io.BytesIO()
    _copy_data_set(inflated, corrected, header, elements)
    deflated = zlib.compress(corrected.getbuffer(), wbits=-zlib.MAX_WBITS)
    copy.write(deflated + bytes(len(deflated) % 2))
    return None


def private_creator(tag: BaseTag) -> BaseTag:
    """The tag of the element that names the owner of a private element."""
    return Tag(tag.group, tag.element >> 8)


def _read_file_start(file: BinaryIO) -> bytes:
    """The preamble and the file's meta information, as far as it has them."""
    file.seek(0)
    read_preamble(file, force=True)
    read_dataset(file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2)
    end = file.tell()
    file.seek(0)
    return file.read(end)


def _copy_data_set(file: BinaryIO, copy: BinaryIO, header: Dataset, elements: Sequence[DataElement]) -> None:
    encoder = _Encoder(header)
    stored = _read_until_pixels(file, encoder)
    new = {element.tag: encoder.element(element) for element in elements}
    new[_ORIGINAL_ATTRIBUTES] = _original_attributes(header, dict(stored), elements, encoder)
    for tag, data in new.items():
        stored = _with(stored, tag, data)
    for length_tag in {Tag(tag.group, 0) for tag in new} & dict(stored).keys():
        length = sum(len(data) for tag, data in stored if tag.group == length_tag.group and tag != length_tag)
        stored = _with(stored, length_tag, encoder.element(DataElement(length_tag, "UL", length)))
    copy.writelines(data for _, data in stored)
    shutil.copyfileobj(file, copy)


def _read_until_pixels(file: BinaryIO, encoder: "_Encoder") -> list[Encoded]:
    stored, start = [], file.tell()
    for element in data_element_generator(
        file, encoder.is_implicit, encoder.is_little_endian, stop_when=lambda tag, *_: tag.group >= PIXEL_GROUP
    ):
        end = file.tell()
        file.seek(start)
        stored.append((element.tag, file.read(end - start)))
        start = end
    file.seek(start)
    return stored


def _with(stored: list[Encoded], tag: BaseTag, data: bytes) -> list[Encoded]:
    others = [element for element in stored if element[0] != tag]
    place = next((place for place, (other, _) in enumerate(stored) if other >= tag), len(others))
    return [*others[:place], (tag, data), *others[place:]]


def _original_attributes(
    header: Dataset, stored: dict[BaseTag, bytes], elements: Sequence[DataElement], encoder: "_Encoder"
) -> bytes:
    """The sequence's earlier items and a new one, as PS3.3 C.12.1.1.9 lays it out. An absent element is left empty."""
    old = {new.tag: stored.get(new.tag) or encoder.element(DataElement(new.tag, new.VR, None)) for new in elements}
    old |= {private_creator(tag): stored[private_creator(tag)] for tag in old if tag.is_private}
    details = Dataset()
    details.AttributeModificationDateTime = datetime.now().astimezone().strftime("%Y%m%d%H%M%S%z")
    details.ModifyingSystem = f"ccm-gpu {__version__}"
    details.SourceOfPreviousValues = ""
    details.ReasonForTheAttributeModification = "CORRECT"
    modified = encoder.sequence(Tag("ModifiedAttributesSequence"), [encoder.item(old[tag] for tag in sorted(old))])
    earlier = map(encoder.whole_item, items(header, "OriginalAttributesSequence"))
    return encoder.sequence(_ORIGINAL_ATTRIBUTES, [*earlier, encoder.item([modified, *map(encoder.element, details)])])


class _Encoder:
    """Encodes in the byte order, kind of VR and character set of one file."""

    def __init__(self, header: Dataset) -> None:
        self.is_implicit, self.is_little_endian = map(bool, header.original_encoding)
        # Some files state an explicit transfer syntax and are implicit, or the reverse.
        for element in header.elements():
            if isinstance(element, RawDataElement):
                self.is_implicit = element.is_implicit_VR
                break
        self._encodings = convert_encodings(header.get("SpecificCharacterSet"))

    def element(self, element: DataElement | RawDataElement) -> bytes:
        buffer = self._buffer()
        write_data_element(buffer, element, self._encodings)
        return buffer.getvalue()

    def whole_item(self, item: Dataset) -> bytes:
        buffer = self._buffer()
        write_sequence_item(buffer, item, self._encodings)
        return buffer.getvalue()

    def item(self, elements: Iterable[bytes]) -> bytes:
        buffer, content = self._buffer(), b"".join(elements)
        buffer.write_tag(ItemTag)
        buffer.write_UL(len(content))
        return buffer.getvalue() + content

    def sequence(self, tag: BaseTag, items: Iterable[bytes]) -> bytes:
        value = b"".join(items)
        return self.element(RawDataElement(tag, "SQ", len(value), value, 0, self.is_implicit, self.is_little_endian))

    def _buffer(self) -> DicomBytesIO:
        buffer = DicomBytesIO()
        buffer.is_implicit_VR, buffer.is_little_endian = self.is_implicit, self.is_little_endian
        return buffer
