"""Fisher vectors (Perronnin, Sanchez and Mensink, 2010) under a Gaussian mixture whose words come in mirror pairs.

Points are given in a basis in which mirroring the image only changes signs. Each word has a twin, its own mirror
image. So one pass yields the vector of the image and that of its mirror image: their sum, the even part, is blind to
left and right, and their difference, the odd part, sees nothing else.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.autograd import refuse_gradient
from ccm_gpu.ops.backend import fused

N_STEPS = 8  # the first half are soft k-means, the rest EM
START_VARIANCE = 0.003
VARIANCE_FLOOR = 0.02  # of each axis's whole variance
SOFTNESS = 2.0  # encoding divides the log-likelihoods by this
LEAST_SHARE = 0.01  # smaller shares in a word count as 0, which leaves each point in about nine words
FITTED_AT_ONCE = 4096  # points; fixed chunks, summed in order, give the same bits with any number of threads
RESIDUAL_SHARPNESS = 10.0
DAMPING = 1e-2  # added to each divisor of the normalisation, so that rounding noise near 0 is not blown up


class Mixture(NamedTuple):
    """P words with diagonal covariances. Word p's twin has the mean `means[p] * signs`."""

    means: Tensor
    variances: Tensor
    priors: Tensor
    signs: Tensor


def mirror_pca(samples: Tensor, mirror: Tensor, n_components: int) -> tuple[Tensor, Tensor, Tensor]:
    """The centre (D,), axes (D, C) and signs (C,) of samples (N, D) together with their mirror images.

    `mirror` is the permutation that mirroring causes. The projections have a total variance of 1.
    """
    refuse_gradient("the fit of a PCA", samples)
    samples = samples.to(torch.float64, copy=True)
    mean = samples.mean(0)
    centre = (mean + mean[mirror]) / 2
    samples -= centre
    scatter = samples.T @ samples / len(samples)
    identity = torch.eye(len(centre), dtype=torch.float64, device=samples.device)
    halves = torch.stack([identity + identity[mirror], identity - identity[mirror]]) / 2
    spreads, axes = torch.linalg.eigh(halves @ scatter @ halves)
    spreads, top = spreads.flatten().topk(n_components)
    axes = torch.cat(list(halves @ axes), dim=1)[:, top]
    axes *= axes.gather(0, axes.abs().round(decimals=6).argmax(0, keepdim=True)).sign()  # eigh picks any sign
    return centre.float(), (axes / (spreads.sum().abs().sqrt() + 1e-6)).float(), 1.0 - 2 * (top >= len(centre))


@fused("numba")
def weighted_points(
    descriptors: Tensor, places: Tensor, axes: Tensor, offset: Tensor, mirror: Tensor
) -> tuple[Tensor, Tensor]:
    """The points (B, N, C + 2) of descriptors (B, N, D) at places (N, 2), and their weights (B, N).

    A point is a descriptor's projection on `axes` (D, C), plus `offset`, and then its place. The permutation `mirror`
    may change only the sign of an axis, as with those of `mirror_pca`.
    """
    points = torch.cat([descriptors @ axes + offset, places.expand(len(descriptors), -1, -1)], dim=2)
    return points, descriptor_weights(descriptors)


def descriptor_weights(descriptors: Tensor) -> Tensor:
    """Their squared lengths, so that flat patches count for little."""
    return torch.linalg.vector_norm(descriptors, dim=2).square()


def _slopes(mixture: Mixture) -> Tensor:
    """The log-likelihoods of the words, as factors (P, 2 C + 1) of a point's (x, x ** 2, 1)."""
    means, variances, priors, _ = mixture
    constant = priors.log() - (means * means / variances + variances.log()).sum(1) / 2
    return torch.cat([means / variances, -0.5 / variances, constant[:, None]], dim=1)


@fused("numba")
def word_sums(points: Tensor, weights: Tensor, slopes: Tensor, signs: Tensor, least_share: float) -> Tensor:
    """Each word's sums of (x, x ** 2, 1) over its shares of weighted points (B, N, C), then each twin's.

    A point's weight is shared by the softmax of the log-likelihoods that `slopes` give. Returns (B, 2, P, 2 C + 1).
    """
    moments = torch.cat([points, points * points, torch.ones_like(points[..., :1])], dim=2)
    twins = slopes * functional.pad(signs, (0, len(signs) + 1), value=1)
    shares = (moments @ torch.cat([slopes, twins]).T).softmax(2).mul_(weights[..., None])
    return (functional.threshold(shares, least_share, 0, inplace=True).mT @ moments).unflatten(1, (2, -1))


