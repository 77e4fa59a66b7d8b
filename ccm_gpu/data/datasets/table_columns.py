"""Which columns of a table hold the files, labels, patients, studies and folds."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.data.datasets import irma_layout
from ccm_gpu.data.datasets.listing import Need, Selection
from ccm_gpu.data.datasets.tables import NoHeader, Table, column_key, read_table, usual_columns
from ccm_gpu.errors import require

# The usual names of each column, as letters and digits, the surest first. Some sets name their files by patient.
_PATH_COLUMNS = (
    "path",
    "(file|image|img|dicom)(path|file(name|path)?|name)|file",
    "imageindex|(image|img|dicom|file)id|sopinstanceuid|image|img",
    "id",
    "patientid",
)
_LABEL_COLUMNS = ("label", "labels|class|target")
PATIENT_COLUMNS = (
    "patient",
    "patientid",
    "(patient|pat|pt|subject|subj|participant|person)(id|uid|key|code|no|nr|num|number)|subject|participant|mrn|pid",
    ".*(patient|subject)id.*|patientname|caseid",
)
_STUDY_COLUMNS = ("study(instance)?u?id", "accession(no|number)?|examid")
_NAME_COLUMNS = "add one, or name the columns with --path-column and --label"


class Cells(NamedTuple):
    """What is read of one row, or the names of those columns."""

    path: str
    patient: str
    study: str
    fold: str
    labels: tuple[str, ...]


def open_table(path: Path, selection: Selection, need: Need) -> tuple[Table, Cells]:
    """The table, and the names of the columns to read."""

    def names_in(columns: list[str], has_labels: bool) -> Cells:
        names = _column_names(columns, selection)
        if need is Need.IGNORED:  # The arguments may be meant for the labelled table beside this one.
            is_given = column_key(names.path) in columns
            names = names._replace(fold="", path=names.path if is_given else _column_names(columns, Selection()).path)
        return names if has_labels else names._replace(labels=())

    def is_header(columns: list[str], has_labels: bool) -> bool:
        names = names_in(columns, has_labels)
        needed = [names.path, *(part for label in names.labels for part in joined_columns(label, columns))]
        return all(column_key(name) in columns for name in needed)

    def opened(has_labels: bool) -> tuple[Table, Cells]:
        labels = f" and {', '.join(map(repr, selection.labels or ['label']))}" if has_labels else ""
        expected = f"the column{'s' * has_labels} {selection.path_column or 'path'!r}{labels}"
        fits = partial(is_header, has_labels=has_labels)
        table = irma_layout.read_code_list(path) or read_table(path, fits, expected, _NAME_COLUMNS)
        require(fits(table.columns), "lists only image ids and IRMA codes; leave out --label and --path-column")
        return table, names_in(table.columns, has_labels)

    if need is Need.OPTIONAL and not selection.labels:
        with suppress(NoHeader):
            return opened(has_labels=True)
    return opened(has_labels=need is Need.REQUIRED or bool(selection.labels))


def _column_names(columns: list[str], selection: Selection) -> Cells:
    def usual(patterns: Sequence[str], default: str = "") -> str:
        return next(iter(usual_columns(columns, patterns)), default)

    is_irma = irma_layout.is_irma_table(columns)
    return Cells(
        selection.path_column or ("image_id" if is_irma else usual(_PATH_COLUMNS, "path")),
        selection.patient or usual(PATIENT_COLUMNS),
        usual(_STUDY_COLUMNS),
        "fold",
        tuple(selection.labels) or ("irma_code" if is_irma else usual(_LABEL_COLUMNS, "label"),),
    )


def joined_columns(label: str, columns: list[str]) -> list[str]:
    """`A+B` joins two columns, unless one has that very name."""
    return [label] if column_key(label) in columns else label.split("+")
