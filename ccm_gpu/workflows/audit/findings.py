"""What is amiss with an archive's files, apart from their labels."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ccm_gpu.curation.archive import Finding, Kind
from ccm_gpu.data.datasets.dataset import Dataset
from ccm_gpu.data.datasets.listing import LeftOut
from ccm_gpu.data.output import printable
from ccm_gpu.errors import BlankImage, NoPicture
from ccm_gpu.features.poses import pose_name
from ccm_gpu.report.page import Card

FINDINGS_FILE = "findings.csv"
CARDS_OF_A_KIND = 6


@dataclass(frozen=True)
class Marks:
    """The findings so far. Each tensor has an entry for each image."""

    modalities: dict[Path, str]  # of the files whose headers name another than the archive's, readable or not
    is_declared: Tensor  # as such a modality
    originals: Tensor  # the row of the image that each is a copy of, or its own
    poses: Tensor
    is_stranger: Tensor

    @classmethod
    def before_learning(cls, data: Dataset, modalities: dict[Path, str], firsts: Tensor) -> Self:
        """`firsts` is equal for copies. The largest file among them counts as the original: exports lose detail."""
        is_declared = torch.tensor([isinstance(image, Path) and image in modalities for image in data.images])
        is_declared &= ~is_declared.all()  # something must stand for the archive
        rows = (firsts.bincount()[firsts] > 1).nonzero()[:, 0].tolist()
        sizes = {row: image.stat().st_size if isinstance(image := data.images[row], Path) else 0 for row in rows}
        best = torch.arange(len(firsts))
        for row in sorted(rows, key=lambda row: (not is_declared[row], sizes[row], -row)):
            best[firsts[row]] = row
        return cls(modalities, is_declared, best[firsts], torch.zeros_like(firsts), torch.zeros_like(is_declared))

    @property
    def is_foreign(self) -> Tensor:
        return self.is_declared | self.is_stranger

    @property
    def is_plain(self) -> Tensor:
        is_original = (self.originals == torch.arange(len(self.originals))) & ~self.is_foreign
        is_plain = is_original & (self.poses == 0)
        return is_plain if is_plain.any() else is_original


def paths_of(data: Dataset, source: Path) -> list[str]:
    return [_path(image, name, source) for image, name in zip(data.images, data.names, strict=True)]


def _path(image: object, name: str, source: Path) -> str:
    """Absolute. An array of a MedMNIST file is named as if that were a folder."""
    return str(image if isinstance(image, Path) else source / name)


def findings_of(data: Dataset, source: Path, marks: Marks) -> list[Finding]:
    """By kind, and within a kind in the order of DATA."""
    paths = paths_of(data, source)
    findings = [Finding(str(path), Kind.NOT_AN_IMAGE, "is no image file") for path in data.other_files]
    findings += [
        Finding(str(path), Kind.OTHER_MODALITY, f"{kind}, by its header") for path, kind in marks.modalities.items()
    ]
    declared = {*map(str, marks.modalities)}
    left_out = (_of_left_out(one, _path(one.source, one.name, source)) for one in data.left_out)
    findings += [one for one in left_out if one.kind is Kind.BLANK or one.path not in declared]
    columns = zip(paths, marks.is_stranger.tolist(), marks.poses.tolist(), marks.originals.tolist(), strict=True)
    for path, is_stranger, pose, original in columns:
        if is_stranger:
            findings.append(Finding(path, Kind.UNFAMILIAR, "is unlike the archive's usual images"))
        if name := pose_name(pose):
            findings.append(Finding(path, Kind.POSE, name))
        if paths[original] != path:
            findings.append(Finding(path, Kind.COPY, paths[original]))
    return sorted(findings, key=lambda finding: list(Kind).index(finding.kind))


def _of_left_out(one: LeftOut, path: str) -> Finding:
    if isinstance(one.error, BlankImage):
        return Finding(path, Kind.BLANK, "has one grey value throughout")
    if isinstance(one.error, NoPicture):
        return Finding(path, Kind.NOT_AN_IMAGE, "is a DICOM object without pixels, such as a report")
    return Finding(path, Kind.NOT_AN_IMAGE, str(one.error).removeprefix(f"{printable(path)}: "))


def finding_cards(data: Dataset, source: Path, findings: list[Finding], has_pictures: bool) -> dict[str, list[Card]]:
    """The first few findings of each kind, for the report."""
    images = dict(zip(paths_of(data, source), data.images, strict=True))
    names = {str(path): str(path.relative_to(source)) for path in data.other_files}
    names |= {_path(one.source, one.name, source): one.name for one in data.left_out}
    names |= zip(images, data.names, strict=True)
    cards: dict[str, list[Card]] = {}
    for path, kind, detail in findings:
        if len(own := cards.setdefault(kind, [])) < CARDS_OF_A_KIND:
            note = f"a copy of {names[detail]}" if kind is Kind.COPY else detail
            own.append(Card(images.get(path) if has_pictures else None, names[path], note=note))
    return cards


def finding_counts(findings: list[Finding]) -> dict[str, int]:
    counts = Counter(finding.kind for finding in findings)
    return {str(kind): counts[kind] for kind in Kind}
