"""Pair counting on CUDA."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 32


def count_pairs(x: Tensor, y: Tensor, words: Tensor, table: Tensor, n_clusters: int, n_sectors: int) -> Tensor:
    n_images, n_points = x.shape
    counts = x.new_zeros(n_images, n_clusters * n_clusters * n_sectors)
    _count[n_images, triton.cdiv(n_points, BLOCK)](
        x, y, words, table, counts, n_points, len(table) - 1, n_clusters, n_sectors, BLOCK=BLOCK
    )
    return counts


@triton.jit(do_not_specialize=["n_points", "reach", "n_clusters", "n_sectors"])
def _count(
    x: tl.tensor,
    y: tl.tensor,
    words: tl.tensor,
    table: tl.tensor,
    counts: tl.tensor,
    n_points: int,
    reach: int,
    n_clusters: int,
    n_sectors: int,
    BLOCK: tl.constexpr,
) -> None:
    """Pair one block of points with the later blocks, until those lie too far down."""
    image = tl.program_id(0).to(tl.int64)
    x, y, words = x + image * n_points, y + image * n_points, words + image * n_points
    counts += image * n_clusters * n_clusters * n_sectors
    start = tl.program_id(1) * BLOCK
    first = start + tl.arange(0, BLOCK)[:, None]
    first_x, first_y = tl.load(x + first, first < n_points), tl.load(y + first, first < n_points)
    first_word = tl.load(words + first, first < n_points, other=-1)
    too_far = tl.load(y + tl.minimum(start + BLOCK, n_points) - 1) + reach
    while (start < n_points) & (tl.load(y + tl.minimum(start, n_points - 1)) < too_far):
        second = start + tl.arange(0, BLOCK)[None, :]
        dx = tl.load(x + second, second < n_points) - first_x
        dy = tl.load(y + second, second < n_points) - first_y
        second_word = tl.load(words + second, second < n_points, other=-1)
        near = (first < second) & (first_word >= 0) & (second_word >= 0) & (dy < reach) & (tl.abs(dx) < reach)
        sector = tl.load(table + dy * (2 * reach + 1) + dx + reach, near, other=-1)
        cell = (first_word * n_clusters + second_word) * n_sectors + sector
        tl.atomic_add(counts + cell, 1, sector >= 0, sem="relaxed")
        start += BLOCK
