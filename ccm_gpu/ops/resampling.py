"""Scaling a part of each image of a canvas to one size, for the whole batch at once."""

import torch
from torch import Tensor

from ccm_gpu.ops.backend import fused


def whole_boxes(sizes: Tensor) -> Tensor:
    """The (top, bottom, left, right) that holds all of each image."""
    return torch.stack([torch.zeros_like(sizes), sizes], dim=2).flatten(1)


def resize_each(images: Tensor, sizes: Tensor | None, size: tuple[int, int]) -> Tensor:
    """Scale every image of a canvas to `size`, whatever its aspect ratio. Without `sizes`, each fills the canvas."""
    if sizes is None and images.shape[2:] == size:
        return images
    sizes = torch.tensor(images.shape[2:]).expand(len(images), 2) if sizes is None else sizes
    return resize_boxes(images, whole_boxes(sizes), size)


@fused("numba")
def resize_boxes(images: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Scale the box (top, bottom, left, right) of each image (B, 1, H, W) to `size`, bilinearly, with antialiasing.

    >>> resize_boxes(torch.tensor([[[[9.0, 0, 7, 14, 21]]]]), torch.tensor([[0, 1, 1, 5]]), (1, 2)).round(decimals=3)
    tensor([[[[ 5., 16.]]]])
    """

    def tents(ends: Tensor, length: int, n_pixels: int) -> Tensor:
        """Each new pixel's weights (B, 1, length, n_pixels) along one axis."""
        start, stop = ends.to(images.device, torch.float64).T[..., None, None, None]
        step, pixels = (stop - start) / length, torch.arange(n_pixels, device=images.device) + 0.5
        centres = start + (torch.arange(length, device=images.device)[:, None] + 0.5) * step
        distances = (pixels - centres).to(images.dtype).abs_().div_(step.clamp(min=1))
        weights = (1 - distances).clamp_(min=0).mul_((start < pixels) & (pixels < stop))
        return weights.div_(weights.sum(3, keepdim=True))

    return tents(boxes[:, :2], size[0], images.shape[2]) @ images @ tents(boxes[:, 2:], size[1], images.shape[3]).mT
