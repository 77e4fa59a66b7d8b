"""Stage times and progress bars. Both are off until a workflow asks for them, so the Python API stays quiet."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from rich.progress import Progress


class Monitor:
    """Seconds by stage. Time in an inner stage is not counted for the outer one, so the stages sum to the total."""

    def __init__(self, bars: "Progress") -> None:
        self.bars = bars
        self.seconds: dict[str, float] = defaultdict(float)
        self.stage = "other"
        self._since = time.perf_counter()

    def switch_to(self, stage: str) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        now = time.perf_counter()
        self.seconds[self.stage] += now - self._since
        self.stage, self._since = stage, now


_monitor: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


@contextmanager
def monitored() -> Iterator[None]:
    """Record stage times, and show progress bars when stderr is a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
    token = _monitor.set(Monitor(bars))
    try:
        bars.start()
        yield
    finally:
        if not bars.disable:  # stopping a disabled display would print an empty line
            bars.stop()
        _monitor.reset(token)


def seconds_by_stage() -> dict[str, float]:
    monitor = _monitor.get()
    if monitor is None:
        return {}
    monitor.switch_to(monitor.stage)
    return {name: round(seconds, 3) for name, seconds in monitor.seconds.items()}


@contextmanager
def timed(stage: str) -> Iterator[None]:
    monitor = _monitor.get()
    if monitor is None:
        yield
        return
    outer = monitor.stage
    monitor.switch_to(stage)
    try:
        yield
    finally:
        monitor.switch_to(outer)


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves a bar on by so many steps."""
    monitor = _monitor.get()
    if monitor is None:
        yield lambda steps: None
        return
    task = monitor.bars.add_task(title, total=total)
    try:
        yield lambda steps: monitor.bars.advance(task, steps)
    finally:
        monitor.bars.remove_task(task)
