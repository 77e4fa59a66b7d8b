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


@pytest.mark.parametrize(("n_rows", "length"), [(5, 7), (BLOCK + 2, 7), (5, LONG_ROW)])
def test_float16_rows_are_multiplied_in_float32(n_rows, length, back_end):
    """Their products pass float16's largest number."""
    rows = (300 * torch.rand(n_rows, length, generator=torch.Generator().manual_seed(0))).half()
    kernel, exact = Kernel("linear"), rows.double() @ rows.double().T
    a, b = kernel.prepare(rows.to(back_end)), kernel.prepare(rows[:3].to(back_end))
    assert a.dtype == torch.float16
    for ours, theirs in (kernel(a, a), exact), (kernel(b, a), exact[:3]), (kernel(a, b.float()), exact[:, :3]):
        torch.testing.assert_close(ours.cpu().double(), theirs, rtol=1e-4, atol=0)
