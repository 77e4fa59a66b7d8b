import itertools
import math

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate, map_coordinates
from scipy.special import softmax
from scipy.stats import norm

from ccm_gpu.features.cues.fisher import GradientFisher, RelationalFisher, thinned_grid
from ccm_gpu.ops.canvas import pack
from ccm_gpu.ops.dense.field import FieldRule, field_boxes, texture_profiles
from ccm_gpu.ops.dense.fisher import (
    LEAST_SHARE,
    Mixture,
    fisher_vectors,
    fit_mixture,
    mirror_pca,
    residual_vectors,
    weighted_points,
    word_sums,
)
from ccm_gpu.ops.dense.gradients import direction_cells, gradient_descriptors, window_descriptors


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("cell", "side"), [(4, 12), (3, 11), (1, 3)])
def test_direction_cells_equal_the_loops(cell, side, back_end):
    image = noise(side, side)
    padded, expected = np.pad(image.numpy(), 1, mode="edge"), np.zeros((3, 3, 8))
    for y, x, row, column, k in itertools.product(range(side), range(side), range(3), range(3), range(8)):
        dx, dy = padded[y + 1, x + 2] - padded[y + 1, x], padded[y + 2, x + 1] - padded[y, x + 1]
        share = math.prod(max(0, 1 - abs((at + 0.5) / cell - n - 0.5)) / cell for at, n in ((y, row), (x, column)))
        expected[row, column, k] += (
            share * math.hypot(dx, dy) * max(0, math.cos(math.atan2(dy, dx) - k * math.pi / 4)) ** 4
        )
    np.testing.assert_allclose(direction_cells(image[None, None].to(back_end), cell)[0].cpu(), expected, atol=1e-6)


@pytest.mark.parametrize("steered", [False, True])
def test_window_descriptors_equal_the_loops(steered, back_end):
    cells, angles = noise(1, 10, 10, 8) ** 4, np.arange(8) * math.pi / 4
    windows = torch.cartesian_prod(torch.arange(7), torch.arange(7))
    ours = window_descriptors(cells.to(back_end), windows.to(back_end), steered, 1.5, 0.08)[0].cpu()
    for found, (x, y) in zip(ours, windows.tolist(), strict=True):
        energy = cells[0, y : y + 4, x : x + 4].sum((0, 1)).numpy()
        axis = np.angle(energy @ np.exp(2j * angles)) / 2
        turn, values = steered * (axis + math.pi * (energy @ np.cos(angles - axis) < 0)), []
        for down, across in itertools.product([-2.25, -0.75, 0.75, 2.25], repeat=2):
            at = complex(x + 1.5, y + 1.5) + complex(across, down) * np.exp(1j * turn)
            roots = [
                map_coordinates(cells[0, ..., k].sqrt(), [[at.imag], [at.real]], order=1, mode="nearest")[0]
                for k in range(8)
            ]
            values += list(np.interp(np.arange(8) + turn * 4 / math.pi, range(8), roots, period=8))
        np.testing.assert_allclose(found, values / np.sqrt(np.square(values).sum() + 0.08), atol=2e-5)


