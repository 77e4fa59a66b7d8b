"""Finding the images that are copies of one another, however they were saved, scaled or windowed.

A change of window or gamma changes how steep a slope is, but not where it points. So two images are copies if, on a
small sketch of each, the slopes point the same way wherever both have one. Only likely pairs are compared.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.canvas import area_means, stretch
from ccm_gpu.ops.graphs import components, likely_neighbours
from ccm_gpu.ops.setia.words import to_bytes
from ccm_gpu.runtime.rows import Arrays, Rows, sample_rows
from ccm_gpu.runtime.threads import map_on, spans

SKETCH_SIDE = 64
FAINT_SLOPE = 6.0  # grey levels; slopes under this count less, as compression turns them
LEAST_AGREEMENT = 0.92  # two exposures of one chest stay under 0.8
LEAST_SHARED = 0.5  # a narrow window flattens parts of a copy, but half the slopes must be left to compare

# Likely pairs are near each other in the leading components of a coarser sketch's slopes.
KEY_POOLING, KEY_LENGTH, KEY_SAMPLE = 4, 96, 2000
N_NEIGHBOURS, LEAST_KEY_SIMILARITY = 3, 0.6
CELL_SIZE, SEARCHED_CELLS = 128, 12
COMPARED_AT_ONCE = 64


def sketch(images: Tensor, sizes: Tensor) -> Tensor:
    """Squares of bytes (B, SKETCH_SIDE, SKETCH_SIDE) that fill their range, from a canvas."""
    return to_bytes(stretch(area_means(images, sizes, SKETCH_SIDE)))[:, 0]


def first_equal(values: np.ndarray) -> Tensor:
    """For each row, the first row with its value."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return torch.from_numpy(firsts[inverse])


def find_originals(identity: Rows, n_asked: int | None = None) -> Tensor:
    """For each image, the first image that it is a copy of, which may be itself.

    Args:
        identity: `fingerprints` and `sketches`, as a Reader gives them.
        n_asked: look for copies of only so many first images.
    """
    rows = torch.arange(len(identity))
    originals = first_equal(identity.tensor("fingerprints").cpu().numpy())
    sketches = identity.only("sketches")
    keys, asked = _keys(sketches), originals[:n_asked].unique()
    while len(asked):
        kept = originals.unique()
        pairs = _likely_pairs(keys, asked, kept)
        codes, inverse = (pairs.amin(0) * len(rows) + pairs.amax(0)).unique(return_inverse=True)  # each pair once
        links = pairs[:, _are_copies(sketches, torch.stack([codes // len(rows), codes % len(rows)]))[inverse]]
        originals = components(len(rows), torch.cat([links, torch.stack([rows, originals])], dim=1))
        # An image whose neighbours were all copies may have more, which the next round finds behind them.
        asked = originals[links[0].bincount(minlength=len(rows)) >= N_NEIGHBOURS].unique()
    return originals


def _slopes(sketches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two diagonal slopes (B, n) at each pixel as a vector of length near 1 unless it is faint, and that length."""
    falling = (sketches[:, 1:, 1:] - sketches[:, :-1, :-1]).flatten(1)
    rising = (sketches[:, 1:, :-1] - sketches[:, :-1, 1:]).flatten(1)
    squares = falling.square().addcmul_(rising, rising)
    factors = (squares + FAINT_SLOPE**2).rsqrt_()
    return falling.mul_(factors), rising.mul_(factors), squares.sqrt_().mul_(factors)


def _are_copies(sketches: Rows, pairs: Tensor) -> Tensor:
    def compare(span: slice) -> Tensor:
        first, second = (_slopes(sketches.subset(rows).tensor("sketches").float()) for rows in pairs[:, span])
        falling, rising, shared = (torch.linalg.vecdot(a, b) for a, b in zip(first, second, strict=True))
        most = first[2].norm(dim=1) * second[2].norm(dim=1)
        return ((falling + rising > LEAST_AGREEMENT * shared) & (shared > LEAST_SHARED * most)).cpu()

    return torch.cat([pairs[0, :0].bool(), *map_on(sketches.device, compare, spans(pairs.shape[1], COMPARED_AT_ONCE))])


def _keys(sketches: Rows) -> np.ndarray:
    def coarse_slopes(batch: Arrays) -> Arrays:
        pooled = functional.avg_pool2d(batch["sketches"].float(), KEY_POOLING)
        return {"slopes": torch.cat(_slopes(pooled / 2)[:2], dim=1)}  # halved, as slopes are steeper here

    slopes = sketches.map(coarse_slopes, "Looking for copies")["slopes"].cpu()
    sample = slopes[sample_rows(len(slopes), KEY_SAMPLE, seed=0)]
    variances, axes = torch.linalg.eigh((sample.T @ sample).double())
    # Half whitened: what all chests share must not drown what tells two of them apart.
    scales = variances[-KEY_LENGTH:].clamp(min=1e-3 * float(variances[-1]) + 1e-9) ** -0.25
    return functional.normalize(slopes @ (axes[:, -KEY_LENGTH:] * scales).float()).numpy()


def _likely_pairs(keys: np.ndarray, asked: Tensor, kept: Tensor) -> Tensor:
    """Each asked row with its nearest kept rows (2, P)."""
    nearest = likely_neighbours(keys[asked.numpy()], keys[kept.numpy()], N_NEIGHBOURS + 1, CELL_SIZE, SEARCHED_CELLS)
    similarities, places = map(torch.from_numpy, nearest)
    found = kept[places]
    pairs = torch.stack([asked[:, None].expand_as(found), found])
    return pairs[:, (places >= 0) & (found != asked[:, None]) & (similarities > LEAST_KEY_SIMILARITY)]
