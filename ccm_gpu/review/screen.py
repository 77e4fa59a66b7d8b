"""What the page shows of one target: its lists of images, their counts, and a card for each image."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import torch

from ccm_gpu.curation.archive import Kind
from ccm_gpu.data.output import printable
from ccm_gpu.review.audit import key_of
from ccm_gpu.review.log import Action, Step
from ccm_gpu.review.state import State

LEAST_DOUBT = 0.05  # a label that is less likely than this to be wrong gets no suggestion beside it
N_NEAREST = 6
Json = dict[str, Any]


class Screen:
    """Only `summary`, `cards` and `paths` wait for the latest answers to be learned from."""

    def __init__(self, state: State, target: str) -> None:
        self._state, self._target, self._audit = state, target, state.audit
        self._given, self._excluded = state.answers.given[target], state.answers.excluded

    def paths(self, view: str, seen: Collection[str], count: int, surest_first: bool) -> list[str]:
        """The first of a list's images that are not among those `seen`."""
        paths = self._views.get(view, [])
        if surest_first:
            paths = [path for path in reversed(paths) if self._is_open(path)] + [*filter(self._is_settled, paths)]
        return [path for path in paths if path not in seen][:count]

    def summary(self) -> Json:
        opinion, archive = self._state.opinion(self._target), self._audit.archive
        return {
            "target": self._target,
            "targets": [*archive.targets],
            "folder": printable(str(self._audit.folder)),
            "images": len(archive.paths),
            "separator": archive.targets[self._target].labels.separator,
            "classes": self._state.classes(self._target),
            "alike": self._state.alike_labels(self._target),
            "counts": {view: len(paths) for view, paths in self._views.items()},
            "wrongLabels": opinion.wrong_labels,
            "wrongSuggestions": opinion.wrong_suggestions,
            "strayAnswers": len(self._state.answers.strays()),
        }

    def saved(self, paths: Sequence[str]) -> Json:
        """What is on disk: the answers for some images, and the step that can be undone."""
        steps = self._state.steps
        return {
            "version": self._state.version,
            "last": self._described(*next(reversed(steps.items()))) if steps else None,
            "answers": {
                key_of(path): {"answer": self._given.get(path), "excluded": path in self._excluded} for path in paths
            },
        }

    def cards(self, paths: Sequence[str]) -> list[Json]:
        return [self._file(path) | (self._judgement(path) if path in self._audit.rows else {}) for path in paths]

    def nearest(self, path: str) -> list[Json]:
        """The labelled images that look most like one image."""
        audit, cells = self._audit, self._state.answers.labels(self._target).cells
        own, paths, groups = audit.rows[path], audit.archive.paths, audit.archive.groups
        rows = torch.tensor(
            [row for row, cell in enumerate(cells) if cell and row != own and paths[row] not in self._excluded],
            dtype=torch.long,
        )
        likeness = (audit.features @ audit.features[own])[rows]
        return [
            self._file(paths[row])
            | {"label": cells[row], "answered": paths[row] in self._given, "related": bool(groups[row] == groups[own])}
            for row in rows[likeness.topk(min(N_NEAREST, len(rows))).indices].tolist()
        ]

    def _is_settled(self, path: str) -> bool:
        return path in self._given or path in self._excluded

    def _is_open(self, path: str) -> bool:
        return not self._is_settled(path)

    @cached_property
    def _archive_labels(self) -> list[str | None]:
        return self._state.answers.archive_labels(self._target).cells

    @cached_property
    def _views(self) -> dict[str, list[str]]:
        """Each list of images, most useful first."""
        opinion, audit, labels = self._state.opinion(self._target), self._audit, self._archive_labels
        paths, rows, chances = audit.archive.paths, audit.rows, opinion.chances.tolist()
        queue, withheld = opinion.queue.tolist(), opinion.withheld.tolist()
        answered = [path for path in reversed(self._given) if path in rows and path not in self._excluded]
        waiting = [paths[row] for row in queue]
        shuffled = torch.randperm(len(paths), generator=torch.Generator().manual_seed(1)).tolist()
        views = {
            "queue": waiting,
            "wrong": [paths[row] for row in queue if labels[row] and chances[row] > 0.5],
            "unlabelled": [paths[row] for row in queue if not labels[row]],
            "unchecked": [paths[row] for row in queue if labels[row] and math.isnan(chances[row])],
            "random": [paths[row] for row in shuffled if self._is_open(paths[row])],
            "answered": answered,
            "changed": [path for path in answered if self._given[path] != labels[rows[path]]],
            "excluded": [path for path in paths if path in self._excluded],
        }
        for kind in Kind:
            found = dict.fromkeys(finding.path for finding in audit.archive.findings if finding.kind is kind)
            views[f"finding:{kind}"] = sorted(found, key=self._is_settled)
        separator = audit.archive.targets[self._target].labels.separator
        for path in (*waiting, *answered):
            row = rows[path]
            if cell := self._given.get(path) or labels[row] or (not withheld[row] and opinion.suggestions[row]):
                for label in cell.split(separator) if separator else [cell]:
                    views.setdefault(f"class:{label}", []).append(path)
        return views

    def _file(self, path: str) -> Json:
        findings = [{"kind": x.kind, "detail": printable(x.detail)} for x in self._audit.findings.get(path, ())]
        name, is_image = self._audit.short_name(path), path in self._audit.rows
        return {"key": key_of(path), "name": name, "path": printable(path), "findings": findings, "isImage": is_image}

    def _judgement(self, path: str) -> Json:
        opinion, row = self._state.opinion(self._target), self._audit.rows[path]
        label, chance = self._archive_labels[row], float(opinion.chances[row])
        is_offered = chance >= LEAST_DOUBT if label else not opinion.withheld[row]
        suggestion = opinion.suggestions[row] if is_offered and self._is_open(path) else None
        return {
            "label": label,
            "suggestion": suggestion if suggestion != label else None,
            "chanceWrong": None if math.isnan(chance) or self._is_settled(path) else chance,
            "alternatives": [opinion.classes[number] for number in opinion.alternatives[row].tolist()],
        }

    def _described(self, number: int, step: Step) -> Json:
        action, target, values = step
        labels, images = set(values.values()), f"{len(values):,} image{'s' * (len(values) > 1)}"
        text = {
            Action.LABEL: f"{images} labelled" + (f" {min(labels)}" if len(labels) == 1 else ""),
            Action.EXCLUDE: f"{images} excluded",
            Action.REOPEN: f"{images} reopened",
            Action.MERGE: f"{', '.join([*values][:5])} renamed {min(labels)}",
        }[action]
        keys = [key_of(path) for path in [*values][:100] if path in self._audit.rows]
        return {"number": number, "text": text if target in (self._target, "") else f"{text} ({target})", "keys": keys}
