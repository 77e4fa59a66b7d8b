"""Small copies of images, for the page and the contact sheet."""

import base64
import io

import numpy as np
from PIL import Image

from ccm_gpu.data.images import ImageSource, read_image


def thumbnail(source: ImageSource, side: int) -> Image.Image:
    """Fit an image into `side` pixels. It is rebuilt from its pixels alone, so no metadata comes along."""
    image = Image.fromarray(read_image(source).numpy())
    image.thumbnail((side, side))
    return Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))


def thumbnail_uri(source: ImageSource, side: int) -> str:
    jpeg = io.BytesIO()
    thumbnail(source, side).save(jpeg, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
