"""The commands `explain` and `similar`, which look into one image."""

import sys
from pathlib import Path

import torch

from ccm_gpu.classifier.explanation import occlusion_drops, point_shares, similarities, working_image
from ccm_gpu.classifier.model import Model
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.features.extractor import Described
from ccm_gpu.report.pictures import SOFTWARE, draw_contact_sheet, draw_occlusion, draw_point_shares
from ccm_gpu.workflows.inputs import data_notes, describe_data, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import Destination, claim_output_file
from ccm_gpu.workflows.run.predictions import decide
from ccm_gpu.workflows.scoring import open_model

MOST_ON_A_SHEET = 59


def explain(job: Job) -> None:
    destination = _claim_picture(job)
    model, path, described = _open_query(job)
    scores = model.scores(described)
    (prediction,), target = decide(model.classes, scores, model.calibration, None), int(scores.argmax())
    confidence = "" if prediction.confidence is None else f", confidence {prediction.confidence:.2f}"
    title = f"{prediction.predicted}: decision value {scores[0, target]:.2f}{confidence}"
    image = working_image(model, path)
    if found := point_shares(model, path, target):
        title += f" (shares {found.shares.sum():+.2f}, bias {found.bias:+.2f})"
        picture = draw_point_shares(
            image.numpy(), found.points.numpy(), found.words.numpy(), found.shares.numpy(), title
        )
    else:
        picture = draw_occlusion(image.numpy(), occlusion_drops(model, image, target).numpy(), title)
    _save_picture(job, destination, picture)
    print(title)


def similar(job: Job) -> None:
    require(job.arguments.top >= 1, f"--top {job.arguments.top} must be at least 1")
    destination = job.arguments.out and _claim_picture(job)
    model, path, query = _open_query(job)
    data, described = describe_data(job, model.reader, *open_data(job, (job.arguments.data, None)))
    for note in data_notes(data):
        print(note, file=sys.stderr)
    encoded = model.encodings(query)
    values = torch.cat([similarities(model, encoded, model.encodings(chunk)) for chunk in described.chunks()])
    labelled = [row for row in values.argsort(descending=True, stable=True).tolist() if data.labels[row] is not None]
    nearest = labelled[: job.arguments.top]
    table = [(data.names[row], data.labels[row], round(float(values[row]), 6)) for row in nearest]
    write_rows(sys.stdout, ("path", "label", "similarity"), table)
    if destination:
        images = [path, *(data.images[row] for row in nearest[:MOST_ON_A_SHEET])]
        captions = [path.name, *(f"{label} {value:.2f}\n{name}" for name, label, value in table[:MOST_ON_A_SHEET])]
        _save_picture(job, destination, draw_contact_sheet(images, captions))


def _claim_picture(job: Job) -> Destination:
    out = job.arguments.out
    require(out and out.suffix.lower() == ".png", f"{out}: the picture is a PNG; end its name in .png")
    return claim_output_file(job.arguments, SOFTWARE.encode())


def _open_query(job: Job) -> tuple[Model, Path, Described]:
    model, (path,) = open_model(job), job.arguments.inputs
    described = model.reader([path])
    require(not described.problems, str(described.problems.get(0)))
    return model, path, described


def _save_picture(job: Job, destination: Destination, picture: bytes) -> None:
    assert job.arguments.out is not None
    with destination.writing() as folder:
        (folder / job.arguments.out.name).write_bytes(picture)
