"""The file that `embed` writes. Its vectors may take gigabytes, so they are mapped and not read."""

import struct
import zipfile
from pathlib import Path

import numpy as np

from ccm_gpu.data.faults import parsing, reading
from ccm_gpu.errors import require

_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip file's member; it ends with the lengths of two fields that follow


def holds_vectors(path: Path) -> bool:
    if path.suffix.lower() != ".npz":
        return False
    with reading(path, "is damaged or cut short; save it again"), zipfile.ZipFile(path) as packed:
        return {"paths.npy", "vectors.npy"} <= {*packed.namelist()}


def open_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """The images' paths, and their float32 vectors (N, D)."""
    with reading(path, "is damaged, or is not what embed writes; embed the images again"), parsing():
        with np.load(path) as arrays:
            paths, member = arrays["paths"].astype(str).tolist(), arrays.zip.getinfo("vectors.npy")
            vectors = _mapped(path, member) if member.compress_type == zipfile.ZIP_STORED else arrays["vectors"]
        require(paths and vectors.ndim == 2 and len(vectors) == len(paths), "has no vector for each of its paths")
        return paths, vectors.astype(np.float32, copy=False)


def _mapped(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        require(dtype.kind == "f", "holds vectors that are no numbers; embed the images again")
        return np.memmap(file, dtype, "c", file.tell(), shape, "F" if is_fortran else "C")
