"""One budget for the memory of all the images that a process is decoding, whatever the number of threads."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

BUDGET_BYTES = 2_000_000_000
_NEGLIGIBLE_BYTES = 16_000_000  # Such images take no lock, and never queue behind a large one.
_HUGE_BYTES = 200_000_000  # Larger than a usual radiograph, whose memory is better kept for the next one.


class Budget:
    """Bytes that threads take and give back, in turn. A thread must not ask again while it holds some."""

    def __init__(self, n_bytes: int) -> None:
        self._total = self._free = n_bytes
        self._turn = threading.Lock()  # Held while waiting, so that smaller requests cannot starve a large one.
        self._returned = threading.Condition()

    @contextmanager
    def hold(self, n_bytes: int) -> Iterator[None]:
        """Wait until there is room. A request for more than the whole budget runs alone."""
        n_bytes = min(n_bytes, self._total)
        with self._turn, self._returned:
            self._returned.wait_for(lambda: self._free >= n_bytes)
            self._free -= n_bytes
        try:
            yield
        finally:
            with self._returned:
                self._free += n_bytes
                self._returned.notify()


def room_for(n_pixels: int, bytes_per_pixel: int) -> AbstractContextManager[None]:
    """Hold the memory to decode an image and to scale it down."""
    # A codec holds up to three copies of the samples, and there may be two of the grey values as floats.
    n_bytes = n_pixels * (3 * bytes_per_pixel + 8)
    return nullcontext() if n_bytes <= _NEGLIGIBLE_BYTES else _holding(n_bytes)


@contextmanager
def _holding(n_bytes: int) -> Iterator[None]:
    with _budget.hold(n_bytes):
        try:
            yield
        finally:
            if n_bytes >= _HUGE_BYTES:
                _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone, so every thread would come to hold a whole image."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _start_afresh() -> None:
    """The threads that held a parent's budget don't exist in its child, and would never give it back."""
    global _budget
    _budget = Budget(BUDGET_BYTES)


_budget = Budget(BUDGET_BYTES)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
