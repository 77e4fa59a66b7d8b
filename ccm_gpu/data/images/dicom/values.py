"""Numbers from a DICOM header. A file may give an element any type, so each is checked here."""

import math

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

from ccm_gpu.data.faults import Damaged


def numbers(header: Dataset, keyword: str) -> list[float]:
    """The element's values, or none if it is absent or holds anything but finite numbers."""
    value = header.get(keyword)
    if value is None:
        return []
    parts = value if isinstance(value, MultiValue | list) else str(value).split("\\")
    try:
        values = [float(str(part).replace(",", ".")) for part in parts if part != ""]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def whole(header: Dataset, keyword: str, default: int | None = None) -> int:
    """An element that the pixels cannot be read without, unless it has a default."""
    value = header.get(keyword)
    if value is None or value == "":
        value = default
    if not isinstance(value, int):
        raise Damaged
    return int(value)


def items(header: Dataset, keyword: str) -> list[Dataset]:
    value = header.get(keyword)
    return list(value) if isinstance(value, Sequence) else []
