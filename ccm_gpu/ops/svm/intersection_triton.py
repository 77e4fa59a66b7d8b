"""The intersection kernel on CUDA."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

# A program is a square of THREADS x THREADS threads, each of which keeps HELD x HELD sums in its registers.
THREADS, HELD = 8, 8


def sum_of_distances(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a.view(torch.int32), b.view(torch.int32))  # four bytes to a word, and to an instruction


def sum_of_minima(a: Tensor, b: Tensor) -> Tensor:
    return _pairwise(a, b)


def _tiles(rows: Tensor) -> Tensor:
    """Rows as (tiles, columns, rows of a tile), so that each turn of a tile's loop reads one run of memory."""
    side = THREADS * HELD
    padded = functional.pad(rows, (0, 0, 0, -len(rows) % side))
    return padded.view(len(padded) // side, side, rows.shape[1]).transpose(1, 2).contiguous()


def _pairwise(a: Tensor, b: Tensor) -> Tensor:
    symmetric = a.is_set_to(b)
    out, left = a.new_empty(len(a), len(b)), _tiles(a)
    right = left if symmetric else _tiles(b)
    _tile[len(left), len(right)](
        *(left, right, out, len(a), len(b), a.shape[1], int(symmetric)),
        NATIVE=a.is_cuda,
        THREADS=THREADS,
        HELD=HELD,
        num_warps=THREADS * THREADS // 32,
    )
    return out.triu_().add_(out.triu(1).T) if symmetric else out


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


# Told that the rows are aligned, Triton would load them as vectors and reshuffle them through shared memory each turn.
@triton.jit(do_not_specialize=["a", "b", "out", "n_rows", "n_columns", "length", "symmetric"])
def _tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_columns: int,
    length: int,
    symmetric: int,
    NATIVE: tl.constexpr,
    THREADS: tl.constexpr,
    HELD: tl.constexpr,
) -> None:
    side: tl.constexpr = THREADS * HELD
    top, left = tl.program_id(0).to(tl.int64) * side, tl.program_id(1).to(tl.int64) * side
    if (symmetric != 0) & (top > left):
        return
    # Triton spreads the last axis over the threads, so the first two make each thread's own tile.
    thread = tl.arange(0, THREADS * THREADS)[None, None, :]
    row = tl.arange(0, HELD)[:, None, None] * THREADS + thread // THREADS
    column = tl.arange(0, HELD)[None, :, None] * THREADS + thread % THREADS
    a += top * length
    b += left * length
    total = tl.zeros([HELD, HELD, THREADS * THREADS], out.dtype.element_ty)
    for _ in range(0, length, 4):
        for k in tl.static_range(4):
            total = _accumulate(tl.load(a + k * side + row), tl.load(b + k * side + column), total, NATIVE)
        a += 4 * side
        b += 4 * side
    tl.store(out + (top + row) * n_columns + left + column, total, (top + row < n_rows) & (left + column < n_columns))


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
