"""Sharing one data set's images among Ray workers."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from ccm_gpu.workflows.job import RunSettings

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def map_shards(
    settings: RunSettings, work: Callable[[torch.device, Chunk], Result], chunks: Iterable[Chunk]
) -> Iterator[Result]:
    """`work(device, chunk)` for each chunk, in order, on `settings.shards` Ray workers."""
    raise NotImplementedError
