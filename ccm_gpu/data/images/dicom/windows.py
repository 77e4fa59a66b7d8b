"""The VOI transform of a DICOM image: the first of its tables and windows that shows its pixels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from ccm_gpu.data.images.dicom.tables import grey_tables
from ccm_gpu.data.images.dicom.values import numbers

_FEW_LEVELS = 16  # as in a drawing or a mask, which even a threshold may suit
_FAR_WIDER = 4
# As shares of a window's range of greys:
_FAINT = 0.1
_INDISTINCT = 0.002
# As shares of the pixels:
_NEARLY_ALL = 0.9
_MUCH = 0.25
_NEARLY_NONE = 0.01


class Window(NamedTuple):
    """Values pass through `curve`, and then run from `black` to `white`."""

    black: float
    white: float
    curve: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def is_straight(self) -> bool:
        return self.curve is np.asarray

    def grey(self, values: np.ndarray, inverted: bool = False) -> np.ndarray:
        values = self.curve(values)
        return ((self.white - values if inverted else values - self.black) / (self.white - self.black or 1)).clip(0, 1)


def stated_windows(header: Dataset, sample: np.ndarray) -> Iterator[Window]:
    """The header's tables and then its windows, in a viewer's order of preference."""
    for table in grey_tables(header, "VOILUTSequence", sample):
        yield Window(0.0, max(2.0**table.bits - 1, table.entries.max()), table.look_up)
    function = header.get("VOILUTFunction")
    for centre, width in zip(numbers(header, "WindowCenter"), numbers(header, "WindowWidth"), strict=False):
        if width <= 0:
            continue
        if function == "SIGMOID":
            yield Window(-1.0, 1.0, partial(_sigmoid, centre, width))
        else:
            black = centre - width / 2
            yield Window(black, black + (width if function == "LINEAR_EXACT" else max(width - 1, 1e-6)))


def shows(window: Window, sample: np.ndarray) -> bool:
    """Whether the window leaves a picture of these values, and not one that is clipped away or nearly flat."""
    if not sample.size or (low := sample.min()) == (high := sample.max()):
        return True
    grey, ends = window.grey(sample), window.grey(np.array([-np.inf, np.inf]))
    contrast = np.ptp(grey)
    reach = max(np.ptp(ends), contrast)  # A table need not run from black to white.
    if contrast <= _FAINT * reach:
        return False
    # A flat background, however large, has the least or the greatest value and is no loss.
    is_detail = (sample > low) & (sample < high)
    detail, grey = sample[is_detail], grey[is_detail]
    is_below, is_above = (np.abs(grey - end) <= _INDISTINCT * reach for end in ends)
    return _keeps_enough(detail, is_below, is_above) or len(np.unique(detail)) <= _FEW_LEVELS


def _keeps_enough(detail: np.ndarray, is_below: np.ndarray, is_above: np.ndarray) -> bool:
    is_clipped = is_below | is_above
    if not is_clipped.any():
        return True
    shown, clipped = detail[~is_clipped], detail[is_clipped]
    share_shown = len(shown) / len(detail)
    at_one_end, at_other_end = sorted(map(np.mean, (is_below, is_above)), reverse=True)
    if share_shown < _NEARLY_NONE / 2:
        return False
    if at_one_end > _NEARLY_ALL or share_shown < _NEARLY_NONE:
        return _spread(shown) > _spread(clipped)  # A small part on a large background varies more than its noise.
    # A window for smaller units shows only the background's noise, and makes a silhouette of the patient.
    is_at_the_edge = at_one_end > _MUCH and at_other_end < _NEARLY_NONE
    return not (is_at_the_edge and _spread(clipped) > _FAR_WIDER * np.ptp(shown))


def _sigmoid(centre: float, width: float, values: np.ndarray) -> np.ndarray:
    return np.tanh(2 * (values - centre) / width)


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))
