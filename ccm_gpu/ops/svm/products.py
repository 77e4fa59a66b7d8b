"""The linear kernel among long rows, such as Fisher vectors."""

from torch import Tensor

from ccm_gpu.ops.backend import fused


@fused("numba")
def mutual_products(rows: Tensor) -> Tensor:
    """The dot product (N, N) of every two float16 or float32 rows (N, D).

    The CPU kernel rounds each row to 16-bit integers first. A product is then off by about 1e-5 of its rows' two
    lengths, which is a hundredth of what the SVM solver tolerates.
    """
    rows = rows.float()
    return rows @ rows.T
