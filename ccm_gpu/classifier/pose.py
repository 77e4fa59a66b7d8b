"""Finding the pose in which an image is stored, from how the training images lie. It needs no labels.

A coarse grid of gradient directions is only permuted when its image is turned or inverted, so all eight poses can be
compared with the training images at little cost. The evidence for a pose is the log of a kernel density.

For a set of images that is its own reference, read with `POSE_DESCRIBERS` among its describers:

    finder, evidence = fit_poses(described, groups)
    described = described.undone(evidence.argmax(1))
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.features.cue import Describer
from ccm_gpu.features.cues.fisher import FieldDescriber
from ccm_gpu.features.cues.whole_image import LayoutDescriber
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.poses import N_POSES, in_every_pose, is_inverted
from ccm_gpu.learning.cosines import Groups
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
N_AXES, AXES_SAMPLE = 160, 512
PLAIN_LEAD = 3.5  # of log density
LEAST_GROUPS = 5  # fewer patients cannot show that their class is a pose
STANDARD_ERRORS, ODD_SHARE = 2.5, 0.2


class View(NamedTuple):
    centre: Tensor
    axes: Tensor  # (D, C), half whitened
    n_even: Tensor  # (1,): mirroring an image keeps so many first coordinates, and negates the others
    references: Tensor  # (R, C), of unit length: training images in their usual pose

    def _coordinates(self, cells: Tensor) -> Tensor:
        """Unit vectors (B, 8, C), for each pose undone."""
        return functional.normalize((in_every_pose(cells) - self.centre) @ self.axes, dim=2)

    def similarities(self, cells: Tensor) -> Tensor:
        """(B, 8, R): each pose's cosine with each reference or with its mirror image, whichever is larger."""
        sizes = [int(self.n_even), len(self.axes.T) - int(self.n_even)]
        halves = zip(self._coordinates(cells).split(sizes, dim=2), self.references.T.split(sizes), strict=True)
        even, odd = (own @ references for own, references in halves)
        return even.add_(odd.abs_())

    def referring_to(self, cells: Tensor, poses: Tensor) -> "View":
        undone = self._coordinates(cells)[torch.arange(len(cells)), poses]
        return self._replace(references=torch.cat([self.references, undone]))


