"""Small copies of images, for the report, the contact sheet and the review page.

Each is rebuilt from its pixels alone, so no header field comes along.
"""

import io

import numpy as np
import torch
from PIL import Image

from ccm_gpu.data.images.reader import ImageSource, load_scaled
from ccm_gpu.ops.canvas import stretch

JPEG_QUALITY = 85


def stretched(pixels: np.ndarray) -> np.ndarray:
    """From 0 at the darkest pixel to 1 at the brightest, since 12 bits in a 16-bit file would look black."""
    return stretch(torch.from_numpy(pixels)[None, None])[0, 0].numpy()


def thumbnail(source: ImageSource, side: int) -> Image.Image:
    """The image with its longer side scaled to `side`."""
    return Image.fromarray((stretched(load_scaled(source, side, may_draft=True)) * 255).round().astype(np.uint8))


def thumbnail_jpeg(source: ImageSource, side: int) -> bytes:
    jpeg = io.BytesIO()
    thumbnail(source, side).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()
