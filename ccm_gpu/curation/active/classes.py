"""A target's classes as the learner sees them: labels that the images cannot tell apart are one class."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from ccm_gpu.data.datasets.dataset import Column


class Classes:
    def __init__(self, column: Column, alike: Sequence[Sequence[str]]) -> None:
        counts = Counter(label for labels in column.sets for label in labels or ())
        usual = {label: max(group, key=counts.__getitem__) for group in alike for label in group}
        self.names, self._separator = sorted({usual.get(label, label) for label in counts}), column.separator
        numbers = {name: number for number, name in enumerate(self.names)}
        self._numbers = {label: numbers[usual.get(label, label)] for label in counts}

    def truth(self, cells: Sequence[str | None]) -> Tensor:
        """Whether each cell names each class: (N, C)."""
        kinds = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
        table = torch.zeros(len(kinds), len(self.names), dtype=torch.bool)
        for number, labels in enumerate(Column([*kinds], self._separator).sets):
            table[number, [self._numbers[label] for label in labels or () if label in self._numbers]] = True
        return table[[kinds[cell] for cell in cells]]

    def cells(self, truth: Tensor) -> list[str]:
        labels: list[list[str]] = [[] for _ in range(len(truth))]
        for row, number in truth.nonzero().tolist():
            labels[row].append(self.names[number])
        return [(self._separator or "").join(own) for own in labels]

    def guesses(self, scores: Tensor) -> Tensor:
        best = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, scores.argmax(1, keepdim=True), True)
        return best | (scores > 0.5) if self._separator else best

    def rivals(self, scores: Tensor, truth: Tensor) -> Tensor:
        """The best guesses other than `truth`."""
        guesses = self.guesses(scores)
        same = (guesses == truth).all(1)
        scores = scores[same]
        if self._separator:  # turn the least sure yes or no round
            weakest = (scores - 0.5).abs().argmin(1, keepdim=True)
            guesses[same] = self.guesses(scores.scatter(1, weakest, 1 - 2 * truth[same].gather(1, weakest).float()))
        else:
            guesses[same] = self.guesses(scores.masked_fill(truth[same], -torch.inf))
        return guesses

    def leads(self, scores: Tensor, truth: Tensor) -> Tensor:
        """How far `truth` scores above its best rival: near 1 if it is sure, and below 0 if a rival wins."""
        if self._separator:
            return torch.where(truth, 2 * scores - 1, 1 - 2 * scores).amin(1)
        return (scores * truth).sum(1) - scores.masked_fill(truth, 0).amax(1)

    def clarity(self, scores: Tensor) -> Tensor:
        """Two signs of whether each guess is right (N, 2): its lead, and its score."""
        leads = self.leads(scores, self.guesses(scores))
        return torch.stack([leads, (1 + leads) / 2 if self._separator else scores.amax(1)], 1)
