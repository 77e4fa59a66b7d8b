"""An image as the page gets it. It is rebuilt from its pixels, so no header field comes along."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ccm_gpu.data.images.reader import load_reduced, load_scaled
from ccm_gpu.ops.scaling import scale_longer_side
from ccm_gpu.report.thumbnails import stretched, thumbnail_jpeg
from ccm_gpu.runtime.atomic import version_of

THUMBNAIL_SIDE, LARGEST_PREVIEW, LARGEST_SIDE = 320, 1024, 4096
KEPT_THUMBNAILS = 4000


def card_picture(image: Path | np.ndarray) -> bytes:
    """A JPEG file's bytes."""
    return _kept_jpeg(image, version_of(image)) if isinstance(image, Path) else thumbnail_jpeg(image, THUMBNAIL_SIDE)


@lru_cache(maxsize=KEPT_THUMBNAILS)
def _kept_jpeg(path: Path, version: object) -> bytes:
    return thumbnail_jpeg(path, THUMBNAIL_SIDE)


def grey_levels(image: Path | np.ndarray, side: int) -> bytes:
    """The width, the height and then the pixels, as 16-bit numbers: a browser would cut a PNG's to 8 bits."""
    if side <= LARGEST_PREVIEW:  # a preview need not wait for every pixel to be decoded
        pixels = load_scaled(image, side, may_draft=True)
    else:
        pixels = load_reduced(image, lambda grey: scale_longer_side(grey, min(side, max(grey.shape))))
    levels = (stretched(pixels) * 65535).round().astype("<u2")
    return np.array(pixels.shape[::-1], "<u2").tobytes() + levels.tobytes()
