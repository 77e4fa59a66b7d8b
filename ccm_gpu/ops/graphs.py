"""The connected components of a graph."""

import torch
from torch import Tensor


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
