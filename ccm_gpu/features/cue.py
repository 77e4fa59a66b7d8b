"""What a cue is: a description of each image, stages that are fitted and then encode it, and a kernel.

A cue itself only holds settings. Its describer and stages are frozen dataclasses with just the settings that they
use, so each one's `repr` says exactly which cached results it may share.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

from ccm_gpu.runtime.rows import Arrays, Rows


class Describer(Protocol):
    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        """Describe a canvas of stretched images, learning nothing. Each tensor has one row an image."""


class Stage(ABC):
    uses_labels: ClassVar[bool] = False  # only then does `fit` get labels, and it is repeated for each inner fold

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        """Learn the stage's state from the training rows."""
        return {}

    @abstractmethod
    def encode(self, batch: Arrays, state: Arrays) -> Arrays: ...


class Part(NamedTuple):
    """One of the vectors that a cue's last stage gives."""

    kernel: str
    weight: float = 1.0  # among other parts, before tuning


class Cue(ABC):
    @abstractmethod
    def parts(self) -> dict[str, Part]: ...

    @abstractmethod
    def describer(self) -> Describer: ...

    @abstractmethod
    def stages(self) -> list[Stage]: ...

    @property
    def is_histogram(self) -> bool:
        """Whether the vectors are never negative, as the intersection and Hellinger kernels assume."""
        return False

    def virtual_samples(self) -> list[Stage]:
        """Stages that each turn a description into that of one more training image."""
        return []

    def pinned(self) -> Self:
        """The settings for a trained model to keep, with anything outside that they refer to fixed."""
        return self

    def portable(self) -> Self:
        """The settings for a model file, which names no path."""
        return self


def constants_of(steps: Iterable[Any]) -> dict[str, Any]:
    """The keyword-only fields of a cue's describer and stages: numbers that shape its features but are no settings."""
    own = (step for step in steps if is_dataclass(step))
    return {key.name: getattr(step, key.name) for step in own for key in fields(step) if key.kw_only}


def with_constants(steps: Iterable[Any], constants: dict[str, Any]) -> list[Any]:
    """The steps as they were when a model file recorded their constants, whatever those have been tuned to since."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def restored(step: Any) -> Any:
        recorded = {name: frozen(constants[name]) for name in constants_of([step]) if name in constants}
        return replace(step, **recorded) if recorded else step

    return [*map(restored, steps)]
