"""The command `similar`."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import yaml
from torch import Tensor

from ccm_gpu.classifier.explanation import similarities
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import load_model
from ccm_gpu.curation.archive import AXES_FILE
from ccm_gpu.curation.embedding import SEARCHED_AXES
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.vectors import holds_vectors, open_vectors
from ccm_gpu.data.output import write_rows
from ccm_gpu.errors import require, require_choice
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.poses import Posed
from ccm_gpu.report.pictures import draw_contact_sheet
from ccm_gpu.review.answers import saved_answers
from ccm_gpu.review.dataset import NO_LABELS_YET, dataset_of, usable_rows
from ccm_gpu.review.moves import require_images
from ccm_gpu.runtime.threads import parallel_map, spans
from ccm_gpu.workflows.describing import describe_data
from ccm_gpu.workflows.embed import is_from_another_folder
from ccm_gpu.workflows.evaluate import model_for_data
from ccm_gpu.workflows.inputs import checked, data_notes, list_data, refuse_unless_skipping
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.one_image import claim_picture, describe_query, save_picture
from ccm_gpu.workflows.run.folder import CONFIG_FILE
from ccm_gpu.workflows.scoring import open_model

MOST_ON_A_SHEET = 59
SPARE_CANDIDATES = 10  # an audit's vectors pick so many more than are asked for, and the model then ranks those
ROWS_IN_CACHE = 32


class _Match(NamedTuple):
    image: Path | np.ndarray
    name: str
    label: str | None
    similarity: float


def similar(job: Job) -> None:
    require(job.arguments.top >= 1, f"--top {job.arguments.top} must be at least 1")
    destination = job.arguments.out and claim_picture(job)
    source = job.arguments.data
    assert source is not None
    is_npz = holds_vectors(source)
    # Any labels will do as captions.
    model = open_model(job) if job.arguments.labels or is_npz else model_for_data(job)
    path, query = describe_query(job, model)
    matches = _among_vectors(job, model, source, query) if is_npz else _among_data(job, model, source, query)
    table = [(match.name, match.label, round(match.similarity, 6)) for match in matches]
    write_rows(sys.stdout, ("path", "label", "similarity"), table)
    if destination:
        shown = matches[:MOST_ON_A_SHEET]
        captions = [f"{match.label or ''} {match.similarity:.2f}\n{match.name}".lstrip() for match in shown]
        picture = draw_contact_sheet([path, *(match.image for match in shown)], [path.name, *captions])
        save_picture(job, destination, picture)


def _among_data(job: Job, model: Model, source: Path, query: Described) -> list[_Match]:
    encoded, poses = model.undo_poses(query)
    if os.path.isfile(source / AXES_FILE):  # noqa: PTH113 (Path's raises on an overlong name)
        data = _candidates(job, source, Posed(job.arguments.inputs[0], int(poses)))
    else:
        (data,) = list_data(job.arguments, (source, None))
        data = data.subset([row for row, label in enumerate(data.labels) if label is not None])
    data = checked(job, source, data)
    refuse_unless_skipping(job, [one.error for one in data.left_out])
    data, described = describe_data(job, model.reader, data)
    for note in data_notes(data):
        print(note, file=sys.stderr)
    values = torch.cat([similarities(model, encoded, model.encodings(chunk)) for chunk in described.chunks()])
    labels = data.labels
    return [_Match(data.images[row], data.names[row], labels[row], float(values[row])) for row in _best(job, values)]


def _candidates(job: Job, run: Path, image: Posed) -> Dataset:
    """The labelled images of an audit that lie nearest to an image among the audit's vectors."""
    _refuse_options_of_tables(job, run)
    answers = saved_answers(run)
    archive, targets = answers.archive, job.arguments.labels or [*answers.archive.targets]
    for target in targets:
        require_choice("--label", target, archive.targets)
    require_images(run, archive)
    is_labelled = [*map(any, zip(*(answers.labels(target).cells for target in targets), strict=True))]
    rows = torch.tensor([row for row in usable_rows(answers) if is_labelled[row]])
    require(len(rows), NO_LABELS_YET.format(run))

    vectors = archive.vectors[:, :SEARCHED_AXES].float()
    if (path := os.path.realpath(str(image.image))) in archive.paths:
        place = vectors[archive.paths.index(path)]
    else:
        backbone = job.arguments.backbone  # it is MODEL's, and the audit's too only if that had a network
        is_shared = backbone and "pretrained" in yaml.safe_load((run / CONFIG_FILE).read_text(encoding="utf-8"))
        axes = load_model(run / AXES_FILE, job.device, backbone if is_shared else None)
        place = axes.assess(axes.reader([image])).scores[0][0]
    nearest = (vectors - place).square_().sum(1)[rows].argsort(stable=True)[: job.arguments.top + SPARE_CANDIDATES]
    return dataset_of(answers, rows[nearest].tolist(), targets)


def _refuse_options_of_tables(job: Job, source: Path) -> None:
    for name in ("path_column", "images", "patient", "patient_pattern"):
        flag = f"--{name.replace('_', '-')}"
        require(getattr(job.arguments, name) is None, f"{flag} cannot apply: {source} lists its own images; drop it")


def _among_vectors(job: Job, model: Model, file: Path, query: Described) -> list[_Match]:
    require(not job.arguments.labels, f"--label cannot apply: {file} holds no labels; drop it")
    _refuse_options_of_tables(job, file)
    paths, vectors = open_vectors(file)
    (image,) = job.arguments.inputs
    is_elsewhere = is_from_another_folder(file)
    names = [str(image.absolute() if is_elsewhere else image), os.path.realpath(image)]
    row = next((paths.index(name) for name in names if name in paths), None)
    own = model.vectors(query)[0] if row is None else torch.from_numpy(vectors[row])
    other_model = f"{file}: holds the vectors of another model; name that MODEL, or embed the images again"
    require(len(own) == vectors.shape[1], other_model)

    def cosines(rows: slice) -> Tensor:
        block = torch.from_numpy(vectors[rows])
        return block @ own / (torch.linalg.vector_norm(block, dim=1) * own.norm()).clamp(min=1e-12)

    values = torch.cat([*parallel_map(cosines, spans(len(vectors), ROWS_IN_CACHE))])
    best = _best(job, values)
    # Models of one method give vectors of one length, so only an image can tell them apart.
    is_at_hand = Path(paths[best[0]]).is_absolute() or not is_elsewhere
    if row is None and is_at_hand and not (again := model.reader([paths[best[0]]])).problems:
        stored = torch.from_numpy(vectors[best[0]])
        require(torch.cosine_similarity(model.vectors(again)[0], stored, dim=0) > 0.99, other_model)
    return [_Match(Path(paths[n]), paths[n], None, float(values[n])) for n in best]


def _best(job: Job, values: Tensor) -> list[int]:
    return values.argsort(descending=True, stable=True)[: job.arguments.top].tolist()
