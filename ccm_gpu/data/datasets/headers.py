"""The label, patient and study in the headers of many DICOM files."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.datasets.labels import Value, joined
from ccm_gpu.data.images.discovery import has_picture_suffix
from ccm_gpu.errors import UserError
from ccm_gpu.runtime.threads import parallel_map

PATIENT_TAG = "PatientID"


class Header(NamedTuple):
    label: Value = Value("")
    patient: str = ""
    study: str = ""


def read_headers(
    images: Iterable[object], label: str | None = None, patient: str | None = None
) -> tuple[dict[Path, Header], dict[Path, UserError]]:
    """The header of each readable DICOM file among `images`, and the fault of each other one."""
    files = [image for image in images if isinstance(image, Path) and not has_picture_suffix(image)]
    if not files:
        return {}, {}
    from ccm_gpu.data.datasets.dicom_tags import parse_tags, read_tags

    label_tags = [] if label is None else parse_tags(label)
    tags = [*label_tags, *parse_tags(patient or PATIENT_TAG), *parse_tags("StudyInstanceUID")]

    def read(file: Path) -> Header | UserError:
        try:
            *values, study = read_tags(file, tags)
        except UserError as error:
            return error.detached()
        parts, ids = values[: len(label_tags)], values[len(label_tags) :]
        whole = joined(parts, "+") if all(part.text for part in parts) else Value("")
        return Header(whole, "+".join(one.text for one in ids if one.text), study.text)

    results = dict(zip(files, parallel_map(read, files), strict=True))
    headers = {file: result for file, result in results.items() if isinstance(result, Header)}
    return headers, {file: result for file, result in results.items() if isinstance(result, UserError)}
