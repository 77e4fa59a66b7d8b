"""A DICOM image's samples as a viewer shows them: the modality transform, the VOI transform, at most one inversion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydicom import Dataset
from pydicom.pixels import convert_color_space

from ccm_gpu.data.images.dicom.bits import Stored, drafted_values, stored_values, value_range
from ccm_gpu.data.images.dicom.codecs import Decoded
from ccm_gpu.data.images.dicom.padding import Padding, blacken, find_padding
from ccm_gpu.data.images.dicom.tables import apply_palette, grey_tables
from ccm_gpu.data.images.dicom.values import numbers
from ccm_gpu.data.images.dicom.windows import Window, shows, stated_windows
from ccm_gpu.data.images.pixels import Picture, check_finite, map_bands, to_grey, to_grey_of_depth
from ccm_gpu.ops.scaling import Draft, Ramp

_SAMPLE_SIDE = 64
_NARROW = 1 / 4  # of the range that BitsStored allows
_FLAT = 0.01  # of the greys, at each end of a window that only nears black and white
_CLIFF = 1.5  # times the width of the window

Transform = Callable[[np.ndarray], np.ndarray]


def displayed(decoded: Decoded, header: Dataset) -> Picture | None:
    """None for a draft that cannot stand in for the whole image."""
    check_finite(decoded.samples)
    is_palette = header.PhotometricInterpretation == "PALETTE COLOR"
    stored = drafted_values(decoded, header) if decoded.draft else stored_values(decoded, header)
    if stored is None or (decoded.draft and is_palette):
        return None
    if stored.values.ndim == 3:
        to_rgb = partial(convert_color_space, current="YBR_FULL", desired="RGB")
        rgb = map_bands(to_rgb, stored.values) if decoded.is_ybr else stored.values
        return Picture(to_grey_of_depth(rgb, stored.bits), draft=decoded.draft)
    padding = find_padding(stored, decoded.samples, header)
    if is_palette:
        return _blackened(to_grey(apply_palette(stored.values, header, _sample(stored, padding))), padding, stored)
    return _monochrome(stored, padding, header, decoded.draft)


def _monochrome(stored: Stored, padding: Padding | None, header: Dataset, draft: Draft | None) -> Picture | None:
    sample = _sample(stored, padding)
    modality = _modality_transform(header, sample)
    sample = modality(sample)
    stated = list(stated_windows(header, sample))
    fitting = next((window for window in stated if shows(window, sample)), None)
    window = fitting or _own_window(stored, padding, modality, has_missed=bool(stated))
    # A DX file states one inversion twice, as MONOCHROME1 and as INVERSE.
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"

    def shade(values: np.ndarray) -> np.ndarray:
        return window.grey(modality(values), inverted).astype(np.float32)

    if padding and _is_black_anyway(padding, stored, shade) and (fitting or not draft):
        padding = None
    if draft and (padding or _rings(stored, shade)):  # In a draft, padding has run into the picture.
        return None
    if not _has_few_levels(stored):
        return _blackened(map_bands(shade, stored.values), padding, stored)
    if not padding and (ramp := _ramp(modality, window, inverted)):
        return Picture(stored.values, ramp, draft)
    return _through_a_table(stored, padding, shade)._replace(draft=draft)


def _through_a_table(stored: Stored, padding: Padding | None, shade: Transform) -> Picture:
    """Transform each possible value once. Negative values index the table from its end."""
    levels = _levels(stored)
    table = shade(levels)
    if padding and padding.values is stored.values and not padding.is_doubtful:
        table[padding.covers(levels)], padding = 0, None
    picture = Picture(stored.values, np.roll(table, int(levels[0])))
    return _blackened(picture.grey(), padding, stored) if padding else picture


@dataclass(frozen=True)
class _Rescale:
    slope: float
    intercept: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.multiply(values, self.slope, dtype=np.float64) + self.intercept


def _modality_transform(header: Dataset, sample: np.ndarray) -> Transform:
    if tables := grey_tables(header, "ModalityLUTSequence", sample):
        return tables[0].look_up
    slope, intercept = (next(iter(numbers(header, keyword)), 0) for keyword in ("RescaleSlope", "RescaleIntercept"))
    return _Rescale(slope or 1, intercept)


def _ramp(modality: Transform, window: Window, inverted: bool) -> Ramp | None:
    """The whole transform as a ramp, which is quicker than a table, if it is one that float32 computes exactly."""
    if not isinstance(modality, _Rescale) or not window.is_straight:
        return None
    ends = [(end - modality.intercept) / modality.slope for end in (window.black, window.white)]
    is_exact = ends[0] != ends[1] and all(abs(end) < 2**20 and 2 * end % 1 == 0 for end in ends)
    return Ramp(*(ends[::-1] if inverted else ends)) if is_exact else None


def _is_black_anyway(padding: Padding, stored: Stored, shade: Transform) -> bool:
    is_listed = padding.values is stored.values and _has_few_levels(stored)
    return is_listed and not shade(np.arange(padding.low, padding.high + 1)).any()


def _rings(draft: Stored, shade: Transform) -> bool:
    """Whether the draft has a long edge, such as a shutter's, that is so high that its ringing shows in the window."""
    greys, values = shade(_levels(draft)), draft.values
    is_shown = (greys > greys.min() + _FLAT) & (greys < greys.max() - _FLAT)
    cliff = _CLIFF * np.count_nonzero(is_shown)
    if int(values.max()) - int(values.min()) <= cliff:
        return False
    steps = (np.abs(np.diff(values.astype(np.int32), axis=axis)) for axis in (0, 1))
    return sum(np.count_nonzero(step > cliff) for step in steps) > min(values.shape) / 2


def _blackened(grey: np.ndarray, padding: Padding | None, stored: Stored) -> Picture:
    if padding:
        blacken(grey, padding, stored.values)
    return Picture(grey)


def _own_window(stored: Stored, padding: Padding | None, modality: Transform, has_missed: bool) -> Window:
    """For an image whose header has no window that shows it."""
    mask = padding.mask if padding and padding.mask.any() else None
    if _has_few_levels(stored) and not has_missed and mask is None:
        return _spanning(modality(_levels(stored)))
    picture = stored.values if mask is None or mask.all() else stored.values[~mask]
    low, high = picture.min().item(), picture.max().item()
    if not _has_few_levels(stored):
        return _spanning(modality(np.linspace(low, high, 65536)))  # A modality table may peak between the two.
    # A padding value may be all that the extra bits are for, so a narrow picture beside it is spread.
    is_spread = has_missed or 0 < high - low < _NARROW * 2**stored.bits
    return _spanning(modality(np.arange(low, high + 1) if is_spread else _levels(stored)))


def _spanning(values: np.ndarray) -> Window:
    return Window(values.min(), values.max())


def _has_few_levels(stored: Stored) -> bool:
    return stored.values.dtype.kind != "f" and stored.bits <= 16


def _levels(stored: Stored) -> np.ndarray:
    """Every value that a pixel may have."""
    allowed = value_range(stored.bits, stored.is_signed)
    return np.arange(allowed.start, allowed.stop, dtype=np.float64)


def _sample(stored: Stored, padding: Padding | None) -> np.ndarray:
    """The values on a coarse grid, without the padding."""
    grid = tuple(slice(None, None, max(1, length // _SAMPLE_SIDE)) for length in stored.values.shape)
    values = stored.values[grid].astype(np.float64)
    return values[~padding.covers(padding.values[grid])] if padding else values.ravel()
