"""One reader for every image: the same picture gives the same pixels however it was saved."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import torch
from PIL import Image

from ccm_gpu.data.faults import reading
from ccm_gpu.data.images import jpeg2000
from ccm_gpu.data.images.common_formats import SIGNATURES, open_common_format
from ccm_gpu.data.images.discovery import HEAD_BYTES, has_picture_suffix, is_dicom
from ccm_gpu.data.images.memory import room_for
from ccm_gpu.data.images.pixels import Opened, Picture, check_size, to_float, to_grey
from ccm_gpu.errors import UserError, require
from ccm_gpu.ops.scaling import scale_longer_side

__all__ = ["ImageSource", "check_image", "load_pixels", "load_reduced", "load_scaled", "read_image"]

ImageSource = str | os.PathLike | np.ndarray | torch.Tensor | Image.Image
Reduced = TypeVar("Reduced")

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def read_image(source: ImageSource) -> torch.Tensor:
    """The image as a viewer shows it: a float32 tensor (H, W) in [0, 1].

    >>> read_image(np.array([[0, 51, 255]], dtype=np.uint8))
    tensor([[0.0000, 0.2000, 1.0000]])
    """
    return load_reduced(source, lambda grey: torch.from_numpy(to_float(grey)).clone())


def load_pixels(source: ImageSource) -> torch.Tensor:
    """The image as a viewer shows it, (H, W) on the CPU: uint8 for 8-bit grey, else float32 in [0, 1].

    The result may share memory with `source`.
    """
    return load_reduced(source, torch.from_numpy)


def load_scaled(source: ImageSource, side: int, may_draft: bool = False) -> np.ndarray:
    """The grey values (H, W), with the longer side scaled to `side`. Scaling shifts them; see `scale_longer_side`.

    With `may_draft`, a large JPEG 2000 image is decoded at a lower resolution, and a JPEG file without its colours.
    That changes the finest grain, which the papers' methods look at.
    """
    with _open(source) as image, room_for(image.n_pixels, image.bytes_per_pixel):
        picture = image.shortcut(side if may_draft else None) if image.shortcut else Picture(image.decode())
        scaled = scale_longer_side(picture.samples, side, picture.greys, picture.draft)
        return _as_torch_takes(scaled)


def load_reduced(source: ImageSource, reduce: Callable[[np.ndarray], Reduced]) -> Reduced:
    """`reduce` of the image's pixels, which count against the process's memory budget until it returns.

    `reduce` must not read another image, as that could wait for this one's memory.
    """
    with _open(source) as image, room_for(image.n_pixels, image.bytes_per_pixel):
        return reduce(_as_torch_takes(image.decode()))


def check_image(path: str | os.PathLike) -> None:
    """Raise the UserError that `load_pixels` would, as far as the file's header shows it."""
    with _open_file(path, header_only=True):
        pass


def _as_torch_takes(grey: np.ndarray) -> np.ndarray:
    return grey if grey.flags.carray else grey.copy()  # contiguous, aligned and writable


def _open(source: ImageSource) -> AbstractContextManager[Opened]:
    return _open_file(source) if isinstance(source, str | os.PathLike) else _open_array(source)


@contextmanager
def _open_file(path: str | os.PathLike, header_only: bool = False) -> Iterator[Opened]:
    with reading(path, "is damaged or cut short; copy or export it again"):
        path = path if isinstance(path, Path) else Path(path)  # parsing it again would show on small files
        status = path.stat()
        require(stat.S_ISREG(status.st_mode), "is not a regular file; name an image file")  # A pipe would block.
        # Each system call hands the GIL to another thread, which costs much on many cores. So a picture file is read at
        # once. pydicom opens a DICOM file anew.
        is_read_whole = has_picture_suffix(path) and not header_only
        buffer_size = min(status.st_size + 2, 1 << 22) if is_read_whole else io.DEFAULT_BUFFER_SIZE
        with path.open("rb", buffering=buffer_size) as file:
            yield _open_by_content(path, file, status.st_size)


def _open_by_content(path: Path, file: BinaryIO, n_bytes: int) -> Opened:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if is_dicom(head):
        from ccm_gpu.data.images.dicom.reader import open_dicom

        return open_dicom(path)
    if head.startswith(_TIFF_SIGNATURES):
        from ccm_gpu.data.images.tiff import open_tiff

        return open_tiff(file)
    if head.startswith(jpeg2000.SIGNATURES):
        return jpeg2000.open_jpeg2000(file)
    require(head, "is an empty file; copy or export it again")
    require(head[:2] in SIGNATURES, "is not a DICOM, PNG, JPEG, JPEG 2000, TIFF, BMP or PGM image; convert it")
    return open_common_format(file, head, n_bytes)


@contextmanager
def _open_array(source: np.ndarray | torch.Tensor | Image.Image) -> Iterator[Opened]:
    with reading("image array", "cannot be read as pixels; give a path, a NumPy array or a dense tensor"):
        array = _channels_last(source)
        yield Opened(array.shape[0] * array.shape[1], array[0, 0].nbytes, lambda: to_grey(array))


def _channels_last(source: np.ndarray | torch.Tensor | Image.Image) -> np.ndarray:
    if isinstance(source, Image.Image):
        is_plain = source.mode in ("1", "L", "RGB", "RGBA", "F") or source.mode.startswith("I")
        source = np.asarray(source if is_plain else source.convert("RGBA"))
    if isinstance(source, torch.Tensor):
        is_dense = source.layout == torch.strided and not (source.is_meta or source.is_nested or source.is_quantized)
        require(is_dense, "cannot be read as pixels; give a dense tensor")
        is_unknown_to_numpy = source.is_floating_point() and source.dtype not in _NUMPY_FLOATS
        source = (source.float() if is_unknown_to_numpy else source).numpy(force=True)
    if not isinstance(source, np.ndarray):
        raise UserError(f"is a {type(source).__name__}; give a path, an array, a tensor or a Pillow image")
    array = np.asarray(source)
    if array.dtype.kind not in "buif":  # `require` would spell out the dtype for every image, which is slow
        raise UserError(f"has dtype {array.dtype}; give integers or floats")
    if array.ndim == 3 and array.shape[0] in (1, 3) and (array.shape[0] == 1 or array.shape[2] not in (1, 3, 4)):
        array = np.moveaxis(array, 0, -1)
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise UserError(f"has shape {source.shape}; give one image as (H, W), (1 or 3, H, W) or (H, W, 1, 3 or 4)")
    check_size(*array.shape[:2])
    return array
