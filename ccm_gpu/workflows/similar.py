"""The command `similar`."""

import sys

import torch

from ccm_gpu.classifier.explanation import similarities
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require
from ccm_gpu.report.pictures import draw_contact_sheet
from ccm_gpu.workflows.evaluate import model_for_data
from ccm_gpu.workflows.inputs import data_notes, describe_data, open_data
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.one_image import claim_picture, describe_query, save_picture
from ccm_gpu.workflows.scoring import open_model

MOST_ON_A_SHEET = 59


def similar(job: Job) -> None:
    require(job.arguments.top >= 1, f"--top {job.arguments.top} must be at least 1")
    destination = job.arguments.out and claim_picture(job)
    model = open_model(job) if job.arguments.labels else model_for_data(job)  # any labels will do as captions
    path, query = describe_query(job, model)
    data, described = describe_data(job, model.reader, *open_data(job, (job.arguments.data, None)))
    for note in data_notes(data):
        print(note, file=sys.stderr)
    encoded, labels = model.encodings(query), data.labels
    values = torch.cat([similarities(model, encoded, model.encodings(chunk)) for chunk in described.chunks()])
    labelled = [row for row in values.argsort(descending=True, stable=True).tolist() if labels[row] is not None]
    nearest = labelled[: job.arguments.top]
    table = [(data.names[row], labels[row], round(float(values[row]), 6)) for row in nearest]
    write_rows(sys.stdout, ("path", "label", "similarity"), table)
    if destination:
        images = [path, *(data.images[row] for row in nearest[:MOST_ON_A_SHEET])]
        captions = [path.name, *(f"{label} {value:.2f}\n{name}" for name, label, value in table[:MOST_ON_A_SHEET])]
        save_picture(job, destination, draw_contact_sheet(images, captions))
