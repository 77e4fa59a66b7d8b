"""The one exception that the command line prints without a traceback."""

from collections.abc import Collection


class UserError(ValueError):
    """A mistake that the user can mend. The message names the file or key, the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{key}={value} is not known: choose one of {', '.join(map(str, choices))}")


def require_whole(key: str, value: object, low: int, high: int) -> None:
    require(type(value) is int and low <= value <= high, f"{key}={value} must be a whole number from {low} to {high:,}")
