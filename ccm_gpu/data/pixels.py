"""What all image formats share: the size limit, and the way from samples to grey values."""

import numpy as np

from ccm_gpu.errors import require

MAX_PIXELS = 150_000_000


def check_size(height: int, width: int) -> None:
    require(height > 0 and width > 0, f"is empty ({width} x {height} pixels); give an image with pixels")
    require(
        height * width <= MAX_PIXELS,
        f"has {width:,} x {height:,} pixels, over the limit of {MAX_PIXELS:,}; scale it down",
    )


def check_single_frame(n_frames: int) -> None:
    require(n_frames <= 1, f"is a multi-frame file ({n_frames} frames); export each frame as an image of its own")


def to_grey(samples: np.ndarray) -> np.ndarray:
    """(H, W) or (H, W, C) samples as (H, W): uint8 if 8 bits hold them exactly, else float32 in [0, 1].

    The channels are grey, grey and alpha, RGB or RGBA. Transparent parts show black.
    """
    if samples.dtype.kind == "f":
        require(np.isfinite(samples).all(), "holds NaN or infinite values; replace them with numbers")
    if samples.ndim == 2:
        return _scale(samples)
    grey = _luma(samples[..., :3]) if samples.shape[2] >= 3 else _scale(samples[..., 0])
    if samples.shape[2] in (2, 4):
        alpha = samples[..., -1].clip(min=0)
        if alpha.min() != alpha.max():  # A constant alpha, even 0, is a channel that its writer didn't use.
            return to_float(grey) * divide(alpha, alpha.max())
    return grey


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
    scaled = _scale(rgb)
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
    stretched = np.multiply(values, 0.5, dtype=np.float64)  # Halved, so that high - low cannot overflow.
    stretched -= low / 2
    stretched /= (high / 2 - low / 2) or 1
    return stretched.astype(np.float32)
