"""An image as the page gets it. It is rebuilt from its pixels, so no header field comes along."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ccm_gpu.data.images.reader import load_reduced, load_scaled
from ccm_gpu.ops.canvas import stretch
from ccm_gpu.ops.scaling import scale_longer_side
from ccm_gpu.runtime.atomic import version_of

THUMBNAIL_SIDE, LARGEST_PREVIEW, LARGEST_SIDE = 320, 1024, 4096
KEPT_THUMBNAILS = 4000


def thumbnail_jpeg(image: Path | np.ndarray) -> bytes:
    return _kept_jpeg(image, version_of(image)) if isinstance(image, Path) else _jpeg(image)


@lru_cache(maxsize=KEPT_THUMBNAILS)
def _kept_jpeg(path: Path, version: object) -> bytes:
    return _jpeg(path)


def _jpeg(image: Path | np.ndarray) -> bytes:
    jpeg = io.BytesIO()
    Image.fromarray((_stretched(image, THUMBNAIL_SIDE) * 255).round().astype(np.uint8)).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def grey_levels(image: Path | np.ndarray, side: int) -> bytes:
    """The width, the height and then the pixels, as 16-bit numbers: a browser would cut a PNG's to 8 bits."""
    pixels = _stretched(image, side)
    return np.array(pixels.shape[::-1], "<u2").tobytes() + (pixels * 65535).round().astype("<u2").tobytes()


def _stretched(image: Path | np.ndarray, side: int) -> np.ndarray:
    """From 0 at the darkest pixel to 1 at the brightest. A preview need not wait for every pixel to be decoded."""
    if side <= LARGEST_PREVIEW:
        pixels = load_scaled(image, side, may_draft=True)
    else:
        pixels = load_reduced(image, lambda grey: scale_longer_side(grey, min(side, max(grey.shape))))
    return stretch(torch.from_numpy(pixels)[None, None])[0, 0].numpy()
