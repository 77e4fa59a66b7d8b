"""A pydicom decoding plugin for the JPEG family, through imagecodecs (libjpeg-turbo, CharLS and OpenJPEG).

Of pydicom's own plugins, only a GPL one and GDCM read lossless and 12-bit JPEG.
"""

import struct
from functools import cache
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from ccm_gpu.errors import require

_SYNTAXES = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
}
_BUILT_IN_SYNTAXES = {*uid.UncompressedTransferSyntaxes, uid.RLELossless}


@cache
def decoder_for(syntax: uid.UID) -> Decoder:
    """A decoder of our own: pydicom's stay as they are, and the pixels don't depend on its installed plugins."""
    if syntax in _BUILT_IN_SYNTAXES:
        return get_decoder(syntax)
    name = syntax.name if syntax.keyword else "unknown"
    require(syntax in _SYNTAXES, f"has an unsupported DICOM transfer syntax ({name}); export it uncompressed")
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder


def is_available(syntax: str) -> bool:
    """pydicom asks each plugin's module this."""
    return syntax in _SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        if _jpeg2000_shape(frame) != shape:
            raise ValueError("the code stream's size differs from the header's")
        samples = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    else:
        if b"\xff\xd9" not in frame:  # libjpeg would fill the missing rows with grey.
            raise EOFError("the code stream has no end marker")
        room: Any = bytearray(2 * int(np.prod(shape)))  # The codecs refuse an image that is larger than this.
        if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
            samples = imagecodecs.jpegls_decode(frame, out=room)
            if runner.transfer_syntax == uid.JPEGLSLossless:  # pydicom takes the sign from this bit.
                runner.set_option("jls_precision", runner.bits_stored)
        else:
            space = "RGB" if runner.samples_per_pixel == 3 else None  # The same in and out: pydicom converts colours.
            samples = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=room)
    if np.atleast_3d(samples).shape != shape:
        raise ValueError("the code stream's size differs from the header's")
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<{samples.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()


def _jpeg2000_shape(frame: bytes) -> tuple[int, int, int]:
    """The size in the SIZ segment, which OpenJPEG would allocate unchecked."""
    right, bottom, left, top, n_components = struct.unpack_from(">4I16xH", frame, frame.index(b"\xff\x4f\xff\x51") + 8)
    return bottom - top, right - left, n_components
