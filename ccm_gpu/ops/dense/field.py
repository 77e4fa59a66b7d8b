"""Cropping a radiograph to its exposed field, so that collimation and margins don't move or shrink the anatomy."""

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.canvas import resize, stretch

STEP = 4  # the field is found on a copy this many times smaller
LEAST_SLOPE = 0.012
LEFT_OUT = 0.01  # the share of the textured area that may lie beyond each side
SMALLEST_SIDE = 32


def field_boxes(images: Tensor, sizes: Tensor) -> Tensor:
    """Each image's (top, bottom, left, right), on the CPU: the box around its texture, or all of it if that is tiny."""
    whole = torch.stack([torch.zeros_like(sizes), sizes], dim=2).flatten(1)
    if min(images.shape[2:]) <= SMALLEST_SIDE:
        return whole
    small = functional.avg_pool2d(images, STEP)[:, 0]
    slope = torch.hypot(small[:, 1:, 1:] - small[:, :-1, :-1], small[:, 1:, :-1] - small[:, :-1, 1:])
    ends = (sizes // STEP - 1).to(images.device)
    y, x = (torch.arange(length, device=images.device) for length in slope.shape[1:])
    inside = (y[:, None] < ends[:, 0, None, None]) & (x < ends[:, 1, None, None])
    # A majority vote drops thin lines, such as the collimator's edge, and small markers.
    votes = functional.pad(((slope > LEAST_SLOPE) & inside).byte(), (2, 2, 2, 2))
    for dim, length in ((1, len(y)), (2, len(x))):
        votes = sum((votes.narrow(dim, shift, length) for shift in range(1, 5)), start=votes.narrow(dim, 0, length))
    textured = (votes > 15) & inside

    edges = []
    for profile in (textured.sum(2), textured.sum(1)):
        before, total = profile.cumsum(1), profile.sum(1, keepdim=True)
        edges += [(before <= LEFT_OUT * total).sum(1), (before < (1 - LEFT_OUT) * total).sum(1) + 2]
    boxes = (torch.stack(edges, dim=1).cpu() * STEP).minimum(sizes.repeat_interleave(2, dim=1))
    large_enough = (boxes[:, 1::2] - boxes[:, ::2] > SMALLEST_SIDE).all(1, keepdim=True)
    return torch.where(large_enough, boxes, whole)


def exposed_fields(images: Tensor, sizes: Tensor, side: int) -> Tensor:
    """Each image's field, scaled to (B, 1, side, side) and stretched to [0, 1]."""
    boxes = field_boxes(images, sizes).tolist()
    crops = (
        image[None, :, top:bottom, left:right] for image, (top, bottom, left, right) in zip(images, boxes, strict=True)
    )
    return stretch(torch.cat([resize(crop, (side, side)) for crop in crops]))
