"""JPEG 2000 through OpenJPEG, whole or at a lower resolution."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.pixels import Opened, Picture, check_size, to_grey, to_grey_of_depth
from ccm_gpu.ops.scaling import Draft

_CODE_STREAM = b"\xff\x4f\xff\x51"  # its first marker, and that of its size
SIGNATURES = (_CODE_STREAM, b"\0\0\0\x0cjP  \r\n\x87\n")
_SIZE = struct.Struct(">8x8IHB")
_STYLE = struct.Struct(">BBHBB3xB")
_CODING_STYLE, _TILE_PART, _DATA = 0xFF52, 0xFF90, 0xFF93
# Sizes, capabilities, quantisation, lengths and comments, which hold for a lower resolution too.
_PLAIN_SEGMENTS = {0xFF50, 0xFF51, 0xFF55, 0xFF57, 0xFF58, 0xFF59, 0xFF5C, 0xFF5D, 0xFF63, 0xFF64, _TILE_PART}
_BY_LAYER, _BY_RESOLUTION = 0, (1, 2)  # orders of the packets
_SMALLEST_DRAFT = 0.8  # of the side that it is scaled to
_FEWEST_DRAFT_PIXELS = 400  # along its longer side
_SHARPENING = 1 / 8  # of the lossless wavelet, for each square pixel of the step; the lossy one has none


class Jpeg2000Header(NamedTuple):
    start: int  # of the code stream, which may lie in a JP2 file
    shape: tuple[int, int, int]
    bits: int


def read_jpeg2000_header(data: bytes) -> Jpeg2000Header:
    start = 0 if data.startswith(_CODE_STREAM) else data.find(b"jp2c" + _CODE_STREAM) + 4
    if not data.startswith(_CODE_STREAM, start) and (start := data.find(_CODE_STREAM)) < 0:
        raise Damaged
    right, bottom, left, top, *_, n_channels, depth = _SIZE.unpack_from(data, start)
    return Jpeg2000Header(start, (bottom - top, right - left, n_channels), (depth & 0x7F) + 1)


def open_jpeg2000(file: BinaryIO) -> Opened:
    data = file.read()
    header = read_jpeg2000_header(data)
    height, width, n_channels = header.shape
    check_size(height, width)
    if not (1 <= n_channels <= 4 and header.bits <= 31):
        raise Damaged

    def grey(samples: np.ndarray) -> np.ndarray:
        is_plain = samples.dtype.kind == "u" and not _has_palette(data, header)
        return to_grey_of_depth(samples, header.bits) if is_plain else to_grey(samples)

    def shortcut(side: int | None) -> Picture:
        samples, draft = decode_draft(data, header, side) or (decode_jpeg2000(data), None)
        return Picture(grey(samples), draft=draft)

    return Opened(height * width, 4 * n_channels, lambda: grey(decode_jpeg2000(data)), shortcut)


def decode_jpeg2000(data: bytes | bytearray) -> np.ndarray:
    import imagecodecs

    return imagecodecs.jpeg2k_decode(data)


def decode_draft(data: bytes, header: Jpeg2000Header, side: int | None) -> tuple[np.ndarray, Draft] | None:
    """The lowest resolution that will do for `side`. None if that is the whole, or the stream does not start with it.

    A tile's first packets are those of a smaller image with fewer wavelet levels, so OpenJPEG is given that image's
    header, and ignores the rest. Pillow's `reduce` gives the same samples, but holds the GIL while it decodes.
    """
    n_halvings = _halvings_for(header.shape[:2], side)
    if not n_halvings or _has_palette(data, header):
        return None
    stream = bytearray(memoryview(data)[header.start :])
    others = [(marker, place) for marker, place in _segments(stream) if marker not in _PLAIN_SEGMENTS]
    if [marker for marker, _ in others] != [_CODING_STYLE]:
        return None
    style = others[0][1]
    has_precincts, order, n_layers, mixes_colours, n_levels, is_lossless = _STYLE.unpack_from(stream, style + 4)
    width, height, left, top, *tile, tile_left, tile_top, n_channels, _ = _SIZE.unpack_from(stream)
    n_halvings = min(n_halvings, n_levels)
    step = 2**n_halvings
    is_in_order = order in _BY_RESOLUTION or (order == _BY_LAYER and n_layers == 1)
    is_grey_or_rgb = n_channels == 1 or (n_channels == 3 and mixes_colours)
    tiles_shrink = all(part >= whole or part % step == 0 for part, whole in zip(tile, (width, height), strict=True))
    is_off_the_grid = left or top or tile_left or tile_top or stream[_SIZE.size : _SIZE.size + 2] != b"\1\1"
    if not (n_halvings and is_in_order and is_grey_or_rgb and tiles_shrink) or is_off_the_grid:
        return None

    struct.pack_into(">2I8x2I", stream, 8, *(-(-length // step) for length in (width, height, *tile)))
    stream[style + 9] = n_levels - n_halvings
    if has_precincts & 1:  # The segment ends with a byte for each resolution.
        length = int.from_bytes(stream[style + 2 : style + 4])
        struct.pack_into(">H", stream, style + 2, length - n_halvings)
        del stream[style + 2 + length - n_halvings : style + 2 + length]
    return decode_jpeg2000(stream), Draft((height, width), step, _SHARPENING * (step**2 - 1) if is_lossless else 0)


def _halvings_for(shape: tuple[int, ...], side: int | None) -> int:
    """
    >>> _halvings_for((2500, 2048), 512), _halvings_for((700, 600), 512), _halvings_for((2500, 2048), None)
    (2, 0, 0)
    """
    if not side:
        return 0
    return max(int(max(shape) / max(_SMALLEST_DRAFT * side, _FEWEST_DRAFT_PIXELS)).bit_length() - 1, 0)


def _has_palette(data: bytes, header: Jpeg2000Header) -> bool:
    return b"pclr" in data[: header.start]


def _segments(stream: bytearray) -> Iterator[tuple[int, int]]:
    """The marker and place of each segment in the main header and in the headers of the tile parts."""
    place, part_end = 2, 0
    while place + 4 <= len(stream):
        marker, length = struct.unpack_from(">HH", stream, place)
        if marker == _DATA:
            if part_end <= place:  # The last part may leave its length open.
                return
            place = part_end
            continue
        if marker == 0xFFD9:  # the end of the stream, which padding may follow
            return
        if marker == _TILE_PART:
            part_end = place + struct.unpack_from(">I", stream, place + 6)[0]
        yield marker, place
        place += 2 + length
