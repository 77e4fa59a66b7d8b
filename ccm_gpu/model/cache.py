"""The on-disk cache through which the jobs of a sweep share descriptors, words and Gram matrices."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
import torch

from ccm_gpu.errors import require
from ccm_gpu.features.rows import Arrays, digest
from ccm_gpu.ops.backend import kernels_for
from ccm_gpu.progress import timed

LIBRARIES_THAT_SHAPE_RESULTS = ("torch", "numba", "numpy", "pillow", "pydicom", "scikit-learn")


@dataclass
class CacheSettings:
    """The keys `cache.*`."""

    enabled: bool | None = None  # by default, in sweeps only
    gigabytes: float = 10.0

    def __post_init__(self) -> None:
        require(0 < self.gigabytes < 1e6, f"cache.gigabytes={self.gigabytes} must be a positive number")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccm_gpu"


@cache
def code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(*(path.read_bytes() for path in sources), *map(version, LIBRARIES_THAT_SHAPE_RESULTS))


class Cache:
    """Keeps nothing. Single runs use it."""

    enabled = False

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        return compute()


NO_CACHE = Cache()


class DiskCache(Cache):
    """Entries are safetensors bytes. The store's transactions make them appear whole or not at all."""

    enabled = True

    def __init__(self, settings: CacheSettings, device: torch.device) -> None:
        import diskcache

        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        cache_folder().chmod(0o700)
        self._store = diskcache.Cache(
            cache_folder(), size_limit=int(settings.gigabytes * 1e9), eviction_policy="least-recently-used"
        )
        # Devices round differently, so each keeps its own results.
        self._prefix = f"{code_version()}/{device.type}/{kernels_for(device)}/"

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        with timed("cache"):
            stored = self._store.get(self._prefix + key, retry=True)
            if stored is not None:
                return safetensors.torch.load(stored)
        arrays = compute()
        if sum(values.nbytes for values in arrays.values()) <= self._store.size_limit // 8:
            with timed("cache"):
                content = safetensors.torch.save({name: values.contiguous() for name, values in arrays.items()})
                self._store.set(self._prefix + key, content, retry=True)
                self._store.cull(retry=True)
        return arrays

    def clear(self) -> int:
        removed = self._store.clear(retry=True)
        self._store.check(fix=True, retry=True)  # also removes the files that killed jobs left
        return removed
