"""The labels of one target: one class an image, or a set of labels that are each yes or no."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional


class Count(StrEnum):
    """How many labels an image has."""

    ONE = "one"
    SOME = "some"  # one or more
    ANY = "any"

    def choose(self, evidence: Tensor) -> Tensor:
        """The labels (N, K) that `evidence` speaks for: the best one and, in a set, those above 0."""
        best = functional.one_hot(evidence.argmax(1), evidence.shape[1]).bool()
        return best if self is Count.ONE else (evidence > 0) | (best & (self is Count.SOME))


@dataclass(frozen=True)
class Labels:
    name: str
    classes: list
    count: Count
    truth: Tensor  # (n, K): whether each image has each label
    known: Tensor  # (n,): an image may lack its labels for this target

    @classmethod
    def of(cls, name: str, cells: Sequence[Collection | None], is_set: bool, classes: list | None = None) -> Self:
        """Each cell holds an image's labels, or is None if they are not known.

        >>> Labels.of("part", [["hip", "arm"], None, ["hip"]], is_set=True).truth.int()
        tensor([[1, 1],
                [0, 0],
                [0, 1]], dtype=torch.int32)
        """
        classes = sorted({label for cell in cells for label in cell or ()}) if classes is None else classes
        columns = {label: column for column, label in enumerate(classes)}
        places = [(row, columns[label]) for row, cell in enumerate(cells) for label in cell or ()]
        truth = torch.zeros(len(cells), len(classes), dtype=torch.bool)
        truth[tuple(torch.tensor(places, dtype=torch.long).view(-1, 2).T)] = True
        known = torch.tensor([cell is not None for cell in cells], dtype=torch.bool)
        count = Count.ONE if not is_set else Count.SOME if truth[known].any(1).all() else Count.ANY
        return cls(name, classes, count, truth, known)

    @cached_property
    def numbers(self) -> Tensor:
        """A number for each image's class, or for its combination of labels; -1 where it is not known."""
        rows = self.truth.byte()
        return torch.where(self.known, rows.argmax(1) if self.count is Count.ONE else _row_numbers(rows), -1)

    def subset(self, rows: Tensor) -> Self:
        return replace(self, truth=self.truth[rows], known=self.known[rows])

    def occurring(self) -> Self:
        """Without the classes that no image has."""
        kept = self.truth.any(0).nonzero()[:, 0]
        return replace(self, classes=[self.classes[column] for column in kept.tolist()], truth=self.truth[:, kept])


def joint_numbers(targets: Sequence[Labels]) -> Tensor:
    """A number for each image's combination of labels over all targets, so that folds can spread them all."""
    return _row_numbers(torch.stack([labels.numbers for labels in targets], dim=1))


def _row_numbers(rows: Tensor) -> Tensor:
    return rows.unique(dim=0, return_inverse=True)[1]
