"""An image as the page gets it. It is rebuilt from its pixels, so no header field comes along."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ccm_gpu.data.images.pixels import to_float
from ccm_gpu.data.images.reader import load_reduced
from ccm_gpu.report.thumbnails import thumbnail
from ccm_gpu.runtime.atomic import version_of

THUMBNAIL_SIDE, LARGEST_SIDE = 320, 4096
KEPT_THUMBNAILS = 4000


def thumbnail_jpeg(image: Path | np.ndarray) -> bytes:
    return _kept_jpeg(image, version_of(image)) if isinstance(image, Path) else _jpeg(image)


@lru_cache(maxsize=KEPT_THUMBNAILS)
def _kept_jpeg(path: Path, version: object) -> bytes:
    return _jpeg(path)


def _jpeg(image: Path | np.ndarray) -> bytes:
    jpeg = io.BytesIO()
    thumbnail(image, THUMBNAIL_SIDE).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def grey_levels(image: Path | np.ndarray, side: int) -> bytes:
    """The width, the height and then the pixels, as 16-bit numbers: a browser would cut a PNG's to 8 bits."""

    def shrink(grey: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(to_float(grey))
        picture.thumbnail((side, side), Image.Resampling.BILINEAR)
        return np.asarray(picture)

    pixels = load_reduced(image, shrink)
    return np.array(pixels.shape[::-1], "<u2").tobytes() + (pixels.clip(0, 1) * 65535).round().astype("<u2").tobytes()
