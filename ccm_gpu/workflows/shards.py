"""`shards=N`: sharing the work on images among Ray's workers."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

import torch

from ccm_gpu.errors import UserError, require
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.workflows.cluster import connect, require_extra, require_unnumbered, worker_resources
from ccm_gpu.workflows.job import RunSettings

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

CHUNKS_PER_WORKER = 2  # in flight: one at work and one waiting


class _Worker:
    """Ray shows a worker its own GPU alone, and sets OMP_NUM_THREADS to its share of the cores."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device, self.folder = device, folder
        self.work: Any = None

    def run(self, stored_work: list[Any], chunk: object) -> object:
        import ray

        if self.work is None:  # not fetched in __init__, whose stored arguments make Ray warn about restarts
            (self.work,) = ray.get(stored_work)
        require(self.folder.is_dir(), f"{self.folder}: a Ray worker cannot see it; run from a folder on a shared disk")
        os.chdir(self.folder)  # for relative paths
        return self.work(resolve_device(self.device), chunk)


def map_shards(
    settings: RunSettings, work: Callable[[torch.device, Chunk], Result], chunks: Iterable[Chunk]
) -> Iterator[Result]:
    """`work(device, chunk)` for each chunk, in order, on `settings.shards` Ray workers or as many as fit."""
    require_extra("ray", "ray", f"shards={settings.shards}")
    require_unnumbered(settings.device)
    connect(show_worker_logs=False)  # Ray would print among the rows that `predict` writes
    import ray

    resources, n_fit = worker_resources(settings.device, settings.shards)
    actor: Any = ray.remote(_Worker)
    actor = actor.options(**resources, max_restarts=1, max_task_retries=1)
    stored_work = [ray.put(work)]  # in a list, or Ray would unpack it anew for every chunk
    workers = [actor.remote(settings.device, Path.cwd()) for _ in range(min(settings.shards, n_fit))]
    pending: deque[Any] = deque()
    try:
        for worker, chunk in zip(cycle(workers), chunks):
            pending.append(worker.run.remote(stored_work, chunk))
            if len(pending) == CHUNKS_PER_WORKER * len(workers):
                yield ray.get(pending.popleft())
        while pending:
            yield ray.get(pending.popleft())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise UserError(
            f"shards={settings.shards}: a Ray worker was lost ({type(error).__name__}); "
            "check that every machine has this ccm-gpu and enough memory, or use fewer shards"
        ) from error
    finally:
        for worker in workers if ray.is_initialized() else ():
            ray.kill(worker)
