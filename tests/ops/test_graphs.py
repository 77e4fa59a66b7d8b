import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ccm_gpu.ops.graphs import components


@pytest.mark.parametrize("n_links", [0, 50, 150, 600])
def test_components_equal_scipys(n_links, device):
    links = np.random.default_rng(n_links).integers(0, 300, (2, n_links))
    _, labels = connected_components(coo_array((np.ones(n_links), links), shape=(300, 300)), directed=False)
    lowest = [labels.tolist().index(label) for label in labels]
    assert components(300, torch.tensor(links, device=device)).tolist() == lowest
