"""The headers of JPEG and JPEG-LS streams, and the JPEG that Pillow lacks: more than 8 bits, or lossless."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from ccm_gpu.data.faults import Damaged

_LOSSLESS_FRAMES = {0xC3, 0xC7, 0xCB, 0xCF}
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC5, 0xC6, 0xC9, 0xCA, 0xCD, 0xCE, 0xF7, *_LOSSLESS_FRAMES}  # 0xF7 is JPEG-LS.
_WITHOUT_SEGMENT = {0x00, 0x01, 0xFF, *range(0xD0, 0xDA)}
_START_OF_SCAN, _APP0, _APP1 = 0xDA, 0xE0, 0xE1
_END_OF_IMAGE = b"\xff\xd9"


class JpegHeader(NamedTuple):
    bits: int
    height: int
    width: int
    n_channels: int
    channel_names: bytes
    is_lossless: bool
    is_jfif: bool
    exif: bytes
    scan_start: int


def read_jpeg_header(file: BinaryIO) -> JpegHeader:
    segments = list(_segments(file))
    frames = [(marker, data) for marker, data in segments if marker in _FRAMES]
    if len(frames) != 1:
        raise Damaged
    marker, frame = frames[0]
    bits, height, width, n_channels = struct.unpack_from(">BHHB", frame)
    if not (2 <= bits <= 16 and 1 <= n_channels <= 4):
        raise Damaged
    return JpegHeader(
        bits,
        height,
        width,
        n_channels,
        channel_names=frame[6::3],
        is_lossless=marker in _LOSSLESS_FRAMES,
        is_jfif=any(marker == _APP0 and data.startswith(b"JFIF") for marker, data in segments),
        exif=next((data for marker, data in segments if marker == _APP1 and data.startswith(b"Exif\0\0")), b""),
        scan_start=file.tell(),
    )


def check_complete(stream: bytes, header: JpegHeader) -> None:
    """libjpeg would fill the missing rows with grey."""
    if stream.rfind(_END_OF_IMAGE, header.scan_start) < 0:
        raise Damaged


def decode_jpeg(stream: bytes, header: JpegHeader, convert_colours: bool = True) -> np.ndarray:
    import imagecodecs

    check_complete(stream, header)
    space = "RGB" if header.n_channels == 3 and not convert_colours else None  # the same in and out
    return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)


def _segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The markers before the first scan, with their data. Stray bytes between them are skipped, as decoders do."""
    previous = b""
    while byte := file.read(1):
        if previous == b"\xff" and byte[0] not in _WITHOUT_SEGMENT:
            if byte[0] == _START_OF_SCAN:
                return
            yield byte[0], file.read(max(int.from_bytes(file.read(2)) - 2, 0))
        previous = byte
    raise Damaged
