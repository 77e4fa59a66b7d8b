"""The histogram intersection kernel (Setia, table 1).

Few counts pass 255, so integers are split into a byte and a sparse excess, and both parts are summed exactly:
min(a, b) = min(byte a, byte b) + min(excess a, excess b), and sum min = (sum a + sum b - sum |a - b|) / 2.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.backend import fused
from ccm_gpu.runtime.threads import map_on, spans

ROW_ALIGNMENT = 64  # the kernels read whole vectors, so rows are padded with zeros to a multiple of this


class PackedCounts(NamedTuple):
    """Rows of non-negative integers. The excess over 255 is stored by column, as in a CSC matrix."""

    low: Tensor
    low_sums: Tensor
    sums: Tensor
    column_starts: Tensor
    excess_rows: Tensor
    excess: Tensor


def intersection_kernel(a: Tensor, b: Tensor) -> Tensor:
    """`sum_k min(a[i, k], b[j, k])` for a (M, D) and b (N, D), as (M, N).

    Integers give the exact result: as int32 for counts whose row sums fit that, and as int64 for larger sums,
    negative numbers or empty input. Floats carry their gradient.

    >>> intersection_kernel(torch.tensor([[1, 300, 2]]), torch.tensor([[5, 280, 0], [0, 7, 7]]))
    tensor([[281,   9]], dtype=torch.int32)
    """
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError(f"need the shapes (M, D) and (N, D), not {tuple(a.shape)} and {tuple(b.shape)}")
    dtype = torch.promote_types(a.dtype, b.dtype)
    if dtype == torch.float64:
        return _plain_minima(a.double(), b.double())
    if dtype.is_floating_point:
        padded = _aligned(a.float())
        return sum_of_minima(padded, padded if b is a else _aligned(b.float()))
    if a.numel() == 0 or b.numel() == 0 or a.min() < 0 or (b is not a and b.min() < 0):
        return _plain_minima(a.long(), b.long())
    packed = pack_counts(a)
    return packed_intersection(packed, packed if b is a else pack_counts(b))


def _aligned(rows: Tensor) -> Tensor:
    missing = -rows.shape[1] % ROW_ALIGNMENT
    return functional.pad(rows, (0, missing)) if missing else rows.contiguous()


def pack_counts(counts: Tensor) -> PackedCounts:
    n_rows, n_columns = counts.shape
    low = counts.new_empty(n_rows, n_columns + -n_columns % ROW_ALIGNMENT, dtype=torch.uint8)
    low[:, n_columns:] = 0

    def pack(rows: slice) -> tuple[Tensor, ...]:
        low_sums, row, column, excess = split_counts(counts[rows].contiguous(), low[rows])
        return low_sums, row + rows.start, column, excess

    blocks = spans(n_rows, (1 << (28 if counts.is_cuda else 22)) // n_columns)
    low_sums, row, column, excess = map(torch.cat, zip(*map_on(counts.device, pack, blocks), strict=True))
    column, order = column.sort(stable=True)
    starts = torch.searchsorted(column, torch.arange(n_columns + 1, device=counts.device))
    return PackedCounts(low, low_sums, low_sums.long().index_add(0, row, excess), starts, row[order], excess[order])


def select_counts(packed: PackedCounts, chosen: Tensor) -> PackedCounts:
    """The rows where the mask `chosen` is true."""
    rows, kept = chosen.nonzero()[:, 0], chosen[packed.excess_rows]
    starts = functional.pad(kept.cumsum(0), (1, 0))[packed.column_starts]
    excess_rows = (chosen.cumsum(0) - 1)[packed.excess_rows[kept]]
    low, low_sums, sums = (part.index_select(0, rows) for part in packed[:3])
    return PackedCounts(low, low_sums, sums, starts, excess_rows, packed.excess[kept])


def unpack_counts(packed: PackedCounts) -> Tensor:
    counts = packed.low[:, : len(packed.column_starts) - 1].int()
    counts[packed.excess_rows, _excess_columns(packed)] += packed.excess.int()
    return counts


def _excess_columns(packed: PackedCounts) -> Tensor:
    return torch.repeat_interleave(packed.column_starts.diff(), output_size=len(packed.excess))


def packed_intersection(a: PackedCounts, b: PackedCounts) -> Tensor:
    gram = sum_of_distances(a.low, b.low).sub_(a.low_sums[:, None]).sub_(b.low_sums).neg_().bitwise_right_shift_(1)
    if len(a.excess) and len(b.excess):
        if torch.minimum(a.sums.max(), b.sums.max()) >= 2**31:
            gram = gram.long()
        rows, order = a.excess_rows.sort(stable=True)
        columns = _excess_columns(a)[order]
        first, last = b.column_starts[columns], b.column_starts[columns + 1]
        add_excess(gram, rows, a.excess[order], first, last, b.excess_rows, b.excess)
    return gram


@fused("numba")
def split_counts(counts: Tensor, low: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Fill `low` with the counts clipped to 255. Return its row sums, and each excess's row, column and value."""
    counts = counts if counts.element_size() > 1 else counts.int()
    low[:, : counts.shape[1]] = counts.clamp(max=255)
    row, column = (counts > 255).nonzero().T
    return low.sum(1, dtype=torch.int32), row, column, counts[row, column].long() - 255


@fused("numba", "triton")
def sum_of_distances(a: Tensor, b: Tensor) -> Tensor:
    """`sum_k |a[i, k] - b[j, k]|` of aligned bytes, as int32. When `a is b`, the kernels compute only half."""
    minima = _plain_minima(a, b)
    return (a.sum(1)[:, None] + b.sum(1) - 2 * minima).int()


@fused("numba", "triton")
def sum_of_minima(a: Tensor, b: Tensor) -> Tensor:
    """`sum_k min(a[i, k], b[j, k])` of aligned float32 rows."""
    return _plain_minima(a, b)


def _plain_minima(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b), dtype=a.dtype if a.is_floating_point() else torch.int64)
    for rows in spans(len(a), (1 << 24) // max(b.numel(), 1)):
        out[rows] = torch.minimum(a[rows, None], b).sum(2)
    return out


@fused("numba", "triton")
def add_excess(
    gram: Tensor, rows: Tensor, excess: Tensor, first: Tensor, last: Tensor, other_rows: Tensor, other_excess: Tensor
) -> None:
    """Add each `excess[e]`'s minimum with `other_excess[first[e]:last[e]]`, those in its column. `rows` is sorted."""
    for row, value, start, stop in zip(rows.tolist(), excess.tolist(), first.tolist(), last.tolist(), strict=True):
        gram[row, other_rows[start:stop]] += other_excess[start:stop].clamp(max=value).to(gram.dtype)
