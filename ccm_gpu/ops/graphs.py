"""Graphs over many images: finding likely neighbours, and the connected components."""

import numpy as np
import torch
from torch import Tensor


def likely_neighbours(
    keys: np.ndarray, references: np.ndarray, count: int, cell_size: int, n_searched: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each key's largest dot products (N, count) and the rows of those references, or -1 where there are too few.

    The references are clustered into cells, of which a search visits a fixed number, so it may miss a neighbour.

    >>> likely_neighbours(np.float32([[0.5, 2]]), np.eye(2, dtype=np.float32), 2, cell_size=2, n_searched=1)
    (array([[2. , 0.5]], dtype=float32), array([[1, 0]]))
    """
    import faiss

    width, n_cells = keys.shape[1], max(len(references) // cell_size, 1)
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, n_cells, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 5, 1, 32
    index.nprobe = n_searched
    index.train(references)
    index.add(references)
    return index.search(keys, count)


def components(n_nodes: int, links: Tensor) -> Tensor:
    """For each node, the lowest node that a chain of `links` (2, L) joins it to.

    >>> components(4, torch.tensor([[2, 1], [1, 0]]))
    tensor([0, 0, 0, 3])
    """
    roots = torch.arange(n_nodes, device=links.device)
    while links.shape[1]:
        roots.scatter_reduce_(0, links.amax(0), links.amin(0), "amin")
        while not torch.equal(jumped := roots[roots], roots):
            roots = jumped[jumped]
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return roots
