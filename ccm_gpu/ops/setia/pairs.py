"""The cluster co-occurrence matrix (Setia, section 2.4): pairs of points, counted by words, distance and angle."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import float_type, refuse_gradient
from ccm_gpu.ops.backend import fused

N_CLUSTERS = 20
MAX_DISTANCE = 150.0
N_DISTANCES = 10
N_ANGLES = 4

LARGEST_TABLE_REACH = 1024
ON_EDGE = 1e-9  # lifts a value that rounding left just under a bin's lower edge


def even_edges(end: float, n_bins: int) -> tuple[float, ...]:
    return tuple(end * i / n_bins for i in range(n_bins + 1))


DISTANCE_EDGES = even_edges(MAX_DISTANCE, N_DISTANCES)
ANGLE_EDGES = even_edges(180, N_ANGLES)


def cooccurrence(
    points: Tensor,
    words: Tensor,
    n_clusters: int = N_CLUSTERS,
    *,
    distance_edges: Sequence[float] = DISTANCE_EDGES,
    angle_edges: Sequence[float] = ANGLE_EDGES,
    scales: Tensor | None = None,
    fuzzy: bool = False,
) -> Tensor:
    """Count the pairs of points by the first's word, the second's word, their distance and their angle.

    Each unordered pair counts once, ordered so that the angle from the first point to the second lies in [0, 180)
    degrees, turning from the x axis towards y, which points down. Bins are half-open, [low, high).

    Args:
        points: (B, N, 2) as (x, y).
        words: (B, N), with -1 for no point. Or soft words (B, N, n_clusters), with zeros for no point: a pair then
            counts for every two words, by the product of its points' shares in them.
        scales: (B, N). A pair's distance is divided by the geometric mean of its two scales.
        fuzzy: share each pair linearly between the two nearest bin centres on each axis.

    Returns:
        (B, n_clusters, n_clusters, distances, angles), as int32. With `fuzzy` or soft words it is float32, or float64
        if an input is. Gradients reach soft words and, with `fuzzy`, the scales and float points.

    >>> points, words = torch.tensor([[[20, 20], [0, 0]]]), torch.tensor([[0, 1]])
    >>> cooccurrence(points, words, n_clusters=2)[0].nonzero()  # from word 1 to word 0: 28 px at 45 degrees
    tensor([[1, 0, 1, 1]])
    """
    if points.ndim != 3 or points.shape != (*words.shape[:2], 2) or words.shape[2:] not in ((), (n_clusters,)):
        raise ValueError(
            f"need points (B, N, 2) and words (B, N) or (B, N, {n_clusters}), "
            f"not {tuple(points.shape)} and {tuple(words.shape)}"
        )
    is_soft = words.ndim == 3
    if not is_soft:
        refuse_gradient("the numbers of words", words, remedy="give soft words (B, N, n_clusters)")
        words = words.long()
        if ((words < -1) | (words >= n_clusters)).any():
            raise ValueError(f"words must lie between -1 and {n_clusters - 1}")
    if not fuzzy:
        refuse_gradient("hard bins", points, scales, remedy="pass fuzzy=True, or detach the points and scales")
    dtype = float_type(points, words, scales) if fuzzy or is_soft else torch.int32
    edges = tuple(distance_edges), tuple(angle_edges)
    if any(len(axis) < 2 or list(axis) != sorted(set(axis)) for axis in edges):
        raise ValueError(f"bin edges must rise, not {edges}")
    shape = (len(words), n_clusters, n_clusters, len(distance_edges) - 1, len(angle_edges) - 1)
    if words.numel() == 0:
        return words.new_zeros(shape, dtype=dtype)

    whole_steps = scales is None and not points.is_floating_point() and distance_edges[-1] <= LARGEST_TABLE_REACH
    if fuzzy or is_soft or not whole_steps:
        return _accumulate(points, words, scales, n_clusters, *edges, fuzzy).to(dtype)
    order = reading_order(points)
    points, words = points.gather(1, order[..., None].expand(-1, -1, 2)), words.gather(1, order)
    x, y = points.int().permute(2, 0, 1).contiguous()
    table = _sector_table(*edges, points.device)
    return count_pairs(x, y, words.int(), table, n_clusters, shape[3] * shape[4]).view(shape)


def reading_order(points: Tensor) -> Tensor:
    """Sort by y, then x: the angle from a point to any later one then lies in [0, 180)."""
    x, y = points.unbind(2)
    if not points.is_floating_point():
        return (y.long() * 2**32 + x).argsort(dim=1, stable=True)
    by_x = x.argsort(dim=1, stable=True)
    return by_x.gather(1, y.gather(1, by_x).argsort(dim=1, stable=True))


def _bin(values: Tensor, edges: Sequence[float]) -> Tensor:
    """Each value's bin, or -1."""
    bins = torch.bucketize(values + ON_EDGE, values.new_tensor(edges), right=True) - 1
    return torch.where(bins < len(edges) - 1, bins, -1)


