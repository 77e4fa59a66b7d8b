"""What `explain` and `similar` share: one image to look into, and a picture to write."""

from pathlib import Path

from ccm_gpu.classifier.model import Model
from ccm_gpu.errors import require
from ccm_gpu.features.extractor import Described
from ccm_gpu.report.pictures import SOFTWARE
from ccm_gpu.workflows.job import Job
from ccm_gpu.workflows.run.folder import Destination, claim_output_file


def claim_picture(job: Job) -> Destination:
    out = job.arguments.out
    require(out and out.suffix.lower() == ".png", f"{out}: the picture is a PNG; end its name in .png")
    return claim_output_file(job.arguments, SOFTWARE.encode())


def describe_query(job: Job, model: Model) -> tuple[Path, Described]:
    (path,) = job.arguments.inputs
    described = model.reader([path])
    require(not described.problems, str(described.problems.get(0)))
    return path, described


def save_picture(job: Job, destination: Destination, picture: bytes) -> None:
    assert job.arguments.out is not None
    with destination.writing() as folder:
        (folder / job.arguments.out.name).write_bytes(picture)
