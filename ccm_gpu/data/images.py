"""One reader for every image: the same picture gives the same pixels however it was saved."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import BmpImagePlugin, ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin, PpmImagePlugin

from ccm_gpu.data.discovery import HEAD_BYTES, find_images, is_dicom
from ccm_gpu.data.faults import reading
from ccm_gpu.data.pixels import check_single_frame, check_size, divide, orient, to_float, to_grey
from ccm_gpu.errors import UserError, require
from ccm_gpu.ops.canvas import scale_longer_side

__all__ = ["ImageSource", "check_image", "find_images", "load_pixels", "load_scaled", "read_image"]

ImageSource = str | os.PathLike | np.ndarray | torch.Tensor

# Pillow's classes are called directly, as `Image.open` would apply a pixel limit that only a global can change.
_PILLOW_FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    **{b"P%d" % kind: PpmImagePlugin.PpmImageFile for kind in range(1, 7)},
}
# libpng decodes grey faster than Pillow, which also keeps only the high bytes of 16-bit colour.
_LIBPNG_LAYOUTS = ("L", "I;16B", "LA;16B", "RGB;16B", "RGBA;16B")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def load_pixels(source: ImageSource) -> torch.Tensor:
    """The image as a viewer shows it, (H, W) on the CPU: uint8 for 8-bit grey, else float32 in [0, 1].

    The result may share memory with `source`.
    """
    if isinstance(source, str | os.PathLike):
        with _opened(source) as decode:
            return torch.from_numpy(np.require(decode(), requirements=["C", "W"]))
    with reading("image array", "cannot be read as pixels; give a path, a NumPy array or a dense tensor"):
        return torch.from_numpy(np.require(to_grey(_channels_last(source)), requirements=["C", "W"]))


def load_scaled(source: ImageSource, side: int) -> np.ndarray:
    """The image with its longer side scaled to `side`, as `scale_longer_side` gives it."""
    return scale_longer_side(load_pixels(source), side).numpy()


def read_image(source: ImageSource) -> torch.Tensor:
    """The image as a viewer shows it: a float32 tensor (H, W) in [0, 1].

    >>> read_image(np.array([[0, 51, 255]], dtype=np.uint8))
    tensor([[0.0000, 0.2000, 1.0000]])
    """
    return torch.from_numpy(to_float(load_pixels(source).numpy())).clone()


def check_image(path: str | os.PathLike) -> None:
    """Raise the UserError that `load_pixels` would, as far as the file's header shows it."""
    with _opened(path, header_only=True):
        pass


@contextmanager
def _opened(path: str | os.PathLike, header_only: bool = False) -> Iterator[Callable[[], np.ndarray]]:
    """Check the header, and yield the function that decodes the pixels."""
    with reading(path, "is damaged or cut short; copy or export it again"):
        path = Path(path)
        status = path.stat()
        require(stat.S_ISREG(status.st_mode), "is not a regular file; name an image file")  # A pipe would block.
        # Each system call hands the GIL to another thread, which costs much on many cores. These sizes save several.
        with path.open(
            "rb", buffering=io.DEFAULT_BUFFER_SIZE if header_only else min(status.st_size + 2, 1 << 22)
        ) as file:
            head = file.read(HEAD_BYTES)
            file.seek(0)
            if is_dicom(head):
                from ccm_gpu.data.dicom import open_dicom

                yield open_dicom(path)
            elif head.startswith(_TIFF_SIGNATURES):
                from ccm_gpu.data.tiff import open_tiff

                yield open_tiff(file)
            else:
                require(head, "is an empty file; copy or export it again")
                require(head[:2] in _PILLOW_FORMATS, "is not a DICOM, PNG, JPEG, TIFF, BMP or PGM image; convert it")
                image = _PILLOW_FORMATS[head[:2]](file)
                check_size(image.height, image.width)
                check_single_frame(getattr(image, "n_frames", 1))
                yield lambda: _decode(image, file, status.st_size)


def _decode(image: ImageFile.ImageFile, file: BinaryIO, n_bytes: int) -> np.ndarray:
    grey = to_grey(_samples(image, file, n_bytes))
    return orient(grey, image.getexif().get(ExifTags.Base.Orientation)) if "exif" in image.info else grey


def _samples(image: ImageFile.ImageFile, file: BinaryIO, n_bytes: int) -> np.ndarray:
    codec, _, offset, arguments = image.tile[0]
    if image.format == "PNG" and arguments in _LIBPNG_LAYOUTS:
        import imagecodecs

        file.seek(0)
        return imagecodecs.png_decode(file.read(n_bytes))
    if codec == "ppm" and isinstance(arguments, tuple):  # Pillow would round a 12-bit PGM, in a Python loop.
        white = arguments[-1]
        file.seek(offset)
        shape = (image.height, image.width, len(image.getbands()))
        stored = np.fromfile(file, ">u2" if white > 255 else "u1", count=np.prod(shape)).reshape(shape)
        return divide(stored.clip(max=white), white)
    if image.mode in ("P", "CMYK") or "transparency" in image.info:
        return np.array(image.convert("RGBA"))
    return np.array(image, dtype=np.uint16 if image.mode == "I" else None)  # "I" is a 16-bit PGM.


def _channels_last(source: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    require(isinstance(source, np.ndarray), f"is a {type(source).__name__}; give a path, a NumPy array or a tensor")
    array = np.asarray(source)
    require(array.dtype.kind in "buif", f"has dtype {array.dtype}; give integers or floats")
    if array.ndim == 3 and array.shape[0] in (1, 3) and (array.shape[0] == 1 or array.shape[2] not in (1, 3, 4)):
        array = np.moveaxis(array, 0, -1)
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise UserError(f"has shape {source.shape}; give one image as (H, W), (1 or 3, H, W) or (H, W, 1, 3 or 4)")
    check_size(*array.shape[:2])
    return array
