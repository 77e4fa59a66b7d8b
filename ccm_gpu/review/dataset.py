"""A reviewed audit as DATA, for `train RUN`, `crossval RUN` and `similar`."""

from collections.abc import Sequence
from pathlib import Path

from ccm_gpu.curation.archive import Kind, images_at
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.patients import Patients
from ccm_gpu.review.answers import Answers, saved_answers
from ccm_gpu.review.moves import require_images
from ccm_gpu.runtime.rows import digest

NEVER_TRAINED_ON = (Kind.OTHER_MODALITY, Kind.BLANK)
NO_LABELS_YET = "{}: no image has a label yet; give some with ccm-gpu review"


def reviewed_dataset(run: Path) -> Dataset:
    """The audit's images with a person's answers in place of the archive's labels, and never a model's suggestions."""
    answers = saved_answers(run)
    archive, rows = answers.archive, usable_rows(answers)
    require_images(run, archive)
    paths = archive.paths
    n_answered = sum(any(paths[row] in answers.given[target] for target in archive.targets) for row in rows)
    n_excluded = len(answers.excluded.intersection(paths))
    data = dataset_of(answers, rows, [*archive.targets])
    data.notes.append(
        f"Images with an answer from the review: {n_answered:,}. Left out: {n_excluded:,} excluded in the review, "
        f"and {len(paths) - len(rows) - n_excluded:,} blank or of another modality."
    )
    return data


def usable_rows(answers: Answers) -> list[int]:
    unfit = answers.excluded | {
        finding.path for finding in answers.archive.findings if finding.kind in NEVER_TRAINED_ON
    }
    return [row for row, path in enumerate(answers.archive.paths) if path not in unfit]


def dataset_of(answers: Answers, rows: Sequence[int], targets: Sequence[str]) -> Dataset:
    archive = answers.archive
    paths, columns = [archive.paths[row] for row in rows], {target: answers.labels(target) for target in targets}
    tag = digest(archive.paths)[:6]  # keeps the groups of two archives apart
    return Dataset(
        images=images_at(paths),
        names=paths,
        targets={name: column._replace(cells=[column.cells[row] for row in rows]) for name, column in columns.items()},
        patients=Patients(
            [f"p{tag}-{group}" for group in archive.groups[[*rows]].tolist()], "the audit's groups", None
        ),
        notes=answers.stray_notes(),
    )
