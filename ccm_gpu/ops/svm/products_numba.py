"""Dot products on the CPU, where one instruction multiplies twice as many short integers as floats."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.simd import VECTOR_BYTES, padded
from ccm_gpu.ops.svm.blocks_numba import pairwise
from ccm_gpu.runtime.rows import allocate
from ccm_gpu.runtime.threads import parallel_for, spans

# A rounded row's length, at which an entry fits int16 and a product int32. Near a power of two, unit rows that were
# stored as float16 would have many entries at a half, and all of those would round the same way.
WHOLE_LENGTH = 31013
ROWS_AT_ONCE = 32


def mutual_products(rows: Tensor) -> Tensor:
    lengths = torch.empty(len(rows), dtype=torch.float32)
    whole = allocate((len(rows), padded(rows.shape[1], VECTOR_BYTES)), torch.int16, rows.device)

    def round_rows(some: slice) -> None:
        own = functional.pad(rows[some].float(), (0, whole.shape[1] - rows.shape[1]))
        lengths[some] = torch.linalg.vector_norm(own, dim=1)
        whole[some] = (own / (lengths[some, None] / WHOLE_LENGTH).clamp_(min=torch.finfo().tiny)).round_()

    def restore_units(some: slice) -> None:
        gram[some] = sums[some] * (units[some, None] * units)

    parallel_for(round_rows, spans(len(rows), ROWS_AT_ONCE))
    sums = pairwise(whole, whole, np.int32)
    # Equal entries all round the same way, so each row gets back its own length.
    units = lengths / sums.diagonal().clamp(min=1).sqrt()
    gram = sums.view(torch.float32)
    parallel_for(restore_units, spans(len(rows), ROWS_AT_ONCE))
    return gram
