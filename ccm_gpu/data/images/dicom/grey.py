"""A DICOM image's samples as a viewer shows them: the modality transform, the VOI transform, at most one inversion."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydicom import Dataset
from pydicom.pixels import convert_color_space

from ccm_gpu.data.images.dicom.bits import Stored, stored_values, value_range
from ccm_gpu.data.images.dicom.codecs import Decoded
from ccm_gpu.data.images.dicom.padding import Padding, blacken, find_padding
from ccm_gpu.data.images.dicom.tables import apply_palette, grey_tables
from ccm_gpu.data.images.dicom.values import numbers
from ccm_gpu.data.images.dicom.windows import Window, shows, stated_windows
from ccm_gpu.data.images.pixels import check_finite, map_bands, to_grey, to_grey_of_depth

_SAMPLE_SIDE = 64
_NARROW = 1 / 4  # of the range that BitsStored allows

Transform = Callable[[np.ndarray], np.ndarray]


def displayed(decoded: Decoded, header: Dataset) -> np.ndarray:
    """(H, W) grey values, as `to_grey` gives them."""
    check_finite(decoded.samples)
    stored = stored_values(decoded, header)
    if stored.values.ndim == 3:
        to_rgb = partial(convert_color_space, current="YBR_FULL", desired="RGB")
        return to_grey_of_depth(map_bands(to_rgb, stored.values) if decoded.is_ybr else stored.values, stored.bits)
    padding = find_padding(stored, decoded.samples, header)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        grey = to_grey(apply_palette(stored.values, header, _sample(stored, padding)))
    else:
        grey = _monochrome(stored, padding, header)
    if padding:
        blacken(grey, padding, stored.values)
    return grey


def _monochrome(stored: Stored, padding: Padding | None, header: Dataset) -> np.ndarray:
    sample = _sample(stored, padding)
    modality = _modality_transform(header, sample)
    window = _window(stored, padding, header, modality, modality(sample))
    # A DX file states one inversion twice, as MONOCHROME1 and as INVERSE.
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"

    def shade(values: np.ndarray) -> np.ndarray:
        return window.grey(modality(values), inverted).astype(np.float32)

    levels = _levels(stored)
    if levels is None:
        return map_bands(shade, stored.values)
    # Transform each possible value once. Negative values index the table from its end.
    table = np.roll(shade(levels), int(levels[0]))
    return map_bands(table.take, stored.values)


def _modality_transform(header: Dataset, sample: np.ndarray) -> Transform:
    if tables := grey_tables(header, "ModalityLUTSequence", sample):
        return tables[0].look_up
    slope, intercept = (next(iter(numbers(header, keyword)), 0) for keyword in ("RescaleSlope", "RescaleIntercept"))
    return lambda values: np.multiply(values, slope or 1, dtype=np.float64) + intercept


def _window(
    stored: Stored, padding: Padding | None, header: Dataset, modality: Transform, sample: np.ndarray
) -> Window:
    has_missed = False
    for window in stated_windows(header, sample):
        if shows(window, sample):
            return window
        has_missed = True
    levels = _levels(stored)
    if levels is not None and not has_missed and not padding:
        return _spanning(modality(levels))
    picture = stored.values[~padding.mask] if padding and not padding.mask.all() else stored.values
    low, high = picture.min().item(), picture.max().item()
    if levels is None:
        return _spanning(modality(np.linspace(low, high, 65536)))  # A modality table may peak between the two.
    # A padding value may be all that the extra bits are for, so a narrow picture beside it is spread.
    is_spread = has_missed or 0 < high - low < _NARROW * len(levels)
    return _spanning(modality(np.arange(low, high + 1) if is_spread else levels))


def _spanning(values: np.ndarray) -> Window:
    return Window(values.min(), values.max())


def _levels(stored: Stored) -> np.ndarray | None:
    """Every value that a pixel may have, unless they are too many to list."""
    if stored.values.dtype.kind == "f" or stored.bits > 16:
        return None
    allowed = value_range(stored.bits, stored.is_signed)
    return np.arange(allowed.start, allowed.stop, dtype=np.float64)


def _sample(stored: Stored, padding: Padding | None) -> np.ndarray:
    """The values on a coarse grid, without the padding."""
    grid = tuple(slice(None, None, max(1, length // _SAMPLE_SIDE)) for length in stored.values.shape)
    values = stored.values[grid].astype(np.float64)
    return values[~padding.mask[grid]] if padding else values.ravel()
