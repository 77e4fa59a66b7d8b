"""The one decorator of the Numba kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit

from ccm_gpu.errors import warn_once


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """Numba's `njit`, releasing the GIL and keeping the machine code on disk wherever that is possible."""

    def decorate(function: Callable) -> Any:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder to write to. In a shared one, others could plant code.
            warn_once(
                "Numba has no folder to write to, so every run compiles the CPU kernels anew; "
                "set NUMBA_CACHE_DIR to a folder of your own."
            )
            return njit(nogil=True, **options)(function)

    return decorate
