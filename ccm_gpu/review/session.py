"""`Review`: what the page does, without the page."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Lock

from ccm_gpu.curation.active.risk import Estimate
from ccm_gpu.curation.archive import ARCHIVE_FILE
from ccm_gpu.errors import require
from ccm_gpu.review.audit import OpenAudit
from ccm_gpu.review.log import Action, Log, Step
from ccm_gpu.review.state import State
from ccm_gpu.runtime.atomic import version_of

PathLike = str | os.PathLike


class Review:
    """The review of an audit's RUN. Each change is on disk when its method returns, and later calls learn from it.

    `target` names one of the audit's targets, and is by default its first. The methods that change something return
    the number of that step, which `undo` takes.
    """

    def __init__(self, run: PathLike) -> None:
        self.run = Path(run).absolute()
        self._log, self._lock = Log(self.run), Lock()
        self._state = State(OpenAudit(Path(run)), self._log.steps())

    def state(self) -> State:
        """What the RUN holds now, which other processes and a repeated audit may have changed."""
        with self._lock:
            audit, steps = self._state.audit, self._log.steps()
            if audit.version != version_of(self.run / ARCHIVE_FILE):
                audit = OpenAudit(self.run)
            if audit is not self._state.audit or steps != self._state.steps:
                self._state = State(audit, steps)
            return self._state

    @property
    def targets(self) -> list[str]:
        return [*self.state().audit.archive.targets]

    def queue(self, count: int = 10, target: str | None = None) -> list[str]:
        """The paths most worth a look now, among those that have no answer."""
        require(count >= 0, f"count={count} must not be negative")
        state = self.state()
        return [state.audit.archive.paths[row] for row in state.opinion(state.target(target)).queue[:count].tolist()]

    def labels(self, target: str | None = None) -> dict[str, str | None]:
        """Each image's answer, or else its best label now, which is None until there is any label to learn from.

        The archive's label stands unless it is more likely wrong than right. Excluded images are left out.
        """
        state = self.state()
        target = state.target(target)
        opinion, answers = state.opinion(target), state.answers
        rows = zip(
            state.audit.rows, answers.labels(target).cells, opinion.suggestions, opinion.chances.tolist(), strict=True
        )
        return {
            path: suggestion if label is None or (chance > 0.5 and path not in answers.given[target]) else label
            for path, label, suggestion, chance in rows
            if path not in answers.excluded
        }

    def errors_left(self, target: str | None = None) -> dict[str, Estimate | None]:
        """How many of the archive's unanswered `labels` are wrong, and how many `suggestions` for images without one.

        Either is None if there are no such images, or if it is too early to tell.
        """
        state = self.state()
        opinion = state.opinion(state.target(target))
        return {"labels": opinion.wrong_labels, "suggestions": opinion.wrong_suggestions}

    def answer(self, labels: Mapping[PathLike, object], target: str | None = None) -> int | None:
        """Give images their right labels. A new name makes a new class, and a set of labels may be a list."""
        state = self.state()
        target = state.target(target)
        cells = state.spelt(target, (label for _, label in labels.items()))
        paths = (state.audit.find(path) for path, _ in labels.items())
        return self._add(Step(Action.LABEL, target, dict(zip(paths, cells, strict=True))))

    def exclude(self, paths: Iterable[PathLike]) -> int | None:
        """Leave images out of the review, of training and of the export, for every target."""
        return self._add(Step(Action.EXCLUDE, "", self._found(paths)))

    def reopen(self, paths: Iterable[PathLike], target: str | None = None) -> int | None:
        """Withdraw these images' answers, and include them again."""
        return self._add(Step(Action.REOPEN, self.state().target(target), self._found(paths)))

    def merge(self, labels: Iterable[str], into: str, target: str | None = None) -> int | None:
        """Rename `labels` to `into`, in the archive's labels and in the answers so far."""
        state = self.state()
        target, labels = state.target(target), [labels] if isinstance(labels, str) else [*labels]
        known, separator = state.classes(target), state.audit.archive.targets[target].labels.separator
        for label in labels:
            require(label in known, f"{label!r} is no label of {target}; check its spelling")
        (into,) = state.spelt(target, [into], but=labels)
        require(not separator or separator not in into, f"{into!r} is several labels; merge into one")
        return self._add(Step(Action.MERGE, target, {label: into for label in labels if label != into}))

    def undo(self, step: int | None = None) -> None:
        """Take back a step, by default the latest."""
        self._log.remove(max(self.state().steps, default=0) if step is None else step)

    def _found(self, paths: Iterable[PathLike]) -> dict[str, str]:
        return dict.fromkeys(map(self.state().audit.find, [paths] if isinstance(paths, PathLike) else paths), "")

    def _add(self, step: Step) -> int | None:
        return self._log.add(step) if step.values else None
