"""Setia's cue, with every variant that the paper describes."""

from dataclasses import dataclass, field, fields

from ccm_gpu.errors import require, require_choice, require_whole
from ccm_gpu.features.cue import Cue, Part, Stage
from ccm_gpu.features.cues.local import Codebook, LocalDescriber, ShiftRings
from ccm_gpu.features.cues.vectors import PrincipalComponents, SelectFeatures, Standardise
from ccm_gpu.ops.nctu.grey_levels import count_values
from ccm_gpu.ops.setia import pairs, relational, salient
from ccm_gpu.ops.setia.wavelet import filter_bank
from ccm_gpu.ops.setia.words import N_SAMPLES
from ccm_gpu.runtime.rows import Arrays

MOST_POINTS = 10_000
LONGEST_VECTOR = 1_000_000


@dataclass(frozen=True)
class CountPairs(Stage):
    n_clusters: int
    distance_edges: tuple[float, ...]
    angle_edges: tuple[float, ...]
    fuzzy: bool
    rotation_invariant: bool
    statistics: bool

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        counts = pairs.cooccurrence(
            batch["points"],
            batch["words"],
            self.n_clusters,
            distance_edges=self.distance_edges,
            angle_edges=self.angle_edges,
            scales=batch.get("scales"),
            fuzzy=self.fuzzy,
        )
        if self.rotation_invariant:
            counts = pairs.without_angles(counts)
        return {"vector": (pairs.sector_statistics(counts) if self.statistics else counts).flatten(1)}


@dataclass(frozen=True)
class CountWords(Stage):
    n_clusters: int

    def encode(self, batch: Arrays, state: Arrays) -> Arrays:
        slots = batch["words"].long() + 1  # slot 0 takes the missing points
        return {"vector": count_values(slots, self.n_clusters + 1)[:, 1:].int()}