def test_steered_descriptors_follow_a_quarter_turn(back_end):
    image, windows = noise(1, 1, 32, 32).to(back_end), thinned_grid(5, 1, 1.0, torch.device(back_end))[0]
    turned, plain = (gradient_descriptors(x, windows, True).view(5, 5, -1) for x in (image.rot90(1, (2, 3)), image))
    torch.testing.assert_close(turned, plain.rot90(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("n", [1, 2, 13, 20, 29, 42])
@pytest.mark.parametrize("thinning", [1, 2, 3, 4, 16])
def test_a_thinned_grid_is_its_own_mirror_image_and_leaves_no_gap(n, thinning):
    nodes, places = thinned_grid(n, thinning, 0.5, torch.device("cpu"))
    assert {(n - 1 - x, y) for x, y in nodes.tolist()} == {*map(tuple, nodes.tolist())} != set()
    assert torch.equal(places * 4, nodes * 2.0 - n + 1)
    assert abs(len(nodes) - n * n / thinning) <= n
    everywhere = torch.cartesian_prod(torch.arange(n), torch.arange(n))
    assert torch.cdist(everywhere.float(), nodes.float()).amin(1).max() <= thinning**0.5


@pytest.mark.parametrize(
    "stage",
    [
        GradientFisher((32,), 2, 4, 1, True),
        GradientFisher((32,), 2, 4, 1, False),
        RelationalFisher((32,), 2, 4, 1, 0.05),
    ],
)
def test_mirroring_permutes_each_descriptor_as_declared(stage, device):
    image, n = noise(1, 1, 40, 40).to(device), stage.grid_side(32)
    nodes, _ = thinned_grid(n, 1, 1.0, torch.device(device))
    plain, mirrored = (stage.descriptors(x, 32, nodes).view(n, n, -1) for x in (image, image.flip(3)))
    torch.testing.assert_close(mirrored, plain.flip(1)[..., stage.mirror], atol=1e-3, rtol=0)


def test_pca_equals_that_of_the_samples_and_their_mirror_images(device):
    samples, mirror = noise(500, 4) @ noise(4, 4), torch.tensor([1, 0, 2, 3])
    centre, axes, signs = (x.cpu() for x in mirror_pca(samples.to(device), mirror.to(device), 3))
    both = torch.cat([samples, samples[:, mirror]])
    spreads = np.linalg.eigvalsh(np.cov(both.T))[:0:-1]
    np.testing.assert_allclose(((both - centre) @ axes).var(0, correction=0), spreads / spreads.sum(), atol=1e-5)
    torch.testing.assert_close((samples[:, mirror] - centre) @ axes, (samples - centre) @ axes * signs)


def test_the_mixture_finds_clusters_up_to_their_mirror_images(device):
    centres = torch.tensor([[-0.5, 0.3], [0.4, -0.6], [0.5, 0.3]])
    points = centres.repeat(1000, 1) + 0.1 * torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))
    mixture = fit_mixture(points.to(device), torch.tensor([-1.0, 1], device=device), n_pairs=2)
    np.testing.assert_allclose(mixture.means.cpu(), centres[:2], atol=0.01)
    np.testing.assert_allclose(mixture.priors.cpu(), [2 / 3, 1 / 3], atol=0.01)


@pytest.mark.parametrize(("n_points", "length", "n_axes"), [(1, 1, 1), (101, 128, 48), (50, 47, 53)])
def test_points_are_projections_and_places(n_points, length, n_axes, back_end):
    mirror, axes = torch.arange(length).flip(0), noise(length, n_axes) - 0.5
    axes += axes[mirror] * (noise(n_axes) - 0.4).sign()
    given = noise(2, n_points, length), noise(n_points, 2), axes, noise(n_axes)
    points, weights = (x.cpu() for x in weighted_points(*(x.to(back_end) for x in given), mirror))
    descriptors, places, axes, offset = (x.double().numpy() for x in given)
    np.testing.assert_allclose(points[..., :-2], descriptors @ axes + offset, atol=1e-5)
    np.testing.assert_allclose(weights, (descriptors**2).sum(2), rtol=1e-5)
    assert (points[..., -2:].numpy() == places).all()


@pytest.mark.parametrize(
    ("n_points", "n_axes", "n_pairs", "n_odd", "steepness"),
    [(1, 1, 1, 1, 1), (101, 50, 7, 22, 3), (48, 56, 4, 0, 3), (49, 130, 5, 130, 1), (60, 5, 9, 2, 300)],
)
def test_word_sums_equal_the_definition_at_awkward_sizes(n_points, n_axes, n_pairs, n_odd, steepness, back_end):
    signs = torch.where(noise(n_axes).argsort() < n_odd, -1.0, 1.0)
    given = (
        noise(2, n_points, n_axes) - 0.5,
        noise(2, n_points),
        (noise(n_pairs, 2 * n_axes + 1) - 0.5) * steepness,
        signs,
    )
    ours = word_sums(*(x.to(back_end) for x in given), 1e-5).cpu()
    points, weights, slopes, signs = (x.double().numpy() for x in given)
    moments, mirrored = (np.dstack([x, x * x, np.ones_like(weights)]) for x in (points, points * signs))
    shares = softmax(np.dstack([moments @ slopes.T, mirrored @ slopes.T]), axis=2) * weights[..., None]
    expected = np.einsum("bnw,bnm->bwm", shares * (shares > 1e-5), moments)
    np.testing.assert_allclose(ours.flatten(1, 2), expected, atol=2e-5, rtol=2e-5)


