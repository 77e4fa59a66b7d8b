"""What the steps of a review add up to: each image's answer, the merged labels, and the excluded images."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.curation.archive import Archive
from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.review.log import Action, Log, Step


class Change(NamedTuple):
    path: str
    target: str
    old: str | None
    new: str


class Answers:
    """They are kept by path and by target, so they apply to a later audit of more or fewer images too."""

    def __init__(self, archive: Archive, steps: Iterable[Step]) -> None:
        self.archive = archive
        self.given: dict[str, dict[str, str]] = defaultdict(dict)  # for each target, the label of each path
        self.new_names: dict[str, dict[str, str]] = defaultdict(dict)  # for each target, of the archive's labels
        self.excluded: set[str] = set()
        for step in steps:
            self._take(step)

    def _take(self, step: Step) -> None:
        action, target, values = step
        if action is Action.EXCLUDE:
            self.excluded.update(values)
        elif action is Action.MERGE:
            separator = self.archive.targets[target].labels.separator if target in self.archive.targets else None
            self.given[target] = {path: _renamed(x, values, separator) for path, x in self.given[target].items()}
            self.new_names[target] = {**values, **{old: values.get(x, x) for old, x in self.new_names[target].items()}}
        else:
            self.excluded.difference_update(values)
            if action is Action.LABEL:
                self.given[target].update(values)
            else:
                for path in values:
                    self.given[target].pop(path, None)

    def archive_labels(self, target: str) -> Column:
        """The labels as the archive has them, but for the merges."""
        (cells, separator, synonyms), new_names = self.archive.targets[target].labels, self.new_names[target]
        renamed = {cell: cell and _renamed(cell, new_names, separator) for cell in set(cells)}
        synonyms = {text: new_names.get(label, label) for text, label in synonyms.items()}
        return Column([renamed[cell] for cell in cells], separator, synonyms)

    def labels(self, target: str) -> Column:
        """Each image's answer, or else its label in the archive. None is a model's suggestion."""
        column, given = self.archive_labels(target), self.given[target]
        cells = [given.get(path, cell) for path, cell in zip(self.archive.paths, column.cells, strict=True)]
        return column._replace(cells=cells)

    def changes(self) -> list[Change]:
        """The labels that differ from the archive's because a person changed, filled in or merged them."""
        return [
            Change(path, target, old, new)
            for target, audited in self.archive.targets.items()
            for path, old, new in zip(self.archive.paths, audited.labels.cells, self.labels(target).cells, strict=True)
            if new and new != old and path not in self.excluded
        ]


def saved_answers(run: Path) -> Answers:
    return Answers(Archive.load(run), Log(run).steps().values())


def _renamed(cell: str, new_names: Mapping[str, str], separator: str | None) -> str:
    """
    >>> _renamed("arm|thorax", {"thorax": "chest"}, "|"), _renamed("chest|thorax", {"thorax": "chest"}, "|")
    ('arm|chest', 'chest')
    """
    if not separator:
        return new_names.get(cell, cell)
    return separator.join(sorted({new_names.get(label, label) for label in cell.split(separator)}))
