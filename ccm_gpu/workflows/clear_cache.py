"""The command `clear-cache`."""

from ccm_gpu.runtime import cache
from ccm_gpu.workflows.job import Arguments


def clear_cache(_: Arguments) -> None:
    cache.clear_cache()
    print(f"{cache.cache_folder()}: removed")
