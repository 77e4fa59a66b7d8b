"""What the answers are learned from: each image's vector, and its place among the archive's other images.

A few answers label a whole archive only if they spread along its clusters. So a second part of each feature vector is
diffused over the graph of nearest neighbours, which gives the images of one cluster nearly the same values.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize, pad

from ccm_gpu.ops.graphs import likely_neighbours

N_AXES, N_LEADING_AXES, N_DIFFUSED_AXES = 767, 100, 256  # with the constant, 1,024 features
N_NEIGHBOURS, N_DIFFUSIONS, PASSED_ON = 7, 30, 0.97
N_SEARCHED_AXES, CELL_SIZE, SEARCHED_CELLS = 128, 256, 8
CONSTANT = 3.0  # a feature for each class's overall share


def learning_features(vectors: Tensor) -> Tensor:
    """Features (N, F) from an archive's vectors (N, D), whose leading axis comes first."""
    vectors = normalize(vectors[:, :N_AXES].float())
    spreads = vectors.square().mean(0).sqrt().clamp(min=1e-6)
    # Without whitening, the largest class's few directions would decide every neighbour and fill the diffused part.
    graph = _neighbour_graph(normalize((vectors / spreads**0.3)[:, :N_SEARCHED_AXES]).numpy())
    diffused = source = normalize((vectors / spreads)[:, :N_DIFFUSED_AXES]).numpy()
    for _ in range(N_DIFFUSIONS):
        diffused = PASSED_ON * (graph @ diffused) + (1 - PASSED_ON) * source
    vectors[:, :N_LEADING_AXES] *= 3**0.5
    return pad(
        torch.cat([2**0.5 * normalize(vectors), normalize(torch.from_numpy(diffused))], 1), (0, 1), value=CONSTANT
    )


def _neighbour_graph(keys: np.ndarray) -> sparse.csr_array:
    """Links both ways between each row and its nearest rows, divided by the roots of both ends' numbers of links."""
    n, found = len(keys), likely_neighbours(keys, keys, N_NEIGHBOURS + 1, CELL_SIZE, SEARCHED_CELLS)[1]
    rows, places = np.nonzero((found >= 0) & (found != np.arange(n)[:, None]))
    links = sparse.csr_array((np.ones(len(rows), np.float32), (rows, found[rows, places])), shape=(n, n))
    links = links + links.T
    scale = sparse.diags_array(links.sum(1).clip(min=1) ** -0.5)
    return scale @ links @ scale
