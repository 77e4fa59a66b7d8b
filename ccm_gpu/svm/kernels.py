"""The SVM kernels (Setia, table 1 and section 2.5; NCTU, equations 9 and 10)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ccm_gpu.errors import require, require_choice
from ccm_gpu.ops.autograd import float_type
from ccm_gpu.ops.svm.intersection import PackedCounts, intersection_kernel, pack_counts, packed_intersection
from ccm_gpu.ops.svm.products import mutual_products
from ccm_gpu.runtime.threads import parallel_for, spans

KERNELS = ("intersection", "linear", "hellinger", "poly", "rbf", "l1_rbf")
DEGREE = 3
COEF0 = 1.0
LONG_ROW = 4096  # the linear kernel among such rows takes long enough to pay for rounding them
BLOCK = 512  # rows and columns of a Gram matrix that stay in a CPU's cache

Prepared = Tensor | PackedCounts


@dataclass(frozen=True)
class Kernel:
    """One of KERNELS.

    intersection: sum min(x, y)           linear: x . y               poly: (gamma x . y + coef0) ** degree
    hellinger: sqrt(x / sum x) . sqrt(y / sum y)
    rbf: exp(-gamma |x - y|_2 ** 2)       l1_rbf: exp(-gamma |x - y|_1 ** 2)
    """

    name: str
    gamma: float = 1.0
    degree: int = DEGREE
    coef0: float = COEF0

    def __post_init__(self) -> None:
        require_choice("svm.kernel", self.name, KERNELS)
        require(self.gamma > 0, f"svm.gamma={self.gamma} must be positive")
        require(self.degree >= 1, f"svm.degree={self.degree} must be at least 1")

    @property
    def has_gamma(self) -> bool:
        return self.name in ("poly", "rbf", "l1_rbf")

    @property
    def is_dot_product(self) -> bool:
        """Whether the kernel is the dot product of prepared rows, so that a weighted sum of them is again one row."""
        return self.name in ("linear", "hellinger")

    def prepare(self, vectors: Tensor) -> Prepared:
        """Put vectors (N, D) in the form that the kernel takes. Worth keeping for rows that are used again."""
        if self.name in ("intersection", "l1_rbf"):
            return vectors.float() if vectors.is_floating_point() else pack_counts(vectors)
        if self.name == "linear" and vectors.is_floating_point():
            return vectors  # Fisher vectors stay float16, since a wider copy of a training set would take gigabytes
        vectors = vectors.to(float_type(vectors))
        if self.name == "hellinger":
            return (vectors / vectors.sum(1, keepdim=True).clamp(min=1e-12)).sqrt_()
        return vectors

    def __call__(self, a: Prepared, b: Prepared) -> Tensor:
        """The float32 Gram matrix (M, N) of prepared rows."""
        values = self._comparisons(a, b).float()
        if self.name == "poly":
            return values.mul_(self.gamma).add_(self.coef0).pow_(self.degree)
        return values.mul_(-self.gamma).exp_() if self.has_gamma else values

    def typical_gamma(self, rows: Prepared) -> float:
        """The gamma at which a typical pair of these rows is neither alike nor unrelated."""
        values = self._comparisons(rows, rows)
        typical = float((values.diagonal() if self.name == "poly" else values).double().mean())
        return 1 / typical if typical > 0 else 1.0

    def _comparisons(self, a: Prepared, b: Prepared) -> Tensor:
        """What the kernel is a function of: intersections, dot products or squared distances."""
        if isinstance(a, PackedCounts) and isinstance(b, PackedCounts):
            whole = packed_intersection(a, b)
            shared = whole.view(torch.float32).copy_(whole) if whole.dtype == torch.int32 else whole.float()  # in place
            return shared if self.name == "intersection" else _distances(shared, a.sums, b.sums).square_()
        assert isinstance(a, Tensor) and isinstance(b, Tensor)
        if self.name == "intersection":
            return intersection_kernel(a, b)
        if self.name == "l1_rbf":
            return _distances(intersection_kernel(a, b), a.sum(1), b.sum(1)).square_()
        if self.name == "rbf":
            return _in_blocks(a, b, _squared_distances)
        if self.name == "linear" and a is b and a.dtype != torch.float64 and a.shape[1] >= LONG_ROW:
            return mutual_products(a)
        return _in_blocks(a, b, _products) if a is b or b.dtype == torch.float16 else _products(a, b)


def _products(a: Tensor, b: Tensor) -> Tensor:
    return a.to(float_type(a)) @ b.to(float_type(b)).T


def _distances(shared: Tensor, own_a: Tensor, own_b: Tensor) -> Tensor:
    return shared.mul_(-2).add_(own_a[:, None]).add_(own_b).clamp_(min=0)


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.double(), b.double()  # distances from dot products lose digits
    return _distances(a @ b.T, *(torch.linalg.vector_norm(rows, dim=1).square() for rows in (a, b)))


def _in_blocks(a: Tensor, b: Tensor, compare: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`compare(a, b)`. The CPU takes it a block at a time, and only half of a symmetric matrix."""
    if a.is_cuda or max(len(a), len(b)) <= BLOCK:
        return compare(a, b)
    out = torch.from_numpy(np.empty((len(a), len(b)), np.float32))  # NumPy asks for huge pages

    def fill(block: tuple[slice, slice]) -> None:
        rows, columns = block
        out[rows, columns] = values = compare(a[rows], b[columns])
        if a is b and rows != columns:
            out[columns, rows] = values.T

    blocks = product(spans(len(a), BLOCK), spans(len(b), BLOCK))
    parallel_for(fill, [(rows, columns) for rows, columns in blocks if a is not b or rows.start <= columns.start])
    return out


def gram_scale(gram: Tensor, centred: bool = False) -> float:
    """The mean diagonal, by which a Gram matrix is divided so that one C suits any features.

    `centred` measures it about the mean vector. An SVM with a bias ignores that mean, so the matrix itself can stay.
    """
    scale = float(gram.diagonal().double().mean())
    spread = scale - float(gram.mean(1).double().mean()) if centred else scale
    return spread if spread > 1e-6 * scale else max(scale, 1.0)
