"""Bilinear samples around points on CUDA."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


def sample_around(images: Tensor, sizes: Tensor, points: Tensor, offsets: Tensor) -> Tensor:
    n_images, n_points, _ = points.shape
    samples = images.new_empty(n_images, n_points, len(offsets))
    _sample[(n_images * triton.cdiv(n_points * len(offsets), BLOCK),)](
        *(images, sizes.to(images.device, torch.int32, non_blocking=True), points, offsets, samples),
        *(images.shape[2], images.shape[3], n_points),
        N_OFFSETS=len(offsets),
        BLOCK=BLOCK,
        enable_fp_fusion=False,  # round as the CPU does
    )
    return samples


@triton.jit(do_not_specialize=["canvas_height", "canvas_width", "n_points"])
def _sample(
    images: tl.tensor,
    sizes: tl.tensor,
    points: tl.tensor,
    offsets: tl.tensor,
    samples: tl.tensor,
    canvas_height: int,
    canvas_width: int,
    n_points: int,
    N_OFFSETS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    n_samples = n_points * N_OFFSETS
    n_blocks = tl.cdiv(n_samples, BLOCK)
    image = (tl.program_id(0) // n_blocks).to(tl.int64)
    sample = tl.program_id(0) % n_blocks * BLOCK + tl.arange(0, BLOCK)
    wanted = sample < n_samples
    point = points + 2 * (image * n_points + sample // N_OFFSETS)
    offset = offsets + 2 * (sample % N_OFFSETS)
    left, right, across = _neighbours(tl.load(point, wanted), tl.load(offset), tl.load(sizes + 2 * image + 1))
    above, below, down = _neighbours(tl.load(point + 1, wanted), tl.load(offset + 1), tl.load(sizes + 2 * image))
    pixels = images + image * canvas_height * canvas_width
    top = _blend(tl.load(pixels + above * canvas_width + left), tl.load(pixels + above * canvas_width + right), across)
    low = _blend(tl.load(pixels + below * canvas_width + left), tl.load(pixels + below * canvas_width + right), across)
    tl.store(samples + image * n_samples + sample, _blend(top, low, down), wanted)


@triton.jit
def _neighbours(centre: tl.tensor, offset: tl.tensor, length: tl.tensor) -> tuple:
    """The pixels on both sides of `centre + offset` on one axis, kept inside the image, and the second's weight."""
    whole = tl.floor(offset)
    first = centre.to(tl.int32) + whole.to(tl.int32)
    last = length - 1
    return tl.minimum(tl.maximum(first, 0), last), tl.minimum(tl.maximum(first + 1, 0), last), offset - whole


@triton.jit
def _blend(first: tl.tensor, second: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return first + weight * (second - first)
