"""Finding the pose in which an image is stored, from how the training images lie. It needs no labels.

A coarse grid of gradient directions is only permuted when its image is turned or inverted, so all eight poses can be
compared with the training images at little cost. The evidence for a pose is the log of a kernel density.

For a set of images that is its own reference, read with `POSE_DESCRIBERS` among its describers:

    finder, poses = fit_poses(described, groups)
    described = described.undone(poses)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.cue import Describer
from ccm_gpu.features.cues.fisher import FieldDescriber
from ccm_gpu.features.cues.whole_image import LayoutDescriber
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.poses import N_POSES, undone_cells
from ccm_gpu.learning.labels import Labels, strata
from ccm_gpu.learning.splits import balanced_rows
from ccm_gpu.ops.canvas import to_unit_range
from ccm_gpu.ops.dense.fisher import mirror_pca
from ccm_gpu.ops.dense.gradients import MIRRORED_DIRECTIONS, N_DIRECTIONS, direction_cells
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Arrays, Rows

# The two views of an image. They equal the describers of the fusions' own cues, and so cost nothing there.
FIELD, WHOLE = "pose.field", "pose.whole"
POSE_DESCRIBERS: dict[str, Describer] = {FIELD: FieldDescriber(crop=True), WHOLE: LayoutDescriber(n_cells=8)}

MOST_REFERENCES = 2048
N_AXES, AXES_SAMPLE = 128, 512
CLEANING_ROUNDS = 2
STANDARD_ERRORS = 2.5


class View(NamedTuple):
    centre: Tensor
    axes: Tensor  # (D, C), half whitened
    is_odd: Tensor  # (C,): whether mirroring an image negates that coordinate
    references: Tensor  # (R, C), of unit length: training images in their usual pose

    def coordinates(self, cells: Tensor) -> Tensor:
        """Unit vectors (B, 8, C), for each pose undone."""
        posed = torch.stack([undone_cells(cells, pose).flatten(1) for pose in range(N_POSES)], dim=1)
        return functional.normalize((posed - self.centre) @ self.axes, dim=2)

    def similarities(self, coordinates: Tensor) -> Tensor:
        """(B, 8, R): the cosine with each reference or with its mirror image, whichever is larger."""
        even, odd = (coordinates[..., part] @ self.references[:, part].T for part in (~self.is_odd, self.is_odd))
        return even.add_(odd.abs_())


@dataclass(frozen=True)
class PoseFinder:
    """Its constants were chosen on UNIFESP, and a model file records them."""

    views: dict[str, View]
    field_cells: int = field(default=6, kw_only=True)
    contrast_floor: float = field(default=0.5, kw_only=True)  # a cell is divided by its contrast plus this of the mean
    sharpness: float = field(default=25.0, kw_only=True)
    field_share: float = field(default=2 / 3, kw_only=True)
    head_start: float = field(default=1.4, kw_only=True)  # of the pose in which the image is stored
    doubtful_gap: float = field(default=1.3, kw_only=True)  # a model tries every pose so near to the best
    decision_weight: float = field(default=5.0, kw_only=True)  # and adds its best decision value times this

    def cells(self, described: Described) -> Rows:
        """Both views as flat grids of unit length, in which faint and strong parts count more nearly alike."""

        def of_field(batch: Arrays) -> Arrays:
            pictures = to_unit_range(batch["picture"])
            return {FIELD: self._evened(direction_cells(pictures, pictures.shape[3] // self.field_cells).sqrt())}

        def of_whole(batch: Arrays) -> Arrays:
            return {WHOLE: self._evened(_grid(batch["even"] + batch["odd"]))}

        grids = described.cues[FIELD].map(of_field, "Poses") | described.cues[WHOLE].map(of_whole, "Poses")
        return Rows(grids, described.identity.device)

    def _evened(self, cells: Tensor) -> Tensor:
        energy = cells.square().sum(3, keepdim=True)
        cells = cells / (energy + self.contrast_floor * energy.mean((1, 2), keepdim=True) + 1e-9).sqrt()
        return functional.normalize((cells - cells.mean((1, 2, 3), keepdim=True)).flatten(1))

    def evidence(self, cells: Rows, groups: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """(N, 8), on the CPU. With the groups of the images and of the references, no image vouches for its own."""

        def of_batch(batch: Arrays) -> Arrays:
            total = torch.zeros((), device=cells.device)
            for name, alike in self._similarities(batch, groups).items():
                share = self.field_share if name == FIELD else 1 - self.field_share
                total = total + share * alike.mul_(self.sharpness).exp_().sum(2).log()
            return {"evidence": total}

        evidence = _numbered(cells).map(of_batch, "Poses")["evidence"].cpu()
        evidence[:, 0] += self.head_start
        return evidence

    def _similarities(self, batch: Arrays, groups: tuple[Tensor, Tensor] | None) -> Arrays:
        found = {name: view.similarities(view.coordinates(_grid(batch[name]))) for name, view in self.views.items()}
        if groups:
            is_own = (groups[0][batch["row"].cpu(), None] == groups[1]).to(batch["row"].device)[:, None]
            found = {name: alike.masked_fill_(is_own, -1) for name, alike in found.items()}
        return found


def fit_poses(
    described: Described, groups: Tensor, targets: Sequence[Labels] = (), seed: int = 0
) -> tuple[PoseFinder | None, Tensor]:
    """A finder, and the pose of each of the images. If a target tells poses apart, there is no finder and all are 0."""
    with timed("pose"):
        cells = PoseFinder({}).cells(described)
        rows = balanced_rows(strata(targets) if targets else torch.zeros_like(groups), MOST_REFERENCES, seed)
        sample, own = cells.subset(rows), (groups[rows], groups[rows])
        views = {name: _fitted_view(_grid(values), seed) for name, values in sample.take().items()}
        coordinates = {name: views[name].coordinates(_grid(values)) for name, values in sample.take().items()}

        def finder_with(poses: Tensor) -> PoseFinder:
            undone = {name: values[torch.arange(len(rows)), poses] for name, values in coordinates.items()}
            return PoseFinder({name: view._replace(references=undone[name]) for name, view in views.items()})

        finder = finder_with(torch.zeros_like(rows))
        matches = _best_matches(finder, sample, own) if targets else {}
        if any(_tells_poses_apart(labels.numbers[rows], **matches) for labels in targets):
            return None, torch.zeros_like(groups)
        for _ in range(CLEANING_ROUNDS - 1):  # references that are posed themselves would vouch for that pose
            finder = finder_with(finder.evidence(sample, own).argmax(1))
        poses = finder.evidence(cells, (groups, groups[rows])).argmax(1)
        return finder_with(poses[rows]), poses


def _grid(flat: Tensor) -> Tensor:
    side = round((flat.shape[1] / N_DIRECTIONS) ** 0.5)
    return flat.view(len(flat), side, side, N_DIRECTIONS)


def _numbered(cells: Rows) -> Rows:
    return Rows(cells.take() | {"row": torch.arange(len(cells))}, cells.device)


def _fitted_view(cells: Tensor, seed: int) -> View:
    """The axes are those of all poses together, so that they favour none."""
    some = Rows({"cells": cells}, cells.device).sample(AXES_SAMPLE, seed).take()["cells"]
    samples = torch.cat([undone_cells(some, pose).flatten(1) for pose in range(N_POSES)])
    places = torch.arange(samples.shape[1], device=cells.device).view(cells.shape[1:])
    centre, axes, signs = mirror_pca(samples, places.flip(1)[..., MIRRORED_DIRECTIONS].flatten(), N_AXES)
    variances = ((samples - centre) @ axes).square().mean(0)
    return View(centre, axes / (variances + 1e-4 * variances.max() + 1e-12) ** 0.25, signs < 0, axes[:0])


def _best_matches(finder: PoseFinder, sample: Rows, groups: tuple[Tensor, Tensor]) -> Arrays:
    """For each reference in each pose (R, 8), the most alike reference of another group, and how alike it is."""

    def best(batch: Arrays) -> Arrays:
        field, whole = finder._similarities(batch, groups).values()
        return dict(zip(("alike", "match"), whole.lerp_(field, finder.field_share).max(2), strict=True))

    return {name: values.cpu() for name, values in _numbered(sample).map(best, "Poses").items()}


def _tells_poses_apart(labels: Tensor, alike: Tensor, match: Tensor) -> bool:
    """Whether some class consists of another's images in another pose, as `upside_down` does of `upright`'s.

    Images that are merely odd also match another class better when posed. But they are a minority of their class, and
    seldom match that class as they are.
    """
    rival = alike[:, 1:].max(1)
    own, other = labels[match[:, 0]], labels[match[:, 1:].gather(1, rival.indices[:, None])[:, 0]]
    is_known, has_rival = (labels >= 0) & (own >= 0) & (other >= 0), rival.values > alike[:, 0]
    changes_class = has_rival & (other != labels)
    classes = [is_known & (labels == label) for label in labels[is_known].unique()]
    polls = [changes_class[members] for members in classes]
    polls += [(changes_class & (own == labels))[members & has_rival] for members in (is_known, *classes)]
    return any(2 * poll.sum() - len(poll) > STANDARD_ERRORS * len(poll) ** 0.5 for poll in polls)
