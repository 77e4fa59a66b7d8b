"""The command `audit`."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ccm_gpu.classifier.pose import POSE_DESCRIBERS
from ccm_gpu.classifier.storage import save_model
from ccm_gpu.curation.archive import AXES_FILE, Archive
from ccm_gpu.curation.embedding import Embedding, embed, embedded_cues
from ccm_gpu.curation.inspection import inspect
from ccm_gpu.curation.modalities import other_modalities
from ccm_gpu.curation.poses import pose_evidence, settled_rows, tried_poses
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.curation.strangers import LEAST_IMAGES, graininess
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.listing import LeftOut, Need
from ccm_gpu.data.output import write_csv
from ccm_gpu.errors import NoPicture, require, summarised
from ccm_gpu.features.extractor import Described, Reader
from ccm_gpu.features.poses import pose_name
from ccm_gpu.learning.labels import Labels
from ccm_gpu.review.moves import carry_answers_over
from ccm_gpu.runtime.progress import timed
from ccm_gpu.workflows.audit.findings import FINDINGS_FILE, Marks, finding_cards, finding_counts, findings_of, paths_of
from ccm_gpu.workflows.audit.suspects import audited, result_of, write_suspects
from ccm_gpu.workflows.describing import describe_data
from ccm_gpu.workflows.digests import data_digest
from ccm_gpu.workflows.grouping import given_folds, group_images, split_into_folds
from ccm_gpu.workflows.inputs import checked, data_notes, list_data, refuse_unless_skipping
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome
from ccm_gpu.workflows.run.predictions import Look
from ccm_gpu.workflows.run.results import write_results

NO_LABELS = "No labels were found. If there are some, name their DICOM tag or column with --label."
UNUSED_KEYS = ("svm.C", "svm.solver", "svm.tolerance", "svm.balanced", "inner_folds", "false_alarms")


def audit(job: Job) -> Figures:
    run, source = claim_run_folder(job.arguments), Path(job.arguments.data or "").resolve()
    data, modalities = _open_archive(job)
    n_folds = None if given_folds(job, data) else job.settings.data.folds
    data, described = describe_data(job, _reader(job), data)
    require(data.images, f"no image could be read:\n{summarised(one.error for one in data.left_out)}")
    targets = [Labels.of(name, x.sets, bool(x.separator)) for name, x in data.targets.items() if any(x.cells)]
    grouping = group_images(data, described.identity, job.cache, n_folds if targets else None)
    folds, fold_names = split_into_folds(job, data, targets, grouping)

    marks = Marks.before_learning(data, modalities, grouping.originals)
    (vectors, terms, axes), poses = _embed_upright(job, described, grouping.groups, folds, targets, marks)
    marks, identity, fingerprints = replace(marks, poses=poses), described.identity, described.fingerprints.cpu()
    del described  # it takes gigabytes in a large archive, and judging many classes needs the room
    ridge = FoldRidge.for_archive(vectors, folds, grouping.groups, marks.is_plain)
    is_stranger, judgements = inspect(ridge, targets, graininess(identity), marks.is_declared, marks.is_plain)
    marks = replace(marks, is_stranger=is_stranger, poses=marks.poses * ~is_stranger)

    paths, findings = paths_of(data, source), findings_of(data, source, marks)
    results = [
        result_of(job, name, column, judgements.get(name), grouping.groups, marks, terms)
        for name, column in data.targets.items()
    ]
    stored = {result.name: audited(result) for result in results}
    archive = Archive(paths, vectors.half().cpu(), grouping.groups, stored, findings, fingerprints)
    assert job.arguments.out is not None
    answer_notes = carry_answers_over(job.arguments.out, archive)
    unfamiliar = ["yes" if is_foreign else "no" for is_foreign in marks.is_foreign.tolist()]
    looks = [*map(Look, map(pose_name, marks.poses.tolist()), unfamiliar)]
    outcome = Outcome(
        method=job.method,
        solver="least_squares",
        scored_on="held-out images",
        data=data,
        results=results,
        grouping=grouping,
        data_digest=data_digest(data, identity),
        notes=[*_notes(job, replace(data, left_out=_unexplained(data, modalities))), *answer_notes],
        folds=fold_names,
        figures={"n_folds": len(folds.unique()), "n_audited": len(paths), "findings": finding_counts(findings)},
        looks=looks,
        findings=finding_cards(data, source, findings, job.settings.report.thumbnails),
    )
    with run.writing() as folder:
        with timed("save"):
            archive.save(folder)
            if axes:
                save_model(axes, folder / AXES_FILE)
            write_csv(folder / FINDINGS_FILE, ("path", "kind", "detail"), findings)
            write_suspects(folder, outcome, archive)
        return write_results(job, folder, outcome)


def _open_archive(job: Job) -> tuple[Dataset, dict[Path, str]]:
    """DATA, and the files of other modalities. Those may be unreadable, as an ultrasound film is, without a refusal."""
    with timed("check"):
        (data,) = list_data(job.arguments, (job.arguments.data, None), need=Need.OPTIONAL)
        is_target = any("modality" in name.lower() for name in data.targets)
        modalities = {} if is_target else other_modalities(data.images, data.headers)
    data = checked(job, job.arguments.data, data)
    refuse_unless_skipping(job, [one.error for one in _unexplained(data, modalities)])
    return data, modalities


def _unexplained(data: Dataset, modalities: dict[Path, str]) -> list[LeftOut]:
    """The files that should be images of the archive, but cannot be read."""
    unreadable = (one for one in data.left_out if not isinstance(one.error, NoPicture))
    return [one for one in unreadable if not (isinstance(one.source, Path) and one.source in modalities)]


def _seeks_poses(job: Job) -> bool:
    """With every method, unless the user has turned it off."""
    return job.method.undo_poses or "undo_poses" not in job.given_keys


def _reader(job: Job) -> Reader:
    """It describes only what the audit will use."""
    describers = {cue: job.method.cues[cue].describer() for cue in embedded_cues(job.method)}
    return replace(
        job.method.reader(job.device), describers=describers | (POSE_DESCRIBERS if _seeks_poses(job) else {})
    )


def _embed_upright(
    job: Job, described: Described, groups: Tensor, folds: Tensor, targets: list[Labels], marks: Marks
) -> tuple[Embedding, Tensor]:
    """The images' vectors with their poses undone, and those poses."""
    is_searched = ~marks.is_declared & _seeks_poses(job)
    evidence = pose_evidence(described, groups, targets, is_searched, job.method.seed)
    rows, poses = tried_poses(evidence)
    embedding = embed(job.method, described.subset(rows), poses, marks.is_plain.nonzero()[:, 0], job.cache)
    ridge = FoldRidge.for_archive(embedding.vectors, folds[rows], groups[rows], marks.is_plain)
    chosen = settled_rows(evidence, ridge, targets, marks.is_plain & (poses[: len(groups)] == 0))
    return embedding._replace(vectors=embedding.vectors[chosen]), poses[chosen]


def _notes(job: Job, data: Dataset) -> list[str]:
    notes = [*data_notes(data), *[NO_LABELS] * (not any(data.labels))]
    if len(data.images) < LEAST_IMAGES:
        notes.append(
            f"Fewer than {LEAST_IMAGES} images don't show what is usual, so none is called turned or unfamiliar."
        )
    if unused := [key for key in UNUSED_KEYS if key in job.given_keys]:
        notes.append(f"An audit fits a model of its own, which has no use for {', '.join(unused)}.")
    return notes