def _sector(distances: Tensor, angles: Tensor, distance_edges: Sequence[float], angle_edges: Sequence[float]) -> Tensor:
    """Each pair's flat (distance, angle) bin, or -1."""
    ring, wedge = _bin(distances, distance_edges), _bin(angles, angle_edges)
    return torch.where((ring >= 0) & (wedge >= 0), ring * (len(angle_edges) - 1) + wedge, -1)


@lru_cache(maxsize=8)
def _sector_table(distance_edges: tuple[float, ...], angle_edges: tuple[float, ...], device: torch.device) -> Tensor:
    """The sector at [dy, dx + reach]. The outer row and columns are -1, so longer steps can be clamped to them."""
    reach = max(math.ceil(distance_edges[-1]), 1)
    dy, dx = torch.arange(reach + 1).double()[:, None], torch.arange(-reach, reach + 1).double()
    return _sector(dx.hypot(dy), dy.atan2(dx).rad2deg(), distance_edges, angle_edges).to(device, torch.int32)


@fused("numba", "triton")
def count_pairs(x: Tensor, y: Tensor, words: Tensor, table: Tensor, n_clusters: int, n_sectors: int) -> Tensor:
    """Counts (B, n_clusters * n_clusters * n_sectors) of points in reading order. All tensors are int32."""
    reach = len(table) - 1
    first, second = torch.triu_indices(x.shape[1], x.shape[1], offset=1, device=x.device)
    counts = x.new_zeros(len(x), n_clusters * n_clusters * n_sectors)
    for xs, ys, word, count in zip(x, y, words, counts, strict=True):
        sector = table[(ys[second] - ys[first]).clamp(max=reach), (xs[second] - xs[first]).clamp(-reach, reach) + reach]
        counted = (sector >= 0) & (word[first] >= 0) & (word[second] >= 0)
        cell = (word[first] * n_clusters + word[second]) * n_sectors + sector
        count.scatter_add_(0, cell.clamp(min=0).long(), counted.int())
    return counts


class Pairs(NamedTuple):
    first: Tensor
    second: Tensor
    distances: Tensor
    angles: Tensor
    sectors: Tensor


def counted_pairs(
    points: Tensor, scales: Tensor | None, distance_edges: Sequence[float], angle_edges: Sequence[float]
) -> Pairs:
    """Every pair of one image's points (N, 2) that falls in a sector."""
    order = reading_order(points[None])[0]
    x, y = points[order].double().T
    dx, dy = x - x[:, None], y - y[:, None]
    squared = dx * dx + dy * dy
    if scales is not None:
        squared /= scales[order].double().outer(scales[order].double())
    first, second = (squared <= distance_edges[-1] ** 2).triu(1).nonzero().T
    if squared.requires_grad:  # two points in one place get no gradient, where they would get NaN
        same = squared == 0
        squared, dx, dy = squared.masked_fill(same, 0), dx.masked_fill(same, 1), dy.masked_fill(same, 0)
    distances, angles = squared[first, second].sqrt(), dy[first, second].atan2(dx[first, second]).rad2deg()
    sectors = _sector(distances, angles, distance_edges, angle_edges)
    kept = (sectors >= 0).nonzero()[:, 0]
    return Pairs(*(values[kept] for values in (order[first], order[second], distances, angles, sectors)))


class Bins(NamedTuple):
    """The edges of the distances and angles and, for fuzzy bins, the centres among which pairs are shared."""

    distance_edges: Sequence[float]
    angle_edges: Sequence[float]
    centres: tuple[list[float], list[float]] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.distance_edges) - 1, len(self.centres[1]) if self.centres else len(self.angle_edges) - 1


def _accumulate(
    points: Tensor,
    words: Tensor,
    scales: Tensor | None,
    n_clusters: int,
    distance_edges: Sequence[float],
    angle_edges: Sequence[float],
    fuzzy: bool,
) -> Tensor:
    """The matrices of the variants that no table of whole-pixel steps describes."""
    # The angle axis is a half circle: past either end lies the other end, with the two words swapped.
    wedges, wraps = _centres(angle_edges), fuzzy and angle_edges[-1] - angle_edges[0] == 180
    wedges = [wedges[-1] - 180, *wedges, wedges[0] + 180] if wraps else wedges
    bins = Bins(distance_edges, angle_edges, (_centres(distance_edges), wedges) if fuzzy else None)
    matrices = (sum_pairs if words.ndim == 2 else _sum_each_image)(points, words, scales, n_clusters, bins)
    if wraps:
        outer, matrices = matrices.transpose(1, 2), matrices[..., 1:-1].clone()
        matrices[..., -1] += outer[..., 0]
        matrices[..., 0] += outer[..., -1]
    return matrices


