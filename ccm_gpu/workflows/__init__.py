"""What each command does, and the RUN folder that it writes."""

from collections.abc import Callable
from importlib import import_module


def workflow(command: str) -> Callable:
    """A command's function. Its module is imported only now, so that no command waits for another's libraries."""
    name = command.replace("-", "_")
    return getattr(import_module(f"{__name__}.{name}"), name)