def _statistics(
    points: Tensor, weights: Tensor, mixture: Mixture, softness: float = 1.0, least_share: float = LEAST_SHARE
) -> Tensor:
    """The word sums, with the twins' mirrored back."""
    sums = word_sums(points, weights, _slopes(mixture) / softness, mixture.signs, least_share)
    sums[:, 1, :, : len(mixture.signs)] *= mixture.signs
    return sums


def fit_mixture(points: Tensor, signs: Tensor, n_pairs: int) -> Mixture:
    """Fit to points (N, C), which must come in random order, and their mirror images."""
    refuse_gradient("the fit of a mixture", points)
    means = points[torch.arange(n_pairs) % len(points)]
    mixture = Mixture(means, torch.full_like(means, START_VARIANCE), torch.ones_like(means[:, 0]), signs)
    floor = VARIANCE_FLOOR * points.double().var(0).float() + 1e-6
    spare = -len(points) % FITTED_AT_ONCE  # the last chunk is filled up with points of no weight
    chunks = functional.pad(points, (0, 0, 0, spare)).unflatten(0, (-1, FITTED_AT_ONCE))
    weights = functional.pad(torch.ones_like(points[:, 0]), (0, spare)).view(-1, FITTED_AT_ONCE)
    for step in range(N_STEPS):
        sums = _statistics(chunks, weights, mixture).cumsum(0)[-1].sum(0)  # a running sum has only one order
        counts = sums[:, -1] + 1e-3
        means, squares = (sums[:, :-1] / counts[:, None]).chunk(2, dim=1)
        mixture = mixture._replace(means=means)
        if step >= N_STEPS // 2:
            mixture = Mixture(means, (squares - means * means).clamp(min=0) + floor, counts / counts.sum(), signs)
    return mixture


def fisher_vectors(
    points: Tensor,
    weights: Tensor,
    mixture: Mixture,
    softness: float = SOFTNESS,
    damping: float = DAMPING,
    least_share: float = LEAST_SHARE,
) -> tuple[Tensor, Tensor]:
    """The even and odd parts (B, P * 2 C) for each image's weighted points (B, N, C), each of unit length."""
    refuse_gradient("the Fisher encoding, which works in place", points, weights, *mixture)
    return normalised_parts(_statistics(points, weights, mixture, softness, least_share), mixture, damping)


@fused("numba")
def normalised_parts(sums: Tensor, mixture: Mixture, damping: float) -> tuple[Tensor, Tensor]:
    """From the sums (B, 2, P, 2 C + 1) of the words and their twins to the two parts of the Fisher vector."""
    means, variances = mixture.means, mixture.variances
    first, second, counts = sums.split(means.shape[1], dim=-1)
    of_means = (first - counts * means) / variances.sqrt()
    of_spreads = ((second - 2 * means * first + counts * means * means) / variances - counts) / math.sqrt(2)
    own, twins = (torch.cat([of_means, of_spreads], dim=-1) / mixture.priors.sqrt()[:, None]).unbind(1)
    return _normalised(own + twins, damping), _normalised(own - twins, damping)


def residual_vectors(
    points: Tensor, words: Tensor, spread: Tensor, sharpness: float = RESIDUAL_SHARPNESS, damping: float = DAMPING
) -> Tensor:
    """VLAD, a simpler Fisher vector: for each word (K, C), the sum of its points' (B, N, C) offsets from it.

    Points are shared softly among the words; `spread` is a point's typical squared distance from its nearest one.
    """
    shares = ((2 * points @ words.T - words.square().sum(1)) * (sharpness / spread)).softmax(2)
    return _normalised(shares.mT @ points - shares.sum(1)[..., None] * words, damping)


def _normalised(words: Tensor, damping: float) -> Tensor:
    """Signed square roots, then each word divided by the root of its length, so that no frequent one dominates."""
    words = words / (words.abs() + damping).sqrt()
    words = words / (torch.linalg.vector_norm(words, dim=-1, keepdim=True) + damping).sqrt()
    return words.flatten(1) / (torch.linalg.vector_norm(words, dim=(1, 2))[:, None] + damping)
