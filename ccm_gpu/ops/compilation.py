"""The one decorator of the Numba kernels."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """Numba's `njit`, releasing the GIL and keeping the machine code on disk wherever that is possible."""

    def decorate(function: Callable) -> Any:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder to write to. In a shared one, others could plant code.
            _warn_of_no_cache()
            return njit(nogil=True, **options)(function)

    return decorate


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "Numba has no folder to write to, so every run compiles the CPU kernels anew; "
        "set NUMBA_CACHE_DIR to a folder of your own.",
        stacklevel=1,
    )
