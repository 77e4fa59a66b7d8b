"""Relational features (Setia, section 2.2): soft comparisons of grey values on two rings around a point."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.autograd import float_type, refuse_gradient
from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.canvas import by_size, checked_canvas

EPSILON = 0.05
RINGS = ((0.0, 5.0, 0.0), (3.0, 6.0, 90.0), (2.0, 3.0, 180.0))  # r1 and r2 in pixels, the phase in degrees
N_DIRECTIONS = 12
LBP_MARGIN = 1e-4  # keeps interpolation's rounding from flipping the LBP step in flat areas


def relational_features(
    images: Tensor,
    points: Tensor,
    epsilon: float = EPSILON,
    *,
    rings: Sequence[Sequence[float]] = RINGS,
    n_directions: int = N_DIRECTIONS,
    lbp_margin: float = LBP_MARGIN,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    """`rel(I(r2, angle + phase) - I(r1, angle))` at the angles 2 pi k / n, k = 1..n, for each ring (r1, r2, phase).

    Angles turn from the x axis towards y, which points down. Grey values are interpolated bilinearly, and the edge
    pixels continue outside the image.

    Args:
        images: (B, 1, H, W).
        points: (B, N, 2) as (x, y).
        scales: (B, N), factors for each point's radii.
        sizes: (B, 2), each image's height and width, for a canvas of mixed sizes.

    Returns:
        (B, N, len(rings) * n_directions) in [0, 1], ring by ring, as float32 unless an input is float64. Gradients
        reach the images, the scales and float points, except at `epsilon` 0.

    >>> ramp = torch.arange(9.0).expand(1, 1, 9, 9) / 100  # brighter by 0.01 with each step to the right
    >>> relational_features(ramp, torch.tensor([[[4, 4]]]), rings=[(0, 2, 0)], n_directions=4)
    tensor([[[0.5000, 0.7000, 0.5000, 0.3000]]])
    """
    images, sizes = checked_canvas(images, sizes, float_type(images, points, scales))
    if points.ndim != 3 or points.shape[::2] != (len(images), 2):
        raise ValueError(f"points must have the shape ({len(images)}, N, 2), not {tuple(points.shape)}")
    if epsilon < 0:
        raise ValueError(f"epsilon must not be negative, not {epsilon}")
    offsets = ring_offsets(tuple(map(tuple, rings)), n_directions, images.device, images.dtype)
    if scales is None and not points.is_floating_point() and images.dtype == torch.float32:
        samples = sample_around(images, sizes, points.long().contiguous(), offsets)
    else:
        scaled = offsets if scales is None else offsets * scales[:, :, None, None]
        samples = _sample_at(images, sizes, points[:, :, None].to(images.dtype) + scaled)
    return compare_samples(samples, epsilon, lbp_margin)


@fused("numba")
def compare_samples(samples: Tensor, epsilon: float, lbp_margin: float) -> Tensor:
    """Equation 4, of each second sample less its first, for samples (B, N, 2 S) with all first ones in front.

    It is a ramp from 1 at `-epsilon` down to 0 at `epsilon`, or the LBP step when `epsilon` is 0.
    """
    first, second = samples.chunk(2, dim=2)
    differences = second - first
    if epsilon == 0:
        refuse_gradient("the LBP step", differences, remedy="use an epsilon above 0, or detach the input")
        return (differences < -lbp_margin).to(differences.dtype)
    return (epsilon - differences).mul_(0.5 / epsilon).clamp_(0, 1)


@cache
@torch.inference_mode(False)  # the cached tensor may later meet one that needs a gradient
def ring_offsets(
    rings: tuple[tuple[float, ...], ...], n_directions: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """The (dx, dy) of every first sample, then of every second sample: (2 * rings * directions, 2)."""
    angles = [2 * math.pi * k / n_directions for k in range(1, n_directions + 1)]
    first = [(r1, angle) for r1, _, _ in rings for angle in angles]
    second = [(r2, angle + math.radians(phase)) for _, r2, phase in rings for angle in angles]
    offsets = [(round(r * math.cos(angle), 9), round(r * math.sin(angle), 9)) for r, angle in first + second]
    return torch.tensor(offsets, dtype=dtype, device=device)


@fused("numba", "triton")
def sample_around(images: Tensor, sizes: Tensor, points: Tensor, offsets: Tensor) -> Tensor:
    """The grey values (B, N, S) at whole-pixel `points` (B, N, 2) plus `offsets` (S, 2)."""
    return _sample_at(images, sizes, points[:, :, None] + offsets)


def _sample_at(images: Tensor, sizes: Tensor, positions: Tensor) -> Tensor:
    samples = images.new_empty(positions.shape[:3])
    for rows, group in by_size(images, sizes):  # grid_sample's rounding would vary with the canvas
        grid = (2 * positions[rows] + 1) / positions.new_tensor([group.shape[3], group.shape[2]]) - 1
        samples[rows] = functional.grid_sample(group, grid, padding_mode="border", align_corners=False)[:, 0]
    return samples
