"""Cues of the whole image: NCTU's five features, the nearest-neighbour baseline's small copy, and the layout."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ccm_gpu.errors import require, require_choice, require_whole
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.features.cues.vectors import Standardise
from ccm_gpu.ops.canvas import resize_each
from ccm_gpu.ops.dense.gradients import MIRRORED_DIRECTIONS, direction_cells
from ccm_gpu.ops.nctu.coherence import N_CLASSES, coherence_moment
from ccm_gpu.ops.nctu.correlogram import grey_correlogram
from ccm_gpu.ops.nctu.gabor import gabor_features
from ccm_gpu.ops.nctu.grey_levels import relative_normalisation
from ccm_gpu.ops.nctu.layout import facade, fuzzy_histogram_layout
from ccm_gpu.runtime.rows import Arrays

NCTU_FEATURES = ("facade", "histogram", "coherence", "correlogram", "gabor")
LAYOUT_CELL = 8  # pixels


@dataclass(frozen=True)
class NctuDescriber:
    features: tuple[str, ...]
    coherence_classes: int

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        coherence = partial(coherence_moment, n_classes=self.coherence_classes)
        functions: list[Callable] = [facade, fuzzy_histogram_layout, coherence, grey_correlogram, gabor_features]
        normalised = relative_normalisation(images, sizes)
        chosen = [function for name, function in zip(NCTU_FEATURES, functions, strict=True) if name in self.features]
        return {"vector": torch.cat([function(normalised) for function in chosen], dim=1)}


@dataclass
class NctuCue(Cue):
    """The keys `nctu.*`."""

    features: list[str] = field(default_factory=lambda: list(NCTU_FEATURES))
    coherence_classes: int = N_CLASSES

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

    def __call__(self, images: Tensor, sizes: Tensor) -> Arrays:
        side = self.n_cells * LAYOUT_CELL
        cells = direction_cells(resize_each(images, sizes, (side, side)), LAYOUT_CELL).sqrt()
        mirrored = cells.flip(2)[..., MIRRORED_DIRECTIONS]
        length = torch.linalg.vector_norm(cells, dim=(1, 2, 3))[:, None] + 1e-3
        return {"even": (cells + mirrored).flatten(1) / length, "odd": (cells - mirrored).flatten(1) / length}


@dataclass
class LayoutCue(Cue):
    """The keys `layout.*`: a coarse grid of gradient directions over the whole image, margins included."""

    n_cells: int = 8

    def __post_init__(self) -> None:
        require_whole("layout.n_cells", self.n_cells, 1, 32)

    def parts(self) -> dict[str, Part]:
        return {"even": Part("rbf", 0.3), "odd": Part("rbf", 0.05)}

    def describer(self) -> LayoutDescriber:
        return LayoutDescriber(self.n_cells)

    def stages(self) -> list[Stage]:
        return []
