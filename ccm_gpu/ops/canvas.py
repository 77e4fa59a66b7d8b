"""Images of mixed sizes as one batch.

A canvas is a tensor (B, 1, H, W) with each image in its top-left corner, and `sizes` (B, 2), on the CPU, holds each
image's height and width. No op looks outside an image, so its result never depends on its neighbours.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.ops.backend import fused


def to_unit_range(pixels: Tensor) -> Tensor:
    """Bytes become float32 in [0, 1]; floats stay as they are."""
    if pixels.is_floating_point():
        return pixels
    # A tensor as the divisor: CUDA multiplies by the reciprocal of a plain number, which rounds differently.
    return pixels.float().div_(torch.full((), 255.0, device=pixels.device))


def pack(images: Sequence[Tensor | np.ndarray], pin_memory: bool = False) -> tuple[Tensor, Tensor]:
    """Lay CPU images (H, W) of one type on a canvas. Padding repeats an image's first pixel, to keep its range."""
    arrays = [np.asarray(image) for image in images]
    if len({pixels.dtype for pixels in arrays}) > 1:
        raise ValueError("a canvas holds either bytes or floats")
    sizes, dtype = torch.tensor([pixels.shape for pixels in arrays]), torch.from_numpy(arrays[0]).dtype
    canvas = torch.empty(len(arrays), 1, *sizes.amax(0).tolist(), dtype=dtype, pin_memory=pin_memory)
    sheets = canvas.numpy()[:, 0]
    sheets[:] = np.array([pixels[0, 0] for pixels in arrays])[:, None, None]
    for sheet, pixels in zip(sheets, arrays, strict=True):
        sheet[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas, sizes


def stretch(images: Tensor) -> Tensor:
    """Map each image's darkest pixel to 0 and its brightest to 1. A constant image becomes 0.

    >>> stretch(torch.tensor([[[[10, 20, 30]]]], dtype=torch.uint8))
    tensor([[[[0.0000, 0.5000, 1.0000]]]])
    """
    return _stretched(images) if images.is_floating_point() else stretch_bytes(images.contiguous())


def _stretched(images: Tensor) -> Tensor:
    low = images.amin((1, 2, 3), keepdim=True)
    span = images.amax((1, 2, 3), keepdim=True) - low
    return (images - low).div_(torch.where(span > 0, span, 1))


@fused("numba")
def stretch_bytes(images: Tensor) -> Tensor:
    return _stretched(to_unit_range(images))


def checked_canvas(images: Tensor, sizes: Tensor | None, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    """Return contiguous images of `dtype` and their sizes; without `sizes`, every image fills the canvas."""
    if images.ndim != 4 or images.shape[1] != 1:
        raise ValueError(f"images must have the shape (B, 1, H, W), not {tuple(images.shape)}")
    whole = torch.tensor(images.shape[2:])
    sizes = whole.repeat(len(images), 1) if sizes is None else sizes.cpu().long().contiguous()
    if sizes.shape != (len(images), 2) or ((sizes < 1) | (sizes > whole)).any():
        raise ValueError(f"sizes must hold a height and a width within {tuple(images.shape[2:])} for each image")
    return to_unit_range(images).to(dtype).contiguous(), sizes


def by_size(images: Tensor, sizes: Tensor) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the rows that share each size, and their images without padding."""
    rows_of_size = defaultdict(list)
    for row, (height, width) in enumerate(sizes.tolist()):
        rows_of_size[height, width].append(row)
    for (height, width), rows in rows_of_size.items():
        yield rows, images[:, :, :height, :width][rows]


@fused("numba")
def area_means(images: Tensor, sizes: Tensor, side: int) -> Tensor:
    """Cut every image of a canvas into `side` x `side` equal areas, and give their mean grey values (B, 1, side, side).

    >>> area_means(torch.tensor([[[[0.0, 3, 9, 5]]]]), torch.tensor([[1, 3]]), 2)[0, 0]
    tensor([[1., 7.],
            [1., 7.]])
    """

    def weights(lengths: Tensor, n_pixels: int) -> Tensor:
        step = lengths.to(images.device)[:, None, None, None] / side
        starts = torch.arange(side, device=images.device)[:, None] * step
        pixels = torch.arange(n_pixels, device=images.device)
        return ((starts + step).minimum(pixels + 1) - starts.maximum(pixels)).clamp(min=0) / step

    return weights(sizes[:, 0], images.shape[2]) @ images @ weights(sizes[:, 1], images.shape[3]).mT
