"""The exceptions that the command line prints without a traceback."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import Self

MOST_SHOWN = 3


class UserError(ValueError):
    """A mistake that the user can mend. The message names the file or key, the cause and the remedy."""

    def detached(self) -> Self:
        """A copy to keep. The original's traceback holds on to every frame, and so to whole images."""
        return type(self)(*self.args)


class NoPicture(UserError):
    """An intact object that shows nothing, such as a report. A run counts it and goes on."""


class BlankImage(NoPicture):
    """An image whose pixels all have one value."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{key}={value} is not known: choose one of {', '.join(map(str, choices))}")


def require_whole(key: str, value: object, low: int, high: int) -> None:
    is_valid = type(value) is int and low <= value <= high
    require(is_valid, f"{key}={value!r} must be a whole number from {low} to {high:,}")


def summarised(problems: Iterable[object]) -> str:
    """Messages of the form `name: cause` in a few lines: a few names for each of the commonest causes, and counts.

    >>> print(summarised([f"{name}: is lost" for name in "abcde"]))
    a: is lost
    b: is lost
    c: is lost
    (and 2 more of this kind)
    """
    by_cause = defaultdict(list)
    for message in map(str, problems):
        by_cause[re.sub(r"[\d,]+", "", message.rpartition(": ")[2])].append(message)
    kinds = sorted(by_cause.values(), key=len, reverse=True)
    lines = []
    for messages in kinds[:MOST_SHOWN]:
        lines += messages[:MOST_SHOWN]
        lines += [f"(and {len(messages) - MOST_SHOWN:,} more of this kind)"] * (len(messages) > MOST_SHOWN)
    if n_others := sum(map(len, kinds[MOST_SHOWN:])):
        lines.append(f"(and {n_others:,} more with other causes, such as {kinds[MOST_SHOWN][0]})")
    return "\n".join(lines)


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)
