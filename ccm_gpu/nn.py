"""The four stages of Setia's method as torch modules. Each is thin over an op, which defines its result."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ccm_gpu.ops.autograd import float_type
from ccm_gpu.ops.setia.pairs import ANGLE_EDGES, DISTANCE_EDGES, N_CLUSTERS, cooccurrence
from ccm_gpu.ops.setia.relational import EPSILON, N_DIRECTIONS, RINGS, relational_features
from ccm_gpu.ops.setia.salient import BORDER, LEVELS, N_POINTS, WAVELET, salient_points
from ccm_gpu.ops.setia.words import N_SAMPLES, kmeans, nearest_words, soft_words
from ccm_gpu.runtime.rows import sample_rows

__all__ = ["Codebook", "Cooccurrence", "RelationalFeatures", "WaveletSaliency"]


class _Stage(Module):
    _SETTINGS: ClassVar[tuple[str, ...]]

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._SETTINGS}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


class WaveletSaliency(_Stage):
    """The pixels at which the strongest tracks of wavelet coefficients end. See `ops.salient_points`.

    Shapes:
        images: (B, 1, H, W).
        sizes: (B, 2), each image's height and width, for a canvas of mixed sizes.
        result: points (B, N, 2) as int64 (x, y), and their saliency (B, N). A missing point is (-1, -1), with 0.

    >>> image = torch.zeros(1, 1, 16, 16)
    >>> image[0, 0, 8, 8] = 1  # two levels see 1/2 and 1/4 of the dot; the gradient is largest beside it
    >>> WaveletSaliency(n_points=1, levels=2)(image)
    (tensor([[[9, 8]]]), tensor([[0.7500]]))
    """

    _SETTINGS = ("n_points", "wavelet", "levels", "threshold", "border")

    def __init__(
        self,
        n_points: int = N_POINTS,
        *,
        wavelet: str = WAVELET,
        levels: int = LEVELS,
        threshold: float = 0.0,
        border: int = BORDER,
    ) -> None:
        super().__init__()
        self.n_points, self.wavelet, self.levels = n_points, wavelet, levels
        self.threshold, self.border = threshold, border

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return salient_points(images, sizes=sizes, **self._settings())


class RelationalFeatures(_Stage):
    """Soft comparisons of the grey values on pairs of rings around each point. See `ops.relational_features`.

    Shapes:
        images: (B, 1, H, W).
        points: (B, N, 2) as (x, y).
        scales: (B, N), factors for each point's radii.
        sizes: (B, 2), each image's height and width, for a canvas of mixed sizes.
        result: (B, N, len(rings) * n_directions), in [0, 1].

    >>> ramp = torch.arange(9.0).expand(1, 1, 9, 9) / 100  # two pixels to the left it is darker by 0.02
    >>> RelationalFeatures(rings=[(0, 2, 0)], n_directions=2)(ramp, torch.tensor([[[4, 4]]]))  # (0.05 + 0.02) / 0.1
    tensor([[[0.7000, 0.3000]]])
    """

    _SETTINGS = ("epsilon", "rings", "n_directions")

    def __init__(
        self, epsilon: float = EPSILON, *, rings: Sequence[Sequence[float]] = RINGS, n_directions: int = N_DIRECTIONS
    ) -> None:
        super().__init__()
        self.epsilon, self.rings, self.n_directions = epsilon, rings, n_directions

    def forward(
        self, images: Tensor, points: Tensor, scales: Tensor | None = None, sizes: Tensor | None = None
    ) -> Tensor:
        return relational_features(images, points, scales=scales, sizes=sizes, **self._settings())


class Codebook(_Stage):
    """The word of each feature: the number of the nearest k-means centre.

    With a `temperature`, words are soft: a feature's shares are the softmax of `-squared distance / temperature`, and
    gradients reach the features and the parameter `centres`. Call `fit` or `load_state_dict` first.

    Shapes:
        features: (..., D).
        centres: (n_clusters, D).
        result: (...) as int64, or (..., n_clusters) with a temperature.

    >>> codebook = Codebook(n_clusters=2).fit(torch.tensor([[0.0], [1], [8], [9]]))
    >>> codebook.centres.detach()[codebook(torch.tensor([[2.0], [7]]))]
    tensor([[0.5000],
            [8.5000]])
    """

    _SETTINGS = ("n_clusters", "temperature")

    def __init__(self, n_clusters: int = N_CLUSTERS, *, temperature: float | None = None) -> None:
        super().__init__()
        self.n_clusters, self.temperature = n_clusters, temperature
        self.centres = Parameter(torch.empty(n_clusters, 0))  # the features' length is not known yet
        self.register_load_state_dict_pre_hook(_take_saved_length)

    def fit(self, features: Tensor, *, n_samples: int = N_SAMPLES, seed: int = 0) -> Self:
        """Set the centres by k-means on at most `n_samples` of the features, and move them to the features' device."""
        if features.ndim < 2 or features.numel() == 0:
            raise ValueError(f"need features (..., D) to fit to, not {tuple(features.shape)}")
        samples = features.detach().flatten(0, -2)
        centres = kmeans(samples[sample_rows(len(samples), n_samples, seed)], self.n_clusters, seed)
        self.centres.data, self.centres.grad = centres.to(float_type(features, self.centres)), None
        return self

    def forward(self, features: Tensor) -> Tensor:
        length = self.centres.shape[1]
        if length == 0:
            raise RuntimeError("this Codebook has no centres yet: call fit or load_state_dict first")
        if features.ndim < 2 or features.shape[-1] != length:
            raise ValueError(f"features must have the shape (..., {length}), not {tuple(features.shape)}")
        if self.temperature is None:
            return nearest_words(features, self.centres)
        return soft_words(features, self.centres, self.temperature)


