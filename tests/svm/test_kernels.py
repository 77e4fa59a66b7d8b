import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from ccm_gpu.svm.kernels import BLOCK, LONG_ROW, Kernel


def test_the_linear_kernel_of_long_rows_is_close_whatever_their_lengths(back_end):
    rows = (
        torch.randn(70, LONG_ROW + 3, generator=torch.Generator().manual_seed(0)) * torch.logspace(-6, 6, 70)[:, None]
    )
    rows[3], rows[4], rows[5], rows[6, 1:] = 0, 1, -1, 0  # the extremes of what rounding to integers must hold
    on_device = rows.to(back_end)
    ours, lengths = Kernel("linear")(on_device, on_device).cpu(), rows.double().norm(dim=1)
    assert ((ours - rows.double() @ rows.double().T).abs() <= 1e-3 * lengths.outer(lengths)).all()
    assert ((ours - rows.double() @ rows.double().T).abs() <= 5e-5 * lengths.outer(lengths))[7:, 7:].all()


@pytest.mark.parametrize("n_others", [None, 3, BLOCK + 2])
def test_matrices_of_several_blocks_equal_scipys(n_others, device):
    a = torch.rand(2 * BLOCK + 1, 5, generator=torch.Generator().manual_seed(0)).to(device)
    b = a if n_others is None else a[:n_others].flip(1)
    np.testing.assert_allclose(Kernel("rbf")(a, b).cpu(), np.exp(-cdist(a.cpu(), b.cpu(), "sqeuclidean")), atol=1e-6)
    np.testing.assert_allclose(Kernel("linear")(a, b).cpu(), np.inner(a.cpu().numpy(), b.cpu().numpy()), atol=1e-6)
