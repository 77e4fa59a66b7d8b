"""The command `predict`."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ccm_gpu.classifier.model import Assessment, Model
from ccm_gpu.data.output import write_csv, write_rows, write_workbook
from ccm_gpu.errors import UserError
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_output_file
from ccm_gpu.workflows.run.predictions import (
    TOO_FEW_TO_PASS,
    Look,
    column_name,
    decide,
    looks,
    prediction_columns,
    unfamiliar_set_notes,
)
from ccm_gpu.workflows.scoring import NamedFiles, open_model


def predict(job: Job) -> None:
    """Label every readable file. The others get a row with the reason, and end the command with an error."""
    out, target_error = job.arguments.out, job.settings.review.target_error
    model, files = open_model(job), NamedFiles(job)
    fields = [prediction_columns(one.classes, one.rule.is_set, target_error) for one in model.targets]
    columns = []
    for target, own in zip(model.targets, fields, strict=True):
        columns += [column_name(field, target.name, len(fields)) for field in own]
        if target.calibration and target_error is not None and target.calibration.threshold(target_error) > 1:
            review = column_name("review", target.name, len(fields))
            print(f"`{review}` is yes for every image: {TOO_FEW_TO_PASS.format(target_error)}.", file=sys.stderr)

    answers: Counter[str | None] = Counter()  # to whether an image is unfamiliar

    def cells(assessment: Assessment) -> Iterator[tuple[list, Look]]:
        decided = [
            decide(target, target.verdict(scores), target_error, assessment.unfamiliar)
            for target, scores in zip(model.targets, assessment.scores, strict=True)
        ]
        for look, *image in zip(looks(assessment), *decided, strict=True):
            yield [cell for one, own in zip(image, fields, strict=True) for cell in one[: len(own)]], look

    def rows(table_folder: Path | None) -> Iterator[tuple]:
        for image, result in files.results(model, Model.assess, cells):
            # A table's relative paths are read from its own folder.
            path = image if image.is_absolute() or table_folder is None else os.path.relpath(image, table_folder)
            if isinstance(result, UserError):
                yield path, *[None] * len(columns), str(result), *Look()
            else:
                predicted, look = result
                answers[look.unfamiliar] += 1
                yield path, *predicted, None, *look

    header = ("path", *columns, "problem", *Look._fields)
    if out:
        with claim_output_file(job.arguments).writing() as folder:
            write = write_workbook if out.suffix.lower() == ".xlsx" else write_csv
            write(folder / out.name, header, rows(out.parent.resolve()))
    else:
        write_rows(sys.stdout, header, rows(None))
    for note in unfamiliar_set_notes(answers["yes"], answers.total(), model.method.false_alarms):
        print(note, file=sys.stderr)
    if files.problems and not job.settings.data.skip_unreadable:
        first, *others = files.problems
        raise UserError(f"{first} (and {len(others):,} more: see the column `problem`)" if others else first)