def _take_saved_length(codebook: Codebook, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    saved = state.get(f"{prefix}centres")
    if saved is not None and codebook.centres.numel() == 0 and len(saved) == codebook.n_clusters:
        codebook.centres.data = codebook.centres.new_empty(saved.shape)


class Cooccurrence(_Stage):
    """The pairs of points, counted by their two words, their distance and their angle. See `ops.cooccurrence`.

    A point at (-1, -1) is missing, and is not counted whatever its word.

    Shapes:
        points: (B, N, 2) as (x, y).
        words: (B, N), or soft words (B, N, n_clusters).
        scales: (B, N). A pair's distance is divided by the geometric mean of its two scales.
        result: (B, n_clusters, n_clusters, distances, angles), as int32, or as floats if fuzzy or soft.

    >>> points, words = torch.tensor([[[20, 20], [0, 0], [-1, -1]]]), torch.tensor([[0, 1, 1]])
    >>> Cooccurrence(n_clusters=2)(points, words)[0].nonzero()  # from word 1 to word 0: 28 px at 45 degrees
    tensor([[1, 0, 1, 1]])
    """

    _SETTINGS = ("n_clusters", "distance_edges", "angle_edges", "fuzzy")

    def __init__(
        self,
        n_clusters: int = N_CLUSTERS,
        *,
        distance_edges: Sequence[float] = DISTANCE_EDGES,
        angle_edges: Sequence[float] = ANGLE_EDGES,
        fuzzy: bool = False,
    ) -> None:
        super().__init__()
        self.n_clusters, self.fuzzy = n_clusters, fuzzy
        self.distance_edges, self.angle_edges = distance_edges, angle_edges

    def forward(self, points: Tensor, words: Tensor, scales: Tensor | None = None) -> Tensor:
        if points.shape[:-1] == words.shape[:2]:  # the op names any other shapes in its error
            missing = (points == -1).all(-1)
            words = words.masked_fill(missing[..., None], 0) if words.ndim == 3 else words.where(~missing, -1)
        return cooccurrence(points, words, scales=scales, **self._settings())
