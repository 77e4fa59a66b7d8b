import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from ccm_gpu import ops
from ccm_gpu.ops.svm.intersection import pack_counts, select_counts, unpack_counts
from ccm_gpu.ops.svm.products import mutual_products


def summed_by_loops(a, b):
    return [[np.minimum(x, y).sum().item() for y in b] for x in a]


def counts(shape, seed, largest=200_000):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < 0.02, rng.integers(250, largest, shape), rng.integers(0, 257, shape))


@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (3, 7, 63), (5, 2, 130)])
def test_integers_are_exact(m, n, d, back_end):
    a, b = counts((m, d), 0), counts((n, d), 1)
    a[0, 0], b[0, 0] = 70_000, 66_000
    ours = ops.intersection_kernel(torch.tensor(a, device=back_end), torch.tensor(b, device=back_end))
    assert ours.tolist() == summed_by_loops(a, b)


def test_a_matrix_with_itself_is_exact_across_tiles(back_end):
    a = counts((135, 20), 2)
    rows = torch.tensor(a, device=back_end, dtype=torch.int32)
    assert ops.intersection_kernel(rows, rows).tolist() == summed_by_loops(a, a)


@pytest.mark.parametrize("shape", [(1100, 70), (70, 9000)])
def test_many_blocks_and_chunks(shape, device):
    a = counts(shape, 3)
    rows = torch.tensor(a, device=device)
    expected = np.stack([np.minimum(x, a).sum(1) for x in a])
    np.testing.assert_array_equal(ops.intersection_kernel(rows, rows).cpu(), expected)
    np.testing.assert_array_equal(ops.intersection_kernel(rows[:67], rows).cpu(), expected[:67])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([2**40, 2**31, 7], torch.int64), ([-5, 300, 2], torch.int16), ([255, 254, 0], torch.uint8), ([127], torch.int8)],
)
def test_extreme_integers(values, dtype, back_end):
    a = np.array([values, values[::-1]])
    rows = torch.tensor(a, dtype=dtype, device=back_end)
    assert ops.intersection_kernel(rows, rows).tolist() == summed_by_loops(a, a)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_floats(dtype, back_end):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(5, 101)), rng.normal(size=(9, 101))
    ours = ops.intersection_kernel(torch.tensor(a).to(back_end, dtype), torch.tensor(b).to(back_end, dtype))
    assert ours.dtype == dtype
    np.testing.assert_allclose(ours.cpu(), summed_by_loops(a, b), rtol=1e-5)


def test_packing_loses_nothing(back_end):
    rows = torch.tensor(counts((9, 100), 4), device=back_end, dtype=torch.int32)
    chosen = torch.arange(9, device=back_end) % 3 > 0
    assert torch.equal(unpack_counts(pack_counts(rows)), rows)
    assert all(map(torch.equal, select_counts(pack_counts(rows), chosen), pack_counts(rows[chosen])))


def test_the_tile_for_processors_without_avx2_is_exact(tmp_path):
    script = (
        "import torch; from ccm_gpu import ops; from ccm_gpu.ops.svm import products, simd; assert not simd.PSADBW;"
        "x = torch.randn(9, 100); assert torch.allclose(products.mutual_products(x), x @ x.T, atol=0.01);"
        "a = torch.randint(256, (9, 5000));"
        "assert (ops.intersection_kernel(a, a) == a.minimum(a[:, None]).sum(2)).all()"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | generic, check=True)


def test_products_of_unit_rows_that_were_stored_as_float16_are_unbiased(back_end):
    rows = torch.randn(20, 9600, generator=torch.Generator().manual_seed(0))
    rows = (0.9998 * rows / rows.norm(dim=1, keepdim=True)).half().double()
    assert (mutual_products(rows.float().to(back_end)).cpu() - rows @ rows.T).abs().max() < 1e-4
