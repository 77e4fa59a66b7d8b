"""Small copies of images, for the page and the contact sheet."""

import base64
import io

import numpy as np
import torch
from PIL import Image

from ccm_gpu.data.images.pixels import to_float
from ccm_gpu.data.images.reader import ImageSource, load_reduced
from ccm_gpu.ops.canvas import stretch
from ccm_gpu.ops.setia.words import to_bytes


def thumbnail(source: ImageSource, side: int) -> Image.Image:
    """Fit an image into `side` pixels. It is rebuilt from its pixels alone, so no metadata comes along."""

    def shrink(grey: np.ndarray) -> Image.Image:
        image = Image.fromarray(to_float(grey))
        image.thumbnail((side, side))
        return image

    image = load_reduced(source, shrink)
    stretched = stretch(torch.tensor(np.asarray(image))[None, None])  # 12 bits in a 16-bit file would look black
    return Image.fromarray(to_bytes(stretched[0, 0]).numpy())


def thumbnail_uri(source: ImageSource, side: int) -> str:
    jpeg = io.BytesIO()
    thumbnail(source, side).save(jpeg, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
