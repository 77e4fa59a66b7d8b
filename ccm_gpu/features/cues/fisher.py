"""Cues of dense descriptors at several scales, with their positions, as Fisher vectors."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from ccm_gpu.errors import require, require_whole
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.ops.canvas import to_unit_range
from ccm_gpu.ops.dense.equalisation import half_equalised
from ccm_gpu.ops.dense.field import FIELD_RULE, FieldRule, exposed_fields
from ccm_gpu.ops.dense.fisher import (
    DAMPING,
    LEAST_SHARE,
    SOFTNESS,
    Mixture,
    descriptor_weights,
    fisher_vectors,
    fit_mixture,
    mirror_pca,
    weighted_points,
)
from ccm_gpu.ops.dense.gradients import CELL, FLATNESS, SPACING, STEERED_MIRROR, UPRIGHT_MIRROR, gradient_descriptors
from ccm_gpu.ops.resampling import resize_each
from ccm_gpu.ops.setia.relational import relational_features
from ccm_gpu.ops.setia.words import to_bytes
from ccm_gpu.runtime.rows import Arrays, Rows

FIELD_SIDE = 180
SAMPLED_IMAGES, SAMPLES = 400, 64_000  # the mixture is fitted to so many descriptors, from so many images

# Setia's rings. Mirroring negates a phase, so his quarter turn comes in both senses.
MIRRORED_RINGS = ((0, 5, 0), (3, 6, 90), (3, 6, -90), (2, 3, 180))
GRID_MARGIN = 6  # pixels; the rings reach this far
RING_DIRECTIONS = 12  # the permutation below holds for no other number
RELATIONAL_MIRROR = torch.arange(48).view(4, 12)[[0, 2, 1, 3]][:, (4 - torch.arange(12)) % 12].flatten()


@dataclass(frozen=True)
class FieldDescriber:
    """Gives a small picture of the exposed field. Dense descriptors would take ten times the space."""

    crop: bool
    field_side: int = field(default=FIELD_SIDE, kw_only=True)
    field_rule: tuple = field(default=FIELD_RULE, kw_only=True)

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        if self.crop:
            return {"picture": to_bytes(exposed_fields(images, sizes, self.field_side, FieldRule(*self.field_rule)))}
        return {"picture": to_bytes(resize_each(images, sizes, (self.field_side, self.field_side)))}


@dataclass(frozen=True)
class FisherStage(Stage):
    sides: tuple[int, ...]
    n_pairs: int
    n_components: int
    thinning: int
    cell: int = field(default=CELL, kw_only=True)
    softness: float = field(default=SOFTNESS, kw_only=True)
    damping: float = field(default=DAMPING, kw_only=True)
    least_share: float = field(default=LEAST_SHARE, kw_only=True)

    @property
    @abstractmethod
    def mirror(self) -> Tensor:
        """The permutation of a descriptor that mirroring the image causes."""

    @abstractmethod
    def grid_side(self, side: int) -> int:
        """How many places, `cell` pixels apart, fit across a picture that is scaled to `side`."""

    @abstractmethod
    def descriptors(self, pictures: Tensor, side: int, nodes: Tensor) -> Tensor:
        """(B, N, D), at the nodes (N, 2) of that grid, which are (column, row). Those of flat patches are short."""

    def _levels(self, pictures: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Each scale's descriptors (B, N, D) and their (x, y) as (N, 2), from -0.5 to 0.5."""
        pictures = to_unit_range(pictures)
        for side in self.sides:
            nodes, places = thinned_grid(self.grid_side(side), self.thinning, self.cell / side, pictures.device)
            yield self.descriptors(pictures, side, nodes), places

    def fit(self, rows: Rows, labels: Tensor, seed: int) -> Arrays:
        rows, generator = rows.sample(SAMPLED_IMAGES, seed), torch.Generator().manual_seed(seed)
        draws = torch.rand(len(rows), SAMPLES // SAMPLED_IMAGES, generator=generator)

        def sample(batch: Arrays) -> Arrays:
            """Draw descriptors in proportion to the weight that they will have."""
            grids, places = zip(*self._levels(batch["picture"]), strict=True)
            descriptors = torch.cat(grids, dim=1)
            ends = (descriptor_weights(descriptors) + 1e-9).double().cumsum(1)
            chosen = torch.searchsorted(ends, batch["draws"] * ends[:, -1:])
            images = torch.arange(len(chosen), device=chosen.device)[:, None]
            return {"descriptors": descriptors[images, chosen], "places": torch.cat(places)[chosen]}

        sampled = Rows(rows.take() | {"draws": draws}, rows.device).map(sample, "Sampling")
        order = torch.randperm(draws.numel(), generator=generator)
        descriptors, places = (sampled[name].flatten(0, 1)[order].to(rows.device) for name in ("descriptors", "places"))
        centre, axes, signs = mirror_pca(descriptors, self.mirror.to(rows.device), self.n_components)
        points = torch.cat([(descriptors - centre) @ axes, places], dim=1)
        mixture = fit_mixture(points, torch.cat([signs, signs.new_tensor([-1, 1])]), self.n_pairs)
        return {"axes": axes, "offset": -centre @ axes, **mixture._asdict()}

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        mixture = Mixture(*(state[name] for name in Mixture._fields))
        projection = state["axes"], state["offset"], self.mirror
        levels = (weighted_points(*level, *projection) for level in self._levels(batch["picture"]))
        points, weights = (torch.cat(parts, dim=1) for parts in zip(*levels, strict=True))
        even, odd = fisher_vectors(points, weights, mixture, self.softness, self.damping, self.least_share)
        return {"even": even.half(), "odd": odd.half()}


@lru_cache(maxsize=64)
def thinned_grid(n: int, thinning: int, step: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """One in `thinning` nodes of an n x n grid, as (column, row), and their (x, y) about its centre, `step` apart.

    The nodes are spread evenly, and their pattern is its own mirror image.

    >>> thinned_grid(3, 2, 1.0, torch.device("cpu"))[0].tolist()
    [[0, 0], [2, 0], [1, 1], [0, 2], [2, 2]]
    """
    rows, columns = torch.cartesian_prod(*[torch.arange(n, device=device)] * 2).T
    is_kept = (columns.minimum(n - 1 - columns) + round(thinning**0.5) * rows) % thinning == 0
    nodes = torch.stack([columns, rows], dim=1)[is_kept]
    return nodes, (nodes - (n - 1) / 2) * step


@dataclass(frozen=True)
class GradientFisher(FisherStage):
    steered: bool
    spacing: float = field(default=SPACING, kw_only=True)
    flatness: float = field(default=FLATNESS, kw_only=True)

    @property
    def mirror(self) -> Tensor:
        return STEERED_MIRROR if self.steered else UPRIGHT_MIRROR

    def grid_side(self, side: int) -> int:
        return side // self.cell - 3

    def descriptors(self, pictures: Tensor, side: int, nodes: Tensor) -> Tensor:
        scaled = resize_each(pictures, None, (side, side))
        return gradient_descriptors(scaled, nodes, self.steered, self.cell, self.spacing, self.flatness)


@dataclass(frozen=True)
class TextureFisher(GradientFisher):
    def _levels(self, pictures: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        return ((values, torch.zeros_like(places)) for values, places in super()._levels(half_equalised(pictures)))

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        return {"even": super().encode(batch, state)["even"]}  # without positions, little tells left from right


@dataclass(frozen=True)
class RelationalFisher(FisherStage):
    epsilon: float
    mirrored_rings: tuple[tuple[float, ...], ...] = field(default=MIRRORED_RINGS, kw_only=True)
    grid_margin: int = field(default=GRID_MARGIN, kw_only=True)

    @property
    def mirror(self) -> Tensor:
        return RELATIONAL_MIRROR

    def grid_side(self, side: int) -> int:
        return (side - 2 * self.grid_margin) // self.cell + 1

    def descriptors(self, pictures: Tensor, side: int, nodes: Tensor) -> Tensor:
        features = relational_features(
            resize_each(pictures, None, (side + 1, side + 1)),  # the extra pixel makes the grid symmetric
            (nodes * self.cell + self.grid_margin).expand(len(pictures), -1, -1),
            self.epsilon,
            rings=self.mirrored_rings,
            n_directions=RING_DIRECTIONS,
        )
        return features.sub_(0.5).mul_(2 / len(RELATIONAL_MIRROR) ** 0.5)


@dataclass
class FisherCue(Cue):
    crop: bool = True
    sides: list[int] = field(default_factory=lambda: [180, 128, 92, 64])
    n_pairs: int = 48  # of words
    n_components: int = 48
    thinning: int = 3  # a descriptor is taken at one in so many places of the grid

    def __post_init__(self) -> None:
        # The limits are not taken from FIELD_SIDE or CELL, since saved models must still pass if those change.
        fitting = self.sides and all(side in range(16, 181, 4) for side in self.sides)
        require(fitting, f"sides={self.sides} must be multiples of 4 from 16 to 180")
        require_whole("n_pairs", self.n_pairs, 1, 512)
        require_whole("n_components", self.n_components, 1, 128)
        require_whole("thinning", self.thinning, 1, 16)

    def describer(self) -> FieldDescriber:
        return FieldDescriber(self.crop)


@dataclass
class SteeredCue(FisherCue):
    """The keys `steered.*`: gradient descriptors turned to their own direction, for limbs that lie at any angle."""

    n_pairs: int = 96
    thinning: int = 1  # 2 or 3 would add a quarter of a point to the error on UNIFESP

    def parts(self) -> dict[str, Part]:
        return {"even": Part("linear", 0.8), "odd": Part("linear", 0.15)}

    def stages(self) -> list[Stage]:
        return [GradientFisher(tuple(self.sides), self.n_pairs, self.n_components, self.thinning, steered=True)]


@dataclass
class TextureCue(FisherCue):
    """The keys `texture.*`: steered descriptors without their positions, on evened grey levels.

    Hospitals differ in how they lay a limb on the detector and in how they render it. This cue sees little of either.
    """

    n_pairs: int = 96
    thinning: int = 2

    def parts(self) -> dict[str, Part]:
        return {"even": Part("linear", 0.8)}

    def stages(self) -> list[Stage]:
        return [TextureFisher(tuple(self.sides), self.n_pairs, self.n_components, self.thinning, steered=True)]


@dataclass
class UprightCue(FisherCue):
    """The keys `upright.*`: gradient descriptors as they lie."""

    thinning: int = 4

    def parts(self) -> dict[str, Part]:
        return {"even": Part("linear", 0.3), "odd": Part("linear", 0.1)}

    def stages(self) -> list[Stage]:
        return [GradientFisher(tuple(self.sides), self.n_pairs, self.n_components, self.thinning, steered=False)]


@dataclass
class RelationalCue(FisherCue):
    """The keys `relational.*`: Setia's relational features, on a dense grid."""

    sides: list[int] = field(default_factory=lambda: [128, 64])
    n_pairs: int = 32
    n_components: int = 24
    epsilon: float = 0.1  # twice the paper's, as slopes are steeper on a small picture

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("relational.n_components", self.n_components, 1, len(RELATIONAL_MIRROR))
        require(self.epsilon > 0, f"relational.epsilon={self.epsilon} must be positive")

    def parts(self) -> dict[str, Part]:
        return {"even": Part("linear", 0.1), "odd": Part("linear", 0.05)}

    def stages(self) -> list[Stage]:
        return [RelationalFisher(tuple(self.sides), self.n_pairs, self.n_components, self.thinning, self.epsilon)]
