"""Open a DICOM file: whether it is an image, and whether its header allows it to be read.

Importing this module imports pydicom, so others import it only once they meet a DICOM file.
"""

import io
from pathlib import Path
from typing import Any

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.dicom.aspect import resample, square_shape
from ccm_gpu.data.images.dicom.codecs import check_syntax, decode_samples
from ccm_gpu.data.images.dicom.grey import displayed
from ccm_gpu.data.images.dicom.values import whole
from ccm_gpu.data.images.pixels import Opened, Picture, check_single_frame, check_size
from ccm_gpu.errors import NoPicture, require

_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LAYOUT_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_SYNTAX_BY_ENCODING: dict[tuple[bool | None, bool | None], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class _CountingFile(io.FileIO):
    """pydicom asks for its position at each element. A system call would hand the GIL to another thread each time."""

    _position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = super().seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        n_bytes = super().readinto(buffer) or 0
        self._position += n_bytes
        return n_bytes

    def readall(self) -> bytes:
        data = super().readall()
        self._position += len(data)
        return data


def read_header(path: Path) -> pydicom.FileDataset:
    """The data set. Long values, the pixels among them, stay on disk until they are used."""
    with io.BufferedReader(_CountingFile(str(path))) as file:
        return pydicom.dcmread(file, defer_size=4096, force=True)


def is_no_image(header: pydicom.Dataset) -> bool:
    """Whether this object never had pixels, as a report or a plan. An image that has lost them is still an image."""
    if not len(header) or _pixel_keyword(header):
        return False
    if "Rows" in header and "SpectroscopyData" not in header:
        return False
    meta = getattr(header, "file_meta", {})
    classes = [uid.UID(str(name)) for name in (header.get("SOPClassUID"), meta.get("MediaStorageSOPClassUID")) if name]
    if not classes or any("Image Storage" in sop_class.name for sop_class in classes):
        return False
    is_standard = any(sop_class.keyword for sop_class in classes)
    return is_standard or not _ends_within_an_element(header)  # Else it may be an image that ends before its Rows.


def open_dicom(path: Path) -> Opened:
    header = read_header(path)
    keyword = _pixel_keyword(header)
    if is_no_image(header):
        raise NoPicture("is a DICOM object without pixels, such as a report or a plan; leave it out")
    require(keyword, "is a DICOM image without pixels: it is cut short, or they were removed; copy or export it again")
    missing = [keyword for keyword in _LAYOUT_KEYWORDS if not header.get(keyword)]
    require(not missing, f"is a DICOM image without {', '.join(missing)}; export it again")
    check_single_frame(whole(header, "NumberOfFrames", default=1))
    check_size(whole(header, "Rows"), whole(header, "Columns"))
    n_channels = header.SamplesPerPixel = whole(header, "SamplesPerPixel", default=1)
    require(n_channels in (1, 3), "is a DICOM image that is neither grey nor RGB; export it as grey")

    syntax = header.file_meta.get("TransferSyntaxUID") or _SYNTAX_BY_ENCODING[header.original_encoding]
    if not isinstance(syntax, uid.UID):
        raise Damaged
    check_syntax(syntax)
    header.file_meta.TransferSyntaxUID = syntax
    if not (syntax.is_encapsulated or syntax.is_deflated):
        element = header.get_item(keyword, keep_deferred=True)
        if isinstance(element, RawDataElement) and element.value_tell + element.length > path.stat().st_size:
            raise Damaged

    shape = square_shape(header)
    # OpenJPEG works on 32-bit samples, and resampling on copies of the grey floats.
    is_wide = syntax in uid.JPEG2000TransferSyntaxes or shape != (header.Rows, header.Columns)
    bytes_per_sample = max(whole(header, "BitsAllocated") // 8, 4 if is_wide else 2)

    def shortcut(side: int | None) -> Picture:
        if shape != (header.Rows, header.Columns):
            return Picture(resample(_picture(header).grey(), shape))
        return _picture(header, side)

    return Opened(shape[0] * shape[1], n_channels * bytes_per_sample, lambda: shortcut(None).grey(), shortcut)


def _picture(header: pydicom.Dataset, side: int | None = None) -> Picture:
    return displayed(decode_samples(header, side), header) or _picture(header)


def _pixel_keyword(header: pydicom.Dataset) -> str:
    return next((keyword for keyword in _PIXEL_KEYWORDS if keyword in header), "")


def _ends_within_an_element(header: pydicom.Dataset) -> bool:
    last = header.get_item(max(header.keys()), keep_deferred=True)
    if not isinstance(last, RawDataElement) or last.value is None or last.length == _UNDEFINED_LENGTH:
        return False
    return len(last.value) < last.length
