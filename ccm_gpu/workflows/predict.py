"""The command `predict`."""

import sys
from collections.abc import Iterator
from itertools import chain

from ccm_gpu.data.atomic import replacing
from ccm_gpu.data.images import find_images
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.predictions import Prediction, decide, prediction_columns
from ccm_gpu.workflows.run_folder import check_output_file, write_table
from ccm_gpu.workflows.scoring import open_model, score_stream


def predict(job: Job) -> None:
    """Label every readable file. The others get a row with the reason, and end the command with an error."""
    arguments, target_error = job.arguments, job.settings.review.target_error
    model = open_model(job)
    images = find_images(arguments.images)
    first = next(images, None)
    require(first, f"{', '.join(map(str, arguments.images))}: holds no image; check the path")
    columns = prediction_columns(model.classes, target_error)
    header = ("path", *columns, "problem")
    check_output_file(arguments, f"{','.join(header)}\n".encode())
    n_unreadable, first_problem = 0, ""

    def rows() -> Iterator[tuple]:
        nonlocal n_unreadable, first_problem
        for chunk in score_stream(job, model, chain(filter(None, [first]), images)):
            predictions = decide(model.classes, chunk.scores, model.calibration, target_error)
            for row, (image, prediction) in enumerate(zip(chunk.images, predictions, strict=True)):
                problem = chunk.problems.get(row)
                yield image, *(Prediction() if problem else prediction)[: len(columns)], problem
                first_problem = first_problem or problem or ""
            n_unreadable += len(chunk.problems)

    if arguments.out:
        with replacing(arguments.out) as partial_file:
            write_table(partial_file, header, rows())
    else:
        write_rows(sys.stdout, header, rows())
    others = f" (and {n_unreadable - 1:,} more: see the column `problem`)" if n_unreadable > 1 else ""
    require(not n_unreadable, first_problem + others)
