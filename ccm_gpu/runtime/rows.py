"""Per-image tensors for a whole data set, kept wherever they fit and worked on in batches."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from ccm_gpu.runtime.progress import progress_bar
from ccm_gpu.runtime.threads import map_on, spans

Arrays = dict[str, Tensor]

LARGEST_IN_MEMORY = 1 << 30  # bytes; a larger array goes to a memory-mapped temporary file
CPU_BATCH, CPU_PICTURE_BATCH = 16, 8  # larger ones leave the caches, and smaller ones spend more time in Python
LARGEST_GPU_BATCH = 256
GPU_BYTES_PER_IMAGE = 64 << 20  # more than any stage needs


def free_gpu_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def batch_size(device: torch.device, of_pictures: bool) -> int:
    if device.type == "cpu":
        return CPU_PICTURE_BATCH if of_pictures else CPU_BATCH
    return max(1, min(LARGEST_GPU_BATCH, free_gpu_bytes(device) // GPU_BYTES_PER_IMAGE))


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An empty tensor: on the GPU if it leaves room to work there, else in memory, else in a temporary file."""
    n_bytes = math.prod(shape) * dtype.itemsize
    if device.type == "cuda" and n_bytes < free_gpu_bytes(device) // 4:
        return torch.empty(shape, dtype=dtype, device=device)
    if n_bytes <= LARGEST_IN_MEMORY:
        return torch.from_numpy(np.empty(n_bytes, np.uint8)).view(dtype).view(shape)  # NumPy asks for huge pages
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, and no crash at some later write
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=n_bytes)).view(dtype).view(shape)


def digest(*parts: object) -> str:
    """A name for whatever is computed from `parts`: tensors by their content, everything else by its `repr`."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Tensor):
            hasher.update(part.cpu().contiguous().numpy().data)
            part = (part.dtype, part.shape)
        hasher.update(ascii(part).encode() + b"\0")
    return hasher.hexdigest()


def sample_rows(n_rows: int, count: int, seed: int) -> Tensor:
    """At most `count` random row numbers, in order."""
    return torch.randperm(n_rows, generator=torch.Generator().manual_seed(seed))[:count].sort().values


def collect(batches: Iterable[Arrays], n_rows: int, title: str) -> Arrays:
    """Join batches of rows without ever holding them twice."""
    arrays: Arrays = {}
    start = 0
    with progress_bar(title, n_rows) as advance:
        for batch in batches:
            for name, values in batch.items():
                if name not in arrays:
                    arrays[name] = allocate((n_rows, *values.shape[1:]), values.dtype, values.device)
                target = arrays[name][start : start + len(values)]
                if target.is_cuda or values.is_cuda:
                    target.copy_(values)
                else:  # torch would start its own threads, which fight with the workers that make the batches
                    target.numpy()[:] = values.numpy()
            start += len(values)
            advance(len(values))
    return arrays


@dataclass(frozen=True)
class Rows:
    """Named tensors with one row an image, or a choice of those rows, which copies nothing."""

    arrays: Arrays
    device: torch.device  # where the work on them runs
    key: str = ""  # names the content, for the cache
    index: Tensor | None = None
    more: "Rows | None" = None  # the rows that the index finds past the end of the arrays

    def __len__(self) -> int:
        return self._n_own if self.index is None else len(self.index)

    def subset(self, rows: Tensor) -> Self:
        return replace(self, key=digest(self.key, rows), index=rows if self.index is None else self.index[rows])

    @property
    def _n_own(self) -> int:
        return len(next(iter(self.arrays.values())))

    def joined(self, other: "Rows") -> Self:
        """These rows, and then the other's."""
        index, start = torch.arange(len(self)) if self.index is None else self.index, self._n_own + len(self.more or ())
        index = torch.cat([index, torch.arange(len(other)) + start])
        more = self.more.joined(other) if self.more else other
        return replace(self, key=digest(self.key, other.key), index=index, more=more)

    def only(self, name: str) -> Self:
        return replace(self, arrays={name: self.arrays[name]}, more=self.more and self.more.only(name))

    def take(self, rows: slice = slice(None)) -> Arrays:
        if self.index is None:
            return {name: values[rows].to(self.device) for name, values in self.arrays.items()}
        index = self.index[rows]
        taken = {
            name: values.index_select(0, index.clamp(max=self._n_own - 1).to(values.device)).to(self.device)
            for name, values in self.arrays.items()
        }
        if self.more and (is_past := index >= self._n_own).any():
            for name, values in self.more.subset(index[is_past] - self._n_own).take().items():
                taken[name][is_past] = values
        return taken

    def tensor(self, name: str, rows: slice = slice(None)) -> Tensor:
        """`take(rows)[name]`, without taking the other tensors."""
        return self.only(name).take(rows)[name]

    def entries(self, name: str, rows: Tensor, columns: Tensor) -> Tensor:
        """`tensor(name)[rows, columns]`, without taking whole rows."""
        index = rows if self.index is None else self.index[rows]
        values = self.arrays[name][index.clamp(max=self._n_own - 1), columns].to(self.device)
        if self.more and (is_past := index >= self._n_own).any():
            values[is_past] = self.more.entries(name, index[is_past] - self._n_own, columns[is_past])
        return values

    def sample(self, count: int, seed: int) -> Self:
        """At most `count` random rows."""
        return self.subset(sample_rows(len(self), count, seed))

    def batches(self, function: Callable[[Arrays], Arrays]) -> Iterable[Arrays]:
        """The results of `function` on each batch, in order."""
        size = batch_size(self.device, of_pictures=False)
        return map_on(self.device, lambda rows: function(self.take(rows)), spans(len(self), size))

    def map(self, function: Callable[[Arrays], Arrays], title: str = "Encoding") -> Arrays:
        return collect(self.batches(function), len(self), title)
