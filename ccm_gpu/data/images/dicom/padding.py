"""The pixels of a DICOM image that only fill it up to a rectangle, or stand for the air around the patient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset

from ccm_gpu.data.images.dicom.bits import Stored, low_bits, value_range
from ccm_gpu.data.images.dicom.values import numbers

_WORD = 65536
_SHARP_EDGE = 1 / 25  # of the picture's range


@dataclass
class Padding:
    values: np.ndarray  # of the pixels, as the limits count them
    low: float
    high: float

    @property
    def is_doubtful(self) -> bool:
        """Some devices declare the value 0 on every image, though real pixels have it too."""
        return self.low == self.high == 0

    @cached_property
    def mask(self) -> np.ndarray:
        return self.covers(self.values)

    def covers(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)


def find_padding(stored: Stored, samples: np.ndarray, header: Dataset) -> Padding | None:
    """None if the header declares no padding. `samples` are the words that `stored` was taken from."""
    is_float = stored.values.dtype.kind == "f"
    prefix = {4: "Float", 8: "DoubleFloat"}[stored.values.itemsize] if is_float else ""
    limits = numbers(header, f"{prefix}PixelPaddingValue")[:1]
    if not limits:
        return None
    limits += numbers(header, f"{prefix}PixelPaddingRangeLimit")[:1]
    values = stored.values
    if not is_float:
        limits = [_with_sign(int(limit), stored) for limit in limits]
        if not any(limit in value_range(stored.bits, stored.is_signed) for limit in limits):
            values = low_bits(samples, 16, stored.is_signed)  # The padding fills whole words, past BitsStored.
    return Padding(values, min(limits), max(limits))


def blacken(grey: np.ndarray, padding: Padding, values: np.ndarray) -> None:
    if not padding.is_doubtful:
        grey[padding.mask] = 0
    elif grey.any(where=padding.mask):
        grey[_true_padding(padding.mask, values)] = 0


def _with_sign(limit: int, stored: Stored) -> int:
    """The limit has the sign of the pixels, whichever of US and SS it was written or read as."""
    if not stored.is_signed:
        return limit % _WORD
    bits = min(stored.bits, 16) if 0 <= limit < 2**stored.bits else 16
    return (limit + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _true_padding(mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Padding is a sizeable region at the border, with a sharp edge. A picture fades into its own extreme value."""
    from scipy import ndimage

    if mask.all():
        return mask
    regions, n_regions = ndimage.label(mask)
    border = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
    is_at_border = np.bincount(border, minlength=n_regions + 1) > 0
    is_sizeable = np.bincount(regions[mask], minlength=n_regions + 1) >= min(mask.shape) / 2
    outer = (is_at_border & is_sizeable)[regions]
    edge = values[ndimage.binary_dilation(outer) & ~outer].astype(np.float64)
    is_sharp = edge.size and np.median(np.abs(edge)) > _SHARP_EDGE * (float(values.max()) - float(values.min()))
    return outer if is_sharp else np.zeros_like(mask)
