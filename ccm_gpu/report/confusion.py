"""The page's two tables of results by class, each of a bounded size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

MAX_MATRIX_CLASSES = 60
MAX_TABLE_CLASSES = 300


@dataclass
class ClassResult:
    name: str
    number: int  # stands for the name where that is too long
    n_images: int = 0
    n_right: int = 0
    n_predicted: int = 0
    mistaken_for: str | None = None
    n_mistaken_for: int = 0

    @property
    def n_errors(self) -> int:
        """Its images that went elsewhere, and others' images that came here."""
        return self.n_images + self.n_predicted - 2 * self.n_right


@dataclass
class Confusion:
    n_classes: int
    table: list[ClassResult]
    matrix_classes: list[ClassResult]
    matrix: list[list[int]]  # [label][predicted]; a last row and column pool any classes not in `matrix_classes`


def tabulate(labels: Sequence[str], predicted: Sequence[str]) -> Confusion:
    """Count the results by class. Where there are too many classes, keep those involved in the most errors."""
    pairs = Counter(zip(labels, predicted, strict=True))
    names = sorted({name for pair in pairs for name in pair}, key=_reading_order)
    classes = {name: ClassResult(name, number) for number, name in enumerate(names, 1)}
    for (label, guess), count in pairs.items():
        result = classes[label]
        result.n_images += count
        classes[guess].n_predicted += count
        if label == guess:
            result.n_right = count
        elif count > result.n_mistaken_for:
            result.mistaken_for, result.n_mistaken_for = guess, count

    by_errors = sorted(classes.values(), key=lambda result: -result.n_errors)
    shown = sorted(by_errors[:MAX_MATRIX_CLASSES], key=lambda result: result.number)
    places = {result.name: place for place, result in enumerate(shown)}
    side = min(len(classes), MAX_MATRIX_CLASSES + 1)
    matrix = [[0] * side for _ in range(side)]
    for (label, guess), count in pairs.items():
        matrix[places.get(label, -1)][places.get(guess, -1)] += count
    table = sorted(by_errors[:MAX_TABLE_CLASSES], key=lambda result: result.number)
    return Confusion(len(classes), table, shown, matrix)


def _reading_order(name: str) -> tuple[str, str]:
    """Sort numbered classes as 9, 10, 11."""
    return name.zfill(20) if name.isdecimal() else name.casefold(), name
