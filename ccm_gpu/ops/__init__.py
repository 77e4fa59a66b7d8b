"""The mathematics: pure, batched functions on tensors. The device follows the input."""

from ccm_gpu.ops.setia.pairs import cooccurrence
from ccm_gpu.ops.setia.relational import relational_features
from ccm_gpu.ops.setia.salient import salient_points
from ccm_gpu.ops.svm.intersection import intersection_kernel

__all__ = ["cooccurrence", "intersection_kernel", "relational_features", "salient_points"]
