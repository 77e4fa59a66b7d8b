"""Cues of the whole image: NCTU's five features, the nearest-neighbour baseline's small copy, and the layout."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ccm_gpu.errors import require, require_choice, require_whole
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.features.cues.vectors import Standardise
from ccm_gpu.ops.dense.gradients import MIRRORED_DIRECTIONS, direction_cells
from ccm_gpu.ops.nctu import coherence, correlogram, gabor, grey_levels, layout
from ccm_gpu.ops.resampling import resize_each
from ccm_gpu.runtime.rows import Arrays

NCTU_FEATURES = ("facade", "histogram", "coherence", "correlogram", "gabor")
LAYOUT_CELL = 8  # pixels
LAYOUT_DAMPING = 1e-3  # added to a vector's length before dividing by it


@dataclass(frozen=True)
class NctuDescriber:
    features: tuple[str, ...]
    coherence_classes: int
    grey_classes: int = field(default=grey_levels.N_GREY_CLASSES, kw_only=True)
    dark: float = field(default=grey_levels.DARK, kw_only=True)
    bright: float = field(default=grey_levels.BRIGHT, kw_only=True)
    normalised_side: int = field(default=grey_levels.NORMALISED_SIDE, kw_only=True)
    facade_side: int = field(default=layout.FACADE_SIDE, kw_only=True)
    histogram_grid: int = field(default=layout.GRID, kw_only=True)
    histogram_bins: int = field(default=layout.N_BINS, kw_only=True)
    histogram_delta: float = field(default=layout.DELTA, kw_only=True)
    big_fraction: float = field(default=coherence.BIG_FRACTION, kw_only=True)
    smoothing_window: int = field(default=coherence.SMOOTHING_WINDOW, kw_only=True)
    bright_fraction: float = field(default=correlogram.BRIGHT_FRACTION, kw_only=True)
    bright_threshold: float = field(default=correlogram.BRIGHT_THRESHOLD, kw_only=True)
    correlogram_edges: tuple[float, ...] = field(default=correlogram.DISTANCE_EDGES, kw_only=True)
    gabor_scales: int = field(default=gabor.N_SCALES, kw_only=True)
    gabor_orientations: int = field(default=gabor.N_ORIENTATIONS, kw_only=True)
    lowest_frequency: float = field(default=gabor.LOWEST_FREQUENCY, kw_only=True)
    highest_frequency: float = field(default=gabor.HIGHEST_FREQUENCY, kw_only=True)

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        normalised = grey_levels.relative_normalisation(
            images, sizes, n_classes=self.grey_classes, dark=self.dark, bright=self.bright, side=self.normalised_side
        )
        chosen = [self._feature(name, normalised) for name in NCTU_FEATURES if name in self.features]
        return {"vector": torch.cat(chosen, dim=1)}

    def _feature(self, name: str, images: Tensor) -> Tensor:
        if name == "facade":
            return layout.facade(images, self.facade_side)
        if name == "histogram":
            return layout.fuzzy_histogram_layout(
                images, grid=self.histogram_grid, n_bins=self.histogram_bins, delta=self.histogram_delta
            )
        if name == "coherence":
            return coherence.coherence_moment(
                images, self.coherence_classes, big_fraction=self.big_fraction, window=self.smoothing_window
            )
        if name == "correlogram":
            return correlogram.grey_correlogram(
                images, fraction=self.bright_fraction, threshold=self.bright_threshold, edges=self.correlogram_edges
            )
        return gabor.gabor_features(
            images,
            n_scales=self.gabor_scales,
            n_orientations=self.gabor_orientations,
            lowest=self.lowest_frequency,
            highest=self.highest_frequency,
        )


@dataclass
class NctuCue(Cue):
    """The keys `nctu.*`."""

    features: list[str] = field(default_factory=lambda: list(NCTU_FEATURES))
    coherence_classes: int = coherence.N_CLASSES

    def __post_init__(self) -> None:
        require(self.features, f"nctu.features is empty: choose some of {', '.join(NCTU_FEATURES)}")
        for name in self.features:
            require_choice("nctu.features", name, NCTU_FEATURES)
        require_whole("nctu.coherence_classes", self.coherence_classes, 2, 64)

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("rbf")}

    def describer(self) -> NctuDescriber:
        return NctuDescriber(tuple(self.features), self.coherence_classes)

    def stages(self) -> list[Stage]:
        return [Standardise()]


@dataclass(frozen=True)
class ThumbnailDescriber:
    side: int

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        return {"vector": resize_each(images, sizes, (self.side, self.side)).flatten(1)}


@dataclass
class ThumbnailCue(Cue):
    """The keys `thumbnail.*`."""

    side: int = 32

    def __post_init__(self) -> None:
        require_whole("thumbnail.side", self.side, 1, 256)

    @property
    def is_histogram(self) -> bool:
        return True

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("rbf")}

    def describer(self) -> ThumbnailDescriber:
        return ThumbnailDescriber(self.side)

    def stages(self) -> list[Stage]:
        return []


@dataclass(frozen=True)
class LayoutDescriber:
    n_cells: int
    cell: int = field(default=LAYOUT_CELL, kw_only=True)
    damping: float = field(default=LAYOUT_DAMPING, kw_only=True)

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        side = self.n_cells * self.cell
        cells = direction_cells(resize_each(images, sizes, (side, side)), self.cell).sqrt()
        mirrored = cells.flip(2)[..., MIRRORED_DIRECTIONS]
        length = torch.linalg.vector_norm(cells, dim=(1, 2, 3))[:, None] + self.damping
        return {"even": (cells + mirrored).flatten(1) / length, "odd": (cells - mirrored).flatten(1) / length}


@dataclass
class LayoutCue(Cue):
    """The keys `layout.*`: a coarse grid of gradient directions over the whole image, margins included."""

    n_cells: int = 8

    def __post_init__(self) -> None:
        require_whole("layout.n_cells", self.n_cells, 1, 32)

    def parts(self) -> dict[str, Part]:
        return {"even": Part("rbf", 0.17), "odd": Part("rbf", 0.05)}

    def describer(self) -> LayoutDescriber:
        return LayoutDescriber(self.n_cells)

    def stages(self) -> list[Stage]:
        return []
