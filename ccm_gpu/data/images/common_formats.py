"""PNG, JPEG, BMP and PGM: Pillow reads the header, and the pixels too unless another decoder does better."""

import struct
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, PpmImagePlugin

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.jpeg import JpegHeader, decode_jpeg, read_jpeg_header
from ccm_gpu.data.images.pixels import (
    Opened,
    Picture,
    check_single_frame,
    check_size,
    divide,
    in_bands,
    orient,
    to_grey,
    to_grey_of_depth,
)
from ccm_gpu.data.images.png import bare_grey_size, decode_png, find_exif

# Pillow's classes are called directly, as `Image.open` would apply a pixel limit that only a global can change.
SIGNATURES: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    **{b"P%d" % kind: PpmImagePlugin.PpmImageFile for kind in range(1, 7)},
}
# libpng decodes grey faster than Pillow, which also keeps only the high bytes of 16-bit colour.
_LIBPNG_BYTES_PER_PIXEL = {"L": 1, "I;16B": 2, "LA;16B": 4, "RGB;16B": 6, "RGBA;16B": 8}


def open_common_format(file: BinaryIO, head: bytes, n_bytes: int) -> Opened:
    signature = head[:2]
    if signature == b"\x89P" and (size := bare_grey_size(head)):  # Pillow's parser is slow for so little.
        check_size(*size)
        return Opened(size[0] * size[1], 1, lambda: _decode_with_libpng(None, file, n_bytes))
    if signature == b"\xff\xd8":
        header = read_jpeg_header(file)
        file.seek(0)
        if header.bits != 8 or header.is_lossless:  # Pillow refuses these.
            check_size(header.height, header.width)
            return Opened(header.height * header.width, 2 * header.n_channels, lambda: _decode_deep_jpeg(file, header))
    image = SIGNATURES[signature](file)
    width, height = image.size
    check_size(height, width)
    check_single_frame(getattr(image, "n_frames", 1))
    if not image.tile:
        raise Damaged
    codec, _, offset, layout = image.tile[0]
    if image.format == "PNG" and isinstance(layout, str) and layout in _LIBPNG_BYTES_PER_PIXEL:
        return Opened(
            height * width, _LIBPNG_BYTES_PER_PIXEL[layout], lambda: _decode_with_libpng(image, file, n_bytes)
        )
    if codec == "ppm" and isinstance(layout, tuple):  # Pillow would round a 12-bit PGM, in a Python loop.
        shape = (height, width, len(image.getbands()))
        return Opened(height * width, 2 * shape[2], lambda: _decode_pgm(file, offset, shape, white=layout[-1]))
    shortcut = partial(_draft_jpeg, image) if image.format == "JPEG" else None
    return Opened(height * width, 1 if image.mode == "L" else 4, lambda: _decode_with_pillow(image), shortcut)


def _draft_jpeg(image: ImageFile.ImageFile, side: int | None) -> Picture:
    """A colour JPEG stores its luma apart. A lower resolution would save little more, and changes too many labels."""
    if side:
        image.draft("L", None)
    return Picture(_decode_with_pillow(image))


def _decode_deep_jpeg(file: BinaryIO, header: JpegHeader) -> np.ndarray:
    return orient(to_grey_of_depth(decode_jpeg(file.read(), header), header.bits), _orientation(header.exif))


def _decode_with_libpng(image: ImageFile.ImageFile | None, file: BinaryIO, n_bytes: int) -> np.ndarray:
    file.seek(0)
    data = file.read(n_bytes)
    return orient(to_grey(decode_png(data)), _orientation((image and image.info.get("exif")) or find_exif(data)))


def _decode_pgm(file: BinaryIO, offset: int, shape: tuple[int, int, int], white: int) -> np.ndarray:
    stored = np.empty(shape, ">u2" if white > 255 else "u1")
    file.seek(offset)
    data = file.read(stored.nbytes)
    if len(data) < stored.nbytes:
        raise Damaged
    return to_grey(divide(np.frombuffer(data, stored.dtype).reshape(shape).clip(max=white, out=stored), white))


def _decode_with_pillow(image: ImageFile.ImageFile) -> np.ndarray:
    def samples_of(rows: slice) -> np.ndarray:
        band = image if rows.stop - rows.start == image.height else image.crop((0, rows.start, image.width, rows.stop))
        if image.mode in ("P", "CMYK") or "transparency" in image.info:
            return np.array(band.convert("RGBA"))
        return np.array(band, dtype=np.uint16 if image.mode == "I" else None)  # "I" is a 16-bit PGM.

    samples = in_bands(image.height, image.width, samples_of)
    orientation = _orientation(image.info.get("exif", b""))
    image.close()  # This frees Pillow's copy before the grey one is made.
    return orient(to_grey(samples), orientation)


def _orientation(exif: bytes) -> object:
    if exif:
        with suppress(SyntaxError, struct.error):  # Unreadable metadata leaves the pixels intact.
            tags = Image.Exif()
            tags.load(exif)
            return tags.get(ExifTags.Base.Orientation)
    return None
