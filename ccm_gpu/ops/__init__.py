"""The mathematics: pure, batched functions on tensors. The device follows the input."""

from ccm_gpu.ops.intersection import intersection_kernel
from ccm_gpu.ops.pairs import cooccurrence
from ccm_gpu.ops.relational import relational_features
from ccm_gpu.ops.salient import salient_points

__all__ = ["cooccurrence", "intersection_kernel", "relational_features", "salient_points"]
