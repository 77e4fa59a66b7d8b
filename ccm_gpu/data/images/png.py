"""PNG through libpng, without its warnings."""

import logging
import struct
from contextvars import ContextVar

import numpy as np

_FIRST_CHUNK = 8
_CHUNK_HEAD = struct.Struct(">I4s")  # the length of the chunk's data, and its kind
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
        return imagecodecs.png_decode(data)
    finally:
        _is_decoding.reset(token)


def find_exif(data: bytes) -> bytes:
    """The eXIf chunk's data, or nothing. It may follow the pixels, where Pillow looks only after decoding them."""
    start, last_start = _FIRST_CHUNK, len(data) - _CHUNK_HEAD.size
    while start <= last_start:
        length, kind = _CHUNK_HEAD.unpack_from(data, start)
        if kind == b"eXIf":
            return data[start + 8 : start + 8 + length]
        if kind == b"IEND":
            break
        start += length + 12  # the head, the data and a checksum
    return b""
