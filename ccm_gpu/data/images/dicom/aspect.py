"""Resample a DICOM image whose pixels are not square, so that the patient keeps the true proportions."""

import math

import numpy as np
from PIL import Image
from pydicom import Dataset

from ccm_gpu.data.images.dicom.values import numbers
from ccm_gpu.data.images.pixels import MAX_PIXELS, to_float

# Each gives a pixel's height and then its width.
_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_LARGEST_RATIO = 8
_ROUNDING = 0.01


def square_shape(header: Dataset) -> tuple[int, int]:
    """The height and width in square pixels. The coarser direction is enlarged, as far as the pixel limit allows."""
    ratio = _height_to_width(header)
    if abs(ratio - 1) <= _ROUNDING:
        return header.Rows, header.Columns
    height, width = round(header.Rows * max(ratio, 1)), round(header.Columns / min(ratio, 1))
    scale = min(math.sqrt(MAX_PIXELS / (height * width)), 1)
    return int(height * scale), int(width * scale)


def resample(grey: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    # Pillow sums in double precision, so a flat region stays exactly flat and no value leaves [0, 1].
    return np.array(Image.fromarray(to_float(grey)).resize(shape[::-1], Image.Resampling.BILINEAR))


def _height_to_width(header: Dataset) -> float:
    for keyword in _KEYWORDS:
        sides = numbers(header, keyword)
        if len(sides) == 2 and 0 < max(sides) <= _LARGEST_RATIO * min(sides):
            return sides[0] / sides[1]
    return 1
