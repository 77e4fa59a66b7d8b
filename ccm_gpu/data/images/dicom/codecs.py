"""A DICOM image's samples, as they were encoded.

The JPEG family goes straight to imagecodecs (libjpeg-turbo, CharLS and OpenJPEG): of pydicom's plugins, only a GPL one
and GDCM read lossless and 12-bit JPEG, and pydicom cuts what they return down to the depth that the header states.
"""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import get_frame
from pydicom.pixels import get_decoder

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.jpeg import check_complete, decode_jpeg, read_jpeg_header
from ccm_gpu.data.images.jpeg2000 import decode_draft, decode_jpeg2000, read_jpeg2000_header
from ccm_gpu.errors import require
from ccm_gpu.ops.scaling import Draft

_JPEG2000_SYNTAXES = {uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K}
_PLAIN_SYNTAXES = {uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian}
_BUILT_IN_SYNTAXES = {*uid.UncompressedTransferSyntaxes, uid.RLELossless}
_SYNTAXES = {*_BUILT_IN_SYNTAXES, *_JPEG2000_SYNTAXES, *uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes}
_LOSSY_SYNTAXES = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}


class Decoded(NamedTuple):
    samples: np.ndarray  # (H, W) or (H, W, 3), with every bit that was encoded
    bits: int  # of a word in the file, or of a sample in the code stream
    is_ybr: bool
    is_code_stream: bool = False
    states_sign: bool = False  # The type of `samples` is the stream's own word on whether they are signed.
    may_overshoot: bool = False
    draft: Draft | None = None


def check_syntax(syntax: uid.UID) -> None:
    name = syntax.name if syntax.keyword else "unknown"
    require(syntax in _SYNTAXES, f"has an unsupported DICOM transfer syntax ({name}); export it uncompressed")


def decode_samples(header: Dataset, side: int | None = None) -> Decoded:
    """With the `side` that the image will be scaled to, JPEG 2000 may give a draft."""
    syntax = header.file_meta.TransferSyntaxUID
    if (words := _plain_words(header)) is not None:
        return Decoded(words, header.BitsAllocated, is_ybr=False)
    if syntax in _BUILT_IN_SYNTAXES:
        every_bit: dict[str, Any] = {"raw": True, "correct_unused_bits": False}
        samples, layout = get_decoder(syntax).as_array(header, index=0, **every_bit)
        samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
        return Decoded(samples, header.BitsAllocated, _is_ybr(layout["photometric_interpretation"]))
    stream = get_frame(header.get("PixelData"), 0, number_of_frames=1)
    decoded = _decode_jpeg2000(stream, header, side) if syntax in _JPEG2000_SYNTAXES else _decode_jpeg(stream, header)
    if not decoded.draft:
        _check_shape(np.atleast_3d(decoded.samples).shape, header)
    return decoded._replace(is_code_stream=True, may_overshoot=syntax in _LOSSY_SYNTAXES)


def _plain_words(header: Dataset) -> np.ndarray | None:
    """The samples of the usual uncompressed image, straight from the file. pydicom would copy them once more."""
    element, bits = header.get_item("PixelData", keep_deferred=True), header.BitsAllocated
    if not isinstance(element, RawDataElement) or element.value is not None:
        return None
    sign, is_grey = header.get("PixelRepresentation"), header.SamplesPerPixel == 1
    if not (header.file_meta.TransferSyntaxUID in _PLAIN_SYNTAXES and is_grey and bits in (8, 16) and sign in (0, 1)):
        return None
    words = np.empty((header.Rows, header.Columns), f"<{'ui'[sign]}{bits // 8}")
    if not 0 <= element.length - words.nbytes <= 1:
        return None
    with Path(header.filename).open("rb") as file:
        file.seek(element.value_tell)
        if file.readinto(words.data) != words.nbytes:
            raise Damaged
    return words


def _decode_jpeg2000(stream: bytes, header: Dataset, side: int | None) -> Decoded:
    jpeg = read_jpeg2000_header(stream)
    _check_shape(jpeg.shape, header)  # OpenJPEG would allocate any size.
    samples, draft = decode_draft(stream, jpeg, side) or (decode_jpeg2000(stream), None)  # Both undo YBR_ICT and _RCT.
    return Decoded(samples, jpeg.bits, _is_ybr(header.PhotometricInterpretation), states_sign=True, draft=draft)


def _decode_jpeg(stream: bytes, header: Dataset) -> Decoded:
    import imagecodecs

    jpeg = read_jpeg_header(io.BytesIO(stream))
    _check_shape((jpeg.height, jpeg.width, jpeg.n_channels), header)
    if header.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes:
        check_complete(stream, jpeg)
        samples = imagecodecs.jpegls_decode(stream)
    else:
        samples = decode_jpeg(stream, jpeg, convert_colours=False)
    # Where the stream names its colour space, it is more to be trusted than the header.
    is_ybr = jpeg.channel_names.upper() != b"RGB" and (jpeg.is_jfif or _is_ybr(header.PhotometricInterpretation))
    return Decoded(samples, jpeg.bits, is_ybr)


def _is_ybr(photometric: object) -> bool:
    return photometric in ("YBR_FULL", "YBR_FULL_422")


def _check_shape(shape: tuple[int, ...], header: Dataset) -> None:
    if shape != (header.Rows, header.Columns, header.SamplesPerPixel):
        raise Damaged