def test_the_parts_are_the_sum_and_difference_with_the_mirror_images_plain_fisher_vector(back_end):
    points, weights, signs = noise(30, 3) - 0.5, noise(30), torch.tensor([1.0, -1, -1])
    mixture = Mixture(noise(2, 3) - 0.4, noise(2, 3) / 9 + 0.02, torch.tensor([0.3, 0.7]), signs)
    means, spreads = (
        torch.cat([mixture.means, mixture.means * signs]).numpy(),
        mixture.variances.sqrt().repeat(2, 1).numpy(),
    )

    def plain(points):
        vector = np.zeros((2, 6))
        for x, weight in zip(points.numpy(), weights.tolist(), strict=True):
            shares = softmax((np.log([0.3, 0.7] * 2) + norm.logpdf(x, means, spreads).sum(1)) / 2)
            for k in np.flatnonzero(weight * shares[:2] > LEAST_SHARE):
                z = (x - means[k]) / spreads[k]
                vector[k] += weight * shares[k] * np.r_[z, (z * z - 1) / 2**0.5] / math.sqrt(mixture.priors[k])
        return vector

    def normalised(vector):
        words = [np.array([x / math.sqrt(abs(x) + 0.01) for x in word]) for word in vector]
        joined = np.concatenate([word / math.sqrt(math.hypot(*word) + 0.01) for word in words])
        return joined / (math.hypot(*joined) + 0.01)

    on_device = Mixture(*(values.to(back_end) for values in mixture))
    even, odd = fisher_vectors(points[None].to(back_end), weights[None].to(back_end), on_device)
    np.testing.assert_allclose(even[0].cpu(), normalised(plain(points) + plain(points * signs)), atol=1e-4, rtol=0)
    np.testing.assert_allclose(odd[0].cpu(), normalised(plain(points) - plain(points * signs)), atol=1e-4, rtol=0)


def test_residuals_worked_by_hand():
    points, words = torch.tensor([[[1.0, 0], [0, 3], [9, 8]]]), torch.tensor([[0.0, 0], [10, 10]])
    # The offsets sum to (1, 3) and (-1, -2), whose softened roots are (0.9950, 1.7292) and (-0.9950, -1.4107).
    # Each word is divided by the root of its length plus 0.01, 1.4160 and 1.3177, and then all by 1.9239 + 0.01.
    expected = [[0.3634, 0.6315, -0.3905, -0.5536]]
    np.testing.assert_allclose(residual_vectors(points, words, torch.ones(1)), expected, atol=2e-4)


def test_the_field_leaves_out_margins_and_markers_whatever_the_canvas(device):
    image = torch.zeros(300, 400)
    image[100:260, 40:200], image[10:18, 380:388] = noise(160, 160), 1
    canvas, sizes = pack([image, torch.zeros(512, 100), noise(20, 512)])
    boxes = field_boxes(canvas.to(device), sizes)
    np.testing.assert_allclose(boxes[0], [100, 260, 40, 200], atol=4)
    assert boxes[1:].tolist() == [[0, 512, 0, 100], [0, 20, 0, 512]]
    assert torch.equal(field_boxes(image[None, None].to(device), sizes[:1]), boxes[:1])


@pytest.mark.parametrize(
    "rule", [FieldRule(least_slope=0.1), FieldRule(step=3, least_slope=0.2, window=3, least_votes=4)]
)
def test_texture_profiles_equal_scipys_filters(rule, back_end):
    images = [noise(70, 45), noise(41, 90), noise(3, 50)]
    canvas, sizes = pack(images)
    for image, *profiles in zip(images[:2], *texture_profiles(canvas.to(back_end), sizes, rule), strict=False):
        rows, columns = (length // rule.step for length in image.shape)
        small = (
            image[: rows * rule.step, : columns * rule.step].reshape(rows, rule.step, columns, -1).mean((1, 3)).numpy()
        )
        steep = np.hypot(small[1:, 1:] - small[:-1, :-1], small[1:, :-1] - small[:-1, 1:]) > rule.least_slope
        textured = correlate(steep * 1, np.ones((rule.window, rule.window)), mode="constant") >= rule.least_votes
        for profile, expected in zip(profiles, (textured.sum(1), textured.sum(0)), strict=True):
            assert expected.any() and profile.tolist() == np.pad(expected, (0, len(profile) - len(expected))).tolist()
