"""Cropping a radiograph to its exposed field, so that collimation and margins don't move or shrink the anatomy."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.canvas import stretch
from ccm_gpu.ops.resampling import resize_boxes


class FieldRule(NamedTuple):
    step: int = 4  # the field is found on a copy this many times smaller
    least_slope: float = 0.012
    window: int = 5  # odd, and at most 15, as its votes are counted in a byte
    least_votes: int = 16  # a pixel is textured if so many in the window around it are steep
    left_out: float = 0.01  # the share of the textured area that may lie beyond each side
    smallest_side: int = 32


FIELD_RULE = FieldRule()


def field_boxes(images: Tensor, sizes: Tensor, rule: FieldRule = FIELD_RULE) -> Tensor:
    """Each image's (top, bottom, left, right), on the CPU: the box around its texture, or all of it if that is tiny."""
    whole = torch.stack([torch.zeros_like(sizes), sizes], dim=2).flatten(1)
    if min(images.shape[2:]) <= rule.smallest_side:
        return whole
    edges = []
    for profile in texture_profiles(images.detach(), sizes, rule):
        before, total = profile.cumsum(1), profile.sum(1, keepdim=True)
        edges += [(before <= rule.left_out * total).sum(1), (before < (1 - rule.left_out) * total).sum(1) + 2]
    boxes = (torch.stack(edges, dim=1).cpu() * rule.step).minimum(sizes.repeat_interleave(2, dim=1))
    large_enough = (boxes[:, 1::2] - boxes[:, ::2] > rule.smallest_side).all(1, keepdim=True)
    return torch.where(large_enough, boxes, whole)


@fused("numba")
def texture_profiles(images: Tensor, sizes: Tensor, rule: FieldRule) -> tuple[Tensor, Tensor]:
    """How many pixels of the smaller copy are textured in each row, and in each column."""
    small = functional.avg_pool2d(images, rule.step)[:, 0]
    slope = torch.hypot(small[:, 1:, 1:] - small[:, :-1, :-1], small[:, 1:, :-1] - small[:, :-1, 1:])
    ends = (sizes // rule.step - 1).to(images.device)
    y, x = (torch.arange(length, device=images.device) for length in slope.shape[1:])
    inside = (y[:, None] < ends[:, 0, None, None]) & (x < ends[:, 1, None, None])
    # A majority vote drops thin lines, such as the collimator's edge, and small markers.
    votes = functional.pad(((slope > rule.least_slope) & inside).byte(), [rule.window // 2] * 4)
    for dim, length in ((1, len(y)), (2, len(x))):
        shifted = [votes.narrow(dim, shift, length) for shift in range(rule.window)]
        votes = sum(shifted[1:], start=shifted[0])
    textured = (votes >= rule.least_votes) & inside
    return textured.sum(2), textured.sum(1)


def exposed_fields(images: Tensor, sizes: Tensor, side: int, rule: FieldRule = FIELD_RULE) -> Tensor:
    """Each image's field, scaled to (B, 1, side, side) and stretched to [0, 1]."""
    return stretch(resize_boxes(images, field_boxes(images, sizes, rule).tolist(), (side, side)))
