"""PNG through libpng, without its warnings."""

import logging
import struct
import zlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

_FIRST_CHUNK = 8
_CHUNK_HEAD = struct.Struct(">I4s")  # the length of the chunk's data, and its kind
_HEADER = struct.Struct(">16xIIBB")  # the width, the height, the bits of a sample and the colour type
_CHANNELS = {2: 3, 4: 2, 6: 4}  # by colour type; the others have one
_BARE_START = struct.Struct(">12x4sIIBB11x4s")

# libpng warns of each interlaced file, odd colour profile and the like, none of which changes the pixels.
# The filter drops only what our own calls cause, so a program's other uses of imagecodecs log as ever.
_is_decoding = ContextVar("is_decoding", default=False)
logging.getLogger("imagecodecs").addFilter(lambda record: not _is_decoding.get())


def bare_grey_size(head: bytes) -> tuple[int, int] | None:
    """The height and width of 8-bit grey with no chunk between its header and its pixels, as most sets are saved."""
    if len(head) < _BARE_START.size:
        return None
    kind, width, height, depth, colour_type, next_kind = _BARE_START.unpack_from(head)
    return (height, width) if (kind, depth, colour_type, next_kind) == (b"IHDR", 8, 0, b"IDAT") else None


def decode_png(data: bytes) -> np.ndarray:
    import imagecodecs

    token = _is_decoding.set(True)
    try:
        return imagecodecs.png_decode(_uncompressed(data))
    finally:
        _is_decoding.reset(token)


def find_exif(data: bytes) -> bytes:
    """The eXIf chunk's data, or nothing. It may follow the pixels, where Pillow looks only after decoding them."""
    return next((data[start + 8 : end - 4] for kind, start, end in _chunks(data) if kind == b"eXIf"), b"")


def _uncompressed(data: bytes) -> bytes:
    """The same file with its rows inflated by libdeflate, which is twice as fast as the zlib in libpng."""
    import imagecodecs

    places = [(start, end) for kind, start, end in _chunks(data) if kind == b"IDAT"]
    width, height, bits, colour_type = _HEADER.unpack_from(data)
    n_bytes = height * (1 + (width * bits * _CHANNELS.get(colour_type, 1) + 7) // 8)
    deflated = b"".join(data[start + 8 : end - 4] for start, end in places)
    try:
        rows = imagecodecs.deflate_encode(imagecodecs.deflate_decode(deflated, out=n_bytes), level=0)
    except imagecodecs.DeflateError:  # An interlaced file holds more bytes, and libpng also judges a damaged one.
        return data
    checksum = imagecodecs.deflate_crc32(rows, zlib.crc32(b"IDAT")).to_bytes(4)
    return b"".join([data[: places[0][0]], _CHUNK_HEAD.pack(len(rows), b"IDAT"), rows, checksum, data[places[-1][1] :]])


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and end of each chunk, which is a head of 8 bytes, the data and a checksum of 4."""
    start, kind = _FIRST_CHUNK, b""
    while start <= len(data) - _CHUNK_HEAD.size and kind != b"IEND":
        length, kind = _CHUNK_HEAD.unpack_from(data, start)
        yield kind, start, start + length + 12
        start += length + 12
