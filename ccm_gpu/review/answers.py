"""What the steps of a review add up to: each image's answer, the merged labels, and the excluded images."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.curation.archive import Archive
from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.data.output import printable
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
        # For each target: the label of each path, and the new name of each of the archive's labels that was merged.
        self.given: dict[str, dict[str, str]] = {target: {} for target in archive.targets}
        self.new_names: dict[str, dict[str, str]] = {target: {} for target in archive.targets}
        self.excluded: set[str] = set()
        for step in steps:
            self._take(step)

    def _take(self, step: Step) -> None:
        action, target, values = step
        if action is Action.EXCLUDE:
            self.excluded.update(values)
            return
        given, new_names = self.given.setdefault(target, {}), self.new_names.setdefault(target, {})
        if action is Action.MERGE:
            separator = self.archive.targets[target].labels.separator if target in self.archive.targets else None
            self.given[target] = {path: _renamed(cell, values, separator) for path, cell in given.items()}
            self.new_names[target] = {**values, **{old: values.get(new, new) for old, new in new_names.items()}}
            return
        self.excluded.difference_update(values)
        if action is Action.LABEL:
            given.update(values)
        else:
            for path in values:
                given.pop(path, None)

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

    def strays(self) -> list[str]:
        """The path, or the merged label, of each answer whose image or target is not in this audit."""
        paths, targets = set(self.archive.paths), self.archive.targets
        strays = [
            path for name, given in self.given.items() for path in given if name not in targets or path not in paths
        ]
        strays += sorted(self.excluded - paths)
        return strays + [label for name, merged in self.new_names.items() if name not in targets for label in merged]

    def stray_notes(self) -> list[str]:
        if not (strays := self.strays()):
            return []
        return [
            "Answers that are kept but not used, as their image or target is not in the audit: "
            f"{len(strays):,}, such as the one for {printable(strays[0])}."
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
