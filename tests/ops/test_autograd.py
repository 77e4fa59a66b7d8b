"""Every op passes a gradient on, or refuses it."""

import itertools

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

from ccm_gpu import ops
from ccm_gpu.ops import canvas, resampling
from ccm_gpu.ops.dense import field, fisher, gradients
from ccm_gpu.ops.nctu import coherence, correlogram, gabor, grey_levels, layout
from ccm_gpu.ops.setia import dog, pairs, wavelet, words
from ccm_gpu.ops.svm.smo import smo

BINS = {"distance_edges": (0, 4, 9, 30), "angle_edges": (0, 60, 120, 180)}
SIZES = torch.tensor([[16, 16]])
MIXTURE = fisher.Mixture(torch.zeros(1, 16), torch.ones(1, 16), torch.ones(1), torch.ones(16))


def noise(*shape, seed=0, device="cpu"):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(device)


def check(function, *inputs):
    """A GPU sums gradients in any order."""
    return gradcheck(function, [values.requires_grad_() for values in inputs], nondet_tol=1e-10)


def test_gradcheck_of_relational_features(back_end):
    images, points = noise(2, 1, 7, 8, device=back_end) / 8, noise(2, 2, 2, seed=1, device=back_end) * 5
    options = {"rings": [(1, 2, 90)], "n_directions": 3, "sizes": torch.tensor([[7, 8], [6, 6]])}
    assert check(lambda images: ops.relational_features(images, points.long(), **options), images)
    assert check(lambda *inputs: ops.relational_features(*inputs, **options), images, points)
    with torch.no_grad():
        fused = ops.relational_features(images, points.long(), **options)
    torch.testing.assert_close(fused, ops.relational_features(images, points.long(), **options), atol=1e-12, rtol=0)


def test_gradcheck_of_the_matrix(device):
    points, scales = noise(2, 5, 2, device=device) * 20, noise(2, 5, seed=1, device=device) + 0.5
    soft = noise(2, 5, 2, seed=2, device=device)

    def matrix(points, scales, words, fuzzy=True):
        return ops.cooccurrence(points, words, 2, scales=scales, fuzzy=fuzzy, **BINS)

    assert check(lambda words: matrix(points, scales, words, fuzzy=False), soft)
    assert check(lambda *inputs: matrix(*inputs, soft.argmax(2)), points, scales)
    assert check(matrix, points, scales, soft)


@pytest.mark.parametrize("fuzzy", [False, True])
def test_soft_words_give_the_expected_matrix_of_hard_words_drawn_by_their_shares(fuzzy, device):
    points, shares = (noise(1, 4, 2, device=device) * 20).long(), noise(1, 4, 2, device=device).mul(3).softmax(2)
    expected = 0
    for drawn in itertools.product(range(2), repeat=4):
        hard = ops.cooccurrence(points, torch.tensor([drawn], device=device), 2, fuzzy=fuzzy, **BINS)
        expected += shares[0, range(4), drawn].prod() * hard.double()
    torch.testing.assert_close(ops.cooccurrence(points, shares, 2, fuzzy=fuzzy, **BINS), expected, atol=1e-6, rtol=0)


def test_points_in_one_place_and_empty_cells_have_finite_gradients():
    points = torch.tensor([[[1.0, 1], [1, 1], [6, 3]], [[0, 0], [99, 0], [0, 99]]], requires_grad=True)
    scales = torch.ones(2, 3, requires_grad=True)
    matrix = ops.cooccurrence(points, torch.tensor([[0, 1, 0]] * 2), 2, scales=scales, fuzzy=True, **BINS)
    pairs.sector_statistics(matrix).sum().backward()
    assert matrix.sum((1, 2, 3, 4)).tolist() == pytest.approx([3, 0])
    assert points.grad.isfinite().all() and scales.grad.isfinite().all() and points.grad.any()


def test_the_saliency_of_a_dot_has_the_slope_of_its_two_coefficients(back_end):
    image = torch.zeros(1, 1, 16, 16, device=back_end)
    image[0, 0, 8, 8] = 2
    _, saliency = ops.salient_points(image.requires_grad_(), 2, levels=2)
    saliency.sum().backward()
    assert saliency.tolist() == [[1.5, 0]] and image.grad[0, 0, 8, 8].item() == pytest.approx(1 / 2 + 1 / 4)