@fused("numba")
def sum_pairs(points: Tensor, words: Tensor, scales: Tensor | None, n_clusters: int, bins: Bins) -> Tensor:
    """The float64 matrices (B, n_clusters, n_clusters, *bins.shape) of points with hard words."""
    return _sum_each_image(points, words, scales, n_clusters, bins)


def _sum_each_image(points: Tensor, words: Tensor, scales: Tensor | None, n_clusters: int, bins: Bins) -> Tensor:
    def summed(points: Tensor, words: Tensor, scales: Tensor | None) -> Tensor:
        present = words >= 0 if words.ndim == 1 else words.any(1)
        pairs = counted_pairs(points[present], None if scales is None else scales[present], *bins[:2])
        shares: Iterable[tuple[Tensor, Tensor]] = [(pairs.sectors, torch.ones_like(pairs.angles))]
        if bins.centres:
            nearest = product(*map(_share, (pairs.distances, pairs.angles), bins.centres))
            shares = ((ring * n_wedges + wedge, of_ring * of_wedge) for (ring, of_ring), (wedge, of_wedge) in nearest)
        return _sum_by_words(pairs, words[present], shares, n_clusters, n_rings * n_wedges)

    n_rings, n_wedges = bins.shape
    matrices = map(summed, points, words, [None] * len(words) if scales is None else scales)
    return torch.stack([*matrices]).view(len(words), n_clusters, n_clusters, n_rings, n_wedges)


def _sum_by_words(
    pairs: Pairs, words: Tensor, shares: Iterable[tuple[Tensor, Tensor]], n_clusters: int, n_sectors: int
) -> Tensor:
    """Sum the pairs by first word, second word and sector. Each of `shares` gives every pair a sector and a weight."""
    if words.ndim == 1:
        starts = (words[pairs.first] * n_clusters + words[pairs.second]) * n_sectors
        matrix = pairs.angles.new_zeros(n_clusters**2 * n_sectors)
        for sectors, weights in shares:
            matrix.scatter_add_(0, starts + sectors, weights)
        return matrix
    # First sum the words that each point sees in each sector, so that no pair needs a whole table of two words.
    words = words.double()
    seconds, seen = words[pairs.second], words.new_zeros(len(words) * n_sectors, n_clusters)
    for sectors, weights in shares:
        slots = (pairs.first * n_sectors + sectors)[:, None].expand_as(seconds)
        seen.scatter_add_(0, slots, seconds * weights[:, None])
    return torch.einsum("pa,psb->abs", words, seen.view(len(words), n_sectors, n_clusters)).flatten()


def _centres(edges: Sequence[float]) -> list[float]:
    return [(edges[i] + edges[i + 1]) / 2 for i in range(len(edges) - 1)]


def _share(values: Tensor, centres: list[float]) -> list[tuple[Tensor, Tensor]]:
    """The centres below and above each value, with their linear weights. Past the last centre, it takes all."""
    at = values.new_tensor(centres)
    above = torch.bucketize(values, at)
    below, above = (above - 1).clamp(min=0), above.clamp(max=len(centres) - 1)
    weight = (values - at[below]) / torch.where(above > below, at[above] - at[below], torch.inf)
    return [(below, 1 - weight), (above, weight)]


def without_angles(counts: Tensor) -> Tensor:
    """The rotation-invariant matrix (B, Nc, Nc, Nd, 1): a half turn swaps a pair's words, so add the transpose."""
    summed = counts.sum(-1, keepdim=True, dtype=counts.dtype)
    return summed + summed.transpose(1, 2)


def sector_statistics(counts: Tensor) -> Tensor:
    """Entropy in bits, energy and maximum probability of each sector's word pairs: (B, Nd, Na, 3).

    >>> sector_statistics(torch.tensor([[2, 1], [1, 0]]).view(1, 2, 2, 1, 1)).flatten()
    tensor([1.5000, 0.3750, 0.5000])
    """
    pairs = counts.flatten(1, 2).double()
    shares = pairs / pairs.sum(1, keepdim=True).clamp(min=1e-12)
    entropy = torch.special.entr(torch.where(shares > 0, shares, 1)).sum(1) / math.log(2)  # no finite slope at 0
    return torch.stack([entropy, shares.square().sum(1), shares.amax(1)], dim=-1).float()
