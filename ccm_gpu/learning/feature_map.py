"""Explicit vectors whose dot products are a term's kernel."""

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import float_type
from ccm_gpu.svm.kernels import Kernel, Prepared

N_LANDMARKS = 2048
LEAST_VARIANCE = 1e-5  # of an axis, as a share of the largest; below it lies rounding


def principal_axes(gram: Tensor, most: int) -> Tensor:
    """Kernel PCA (L, D), leading axis first. It takes kernel values, less the landmarks' mean ones, to coordinates."""
    means = gram.mean(0)
    variances, axes = torch.linalg.eigh((gram - means - means[:, None] + means.mean()).float())
    n_kept = int((variances > LEAST_VARIANCE * variances[-1]).sum().clamp(1, most))
    variances, axes = variances.flip(0)[:n_kept], axes.flip(1)[:, :n_kept].to(gram.dtype)
    return (axes - axes.mean(0)) * torch.where(variances > 1e-9, variances.abs().rsqrt(), 0)


class FeatureMap:
    """Exact for a dot-product kernel. For any other it is Nystrom's approximation, from some landmarks."""

    def __init__(self, kernel: Kernel, landmarks: Prepared) -> None:
        self.kernel, self.landmarks = kernel, landmarks
        if not kernel.is_dot_product:
            values, axes = torch.linalg.eigh(kernel(landmarks, landmarks).double())
            kept = values > 1e-6 * values[-1]
            # Turned back to the landmarks' own axes, since those of eigh may differ from machine to machine.
            self.whitening = ((axes[:, kept] * values[kept].rsqrt()) @ axes[:, kept].T).float()

    def __call__(self, vectors: Tensor) -> Tensor:
        prepared = self.kernel.prepare(vectors)
        if self.kernel.is_dot_product and isinstance(prepared, Tensor):
            return prepared.to(float_type(prepared))
        return self.kernel(prepared, self.landmarks) @ self.whitening
