"""DICOM pixels as a viewer shows them: the modality transform, the VOI transform, then at most one inversion.

Importing this module imports pydicom, so others import it only once they meet a DICOM file.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut

from ccm_gpu.data.dicom_codecs import decoder_for
from ccm_gpu.data.pixels import check_single_frame, check_size, divide, to_grey
from ccm_gpu.errors import NoPicture, require

_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LAYOUT_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")
_SYNTAX_BY_ENCODING: dict[tuple[bool | None, bool | None], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read_header(path: Path) -> pydicom.FileDataset:
    """The data set. Long values, the pixels among them, stay on disk until they are used."""
    return pydicom.dcmread(str(path), defer_size=4096, force=True)


def is_no_image(header: pydicom.Dataset) -> bool:
    """Whether this object never had pixels, as a report or a plan. An image that has lost them is still an image."""
    if not len(header) or any(keyword in header for keyword in _PIXEL_KEYWORDS):
        return False
    if "Rows" in header and "SpectroscopyData" not in header:
        return False
    meta = getattr(header, "file_meta", {})
    classes = [uid.UID(str(name)) for name in (header.get("SOPClassUID"), meta.get("MediaStorageSOPClassUID")) if name]
    if not classes or any("Image Storage" in sop_class.name for sop_class in classes):
        return False
    # A private class may be one of images, in a file that ends before its Rows.
    last = header.get_item(max(header.keys()), keep_deferred=True)
    ends_early = isinstance(last, RawDataElement) and last.value is not None and len(last.value) < last.length
    return not ends_early


def open_dicom(path: Path) -> Callable[[], np.ndarray]:
    """Check the header, and return the function that decodes the pixels."""
    header = read_header(path)
    keyword = next((keyword for keyword in _PIXEL_KEYWORDS if keyword in header), "")
    if is_no_image(header):
        raise NoPicture("is a DICOM object without pixels, such as a report or a plan; leave it out")
    require(keyword, "is a DICOM image without pixels: it is cut short, or they were removed; copy or export it again")
    missing = [keyword for keyword in _LAYOUT_KEYWORDS if not header.get(keyword)]
    require(not missing, f"is a DICOM image without {', '.join(missing)}; export it again")
    check_single_frame(int(header.get("NumberOfFrames") or 1))
    check_size(header.Rows, header.Columns)
    header.setdefault("SamplesPerPixel", 1)
    require(header.SamplesPerPixel in (1, 3), "is a DICOM image that is neither grey nor RGB; export it as grey")

    syntax = header.file_meta.get("TransferSyntaxUID") or _SYNTAX_BY_ENCODING[header.original_encoding]
    header.file_meta.TransferSyntaxUID = syntax
    decoder = decoder_for(syntax)
    if not (syntax.is_encapsulated or syntax.is_deflated):
        element = header.get_item(keyword, keep_deferred=True)
        if isinstance(element, RawDataElement) and element.value_tell + element.length > path.stat().st_size:
            raise EOFError
    return lambda: _displayed(decoder.as_array(header, index=0)[0], header)


def _displayed(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return to_grey(apply_color_lut(stored, header))
    if stored.ndim == 3:
        white = 2**header.BitsStored - 1
        return to_grey(stored if white == 255 else divide(stored, white))
    if stored.dtype.kind == "f" or header.BitsStored > 16:
        return to_grey(_grey_values(stored.astype(np.float64), header))
    # Transform each possible value once. Negative values index the table from its end.
    count = 2**header.BitsStored
    low = -count // 2 if stored.dtype.kind == "i" else 0
    table = np.roll(_grey_values(np.arange(low, low + count, dtype=np.float64), header), low)
    if stored.min() < low or stored.max() >= low + count:  # Lossy compression can overshoot.
        stored = stored.clip(low, low + count - 1)
    return to_grey(table[None])[0][stored]


def _grey_values(values: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """Stored values as grey in [0, 1]. Without a VOI transform, the range of `values` runs from black to white."""
    if _has_table(header, "ModalityLUTSequence"):
        values = _look_up(values, header.ModalityLUTSequence[0], header)
    else:
        values = values * (_number(header, "RescaleSlope") or 1) + (_number(header, "RescaleIntercept") or 0)

    centre, width = _number(header, "WindowCenter"), _number(header, "WindowWidth")
    function = header.get("VOILUTFunction")
    if _has_table(header, "VOILUTSequence"):
        item = header.VOILUTSequence[0]
        values = _look_up(values, item, header)
        black, white = 0.0, max(2.0 ** item.LUTDescriptor[2] - 1, values.max())
    elif centre is None or width is None or width <= 0:
        black, white = values.min(), values.max()
    elif function == "SIGMOID":
        values = np.tanh(2 * (values - centre) / width)
        black, white = -1.0, 1.0
    else:
        black = centre - width / 2
        white = black + (width if function == "LINEAR_EXACT" else max(width - 1, 1e-6))

    # A DX file states one inversion twice, as MONOCHROME1 and as INVERSE.
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    return ((white - values if inverted else values - black) / ((white - black) or 1)).clip(0, 1)


def _has_table(header: pydicom.Dataset, keyword: str) -> bool:
    return bool(header.get(keyword) and header[keyword][0].get("LUTDescriptor") and header[keyword][0].get("LUTData"))


def _look_up(values: np.ndarray, item: pydicom.Dataset, header: pydicom.Dataset) -> np.ndarray:
    n_entries, first_value, _ = item.LUTDescriptor
    table = item.LUTData
    if isinstance(table, bytes):
        word = "<u2" if header.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        table = np.frombuffer(table, "u1" if len(table) < 2 * (n_entries or 65536) else word)
    table = np.array(table, dtype=np.float64, ndmin=1)[: n_entries or 65536]
    return table[(values - first_value).round().clip(0, len(table) - 1).astype(np.intp)]


def _number(header: pydicom.Dataset, keyword: str) -> float | None:
    """The element's first value, which is a viewer's default."""
    value = header.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0]
    return None if value is None or value == "" else float(str(value).replace(",", "."))
