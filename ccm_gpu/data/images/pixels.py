"""What all image formats share: the size limit, and the way from samples to grey values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ccm_gpu.errors import UserError, require
from ccm_gpu.ops.scaling import Draft, Greys, shade

MAX_PIXELS = 150_000_000
_BAND_PIXELS = 1 << 19


class Picture(NamedTuple):
    """An image on its way to being scaled."""

    samples: np.ndarray  # (H, W); without `greys`, what `to_grey` gives
    greys: Greys | None = None
    draft: Draft | None = None

    def grey(self) -> np.ndarray:
        greys = self.greys
        return self.samples if greys is None else map_bands(lambda band: shade(band, greys), self.samples)


class Opened(NamedTuple):
    """An image whose header has been checked, and which takes no memory yet."""

    n_pixels: int
    bytes_per_pixel: int  # of its decoded samples
    decode: Callable[[], np.ndarray]  # gives what `to_grey` does
    # Less work than `decode`, for scaling. Given the side to be scaled to, it may give a draft.
    shortcut: Callable[[int | None], Picture] | None = None


def check_size(height: int, width: int) -> None:
    if height <= 0 or width <= 0:
        raise UserError(f"is empty ({width} x {height} pixels); give an image with pixels")
    if height * width > MAX_PIXELS:
        raise UserError(f"has {width:,} x {height:,} pixels, over the limit of {MAX_PIXELS:,}; scale it down")


def check_single_frame(n_frames: int) -> None:
    require(n_frames <= 1, f"is a multi-frame file ({n_frames} frames); export each frame as an image of its own")


def check_finite(samples: np.ndarray) -> None:
    if samples.dtype.kind == "f":
        require(np.isfinite(samples).all(), "holds NaN or infinite values; replace them with numbers")


def in_bands(height: int, width: int, make_band: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Build an image a few rows at a time, so that the intermediate arrays of a large one stay small."""
    step = max(1, _BAND_PIXELS // width)
    first = make_band(slice(0, min(step, height)))
    if height <= step:
        return first
    image = np.empty((height, *first.shape[1:]), first.dtype)
    image[:step] = first
    for top in range(step, height, step):
        rows = slice(top, min(top + step, height))
        image[rows] = make_band(rows)
    return image


def map_bands(function: Callable[[np.ndarray], np.ndarray], samples: np.ndarray) -> np.ndarray:
    """`function(samples)` in little memory, for a function that treats each pixel by itself."""
    return in_bands(len(samples), samples.shape[1], lambda rows: function(samples[rows]))


def to_grey(samples: np.ndarray) -> np.ndarray:
    """(H, W) or (H, W, C) samples as (H, W): uint8 if 8 bits hold them exactly, else float32 in [0, 1].

    The channels are grey, grey and alpha, RGB or RGBA. Transparent parts show black.
    """
    check_finite(samples)
    if samples.ndim == 2:
        return _scale(samples)
    grey = _luma(samples[..., :3]) if samples.shape[2] >= 3 else _scale(samples[..., 0])
    if samples.shape[2] in (2, 4):
        alpha = samples[..., -1].clip(min=0)
        if alpha.min() != alpha.max():  # A constant alpha, even 0, is a channel that its writer didn't use.
            opacity = divide(alpha, alpha.max())
            return np.multiply(opacity, to_float(grey), out=opacity)
    return grey


def to_grey_of_depth(samples: np.ndarray, bits: int) -> np.ndarray:
    """`to_grey` for samples in which white is the largest number of `bits` bits."""
    return to_grey(samples if bits == 8 and samples.itemsize == 1 else divide(samples, 2**bits - 1))


def to_float(grey: np.ndarray) -> np.ndarray:
    return divide(grey, 255) if grey.dtype == np.uint8 else grey


def divide(values: np.ndarray, white: float) -> np.ndarray:
    """True division rounds once, so v / 255 and 257 v / 65535 are the same float. A reciprocal would not do."""
    return np.divide(values, white, dtype=np.float32)


def orient(grey: np.ndarray, orientation: object) -> np.ndarray:
    """Turn stored rows and columns upright, given the EXIF or TIFF orientation (1 to 8)."""
    if orientation in (5, 6, 7, 8):
        grey = grey.T
    if orientation in (2, 3, 6, 7):
        grey = grey[:, ::-1]
    if orientation in (3, 4, 7, 8):
        grey = grey[::-1]
    return grey


def _luma(rgb: np.ndarray) -> np.ndarray:
    if np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 2], rgb[..., 1]):
        return _scale(rgb[..., 1])
    return map_bands(_weigh_colours, _scale(rgb))


def _weigh_colours(scaled: np.ndarray) -> np.ndarray:
    green = to_float(scaled[..., 1])
    # Rec. 601 weights, arranged so that the grey pixels around a coloured annotation keep their exact value.
    luma = green + 0.299 * (to_float(scaled[..., 0]) - green) + 0.114 * (to_float(scaled[..., 2]) - green)
    return luma.clip(0, 1, out=luma)


def _scale(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "b":
        return np.where(values, np.uint8(255), np.uint8(0))
    if values.dtype.kind == "u" and values.itemsize == 2:
        return divide(values, 65535)
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "f":
        if low >= 0 and high <= 1:
            return values.astype(np.float32, copy=False)
    elif low >= 0 and high <= 65535:  # Wide integers, such as NumPy's default, say nothing about their white.
        return values.astype(np.uint8) if high <= 255 else divide(values, 65535)
    half_range = (high / 2 - low / 2) or 1  # Halved, so that high - low cannot overflow.

    def stretch(band: np.ndarray) -> np.ndarray:
        return ((np.multiply(band, 0.5, dtype=np.float64) - low / 2) / half_range).astype(np.float32)

    return map_bands(stretch, values)
