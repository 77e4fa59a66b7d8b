"""Which files' headers name a modality other than the archive's own."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ccm_gpu.data.datasets.headers import Header, read_headers

RADIOGRAPH = "radiograph"
# Values of the tag Modality. Any other, such as OT or an empty one, says nothing.
MODALITIES = {
    **dict.fromkeys(("CR", "DX", "RG", "DR", "XR"), RADIOGRAPH),  # the last two are not standard, but common
    **dict.fromkeys(("US", "IVUS"), "ultrasound"),
    **dict.fromkeys(("XC", "OP", "ES", "DMS"), "photograph"),
    **dict.fromkeys(("GM", "SM"), "microscopy"),
    **dict.fromkeys(("OCT", "OPT", "IVOCT"), "OCT"),
    **dict.fromkeys(("PX", "IO"), "dental radiograph"),
    **dict.fromkeys(("RTIMAGE", "RTDOSE"), "radiotherapy"),
    "CT": "CT",
    "MR": "MR",
    "PT": "PET",
    "NM": "nuclear medicine",
    "MG": "mammogram",
    "XA": "angiogram",
    "RF": "fluoroscopy",
    "BMD": "bone densitometry",
    "SEG": "segmentation",
    "ECG": "ECG",
    "DOC": "document",
}
LEAST_RADIOGRAPHS = 0.1  # of the studies; with fewer, the archive's own modality is its commonest


def other_modalities(images: Iterable[object], headers: dict[Path, Header] | None = None) -> dict[Path, str]:
    """The modality in words, of each DICOM file among `images` that is not of the archive's own.

    `headers` are those of the images, if they have been read already.
    """
    headers = headers or read_headers(images)[0]
    kinds = {path: MODALITIES[code] for path, one in headers.items() if (code := one.modality.upper()) in MODALITIES}
    # One CT has hundreds of slices, so studies are counted and not files.
    studies = Counter(kind for kind, _ in {(kind, headers[path].study or path) for path, kind in kinds.items()})
    is_of_radiographs = studies[RADIOGRAPH] + len(headers) - len(kinds) >= LEAST_RADIOGRAPHS * studies.total()
    own = RADIOGRAPH if is_of_radiographs else max(sorted(studies), key=studies.__getitem__)
    return {path: kind for path, kind in kinds.items() if kind != own}
