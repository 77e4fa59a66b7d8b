"""The command `crossval`."""

from dataclasses import replace

from ccm_gpu.classifier.crossval import cross_validate
from ccm_gpu.workflows.describing import describe_for_training
from ccm_gpu.workflows.digests import data_digest
from ccm_gpu.workflows.grouping import given_folds, group_images, split_into_folds
from ccm_gpu.workflows.inputs import data_notes, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.figures import Figures
from ccm_gpu.workflows.run.folder import claim_run_folder
from ccm_gpu.workflows.run.outcome import Outcome, Result
from ccm_gpu.workflows.run.predictions import Look, looks, pose_notes
from ccm_gpu.workflows.run.results import write_results


def crossval(job: Job) -> Figures:
    run = claim_run_folder(job.arguments)
    outcome = _out_of_fold(job)
    with run.writing() as folder:
        return write_results(job, folder, outcome)


def _out_of_fold(job: Job) -> Outcome:
    (data,) = open_data(job, (job.arguments.data, None))
    n_folds = None if given_folds(job, data) else job.settings.data.folds
    data, described, targets = describe_for_training(job, data)
    grouping = group_images(data, described.identity, job.cache, n_folds)
    folds, names = split_into_folds(job, data, targets, grouping)

    results = [Result.empty(name, column.classes, column) for name, column in data.targets.items()]
    notes, seen = data_notes(data), dict[int, Look]()
    for rows, model in cross_validate(job.method, described, targets, grouping.groups, folds, job.cache):
        assessment = model.assess(described.subset(rows))
        seen.update(zip(rows.tolist(), looks(assessment), strict=True))
        for result, target, scores in zip(results, model.targets, assessment.scores, strict=True):
            target = replace(target, separator=result.truth.separator or target.separator)
            result.add(rows, target, scores, job.settings.review.target_error, assessment.unfamiliar)
        solver = model.solver
        notes += [note for note in pose_notes(model) if note not in notes]
        del model, target  # they hold the fold's vectors
    digest, figures = data_digest(data, described.identity), {"n_folds": len(folds.unique())}
    in_order = [seen[row] for row in range(len(folds))]
    return Outcome(
        job.method, solver, "held-out images", data, results, grouping, digest, notes, names, figures, in_order
    )
