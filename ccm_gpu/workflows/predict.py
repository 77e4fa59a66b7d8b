"""The command `predict`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from ccm_gpu.classifier.model import Model
from ccm_gpu.data.output import write_csv, write_rows, write_workbook
from ccm_gpu.errors import UserError
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_output_file
from ccm_gpu.workflows.run.predictions import TOO_FEW_TO_PASS, column_name, decide, prediction_columns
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

    def cells(scores: list[Tensor]) -> Iterator[list]:
        decided = [decide(target, own, target_error) for target, own in zip(model.targets, scores, strict=True)]
        for image in zip(*decided, strict=True):
            yield [cell for one, own in zip(image, fields, strict=True) for cell in one[: len(own)]]

    def rows(table_folder: Path | None) -> Iterator[tuple]:
        for image, result in files.results(model, Model.scores, cells):
            # A table's relative paths are read from its own folder.
            path = image if image.is_absolute() or table_folder is None else os.path.relpath(image, table_folder)
            yield (
                (path, *[None] * len(columns), str(result)) if isinstance(result, UserError) else (path, *result, None)
            )

    header = ("path", *columns, "problem")
    if out:
        with claim_output_file(job.arguments).writing() as folder:
            write = write_workbook if out.suffix.lower() == ".xlsx" else write_csv
            write(folder / out.name, header, rows(out.parent.resolve()))
    else:
        write_rows(sys.stdout, header, rows(None))
    if files.problems and not job.settings.data.skip_unreadable:
        first, *others = files.problems
        raise UserError(f"{first} (and {len(others):,} more: see the column `problem`)" if others else first)