@dataclass
class CooccurrenceCue(Cue):
    """The keys `ccm.*`. docs/papers.md maps each to its place in the paper. Angles are in degrees."""

    detector: str = "wavelet"  # or dog, whose points have scales
    n_points: int = salient.N_POINTS
    min_saliency: float = 0.0  # keep only the points above it, up to n_points
    wavelet: str = salient.WAVELET
    levels: int = salient.LEVELS
    coefficient_threshold: float = 0.0

    epsilon: float = relational.EPSILON
    rings: list[list[float]] = field(default_factory=lambda: [list(ring) for ring in relational.RINGS])
    n_directions: int = relational.N_DIRECTIONS
    rotation_invariant: bool = False
    virtual_shifts: list[int] = field(default_factory=list)
    position_weight: float = 0.0  # appends (x, y), as fractions of the image's sides, times this

    n_clusters: int = pairs.N_CLUSTERS
    n_samples: int = N_SAMPLES

    summary: str = "matrix"  # or statistics (three for each sector), or bag (of words)
    max_distance: float = pairs.MAX_DISTANCE
    n_distances: int = pairs.N_DISTANCES
    n_angles: int = pairs.N_ANGLES
    distance_edges: list[float] | None = None  # in place of the even bins
    angle_edges: list[float] | None = None
    fuzzy: bool = False

    reduce: str = "none"  # or pca, filter, wrapper
    n_features: int = 1000

    def __post_init__(self) -> None:
        require_choice("ccm.detector", self.detector, ("wavelet", "dog"))
        require_choice("ccm.summary", self.summary, ("matrix", "statistics", "bag"))
        require_choice("ccm.reduce", self.reduce, ("none", "pca", "filter", "wrapper"))
        if self.wavelet != salient.WAVELET:
            filter_bank(self.wavelet)
        limits = {"n_points": MOST_POINTS, "levels": 16, "n_directions": 360, "n_clusters": 2**15 - 1}
        for key in (*limits, "n_samples", "n_distances", "n_angles", "n_features"):
            require_whole(f"ccm.{key}", getattr(self, key), 1, limits.get(key, LONGEST_VECTOR))
        for key in ("min_saliency", "coefficient_threshold", "epsilon", "position_weight"):
            require(getattr(self, key) >= 0, f"ccm.{key}={getattr(self, key)} must not be negative")
        require(
            self.rings and all(len(ring) == 3 and 0 <= min(ring[:2]) <= max(ring[:2]) < 1e4 for ring in self.rings),
            f"ccm.rings={self.rings} must be a list of [r1, r2, phase], with radii in pixels",
        )
        require(self.n_samples >= self.n_clusters, "ccm.n_samples must be at least ccm.n_clusters")
        self._check_bins()
        self._check_combination()

    def _check_bins(self) -> None:
        distances, angles = self._edges()
        for key, edges, end in (("distance", distances, 1e6), ("angle", angles, 180)):
            rising = len(edges) > 1 and list(edges) == sorted(set(edges)) and edges[0] >= 0 and edges[-1] <= end
            require(rising, f"ccm.{key}_edges={list(edges)} must rise, from 0 or more to at most {end:g}")
        length = self.n_clusters**2 * (len(distances) - 1) * (len(angles) - 1)
        require(
            self.summary == "bag" or length <= LONGEST_VECTOR,
            f"the matrix would have {length:,} cells, over the limit of {LONGEST_VECTOR:,}: lower ccm.n_clusters",
        )

    def _check_combination(self) -> None:
        """Refuse a key that is set where it would have no effect, or would undo another."""
        bins = ("max_distance", "n_distances", "n_angles", "distance_edges", "angle_edges", "fuzzy")
        clashes = [
            (self.detector == "dog", "detector=dog", ("wavelet", "levels", "coefficient_threshold")),
            (self.summary == "bag", "summary=bag", bins),
            (self.summary == "statistics", "summary=statistics", ("reduce",)),
            (self.reduce == "none", "reduce=none", ("n_features",)),
            (self.distance_edges, "distance_edges", ("max_distance", "n_distances")),
            (self.angle_edges, "angle_edges", ("n_angles",)),
            (self.rotation_invariant, "rotation_invariant=true", ("n_angles", "angle_edges", "position_weight")),
        ]
        for applies, setting, keys in clashes:
            for key in keys if applies else ():
                unchanged = getattr(self, key) == getattr(CooccurrenceCue, key)
                require(unchanged, f"ccm.{key} makes no sense with ccm.{setting}: drop one of them")
        require(
            not (self.rotation_invariant and self.virtual_shifts),
            "ccm.virtual_shifts makes no sense with ccm.rotation_invariant=true: drop one of them",
        )

    def _edges(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (
            tuple(self.distance_edges or pairs.even_edges(self.max_distance, self.n_distances)),
            tuple(self.angle_edges or pairs.even_edges(180, self.n_angles)),
        )

    @property
    def is_histogram(self) -> bool:
        return self.summary != "statistics" and self.reduce != "pca"

    def parts(self) -> dict[str, Part]:
        return {"vector": Part("intersection", 0.1)}

    def describer(self) -> LocalDescriber:
        settings = {key.name: getattr(self, key.name) for key in fields(LocalDescriber) if not key.kw_only}
        settings["rings"] = tuple(map(tuple, self.rings))
        return LocalDescriber(**settings)

    def stages(self) -> list[Stage]:
        stages: list[Stage] = [Codebook(self.n_clusters, self.n_samples)]
        if self.summary == "bag":
            stages.append(CountWords(self.n_clusters))
        else:
            statistics = self.summary == "statistics"
            stages.append(CountPairs(self.n_clusters, *self._edges(), self.fuzzy, self.rotation_invariant, statistics))
            stages += [Standardise()] * statistics
        if self.reduce == "pca":
            stages.append(PrincipalComponents(self.n_features))
        elif self.reduce != "none":
            stages.append(SelectFeatures(self.n_features, wrapper=self.reduce == "wrapper"))
        return stages

    def virtual_samples(self) -> list[Stage]:
        return [ShiftRings(steps, len(self.rings), self.n_directions) for steps in self.virtual_shifts]
