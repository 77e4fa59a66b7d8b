"""The intersection kernel on CUDA."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

TILE_ROWS, TILE_COLUMNS, N_WARPS = 64, 128, 4
STEP = 4  # columns to one turn of the loop, so that a thread loads them as one 16-byte vector


def sum_of_distances(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a.view(torch.int32), b.view(torch.int32))  # four bytes to a word, and to an instruction


def sum_of_minima(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a, b)


def _interleaved(rows: Tensor, tile: int) -> Tensor:
    """Rows as (tiles, columns / STEP, tile, STEP), so that each turn of a tile's loop reads one run of memory."""
    padded = functional.pad(rows, (0, 0, 0, -len(rows) % tile))
    return padded.view(len(padded) // tile, tile, rows.shape[1] // STEP, STEP).transpose(1, 2).contiguous()


def _pairwise(a: Tensor, b: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(b))
    left, right = _interleaved(a, TILE_ROWS), _interleaved(b, TILE_COLUMNS)
    _tile[len(left), len(right)](
        *(left, right, out, len(a), len(b), a.shape[1] // STEP, int(a.is_set_to(b))),
        NATIVE=a.is_cuda,
        ROWS=TILE_ROWS,
        COLUMNS=TILE_COLUMNS,
        num_warps=N_WARPS,
    )
    return out


@triton.jit
def _accumulate(a: tl.tensor, b: tl.tensor, total: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    a, b = tl.broadcast(a, b)
    if a.dtype == tl.float32:
        total += tl.minimum(a, b)
    elif NATIVE:
        total = tl.inline_asm_elementwise(
            "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;", "=r,r,r,r", [a, b, total], tl.int32, is_pure=True, pack=1
        )
    else:  # the same instruction spelled out, since Triton's interpreter runs no assembly
        for byte in tl.static_range(4):
            total += tl.abs((a >> 8 * byte & 255) - (b >> 8 * byte & 255))
    return total


@triton.jit(do_not_specialize=["n_rows", "n_columns", "n_steps", "symmetric"])
def _tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_columns: int,
    n_steps: int,
    symmetric: int,
    NATIVE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    top, left = tl.program_id(0).to(tl.int64) * ROWS, tl.program_id(1).to(tl.int64) * COLUMNS
    if (symmetric != 0) & (top >= left + COLUMNS):
        return
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    a += top * n_steps * 4
    b += left * n_steps * 4
    total = tl.zeros([ROWS, COLUMNS], out.dtype.element_ty)
    for _ in range(n_steps):
        for k in tl.static_range(4):
            total = _accumulate(tl.load(a + row * 4 + k), tl.load(b + column * 4 + k), total, NATIVE)
        a += ROWS * 4
        b += COLUMNS * 4
    inside = (top + row < n_rows) & (left + column < n_columns)
    tl.store(out + (top + row) * n_columns + left + column, total, inside)
    if symmetric != 0:
        tl.store(out + (left + column) * n_columns + top + row, total, inside)


def add_excess(
    gram: Tensor, rows: Tensor, excess: Tensor, first: Tensor, last: Tensor, other_rows: Tensor, other_excess: Tensor
) -> None:
    _add_excess[(len(rows),)](gram, rows, excess, first, last, other_rows, other_excess, gram.shape[1], BLOCK=256)


@triton.jit(do_not_specialize=["n_columns"])
def _add_excess(
    gram: tl.tensor,
    rows: tl.tensor,
    excess: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    other_rows: tl.tensor,
    other_excess: tl.tensor,
    n_columns: int,
    BLOCK: tl.constexpr,
) -> None:
    entry = tl.program_id(0)
    out = gram + tl.load(rows + entry) * n_columns
    value, start, stop = tl.load(excess + entry), tl.load(first + entry), tl.load(last + entry)
    while start < stop:
        other = start + tl.arange(0, BLOCK)
        smaller = tl.minimum(value, tl.load(other_excess + other, other < stop)).to(gram.dtype.element_ty)
        tl.atomic_add(out + tl.load(other_rows + other, other < stop), smaller, other < stop, sem="relaxed")
        start += BLOCK
