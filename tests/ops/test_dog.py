import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from ccm_gpu.ops.setia.dog import DogRule, dog_points, extrema, separable_blur


@pytest.fixture(autouse=True, params=["", "torch"], ids=["fused", "plain"])
def both_versions(request, monkeypatch):
    monkeypatch.setenv("CCM_GPU_KERNELS", request.param)


def blob(x, y, sigma, side=160):
    rows, columns = np.mgrid[:side, :side]
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))


def texture(seed, side=128):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 3)
    return (noise - noise.min()) / np.ptp(noise)


def detect(image, n_points, device, **options):
    image = torch.as_tensor(image, dtype=torch.float32, device=device)
    return [part[0].cpu().numpy() for part in dog_points(image[None, None], n_points, rule=DogRule(**options))]


@pytest.mark.parametrize("sigma", [3.5, 5, 9])
@pytest.mark.parametrize("zoom", [0.7, 1, 1.4])
def test_a_blobs_place_and_scale_follow_the_zoom(device, sigma, zoom):
    points, saliency, scales = detect(blob(70 * zoom, 50 * zoom, sigma * zoom), 1, device, base_sigma=2)
    assert points[0].tolist() == [round(70 * zoom), round(50 * zoom)]
    assert scales[0] == pytest.approx(sigma * zoom / 2, rel=0.05)
    # A blur t leaves s^2 / (s^2 + t^2) of the peak. Between t^2 = s^2 / k and k s^2 that differs by (k - 1) / (k + 1).
    k = 2 ** (1 / 3)
    assert saliency[0] == pytest.approx((k - 1) / (k + 1), rel=0.08)


def test_order_border_and_missing_points_by_hand(device):
    image = 0.5 + 0.2 * blob(30, 40, 3) - 0.4 * blob(100, 90, 3) + 0.5 * blob(154, 20, 3) + 0.1 * blob(6, 120, 2.6)
    points, saliency, scales = detect(image, 5, device, threshold=0.01)
    assert points.tolist() == [[100, 90], [30, 40], [6, 120], [-1, -1], [-1, -1]]
    assert saliency[0] == pytest.approx(2 * saliency[1], rel=1e-3)
    assert saliency[3:].tolist() == [0, 0]
    assert scales[3:].tolist() == [1, 1]


def test_a_ridge_gives_no_point(device):
    rows, columns = np.mgrid[:160, :160]
    ridge = np.exp(-((columns - 80) ** 2) / (2 * 3.0**2) - (rows - 80) ** 2 / (2 * 40.0**2))
    assert detect(ridge, 1, device, threshold=0.02)[0].tolist() == [[-1, -1]]
    assert detect(ridge, 1, device, threshold=0.02, edge_ratio=1e6)[0].tolist() == [[80, 80]]


def test_matches_a_scale_space_that_is_never_subsampled(device):
    image = texture(0)
    sigmas = 1.6 * 2 ** (np.arange(8) / 3)
    differences = np.diff(
        [ndimage.gaussian_filter(image, np.sqrt(s**2 - 0.25), mode="nearest") for s in sigmas], axis=0
    )
    peaks = differences == ndimage.maximum_filter(differences, 3)
    pits = differences == ndimage.minimum_filter(differences, 3)
    layer, y, x = np.nonzero((peaks | pits)[1:-1])

    points, saliency, scales = detect(image, 40, device, base_sigma=1)
    distances, nearest = KDTree(np.stack([x, y], 1)).query(points)
    close = distances < 1.5
    assert close.mean() >= 0.9
    np.testing.assert_allclose(saliency[close], np.abs(differences[layer + 1, y, x])[nearest[close]], rtol=0.08)
    np.testing.assert_allclose(scales[close], sigmas[layer + 1][nearest[close]] * 2 ** (1 / 6), rtol=0.26)  # a layer


@pytest.mark.parametrize("zoom", [0.7, 1.4])
def test_points_of_a_texture_come_back_after_a_zoom(device, zoom):
    image = texture(1, side=200)
    points, _, scales = detect(image, 100, device)
    zoomed_points, _, zoomed_scales = detect(ndimage.zoom(image, zoom), 400, device)
    distances, nearest = KDTree(zoomed_points / zoom).query(points)
    assert (distances < 2).mean() > 0.75  # shrinking takes the finest points below the first blur
    assert np.median(zoomed_scales[nearest] / scales) == pytest.approx(zoom, rel=0.04)


def test_batch_does_not_matter_and_points_are_distinct(device):
    images = torch.tensor(np.stack([texture(2), np.full((128, 128), 0.7), texture(3)]), device=device).float()[:, None]
    together = dog_points(images, 50)
    for index in range(3):
        for batched, alone in zip(together, dog_points(images[index : index + 1], 50), strict=True):
            assert torch.equal(batched[index], alone[0])
    points, saliency, _ = together
    assert len(points[0].unique(dim=0)) == 50
    assert (saliency.diff(dim=1) <= 0).all()
    assert (points[1] == -1).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (12, 300)])
def test_an_image_that_is_all_border_has_no_points(device, shape):
    assert (detect(np.random.default_rng(0).random(shape), 3, device)[0] == -1).all()


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (40, 129)])
def test_the_blur_equals_scipys(shape, back_end):
    images, weights = np.random.default_rng(0).random((2, *shape), np.float32), [0.1, 0.2, 0.05, 0.4, 0.25]
    expected = ndimage.correlate(images, np.outer(weights, weights)[None], mode="nearest")
    np.testing.assert_allclose(
        separable_blur(torch.tensor(images, device=back_end), weights).cpu(), expected, atol=1e-6
    )


def test_extrema_equal_those_of_scipys_filters(back_end):
    values = np.random.default_rng(0).integers(-20, 21, (2, 5, 9, 41)).astype(np.float32)  # with many ties
    highest, lowest = (pick(values, (1, 3, 3, 3)) for pick in (ndimage.maximum_filter, ndimage.minimum_filter))
    expected = np.argwhere((((values == highest) | (values == lowest)) & (abs(values) >= 19))[:, 1:-1, 1:-1, 1:-1])
    corners, cubes = extrema(torch.tensor(values, device=back_end), 19)
    assert corners.tolist() == expected.tolist()
    assert cubes.tolist() == [values[b, k : k + 3, y : y + 3, x : x + 3].tolist() for b, k, y, x in expected]
