"""The codebook (Setia, section 2.3) and the words that it gives to descriptors.

A model's descriptors and centres are bytes. Their distances are then exact in float32, so a word is the same on any
device, in any batch and with any number of threads.
"""

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import float_type, refuse_gradient
from ccm_gpu.ops.backend import fused

N_SAMPLES = 18_000  # the descriptors that a codebook is fitted to
N_ITERATIONS = 25  # of k-means
EXACT_LENGTH = 2**23 // 255**2  # longer descriptors need float64 to stay exact


@fused("numba")
def to_bytes(values: Tensor) -> Tensor:
    """Round values in [0, 1] to the 256 levels of a byte."""
    return (values * 255).round_().to(torch.uint8)


def kmeans(samples: Tensor, n_clusters: int, seed: int) -> Tensor:
    """Centres (n_clusters, D) of samples (N, D), from random samples as the first centres."""
    import faiss

    refuse_gradient("k-means", samples)
    if len(samples) <= n_clusters:  # too few to cluster: repeated centres simply never win
        padded = samples if len(samples) else samples.new_zeros(1, samples.shape[1])
        return padded[torch.arange(n_clusters) % len(padded)].float()
    model = faiss.Kmeans(
        samples.shape[1],
        n_clusters,
        niter=N_ITERATIONS,
        seed=seed % 2**31,
        min_points_per_centroid=1,
        max_points_per_centroid=len(samples),  # by default faiss would drop all but 256 samples a centre
        gpu=False,  # faiss cannot be told which GPU to use, and would take memory on all of them
    )
    n_threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # so that the centres don't depend on the thread count
    try:
        model.train(samples.float().cpu().numpy())
    finally:
        faiss.omp_set_num_threads(n_threads)
    return torch.from_numpy(model.centroids).to(samples.device)


def nearest_words(descriptors: Tensor, centres: Tensor) -> Tensor:
    """The index of the nearest of `centres` (K, D) for descriptors (..., D). Ties go to the first.

    >>> nearest_words(torch.tensor([[0, 9], [5, 5]]), torch.tensor([[10, 0], [0, 10]]))
    tensor([1, 0])
    """
    if descriptors.dtype == centres.dtype == torch.uint8 and centres.shape[1] <= EXACT_LENGTH:
        return nearest_to_bytes(descriptors, centres)
    return _scores(descriptors.detach(), centres.detach()).min(-1).indices


@fused("numba")
def nearest_to_bytes(descriptors: Tensor, centres: Tensor) -> Tensor:
    return _scores(descriptors, centres).min(-1).indices


def soft_words(descriptors: Tensor, centres: Tensor, temperature: float) -> Tensor:
    """Each descriptor's shares (..., K) in the centres: the softmax of `-squared distance / temperature`.

    >>> soft_words(torch.tensor([[0.0], [0.5]]), torch.tensor([[0.0], [1.0]]), 1)  # 1 / (1 + exp(-1)) is 0.7311
    tensor([[0.7311, 0.2689],
            [0.5000, 0.5000]])
    """
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, not {temperature}")
    return (_scores(descriptors, centres) / -temperature).softmax(-1)


def _scores(descriptors: Tensor, centres: Tensor) -> Tensor:
    """The squared distances (..., K), less each descriptor's squared length, which is the same for all centres."""
    dtype = float_type(descriptors, centres) if centres.shape[1] <= EXACT_LENGTH else torch.float64
    centres = centres.to(dtype)
    scores = torch.addmm(centres.square().sum(1), descriptors.flatten(0, -2).to(dtype), centres.T, alpha=-2)
    return scores.unflatten(0, descriptors.shape[:-1])
