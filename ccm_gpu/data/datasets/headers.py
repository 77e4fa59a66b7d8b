"""The label, patient, study and modality in the headers of many DICOM files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.datasets.labels import Value, whole_label
from ccm_gpu.data.images.discovery import has_picture_suffix
from ccm_gpu.errors import UserError

PATIENT_TAG = "PatientID"


class Header(NamedTuple):
    labels: tuple[Value, ...] = ()
    patient: str = ""
    study: str = ""
    modality: str = ""


NO_HEADER = Header()


def read_headers(
    images: Iterable[object], labels: Sequence[str] = (), patient: str | None = None
) -> tuple[dict[Path, Header], dict[Path, UserError]]:
    """The header of each readable DICOM file among `images`, and the fault of each other one."""
    files = [image for image in images if isinstance(image, Path) and not has_picture_suffix(image)]
    if not files:
        return {}, {}
    from ccm_gpu.data.datasets.dicom_tags import parse_tags, read_tags

    wanted = [*map(parse_tags, (*labels, patient or PATIENT_TAG, "StudyInstanceUID", "Modality"))]

    def read(file: Path) -> Header | UserError:
        try:
            values = iter(read_tags(file, [tag for tags in wanted for tag in tags]))
        except UserError as error:
            return error.detached()
        *targets, ids, (study,), (modality,) = ([next(values) for _ in tags] for tags in wanted)
        whose = "+".join(one.text for one in ids if one.text)
        return Header(tuple(map(whole_label, targets)), whose, study.text, modality.text)

    results = {file: read(file) for file in files}  # Parsing holds the GIL, so threads would only slow it.
    headers = {file: result for file, result in results.items() if isinstance(result, Header)}
    return headers, {file: result for file, result in results.items() if isinstance(result, UserError)}
