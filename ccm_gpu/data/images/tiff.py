"""TIFF, through tifffile: Pillow lacks float64, cuts 16-bit colour to 8 bits and ignores 16-bit white-is-zero."""

from itertools import islice
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from ccm_gpu.data.faults import Damaged, parsing
from ccm_gpu.data.images.pixels import MAX_PIXELS, Opened, check_single_frame, check_size, divide, orient, to_grey
from ccm_gpu.errors import require

_MAX_PAGES_COUNTED = 10_000
_COLOUR_CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
}


@parsing()  # tifffile hands on a tag's value in whatever type the file gives it.
def open_tiff(file: BinaryIO) -> Opened:
    pages = [page.aspage() for page in islice(TiffFile(file).pages, _MAX_PAGES_COUNTED)]
    frames = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    page = frames[0]
    check_single_frame(len(frames) * page.imagedepth)
    check_size(page.imagelength, page.imagewidth)
    is_jpeg_colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    n_colours = 3 if is_jpeg_colour else _COLOUR_CHANNELS.get(PHOTOMETRIC(page.photometric), 0)
    require(
        n_colours and page.samplesperpixel - n_colours in (0, 1) and page.dtype and page.dtype.kind in "buif",
        "is a TIFF that is not grey, RGB or palette; save it as grey",
    )
    ends = [offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > page.parent.filehandle.size or np.prod(page.chunks, dtype=float) > 4 * MAX_PIXELS:
        raise Damaged
    orientation = page.tags.valueof("Orientation")
    bytes_per_pixel = page.samplesperpixel * np.dtype(page.dtype).itemsize
    return Opened(page.imagelength * page.imagewidth, bytes_per_pixel, lambda: orient(_decode(page), orientation))


def _decode(page: TiffPage) -> np.ndarray:
    samples = page.asarray(maxworkers=1)
    if samples.size != page.imagelength * page.imagewidth * page.samplesperpixel:
        raise Damaged
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    samples = samples.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours, indices = np.asarray(page.colormap).T, samples[..., 0].astype(np.uint16)
        if colours.ndim != 2 or indices.max() >= len(colours):
            raise Damaged
        if not (colours % 256).any():  # Some writers, Pillow among them, widen 8-bit colours by 256 and not 257.
            colours = (colours // 256).astype(np.uint8)
        return to_grey(colours[None])[0][indices]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        grey = samples[..., 0]
        if grey.dtype.kind == "f":
            return 1 - to_grey(grey)
        samples[..., 0] = 2**page.bitspersample - 1 - grey if grey.dtype.kind == "u" else ~grey
    if samples.dtype.kind == "u" and page.bitspersample not in (8, 16, 32, 64):
        samples = divide(samples, 2**page.bitspersample - 1)
    return to_grey(samples)
