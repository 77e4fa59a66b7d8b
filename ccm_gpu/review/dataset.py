"""A reviewed audit as DATA, for `train RUN` and `crossval RUN`."""

from pathlib import Path

from ccm_gpu.curation.archive import Kind
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.listing import Entry
from ccm_gpu.data.datasets.medmnist import unpack_listed
from ccm_gpu.data.datasets.patients import Patients
from ccm_gpu.errors import require
from ccm_gpu.review.answers import saved_answers
from ccm_gpu.runtime.rows import digest

NEVER_TRAINED_ON = (Kind.OTHER_MODALITY, Kind.BLANK)


def reviewed_dataset(run: Path) -> Dataset:
    """The audit's images with a person's answers in place of the archive's labels, and never a model's suggestions."""
    answers = saved_answers(run)
    archive = answers.archive
    paths, tag = archive.paths, digest(archive.paths)[:6]  # the tag keeps the groups of two archives apart
    unfit = {finding.path for finding in archive.findings if finding.kind in NEVER_TRAINED_ON}
    rows = [row for row, path in enumerate(paths) if path not in answers.excluded and path not in unfit]
    n_answered = sum(any(paths[row] in answers.given[target] for target in archive.targets) for row in rows)
    n_excluded = len(answers.excluded.intersection(paths))
    note = (
        f"Images with an answer from the review: {n_answered:,}. Left out: {n_excluded:,} excluded in the review, "
        f"and {len(paths) - len(rows) - n_excluded:,} blank or of another modality."
    )
    data = Dataset(
        images=[entry.image for entry in unpack_listed([Entry(Path(path), path, ()) for path in paths])],
        names=paths,
        targets={target: answers.labels(target) for target in archive.targets},
        patients=Patients([f"p{tag}-{group}" for group in archive.groups.tolist()], "the audit's groups", None),
        notes=[note],
    ).subset(rows)
    require(any(data.labels), f"{run}: no image has a label yet; give some with ccm-gpu review")
    return data
