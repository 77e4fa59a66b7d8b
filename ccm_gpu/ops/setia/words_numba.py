"""Rounding descriptors to bytes, and finding their words, on the CPU."""

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from ccm_gpu.ops.autograd import float_type
from ccm_gpu.ops.compilation import compiled
from ccm_gpu.ops.simd import FUSED, full, load, store
from ccm_gpu.runtime.threads import parallel_for, spans

AT_ONCE = 64  # descriptors, whose sums stay in registers
IN_A_TASK = 1 << 15


def to_bytes(values: Tensor) -> Tensor:
    flat = values.to(float_type(values)).contiguous().numpy().reshape(-1)
    return torch.from_numpy(_to_bytes(flat, flat.dtype.type(255)).reshape(values.shape))


@compiled()
def _to_bytes(values: np.ndarray, white: float) -> np.ndarray:
    out = np.empty(len(values), np.uint8)
    for k in range(len(values)):
        out[k] = np.int32(np.rint(values[k] * white))
    return out


def nearest_to_bytes(descriptors: Tensor, centres: Tensor) -> Tensor:
    rows, values = descriptors.flatten(0, -2).contiguous().numpy(), centres.numpy().astype(np.float32)
    if rows.shape[1] != values.shape[1]:
        raise ValueError(f"descriptors of length {rows.shape[1]} need centres of that length, not {values.shape[1]}")
    factors, squares, words = -2 * values, np.square(values).sum(1), np.empty(len(rows), np.int64)
    parallel_for(lambda span: _nearest(rows[span], factors, squares, words[span]), spans(len(rows), IN_A_TASK))
    return torch.from_numpy(words).view(descriptors.shape[:-1])


@compiled(fastmath=FUSED)
def _nearest(descriptors: np.ndarray, factors: np.ndarray, squares: np.ndarray, out: np.ndarray) -> None:
    """Each descriptor takes a lane. All sums are whole numbers that float32 holds, so their order does not matter."""
    columns = np.zeros((descriptors.shape[1], AT_ONCE), np.float32)
    scores, least, words = np.empty(AT_ONCE, np.float32), np.empty(AT_ONCE, np.float32), np.zeros(AT_ONCE, np.int32)
    for start in range(0, len(descriptors), AT_ONCE):
        count = min(AT_ONCE, len(descriptors) - start)
        for k in range(len(columns)):
            for lane in range(count):
                columns[k, lane] = float32(descriptors[uint64(start + lane), k])
        least[:] = np.inf
        for word in range(len(factors)):
            sums = full(squares[word], AT_ONCE)
            for k in range(len(columns)):
                sums += load(columns, (k, 0), AT_ONCE) * factors[word, k]
            store(scores, 0, sums)
            for lane in range(AT_ONCE):
                score, earlier, earlier_word = scores[lane], least[lane], words[lane]
                least[lane], words[lane] = min(score, earlier), np.int32(word) if score < earlier else earlier_word
        for lane in range(count):
            out[start + lane] = words[lane]