@dataclass(frozen=True)
class PoseFinder:
    """Its constants were chosen on UNIFESP, and a model file records them."""

    views: dict[str, View]
    field_cells: int = field(default=6, kw_only=True)
    contrast_floor: float = field(default=0.5, kw_only=True)  # a cell is divided by its contrast plus this of the mean
    sharpness: float = field(default=25.0, kw_only=True)
    field_share: float = field(default=2 / 3, kw_only=True)
    floor: float = field(default=12.5, kw_only=True)  # lower evidence says little: the image is like none in any turn
    head_start: float = field(default=1.4, kw_only=True)  # of the pose in which the image is stored
    polarity_head_start: float = field(default=1.7, kw_only=True)
    doubtful_gap: float = field(default=1.4, kw_only=True)  # a model tries every pose so near to the best
    decision_weight: float = field(default=6.0, kw_only=True)  # and adds its best decision value times this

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

    def evidence(self, cells: Rows, groups: Groups | None = None) -> Tensor:
        """(N, 8), on the CPU; minus infinity for the less likely polarity."""
        return self.weighed(self.compare(cells, groups)["density"])

    def compare(self, cells: Rows, groups: Groups | None = None) -> Arrays:
        """For each pose (N, 8), the log `density`.

        With `groups`, no reference vouches for its own group, and the best `match` and how `alike` it is are given.
        """

        def of_batch(batch: Arrays) -> Arrays:
            field, whole = (view.similarities(_grid(batch[name])) for name, view in self.views.items())
            found = {}
            if groups:
                is_own = (groups[0][batch["row"].cpu(), None] == groups[1]).to(field.device)[:, None]
                field, whole = field.masked_fill_(is_own, -1), whole.masked_fill_(is_own, -1)
                found["alike"], found["match"] = whole.lerp(field, self.field_share).max(2)
            field, whole = (alike.mul_(self.sharpness).exp_().sum(2).log_() for alike in (field, whole))
            return found | {"density": whole.lerp(field, self.field_share)}

        numbered = Rows(cells.take() | {"row": torch.arange(len(cells))}, cells.device)
        return {name: values.cpu() for name, values in numbered.map(of_batch, "Poses").items()}

    def weighed(self, density: Tensor) -> Tensor:
        """The polarity is settled first, since a wrong one costs far more than a wrong turn does."""
        plain, inverted = density.view(-1, 2, N_POSES // 2).logsumexp(2).T
        seems_inverted = inverted > plain + self.polarity_head_start
        evidence = density.logaddexp(torch.tensor(self.floor))
        evidence[:, 0] += self.head_start
        return evidence.masked_fill_(is_inverted(torch.arange(N_POSES)) != seems_inverted[:, None], -torch.inf)

    def contenders(self, evidence: Tensor) -> Tensor:
        """The evidence, with minus infinity for each pose that is too far behind the best to be worth encoding."""
        return evidence.masked_fill(evidence < evidence.amax(1, keepdim=True) - self.doubtful_gap, -torch.inf)

    def referring_to(self, cells: Rows, poses: Tensor) -> "PoseFinder":
        """With these images among its references too, each with its pose undone."""
        views = {name: self.views[name].referring_to(_grid(values), poses) for name, values in cells.take().items()}
        return replace(self, views=views)


def fit_poses(
    described: Described, groups: Tensor, targets: Sequence[Labels] = (), seed: int = 0
) -> tuple[PoseFinder | None, Tensor]:
    """A finder, and its evidence (N, 8) for the images. If a target tells poses apart, there is no finder."""
    with timed("pose"):
        cells = PoseFinder({}).cells(described)
        rows = balanced_rows(strata(targets) if targets else torch.zeros_like(groups), MOST_REFERENCES, seed)
        sample, own = cells.subset(rows), (groups[rows], groups[rows])
        empty = PoseFinder({name: _fitted_view(_grid(values), seed) for name, values in sample.take().items()})
        found = empty.referring_to(sample, torch.zeros_like(rows)).compare(sample, own)
        # Posed references vouch for each other, so what is plain shows only once the likely poses are undone.
        poses = empty.weighed(found["density"]).argmax(1)
        density = empty.referring_to(sample, poses).compare(sample, own)["density"]
        is_posed = empty.weighed(density).argmax(1) > 0
        if any(
            _tells_poses_apart(labels.numbers[rows], own[0], is_posed, found["alike"], found["match"])
            for labels in targets
        ):
            return None, as_stored(len(groups))
        finder = empty.referring_to(sample, _plain_poses(density))
        return finder, finder.evidence(cells, (groups, groups[rows]))


def as_stored(n_images: int) -> Tensor:
    """Evidence that rules out every pose but the stored one."""
    return functional.pad(torch.zeros(n_images, 1), (0, N_POSES - 1), value=-torch.inf)


def adapted_finder(finder: PoseFinder, described: Described, seed: int) -> PoseFinder:
    """With another hospital's images among the references, lest their strangeness be taken for an inversion.

    They keep the turns that the finder gives them. A limb that the two hospitals lay differently is best labelled as it
    lay in training.
    """
    with timed("pose"):
        sample = finder.cells(described).sample(MOST_REFERENCES // 2, seed)
        poses = finder.evidence(sample).argmax(1)
        usual = int(poses.mode().values)  # all may be inverted, say
        own, known = torch.arange(len(sample)), torch.full((len(finder.views[FIELD].references),), -1)
        found = finder.referring_to(sample, torch.full_like(own, usual)).compare(sample, (own, torch.cat([known, own])))
        plain = _plain_poses(found["density"], usual)
        return finder.referring_to(sample, torch.where(is_inverted(poses) == is_inverted(plain), poses, plain))


def _plain_poses(density: Tensor, usual: int = 0) -> Tensor:
    """The poses to undo in references. A doubtful one stays, and so vouches for other images that lie as it does."""
    return (density + PLAIN_LEAD * (torch.arange(N_POSES) == usual)).argmax(1)


def _grid(flat: Tensor) -> Tensor:
    side = round((flat.shape[1] / N_DIRECTIONS) ** 0.5)
    return flat.view(len(flat), side, side, N_DIRECTIONS)


def _fitted_view(cells: Tensor, seed: int) -> View:
    """The axes are those of all poses together, so that they favour none."""
    some = Rows({"cells": cells}, cells.device).sample(AXES_SAMPLE, seed).take()["cells"]
    samples = in_every_pose(some).flatten(0, 1)
    places = torch.arange(samples.shape[1], device=cells.device).view(cells.shape[1:])
    centre, axes, signs = mirror_pca(samples, places.flip(1)[..., MIRRORED_DIRECTIONS].flatten(), N_AXES)
    axes = axes[:, signs.argsort(descending=True, stable=True)]
    variances = ((samples - centre) @ axes).square().mean(0)
    return View(centre, axes / (variances + 1e-4 * variances.max() + 1e-12) ** 0.25, (signs > 0).sum()[None], axes[:0])


def _tells_poses_apart(labels: Tensor, groups: Tensor, is_posed: Tensor, alike: Tensor, match: Tensor) -> bool:
    """Whether some class consists of another's images in other poses, as `upside_down` does of `upright`'s.

    A small class of that kind has far more posed images than the others. A large one vouches for itself, but its images
    match their own class as they are, and another class even better when posed. Merely odd images seldom do the first.
    """
    rival = alike[:, 1:].max(1)
    own, other = labels[match[:, 0]], labels[match[:, 1:].gather(1, rival.indices[:, None])[:, 0]]
    is_known = labels >= 0
    has_rival = is_known & (own >= 0) & (other >= 0) & (rival.values > alike[:, 0])
    changes_class = (own == labels) & (other != labels)
    polls = [(changes_class[has_rival], 0.5)]
    for members in (labels == label for label in labels[is_known].unique()):
        if len(groups[members].unique()) < LEAST_GROUPS:
            continue
        usual = float(is_posed[is_known & ~members].float().mean())
        polls += [
            ((is_posed & (other != labels))[members], usual + ODD_SHARE),
            (changes_class[members & has_rival], 0.5),
        ]
    return any(votes.sum() > chance * len(votes) + STANDARD_ERRORS / 2 * len(votes) ** 0.5 for votes, chance in polls)
