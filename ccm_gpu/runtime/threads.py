"""The one thread pool. Decoding, torch and the Numba kernels all release the GIL, so threads use every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGER_THAN_A_BATCH = 30 << 20  # bytes; glibc takes no notice of a block over 32 MiB


@cache
def _pool(n_workers: int, process_id: int) -> ThreadPoolExecutor:
    """Workers in which torch is single-threaded. Keyed by process, since threads don't survive a fork."""
    # glibc hands freed memory back to the system, to be faulted in again for the next batch, unless it has seen a
    # larger block freed. This one is never touched, so it costs nothing.
    np.empty(LARGER_THAN_A_BATCH, np.uint8)
    all_started = threading.Barrier(n_workers)

    def use_one_thread(_: int) -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(n_workers)
    list(pool.map(use_one_thread, range(n_workers)))
    torch.set_num_threads(n_workers)  # the workers also changed the default for threads yet to start
    return pool


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on `torch.get_num_threads()` threads, a bounded number of items ahead of the caller.

    Nested calls and single items run in the calling thread.
    """
    n_workers = torch.get_num_threads()
    items = iter(items)
    first = list(islice(items, 2))
    if n_workers == 1 or len(first) < 2:
        yield from map(function, chain(first, items))
        return
    pool = _pool(n_workers, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_workers + 4:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def parallel_for(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call `function` on every item for its effect."""
    deque(parallel_map(function, items), maxlen=0)


def in_shares(kernel: Callable[..., object], *batches: np.ndarray, fixed: tuple) -> None:
    """Call `kernel(*batches, fixed)` with one share of the batches' rows on each thread.

    A call for each row would be slower, since a thread that comes back from a kernel must often wait for the GIL.
    """
    shares = spans(len(batches[0]), -(-len(batches[0]) // torch.get_num_threads()))
    parallel_for(lambda rows: kernel(*(batch[rows] for batch in batches), fixed), shares)


def map_on(device: torch.device, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over batches of work for a device: side by side on the CPU's cores, one after another on a GPU."""
    return parallel_map(function, items) if device.type == "cpu" else map(function, items)


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into slices of `step` items.

    >>> spans(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
