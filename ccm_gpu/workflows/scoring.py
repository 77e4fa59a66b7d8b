"""Opening a trained model, and streaming images through it in constant memory."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ccm_gpu.classifier.inputs import meant_targets
from ccm_gpu.classifier.migration import Header
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.storage import MODEL_FILE, flatten, load_model, restore
from ccm_gpu.data.images.discovery import find_images
from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.data.output import printable
from ccm_gpu.errors import NoPicture, UserError, require, summarised
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described, Problems
from ccm_gpu.runtime.progress import progress_bar, timed
from ccm_gpu.runtime.rows import Arrays
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.shards import map_shards

Work = Callable[[Model, Described], Any]  # such as Model.assess


class Chunk(NamedTuple):
    images: Sequence[ImageSource]
    result: Any
    problems: Problems
    identity: Arrays


def open_model(job: Job) -> Model:
    assert job.arguments.model is not None
    with timed("load"):
        model = load_model(job.arguments.model, job.device, job.arguments.backbone)
    require(
        model.method.tune or job.settings.review.target_error is None,
        "review.target_error needs confidences, and this model was trained with tune=false: train it with tune=true",
    )
    # The Python API also takes numbers as labels.
    return replace(model, targets=[replace(target, classes=[*map(str, target.classes)]) for target in model.targets])


def with_targets(model: Model, names: Sequence[str]) -> Model:
    """The model for the targets that `--label` names: by their own names, or else all of them in their order."""
    targets = {target.name: target for target in model.targets}
    meant = meant_targets(names or [*targets], [*targets])
    require(meant, f"--label must name some of the model's targets: {', '.join(targets)}")
    return replace(model, targets=[targets[name] for name in meant])


def stream(
    job: Job, model: Model, work: Work, images: Iterable[ImageSource], total: int | None = None, sketches: bool = False
) -> Iterator[Chunk]:
    shards = job.settings.shards
    size = min(STREAMED_AT_ONCE, -(-total // shards)) if shards and total else STREAMED_AT_ONCE
    remaining = iter(images)
    batches = iter(lambda: list(islice(remaining, size)), [])
    if shards:
        chunks = map_shards(job.settings, partial(_work_elsewhere, *flatten(model), work, sketches), batches)
    else:
        chunks = map(partial(_work_on, model, work, sketches), batches)
    with progress_bar("Images", total) as advance:
        for chunk in chunks:
            yield chunk
            advance(len(chunk.images))


def _work_on(model: Model, work: Work, sketches: bool, images: Sequence[ImageSource]) -> Chunk:
    described = replace(model.reader, sketches=sketches)(images)
    return Chunk(images, work(model, described), described.problems, described.identity.arrays)


def _work_elsewhere(
    header: Header, tensors: Arrays, work: Work, sketches: bool, device: torch.device, images: Sequence[ImageSource]
) -> Chunk:
    return _work_on(restore(header, tensors, device), work, sketches, images)


class NamedFiles:
    """The images and folders on a command line. A file that fails costs only its own result."""

    def __init__(self, job: Job) -> None:
        self._job, paths = job, job.arguments.inputs
        for path in paths:
            is_run = os.path.isfile(path / MODEL_FILE)  # noqa: PTH113 (Path's raises on an overlong name)
            is_model = not any(find_images([path], {})) if is_run else path.suffix == ".safetensors"
            require(not is_model, printable(f"{path}: is a second MODEL; give one, followed by images or folders"))
        self._unlisted: dict[Path, UserError] = {}
        images = find_images(paths, self._unlisted)
        first = list(islice(images, 1))
        nothing = f"{', '.join(map(str, paths))}: holds no image; check the path"
        require(first, summarised(self._unlisted.values()) or nothing)
        self._images = chain(first, images)
        self.problems: list[UserError] = []

    def results(self, model: Model, work: Work, by_image: Callable[[Any], Iterable]) -> Iterator[tuple[Path, Any]]:
        """Each file with its entry of `by_image(work(...))`, or with the UserError that says why it has none."""
        named, n_passed_over = set(self._job.arguments.inputs), 0
        for chunk in stream(self._job, model, work, self._images):
            for row, (image, result) in enumerate(zip(chunk.images, by_image(chunk.result), strict=True)):
                assert isinstance(image, Path)
                problem = chunk.problems.get(row)
                if type(problem) is NoPicture and image not in named:
                    n_passed_over += 1
                else:
                    self.problems += [problem] if problem else []
                    yield image, problem or result
        self.problems += self._unlisted.values()
        yield from self._unlisted.items()
        if n_passed_over:
            print(f"Reports and other objects without pixels, passed over: {n_passed_over:,}.", file=sys.stderr)
