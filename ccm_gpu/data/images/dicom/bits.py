"""Which bits of a DICOM image's samples are its picture.

The header says so in BitsStored, HighBit and PixelRepresentation, and is followed unless the samples plainly contradict
it. The evidence is that neighbouring pixels are alike: the wrong bits, or the wrong sign, tear a picture apart.
"""

from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.dicom.codecs import Decoded
from ccm_gpu.data.images.dicom.values import numbers, whole

_LINES_EXAMINED = 128  # of rows, and of columns
_OVERLAY_GROUPS = range(0x6000, 0x6020, 2)
_OVERLAY_BIT_POSITION = 0x0102
# As shares of the range of values:
_SMALL_STEP = 1 / 6  # Two unrelated values differ by a third on average.
_SMOOTH_STEP = 1 / 16
_OVERSHOOT = 1 / 8
_DRAFT_OVERSHOOT = 1 / 2  # A wavelet filter rings at sharp edges, such as those of lettering.
_DRAFT_EDGES = 1 / 200  # the share of the samples that may lie at such edges


class Stored(NamedTuple):
    values: np.ndarray  # within `value_range`, if they are integers
    bits: int

    @property
    def is_signed(self) -> bool:
        return self.values.dtype.kind == "i"


def value_range(bits: int, is_signed: bool) -> range:
    return range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else range(2**bits)


def low_bits(words: np.ndarray, bits: int, is_signed: bool) -> np.ndarray:
    """The number in each word's lowest bits.

    >>> low_bits(np.array([0x1005, 0x0FFF], np.uint16), 12, is_signed=True).tolist()
    [5, -1]
    """
    size = max(words.itemsize, np.min_scalar_type(2**bits - 1).itemsize)
    values = words.astype(f"{'i' if is_signed else 'u'}{size}", copy=False)
    if unused := 8 * size - bits:
        values = values << unused
        values >>= unused
    return values


def stored_values(decoded: Decoded, header: Dataset) -> Stored:
    if decoded.samples.dtype.kind == "f":
        return Stored(decoded.samples, decoded.bits)
    bits = whole(header, "BitsStored")
    if not 1 <= bits <= 64:
        raise Damaged
    words = _with_sign(decoded, bits, is_signed=whole(header, "PixelRepresentation") == 1)
    is_signed = words.dtype.kind == "i"
    if decoded.bits <= bits:
        return Stored(words, bits)
    allowed, high = value_range(bits, is_signed), int(words.max())
    if high in allowed and (not is_signed or int(words.min()) in allowed):
        return Stored(words, bits)
    low = int(words.min())
    by_header = low_bits(words, bits, is_signed)
    if low >= 0 and high < 2**bits:  # Negative numbers, as a rule, whose sign was not carried into the unused bits.
        is_deeper = decoded.is_code_stream and _is_torn(by_header, words, bits)
        return Stored(words, bits + 1) if is_deeper else Stored(by_header, bits)

    top = int(next(iter(numbers(header, "HighBit")), 0)) + 1
    if bits < top <= decoded.bits:
        up_to_high_bit = low_bits(words, top, is_signed)
        if _continues_above(up_to_high_bit, bits):
            return Stored(up_to_high_bit >> (top - bits), bits)

    if decoded.is_code_stream and not _has_overlay_above(header, bits):
        is_slight = max(allowed[0] - low, high - allowed[-1]) <= _OVERSHOOT * 2**bits
        if (is_slight and decoded.may_overshoot) or _continues_above(words, bits):
            if is_slight:
                return Stored(words.clip(allowed[0], allowed[-1]), bits)
            return Stored(words, max(high, ~low).bit_length() + is_signed)
    return Stored(by_header, bits)


def drafted_values(decoded: Decoded, header: Dataset) -> Stored | None:
    """`stored_values` for a draft, or None if the header is in doubt: it takes single pixels to settle that."""
    samples, bits = decoded.samples, whole(header, "BitsStored")
    is_signed = whole(header, "PixelRepresentation") == 1
    if is_signed != (samples.dtype.kind == "i") or not 1 <= bits <= 16:
        return None
    if decoded.bits <= bits:
        return stored_values(decoded, header)
    if is_signed or _has_overlay_above(header, bits) or samples.max() > (1 + _DRAFT_OVERSHOOT) * 2**bits:
        return None
    is_deeper = np.count_nonzero(samples > (1 + _OVERSHOOT) * 2**bits) > _DRAFT_EDGES * samples.size
    return None if is_deeper else Stored(samples.clip(max=2**bits - 1), bits)


def _with_sign(decoded: Decoded, bits_stored: int, is_signed: bool) -> np.ndarray:
    """The samples as signed or unsigned numbers, in a type that holds BitsStored."""
    if not decoded.is_code_stream:
        return decoded.samples
    widest, stream_is_signed = max(decoded.bits, bits_stored), decoded.samples.dtype.kind == "i"
    by_stream = low_bits(decoded.samples, widest, stream_is_signed)
    if stream_is_signed == is_signed:
        return by_stream
    sign_bit = decoded.bits if decoded.states_sign else widest
    by_header = low_bits(low_bits(decoded.samples, sign_bit, is_signed), widest, is_signed)
    return by_stream if _is_torn(by_header, by_stream, sign_bit) else by_header


def _is_torn(reading: np.ndarray, other: np.ndarray, bits: int) -> bool:
    """Whether `reading` leaps from one end of its range to the other, in places where `other` runs on smoothly."""
    steps, other_steps = (np.concatenate(_steps(values)) for values in (reading, other))
    at_leaps = np.abs(other_steps[steps != other_steps])
    is_black_and_white = int(other.max()) - int(other.min()) <= 1
    return bool(at_leaps.size and np.median(at_leaps) < _SMOOTH_STEP * 2**bits and not is_black_and_white)


def _continues_above(words: np.ndarray, bits: int) -> bool:
    """Whether the picture goes on above the lowest `bits` bits, or else only an overlay or junk lies there.

    Where a picture carries into its upper bits, the lower ones jump. Under the edge of an overlay they run on smoothly.
    """
    lower = low_bits(words, bits, words.dtype.kind == "i")
    if lower.min() == lower.max():
        return True
    lower_steps = _steps(lower)
    carries = [(step - lower_step) >> bits for step, lower_step in zip(_steps(words), lower_steps, strict=True)]
    if not any((carry & 1).any() for carry in carries):  # A picture cannot skip the first of the upper bits.
        return False
    n_upper_levels = (int(words.max()) - int(words.min())) >> bits
    if n_upper_levels >= 3 and all((np.abs(carry) <= 1).all() for carry in carries):  # They form a slope themselves.
        return True
    jumps = [np.abs(step[carry != 0]).mean() for step, carry in zip(lower_steps, carries, strict=True) if carry.any()]
    return bool(max(jumps) > _SMALL_STEP * 2**bits)


def _steps(values: np.ndarray) -> list[np.ndarray]:
    """The differences between neighbours: along some of the rows, and along some of the columns."""
    return [
        np.diff(lines[:: max(1, len(lines) // _LINES_EXAMINED)].astype(np.int64), axis=1).ravel()
        for lines in (values, values.swapaxes(0, 1))
    ]


def _has_overlay_above(header: Dataset, bits: int) -> bool:
    tags = (group << 16 | _OVERLAY_BIT_POSITION for group in _OVERLAY_GROUPS)
    positions = (header[tag].value for tag in tags if tag in header)
    return any(isinstance(position, int) and position >= bits for position in positions)