@pytest.mark.parametrize("name", ["haar", "db2"])
def test_asking_for_a_gradient_changes_no_salient_point(name, back_end):
    images, sizes = noise(2, 1, 24, 24, device=back_end).float(), torch.tensor([[24, 20], [17, 24]])
    options = {"n_points": 30, "wavelet": name, "levels": 2, "sizes": sizes}
    plain = ops.salient_points(images, **options)
    assert all(map(torch.equal, plain, ops.salient_points(images.requires_grad_(), **options)))


def test_the_intersection_kernels_gradient_counts_where_an_entry_is_the_smaller(back_end):
    a, b = (noise(n, 5, seed=n, device=back_end).float().requires_grad_() for n in (3, 4))
    ops.intersection_kernel(a, b).sum().backward()
    assert torch.equal(a.grad, (a[:, None] < b).sum(1).float()) and torch.equal(b.grad, (b < a[:, None]).sum(0).float())
    assert ops.intersection_kernel(a.detach(), b).requires_grad


CARRYING = {
    "stretch": canvas.stretch,
    "area_means": lambda x: canvas.area_means(x, SIZES, 3),
    "resize_each": lambda x: resampling.resize_each(x, SIZES, (5, 5)),
    "exposed_fields": lambda x: field.exposed_fields(x, SIZES, 8),
    "direction_cells": lambda x: gradients.direction_cells(x, 4),
    "window_descriptors": lambda x: gradients.window_descriptors(
        x.view(2, 4, 4, 8) + 1, torch.zeros(1, 2).long(), False, 1.5, 0.08
    ),
    "residual_vectors": lambda x: fisher.residual_vectors(x[0], torch.eye(2, 16), torch.full((1,), 9.0)),
    "facade": layout.facade,
    "separable_blur": lambda x: dog.separable_blur(x[0], [0.25, 0.5, 0.25]),
    "wavelet_details": lambda x: wavelet.wavelet_details(x, "db2", 2)[1],
    "without_angles": lambda x: pairs.without_angles(x.view(1, 4, 4, 4, 4)),
    "sector_statistics": lambda x: pairs.sector_statistics(x.view(1, 4, 4, 4, 4)),
}
REFUSING = {
    "the LBP step": lambda x: ops.relational_features(x, torch.ones(1, 1, 2).long(), 0),
    "hard bins": lambda x: ops.cooccurrence(x[0, :, :, :2], torch.zeros(1, 16).long()),
    "float word numbers": lambda x: ops.cooccurrence(torch.zeros(1, 16, 2), x[0, :, 0], fuzzy=True),
    "dog_points": lambda x: dog.dog_points(x, 5),
    "kmeans": lambda x: words.kmeans(x[0, 0], 2, 0),
    "gradient_descriptors": lambda x: gradients.gradient_descriptors(x, torch.zeros(1, 2).long(), True),
    "mirror_pca": lambda x: fisher.mirror_pca(x[0, 0], torch.arange(16), 2),
    "fit_mixture": lambda x: fisher.fit_mixture(x[0, 0], torch.ones(16), 2),
    "fisher_vectors": lambda x: fisher.fisher_vectors(x[0], torch.ones(1, 16), MIXTURE),
    "relative_normalisation": lambda x: grey_levels.relative_normalisation(x, SIZES),
    "fuzzy_histogram_layout": layout.fuzzy_histogram_layout,
    "coherence_moment": coherence.coherence_moment,
    "grey_correlogram": correlogram.grey_correlogram,
    "gabor_features": gabor.gabor_features,
    "smo": lambda x: smo(x[0, 0], *torch.zeros(4, 1, 16).double(), 0.1, 1),
}


@pytest.mark.parametrize("name", CARRYING)
def test_the_gradient_equals_a_finite_difference(name):
    images = noise(256).argsort().view(1, 1, 16, 16) / 256 + 0.1  # so far apart that a step reorders none
    step = (noise(1, 1, 16, 16, seed=1).float() - 0.5) * 1e-3

    def loss(images):
        values = CARRYING[name](images)
        return (values * noise(*values.shape, seed=2)).sum()

    expected = (loss(images + step) - loss(images - step)) / 2
    loss(images.requires_grad_()).backward()
    np.testing.assert_allclose((images.grad * step).sum(), expected, rtol=0.02)


@pytest.mark.parametrize("name", REFUSING)
def test_an_op_without_a_gradient_says_so_unless_none_is_asked_for(name):
    images = noise(1, 1, 16, 16).float().requires_grad_()
    with pytest.raises(ValueError, match="no gradient passes"):
        REFUSING[name](images)
    with torch.no_grad():
        REFUSING[name](images)
