"""The cache through which the jobs of a sweep share descriptors, words and Gram matrices."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import safetensors.torch

from ccm_gpu.errors import require
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, digest

LIBRARIES_THAT_SHAPE_RESULTS = (
    *("imagecodecs", "pillow", "pydicom", "tifffile"),
    *("llvmlite", "numba", "numpy", "pywavelets", "scipy", "torch", "triton"),
    *("cuml-cu12", "cuml-cu13", "faiss", "faiss-cpu", "faiss-gpu", "scikit-learn"),
    *("timm", "torchvision", "transformers"),
)


@dataclass
class CacheSettings:
    """The keys `cache.*`."""

    enabled: bool | None = None  # by default, a sweep has one that ends with it
    gigabytes: float = 10.0

    def __post_init__(self) -> None:
        require(0 < self.gigabytes < 1e6, f"cache.gigabytes={self.gigabytes} must be a positive number")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccm_gpu"


@cache
def library_versions() -> dict[str, str]:
    return {name: one.version for name in LIBRARIES_THAT_SHAPE_RESULTS for one in distributions(name=name)}


@cache
def code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(*(path.read_bytes() for path in sources), library_versions())


class PassingStore:
    """One file without a name in TMPDIR. The system takes it back when the process ends, even after a kill."""

    def __init__(self, limit: int) -> None:
        self._limit, self._file = limit, tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lasts as the store does)
        self._places: dict[str, tuple[int, int]] = {}

    def get(self, key: str) -> bytes | None:
        if key not in self._places:
            return None
        start, length = self._places[key]
        self._file.seek(start)
        return self._file.read(length)

    def put(self, key: str, content: bytes) -> None:
        if self._file.seek(0, os.SEEK_END) + len(content) > self._limit:
            self._places.clear()
            self._file.truncate(self._file.seek(0))
        start = self._file.tell()
        if self._file.write(content) == len(content):  # else the disk is full
            self._places[key] = start, len(content)


passing_store = cache(PassingStore)  # the jobs that one process runs share it


class LastingStore:
    """A private folder in the user's cache. Its transactions make entries appear whole or not at all."""

    def __init__(self, limit: int) -> None:
        import diskcache

        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        cache_folder().chmod(0o700)
        self._entries = diskcache.Cache(cache_folder(), size_limit=limit, eviction_policy="least-recently-used")

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key, retry=True)

    def put(self, key: str, content: bytes) -> None:
        self._entries.set(key, content, retry=True)
        self._entries.cull(retry=True)


def clear_cache() -> None:
    if cache_folder().exists():
        shutil.rmtree(cache_folder())


class Cache:
    """Keeps nothing. Single runs use it."""

    enabled = False

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        return compute()


NO_CACHE = Cache()


class DiskCache(Cache):
    """Entries are safetensors bytes. `scope` names whatever else shapes them."""

    enabled = True

    def __init__(self, settings: CacheSettings, scope: str) -> None:
        self._limit = int(settings.gigabytes * 1e9)
        self._store = LastingStore(self._limit) if settings.enabled else passing_store(self._limit)
        self._prefix = f"{code_version()}/{scope}/"

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        with timed("cache"):
            stored = self._store.get(self._prefix + key)
            if stored is not None:
                return safetensors.torch.load(stored)
        arrays = compute()
        if sum(values.nbytes for values in arrays.values()) <= self._limit // 8:
            with timed("cache"), suppress(OSError):  # a full disk must not cost the job
                content = safetensors.torch.save({name: values.contiguous() for name, values in arrays.items()})
                self._store.put(self._prefix + key, content)
        return arrays
