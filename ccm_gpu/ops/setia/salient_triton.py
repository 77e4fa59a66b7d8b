"""Haar salient points on CUDA. A cell is the 2x2 pixels under one finest coefficient; it holds at most one point."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ccm_gpu.ops.setia.salient import LAST, top_keys

BLOCK = 512


def strongest_haar_keys(
    images: Tensor, sizes: Tensor, n_points: int, levels: int, threshold: float, border: int
) -> Tensor:
    n_images, _, height, width = images.shape
    sizes = sizes.to(images.device, torch.int32, non_blocking=True)
    cell_columns = (width + 1) // 2
    n_cells = (height + 1) // 2 * cell_columns
    saliency = images.new_zeros(n_images, n_cells, dtype=torch.int32)  # float bits, for an integer atomic maximum
    finer, finer_totals, finer_ends = images, images, saliency  # the finest level reads no totals or ends
    for level in range(levels):
        rows, columns = (finer.shape[2] + 1) // 2, (finer.shape[3] + 1) // 2
        planes = images.new_empty(n_images, 4, rows, columns)  # smooth, then three detail magnitudes
        totals, ends = torch.empty_like(planes), torch.empty_like(planes, dtype=torch.int32)
        _extend_tracks[n_images, triton.cdiv(rows * columns, BLOCK)](
            *(finer, finer_totals, finer_ends, planes, totals, ends, saliency, sizes),
            *(finer.shape[2], finer.shape[3], n_cells, 1 << level, float(threshold)),
            FINEST=level == 0,
            BLOCK=BLOCK,
        )
        finer, finer_totals, finer_ends = planes, totals, ends
    keys = torch.empty_like(saliency, dtype=torch.int64)
    _cell_keys[n_images, triton.cdiv(n_cells, BLOCK)](
        *(images, sizes, saliency, keys, height, width, n_cells),
        BORDER=border,
        LAST=LAST,
        BLOCK=BLOCK,
        enable_fp_fusion=False,  # a fused multiply-add would round gradients unlike the CPU, and break ties otherwise
    )
    return top_keys(keys, n_points)


# Canvases come in many sizes, and each specialisation on one would cost a compilation.
@triton.jit(do_not_specialize=["finer_rows", "finer_columns", "n_cells", "pixels_per_step"])
def _extend_tracks(
    finer: tl.tensor,
    finer_totals: tl.tensor,
    finer_ends: tl.tensor,
    planes: tl.tensor,
    totals: tl.tensor,
    ends: tl.tensor,
    saliency: tl.tensor,
    sizes: tl.tensor,
    finer_rows: int,
    finer_columns: int,
    n_cells: int,
    pixels_per_step: int,
    threshold: float,
    FINEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One level of the transform. Each coefficient joins the track of its largest child, and offers it to its cell."""
    image = tl.program_id(0).to(tl.int64)
    height = tl.cdiv(tl.load(sizes + 2 * image), pixels_per_step)
    width = tl.cdiv(tl.load(sizes + 2 * image + 1), pixels_per_step)
    columns = (finer_columns + 1) // 2
    area, finer_area = (finer_rows + 1) // 2 * columns, finer_rows * finer_columns
    here = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    y, x = here // columns * 2, here % columns * 2
    inside = (y < height) & (x < width)
    # At an odd edge the last row or column stands in for the missing one.
    corner = y * finer_columns + x
    right, below = tl.where(x + 1 < width, 1, 0), tl.where(y + 1 < height, finer_columns, 0)
    finer_start = image * finer_area * (1 if FINEST else 4)

    a, b, c, d = _load_square(finer + finer_start + corner, right, below, inside)
    top, bottom, top_step, bottom_step = a + b, c + d, a - b, c - d
    tl.store(planes + image * 4 * area + here, (top + bottom) * 0.5, inside)
    details = (top - bottom, top_step + bottom_step, top_step - bottom_step)
    for band in tl.static_range(1, 4):
        magnitude = tl.abs(details[band - 1]) * 0.5
        total, end = magnitude, here
        if not FINEST:
            start = finer_start + band * finer_area + corner
            a, b, c, d = _load_square(finer + start, right, below, inside)
            lower = tl.maximum(c, d) > tl.maximum(a, b)
            child = start + tl.where(lower, below + tl.where(d > c, right, 0), tl.where(b > a, right, 0))
            total += tl.load(finer_totals + child, inside)
            end = tl.load(finer_ends + child, inside)
        at = (image * 4 + band) * area + here
        tl.store(planes + at, magnitude, inside)
        tl.store(totals + at, total, inside)
        tl.store(ends + at, end, inside)
        starts = inside & (magnitude > threshold)
        tl.atomic_max(saliency + image * n_cells + end, total.to(tl.int32, bitcast=True), starts, sem="relaxed")


@triton.jit
def _load_square(corner: tl.tensor, right: tl.tensor, below: tl.tensor, mask: tl.tensor) -> tuple:
    return (
        tl.load(corner, mask),
        tl.load(corner + right, mask),
        tl.load(corner + below, mask),
        tl.load(corner + below + right, mask),
    )


@triton.jit(do_not_specialize=["canvas_height", "canvas_width", "n_cells"])
def _cell_keys(
    images: tl.tensor,
    sizes: tl.tensor,
    saliency: tl.tensor,
    keys: tl.tensor,
    canvas_height: int,
    canvas_width: int,
    n_cells: int,
    BORDER: tl.constexpr,
    LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each cell's key: its saliency and its pixel of largest gradient, or 0."""
    image = tl.program_id(0).to(tl.int64)
    y_limit, x_limit = tl.load(sizes + 2 * image) - BORDER, tl.load(sizes + 2 * image + 1) - BORDER
    cell = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    columns = (canvas_width + 1) // 2
    top, left = cell // columns * 2, cell % columns * 2
    inside = (top >= BORDER) & (left >= BORDER) & (top < y_limit) & (left < x_limit)
    steepest, y, x = tl.full([BLOCK], -1, tl.float32), top, left
    for step in tl.static_range(4):
        pixel = images + (image * canvas_height + top + step // 2) * canvas_width + left + step % 2
        across = tl.load(pixel + 1, inside) - tl.load(pixel - 1, inside)
        down = tl.load(pixel + canvas_width, inside) - tl.load(pixel - canvas_width, inside)
        gradient = across * across + down * down
        y = tl.where(gradient > steepest, top + step // 2, y)
        x = tl.where(gradient > steepest, left + step % 2, x)
        steepest = tl.maximum(steepest, gradient)
    bits = tl.load(saliency + image * n_cells + cell, inside, other=0).to(tl.int64)
    key = bits << 32 | (LAST - y).to(tl.int64) << 16 | (LAST - x).to(tl.int64)
    tl.store(
        keys + image * n_cells + cell, tl.where((bits > 0) & (y < y_limit) & (x < x_limit), key, 0), cell < n_cells
    )
