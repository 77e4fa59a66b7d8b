"""DICOM's look-up tables: modality and VOI tables, and colour palettes."""

from typing import NamedTuple

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.pixels import apply_color_lut

from ccm_gpu.data.faults import Damaged
from ccm_gpu.data.images.dicom.values import items, numbers
from ccm_gpu.data.images.pixels import map_bands

_WORD = 65536
_COLOURS = ("Red", "Green", "Blue")


class Table(NamedTuple):
    entries: np.ndarray
    first_value: int  # the one that the first entry stands for
    bits: int  # of an entry

    def look_up(self, values: np.ndarray) -> np.ndarray:
        positions = np.subtract(values, self.first_value, dtype=np.float64).round().clip(0, len(self.entries) - 1)
        return self.entries[positions.astype(np.intp)]


def grey_tables(header: Dataset, keyword: str, inputs: np.ndarray) -> list[Table]:
    """The tables in a sequence. `inputs` is a sample of the values that they will be applied to."""
    tables = []
    for item in items(header, keyword):
        if item.get("LUTDescriptor") and item.get("LUTData"):
            n_entries, first_value, bits = _descriptor(item, "LUTDescriptor", inputs)
            entries = _entries(_words(item["LUTData"], header), n_entries)
            tables.append(Table(entries.astype(np.float64), first_value, bits))
    return tables


def apply_palette(indices: np.ndarray, header: Dataset, inputs: np.ndarray) -> np.ndarray:
    """RGB or RGBA samples, of 8 or 16 bits. `inputs` is a sample of the indices."""
    n_entries, first_value, bits = _descriptor(header, "RedPaletteColorLookupTableDescriptor", inputs)
    keywords = [f"{channel}PaletteColorLookupTableData" for channel in (*_COLOURS, "Alpha")]
    channels = [_entries(_words(header[keyword], header), n_entries) for keyword in keywords if header.get(keyword)]
    channels = channels or _expand_segments(header, n_entries)
    if len(channels) < 3 or len({len(channel) for channel in channels}) > 1:
        raise Damaged
    colours = np.stack(channels, axis=1)
    colours = colours.astype(np.uint8 if colours.max() <= 255 else np.uint16)  # 8-bit entries may each fill a word.
    return map_bands(Table(colours, first_value, bits).look_up, indices)


def _descriptor(item: Dataset, keyword: str, inputs: np.ndarray) -> tuple[int, int, int]:
    """The number of entries, the first value and the bits of an entry.

    Implicit VR doesn't say whether these are signed, and some writers of explicit VR say it wrongly. The count never
    is. The first value has the sign with which the table covers more of the inputs.
    """
    descriptor = [int(number) for number in numbers(item, keyword)]
    if len(descriptor) != 3 or not 0 <= descriptor[2] <= 64:
        raise Damaged
    n_entries, stated, bits = descriptor[0] % _WORD or _WORD, descriptor[1], descriptor[2]
    if 0 <= stated < _WORD // 2:
        return n_entries, stated, bits
    readings = (stated, stated + _WORD if stated < 0 else stated - _WORD)
    first_value = max(readings, key=lambda first: np.count_nonzero((inputs >= first) & (inputs < first + n_entries)))
    return n_entries, first_value, bits


def _words(element: DataElement, header: Dataset) -> np.ndarray:
    data = element.value
    if isinstance(data, bytes):
        is_swapped = element.VR == "OW" and not header.file_meta.TransferSyntaxUID.is_little_endian
        return np.frombuffer(data + bytes(len(data) % 2), ">u2" if is_swapped else "<u2")
    if element.VR not in ("US", "SS"):
        raise Damaged
    return np.array(data, ndmin=1)


def _entries(words: np.ndarray, n_entries: int) -> np.ndarray:
    holds_two_a_word = len(words) == (n_entries + 1) // 2 < n_entries
    return (words.astype("<u2").view(np.uint8) if holds_two_a_word else words)[:n_entries]


def _expand_segments(header: Dataset, n_entries: int) -> list[np.ndarray]:
    """pydicom expands segments only while applying them, so it is given a tidy palette and every index."""
    palette = Dataset()
    palette.file_meta = FileMetaDataset()
    palette.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for colour in _COLOURS:
        keyword = f"Segmented{colour}PaletteColorLookupTableData"
        if not header.get(keyword):
            raise Damaged
        segments = _words(header[keyword], header).astype("<u2")
        # The first segment opens with the code 0 and then its length, so the first word is 0 unless it holds both.
        bits = 8 if segments[0] else 16
        if bits == 8 and n_entries > 256:  # pydicom would index these with bytes.
            segments, bits = segments.view(np.uint8).astype("<u2"), 16
        palette.add_new(keyword, "OW", segments.tobytes())
    palette.add_new("RedPaletteColorLookupTableDescriptor", "US", [n_entries % _WORD, 0, bits])
    return list(apply_color_lut(np.arange(n_entries), palette).T)
