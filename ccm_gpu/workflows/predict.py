"""The command `predict`."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ccm_gpu.classifier.storage import MODEL_FILE
from ccm_gpu.data.images.discovery import find_images
from ccm_gpu.data.output import printable, write_csv, write_rows
from ccm_gpu.errors import NoPicture, UserError, require, summarised
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_output_file
from ccm_gpu.workflows.run.predictions import TOO_FEW_TO_PASS, Prediction, decide, prediction_columns
from ccm_gpu.workflows.scoring import open_model, score_stream


def predict(job: Job) -> None:
    """Label every readable file. The others get a row with the reason, and end the command with an error."""
    arguments, target_error = job.arguments, job.settings.review.target_error
    model, named = open_model(job), set(arguments.inputs)
    for path in arguments.inputs:
        _refuse_second_model(path)
    unlisted: dict[Path, UserError] = {}
    images = find_images(arguments.inputs, unlisted)
    first = next(images, None)
    nothing = (
        summarised(unlisted.values()) or f"{', '.join(map(str, arguments.inputs))}: holds no image; check the path"
    )
    require(first, nothing)
    columns = prediction_columns(model.classes, target_error)
    if model.calibration and target_error is not None and model.calibration.threshold(target_error) > 1:
        print(f"Every image is marked for review: {TOO_FEW_TO_PASS.format(target_error)}.", file=sys.stderr)
    n_problems, n_passed_over, first_problem = 0, 0, ""

    def results() -> Iterator[tuple[object, Prediction, UserError | None]]:
        for chunk in score_stream(job, model, chain(filter(None, [first]), images)):
            predictions = decide(model.classes, chunk.scores, model.calibration, target_error)
            yield from zip(chunk.images, predictions, map(chunk.problems.get, range(len(predictions))), strict=True)
        yield from ((folder, Prediction(), error) for folder, error in unlisted.items())

    def rows(table_folder: Path | None) -> Iterator[tuple]:
        nonlocal n_problems, n_passed_over, first_problem
        for image, prediction, problem in results():
            assert isinstance(image, Path)
            if type(problem) is NoPicture and image not in named:
                n_passed_over += 1
                continue
            if problem:
                n_problems, first_problem, prediction = n_problems + 1, first_problem or str(problem), Prediction()
            # A table's relative paths are read from its own folder.
            path = image if image.is_absolute() or table_folder is None else os.path.relpath(image, table_folder)
            yield path, *prediction[: len(columns)], problem and str(problem)

    header = ("path", *columns, "problem")
    if out := arguments.out:
        with claim_output_file(arguments).writing() as folder:
            write_csv(folder / out.name, header, rows(out.parent.resolve()))
    else:
        write_rows(sys.stdout, header, rows(None))
    if n_passed_over:
        print(f"Reports and other objects without pixels, passed over: {n_passed_over:,}.", file=sys.stderr)
    others = f" (and {n_problems - 1:,} more: see the column `problem`)" if n_problems > 1 else ""
    require(not n_problems or job.settings.data.skip_unreadable, first_problem + others)


def _refuse_second_model(path: Path) -> None:
    is_run = os.path.isfile(path / MODEL_FILE)  # noqa: PTH113 (Path's raises on an overlong name)
    is_model = not any(find_images([path], {})) if is_run else path.suffix == ".safetensors"
    require(not is_model, printable(f"{path}: is a second MODEL; predict takes one, followed by images or folders"))
