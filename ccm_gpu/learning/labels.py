"""The labels of one target: one class an image, or a set of labels that are each yes or no.

A set also gets an SVM for each combination that occurs, if those are few. "Two views on one film" is easier to
recognise than each of the views is, so the best combination is more often exactly right than the yeses and noes are.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.errors import require

MOST_CLASSES = 1000  # memory grows with classes times images
MOST_COMBINATIONS = 100
CLEAR_SCORE = 0.25  # a combination that training never saw is predicted if each of its yeses and noes is this clear


class Count(StrEnum):
    """How many labels an image has."""

    ONE = "one"
    SOME = "some"  # one or more
    ANY = "any"


class Rule(NamedTuple):
    """How scores become labels. The scores have a column for each of K labels, then one for each combination."""

    n_labels: Count
    combinations: Tensor  # (M, K)

    @property
    def is_set(self) -> bool:
        return self.n_labels is not Count.ONE

    @property
    def rivals(self) -> slice:
        """The columns of which exactly one is true. A set without combinations has none."""
        return slice(self.combinations.shape[1] if self.is_set else 0, None)

    def choose(self, scores: Tensor) -> Tensor:
        """The predicted labels (N, K)."""
        own = scores[:, : self.combinations.shape[1]]
        best = functional.one_hot(own.argmax(1), own.shape[1]).bool()
        if not self.is_set:
            return best
        yeses = (own > 0) | (best & (self.n_labels is Count.SOME))
        if not len(self.combinations):
            return yeses
        is_new = ~self.matches(yeses).any(1) & (torch.where(yeses, own, -own).amin(1) > CLEAR_SCORE)
        return torch.where(is_new[:, None], yeses, self.combinations[scores[:, self.rivals].argmax(1)])

    def clearness(self, scores: Tensor) -> Tensor:
        """(N,): the decision value of the best class or, for yeses and noes alone, of the least clear one."""
        rivals = scores[:, self.rivals]
        return rivals.amax(1) if rivals.shape[1] else scores.abs().amin(1)

    def margin(self, scores: Tensor) -> Tensor:
        """(N,): the lead of the answer over the next best one."""
        rivals = scores[:, self.rivals]
        return -rivals.topk(2).values.diff()[:, 0] if rivals.shape[1] else 2 * self.clearness(scores)

    def matches(self, sets: Tensor) -> Tensor:
        """(N, M): whether each set of labels is each combination."""
        return (sets.float() * 2 - 1) @ (self.combinations.float() * 2 - 1).T == sets.shape[1]


@dataclass(frozen=True)
class Labels:
    name: str
    classes: list
    rule: Rule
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
        too_many = f"{name}: has {len(classes):,} classes, over the limit of {MOST_CLASSES:,}"
        require(len(classes) <= MOST_CLASSES, f"{too_many}; check that the labels are no ids")
        columns = {label: column for column, label in enumerate(classes)}
        places = [(row, columns[label]) for row, cell in enumerate(cells) for label in cell or ()]
        truth = torch.zeros(len(cells), len(classes), dtype=torch.bool)
        truth[tuple(torch.tensor(places, dtype=torch.long).view(-1, 2).T)] = True
        known = torch.tensor([cell is not None for cell in cells], dtype=torch.bool)
        count = Count.ONE if not is_set else Count.SOME if truth[known].any(1).all() else Count.ANY
        return cls(name, classes, Rule(count, truth[:0].clone()), truth, known)

    @cached_property
    def numbers(self) -> Tensor:
        """A number for each image's class, or for its combination of labels; -1 where it is not known."""
        rows = self.truth.byte()
        return torch.where(self.known, _row_numbers(rows) if self.rule.is_set else rows.argmax(1), -1)

    def require_variety(self, where: object = "the data") -> None:
        found = ", ".join(map(str, self.classes)) or "none"
        require(
            self.classes and len(self.numbers[self.known].unique()) > 1,
            f"{where}: has only one class of {self.name} ({found}); training needs two, each from several patients",
        )

    def subset(self, rows: Tensor) -> Self:
        return replace(self, truth=self.truth[rows], known=self.known[rows])

    def guessed(self, scores: Tensor) -> Self:
        """The labels of other images, as their scores predict them."""
        return replace(self, truth=self.rule.choose(scores), known=torch.ones(len(scores), dtype=torch.bool))

    def joined(self, other: "Labels") -> Self:
        return replace(self, truth=torch.cat([self.truth, other.truth]), known=torch.cat([self.known, other.known]))

    def occurring(self) -> Self:
        """Without the classes that no image has."""
        kept = self.truth.any(0).nonzero()[:, 0]
        classes, truth = [self.classes[column] for column in kept.tolist()], self.truth[:, kept]
        return replace(self, classes=classes, truth=truth, rule=self.rule._replace(combinations=truth[:0].clone()))

    def with_combinations(self, at_most: int = MOST_COMBINATIONS) -> Self:
        """With the combinations that occur, or with none if there are more than `at_most`."""
        found = self.truth[self.known].unique(dim=0) if self.rule.is_set else self.truth[:0]
        return replace(
            self, rule=self.rule._replace(combinations=found if 1 < len(found) <= at_most else found[:0].clone())
        )

    @cached_property
    def columns(self) -> Tensor:
        """(n, K + M): what each SVM is to say of each image."""
        return torch.cat([self.truth, self.rule.matches(self.truth)], dim=1) if self.rule.is_set else self.truth


def strata(targets: Sequence[Labels]) -> Tensor:
    """A number for each image's rarest class among all targets, which is the one that folds most need to spread."""
    numbers = torch.stack([labels.numbers + 1 for labels in targets])  # 0 is an unknown label, which is never rare
    sizes = torch.stack([own.bincount()[own] for own in numbers]).masked_fill(numbers == 0, numbers.shape[1] + 1)
    rarest = sizes.argmin(0, keepdim=True)
    return (numbers.gather(0, rarest) * len(targets) + rarest)[0]


def _row_numbers(rows: Tensor) -> Tensor:
    return rows.unique(dim=0, return_inverse=True)[1]
