"""Scaling a part of each image of a canvas to one size, for the whole batch at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ccm_gpu.ops.backend import fused


def resize_each(images: Tensor, sizes: Tensor | None, size: tuple[int, int]) -> Tensor:
    """Scale every image of a canvas to `size`, whatever its aspect ratio. Without `sizes`, each fills the canvas."""
    if sizes is None and images.shape[2:] == size:
        return images
    shapes = [images.shape[2:]] * len(images) if sizes is None else sizes.tolist()
    return resize_boxes(images, [(0, height, 0, width) for height, width in shapes], size)


@fused("numba")
def resize_boxes(images: Tensor, boxes: Sequence[Sequence[int]], size: tuple[int, int]) -> Tensor:
    """Scale the box (top, bottom, left, right) of each image (B, 1, H, W) to `size`, bilinearly, with antialiasing.

    >>> resize_boxes(torch.tensor([[[[9.0, 0, 7, 14, 21]]]]), [(0, 1, 1, 5)], (1, 2)).round(decimals=3)
    tensor([[[[ 5., 16.]]]])
    """

    def tents(ends: Tensor, length: int, n_pixels: int) -> Tensor:
        """Each new pixel's weights (B, 1, length, n_pixels) along one axis."""
        start, stop = ends.T[..., None, None, None]
        step, pixels = (stop - start) / length, torch.arange(n_pixels, device=images.device) + 0.5
        centres = start + (torch.arange(length, device=images.device)[:, None] + 0.5) * step
        distances = (pixels - centres).to(images.dtype).abs_().div_(step.clamp(min=1))
        weights = (1 - distances).clamp_(min=0).mul_((start < pixels) & (pixels < stop))
        return weights.div_(weights.sum(3, keepdim=True))

    rows, columns = torch.tensor(boxes, dtype=torch.float64, device=images.device).chunk(2, dim=1)
    return tents(rows, size[0], images.shape[2]) @ images @ tents(columns, size[1], images.shape[3]).mT
