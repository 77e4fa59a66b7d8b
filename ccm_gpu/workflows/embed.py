"""The command `embed`."""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from torch import Tensor

from ccm_gpu.classifier.model import Model
from ccm_gpu.errors import UserError, require, summarised
from ccm_gpu.runtime.rows import digest
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import claim_output_file
from ccm_gpu.workflows.scoring import NamedFiles, open_model


def embed(job: Job) -> None:
    """Save the vector of every readable file. The others are named, and end the command with an error."""
    out = job.arguments.out
    assert out is not None
    require(out.suffix == ".npz", f"{out}: the vectors are saved as NumPy's npz; end its name in .npz")
    destination, model, files = claim_output_file(job.arguments), open_model(job), NamedFiles(job)
    paths = []
    # The vectors go through a file, since an archive's may not fit in memory.
    with destination.writing() as folder, tempfile.TemporaryFile(dir=folder) as values:
        for image, vector in files.results(model, Model.vectors, Tensor.numpy):
            if not isinstance(vector, UserError):
                paths.append(str(image))
                values.write(vector.tobytes())
        require(paths, summarised(files.problems) or "none of the files is an image; check the path")
        values.flush()
        vectors = np.memmap(values, np.float32, "r").reshape(len(paths), -1)
        np.savez(folder / out.name, paths=paths, vectors=vectors)
        with zipfile.ZipFile(folder / out.name, "a") as packed:
            packed.comment = _working_folder_tag()
    print(f"{out}: {len(paths):,} vectors of length {vectors.shape[1]:,}")
    if files.problems:
        message = f"Left out:\n{summarised(files.problems)}"
        require(job.settings.data.skip_unreadable, message)
        print(message, file=sys.stderr)


def is_from_another_folder(file: Path) -> bool:
    """Whether `embed` ran elsewhere, so that the file's relative paths may name other images here."""
    with zipfile.ZipFile(file) as packed:
        return packed.comment not in (b"", _working_folder_tag())


def _working_folder_tag() -> bytes:
    return digest(Path.cwd()).encode()
