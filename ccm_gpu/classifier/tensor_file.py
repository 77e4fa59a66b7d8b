"""Reading a safetensors file through one open file, straight into memory.

The library either maps the file, whose tensors then change or vanish with it, or copies all of it twice.
"""

import json
import math
import os
from io import BufferedReader
from typing import Any

import numpy as np
import torch

from ccm_gpu.runtime.rows import Arrays

LARGEST_HEADER = 10_000_000  # bytes
DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I8": "i1",
    "I16": "i2",
    "I32": "i4",
    "I64": "i8",
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
}


def read_header(file: BufferedReader) -> tuple[dict[str, str], dict[str, Any]]:
    """The metadata, and each tensor's entry. Like `read_tensors`, it raises on a damaged file."""
    size = int.from_bytes(file.read(8), "little")
    if size > LARGEST_HEADER:
        raise ValueError("header size")
    entries = json.loads(file.read(size))
    return entries.pop("__metadata__"), entries


def read_tensors(file: BufferedReader, entries: dict[str, Any]) -> Arrays:
    """The tensors, which follow the header without a gap."""
    n_left = os.fstat(file.fileno()).st_size - file.tell()
    tensors = {}
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, count = np.dtype(DTYPES[entry["dtype"]]), math.prod(entry["shape"])
        n_left -= count * dtype.itemsize
        if count < 0 or n_left < 0:  # checked first, or a damaged shape would pass for a lack of memory
            raise ValueError("shape")
        values = np.empty(count, dtype)
        if file.readinto(values.data) != values.nbytes:
            raise ValueError("cut short")
        tensors[name] = torch.from_numpy(values.reshape(entry["shape"]))
    if n_left:
        raise ValueError("file size")
    return tensors
