"""A review at one moment. It never changes, so threads can read it while answers come in."""

from collections.abc import Collection, Iterable
from threading import Lock

import torch

from ccm_gpu.curation.active.learner import Evidence, Opinion
from ccm_gpu.data.datasets.dataset import Column
from ccm_gpu.data.datasets.labels import label_key, tidy
from ccm_gpu.errors import require, require_choice
from ccm_gpu.review.answers import Answers
from ccm_gpu.review.audit import OpenAudit
from ccm_gpu.review.log import Step
from ccm_gpu.runtime.rows import digest

LONGEST_LABEL = 200
_learning = Lock()  # one at a time is no slower, and bounds the memory


class State:
    def __init__(self, audit: OpenAudit, steps: dict[int, Step]) -> None:
        self.audit, self.steps, self.answers = audit, steps, Answers(audit.archive, steps.values())
        self.version = digest(audit.version, len(steps), max(steps, default=0))
        self._opinions: dict[str, Opinion] = {}

    def target(self, name: str | None) -> str:
        """`name` if the audit has such a target, and its first one for None."""
        targets = self.audit.archive.targets
        require_choice("target", name := name or next(iter(targets)), targets)
        return name

    def opinion(self, target: str) -> Opinion:
        with _learning:
            if target not in self._opinions:
                rows, excluded = self.audit.rows, self.answers.excluded
                evidence = Evidence(
                    self.answers.archive_labels(target),
                    self.alike_labels(target),
                    {
                        rows[path]: x
                        for path, x in self.answers.given[target].items()
                        if path in rows and path not in excluded
                    },
                    torch.tensor([path in excluded for path in rows]),
                )
                self._opinions[target] = self.audit.learner(target).learn(evidence)
            return self._opinions[target]

    def alike_labels(self, target: str) -> list[list[str]]:
        """The groups of labels that the audit could not tell apart, as far as they are not merged yet."""
        new_names, groups = self.answers.new_names[target], self.audit.archive.targets[target].alike_labels
        renamed = ([*dict.fromkeys(new_names.get(label, label) for label in group)] for group in groups)
        return [group for group in renamed if len(group) > 1]

    def classes(self, target: str) -> list[str]:
        cells, separator, _ = self.answers.archive_labels(target)
        return Column([*{*cells, *self.answers.given[target].values()}], separator).classes

    def spelt(self, target: str, labels: Iterable[object], but: Collection[str] = ()) -> list[str]:
        """Each label or set as a cell, in the spelling that the target already has, unless that is in `but`."""
        separator = self.audit.archive.targets[target].labels.separator
        spellings = {label_key(label): label for label in self.classes(target) if label not in but}

        def cell(label: object) -> str:
            is_several = isinstance(label, list | tuple | set | frozenset)
            require(separator or not is_several, f"{label!r}: {target} takes one label for each image")
            texts = [_text(one) for one in (label if is_several else [label])]  # type: ignore[attr-defined]
            parts = [
                *filter(None, (tidy(x) for text in texts for x in (text.split(separator) if separator else [text])))
            ]
            require(parts, f"{label!r} is no label; give a name, or exclude the image")
            require(
                max(map(len, parts)) <= LONGEST_LABEL, f"a label has at most {LONGEST_LABEL} characters; shorten it"
            )
            return (separator or "").join(sorted({spellings.setdefault(label_key(part), part) for part in parts}))

        return [*map(cell, labels)]


def _text(label: object) -> str:
    """A table's empty cell may arrive as None or NaN, and must not become a class."""
    return "" if label is None or label != label else str(label)
