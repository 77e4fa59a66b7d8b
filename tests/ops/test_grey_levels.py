from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.ops.canvas import pack
from ccm_gpu.ops.nctu.grey_levels import class_moments, cluster_grey_levels, level_histograms, relative_normalisation


@pytest.fixture(autouse=True, params=["", "torch"], ids=["fused", "plain"])
def both_versions(request, monkeypatch):
    monkeypatch.setenv("CCM_GPU_KERNELS", request.param)


def squared_error(pixels, classes):
    return sum(pixels[classes == k].var() * (classes == k).sum() for k in np.unique(classes))


@pytest.mark.parametrize("n_classes", [1, 2, 3, 5])
def test_no_other_cut_of_the_levels_has_less_error(device, n_classes):
    rng = np.random.default_rng(n_classes)
    histograms = rng.integers(1, 30, (6, 11)) * (rng.random((6, 11)) < 0.7)
    found = cluster_grey_levels(torch.tensor(histograms, device=device), n_classes).cpu().numpy()
    for histogram, classes in zip(histograms, found, strict=True):
        pixels = np.repeat(np.arange(11), histogram)
        every_cut = combinations(range(1, 11), n_classes - 1)
        least = min(squared_error(pixels, np.searchsorted(cuts, pixels, "right")) for cuts in every_cut)
        assert classes.max() < n_classes
        assert squared_error(pixels, classes[pixels]) == pytest.approx(least)


def test_spare_classes_stay_empty_at_the_end(device):
    histograms = torch.tensor([[0, 0, 3, 0, 0, 2, 0], [0, 0, 0, 4, 0, 0, 0]], device=device)
    pixels, means, deviations = class_moments(histograms, cluster_grey_levels(histograms, 4), 4)
    assert pixels.tolist() == [[3, 2, 0, 0], [4, 0, 0, 0]]
    assert means.tolist() == [[2, 5, 0, 0], [3, 0, 0, 0]]
    assert not deviations.any()


def normalise(image, side=128):
    return relative_normalisation(image[None, None], torch.tensor([image.shape]), side=side)[0, 0]


def test_outer_means_go_to_50_and_200_by_hand(device):
    # The classes' means are 20, 60, 90 and 120, so the map is 50 + 1.5 (p - 20).
    grey = torch.tensor([[18.0, 22, 20], [60, 60, 90], [90, 118, 122]], device=device)
    expected = torch.tensor([[47.0, 53, 50], [110, 110, 155], [155, 197, 203]])
    torch.testing.assert_close(normalise(grey / 255, side=3).cpu(), expected)


def test_matches_scikit_learn_and_pillow(device):
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(0)
    grey = rng.choice([30, 90, 140, 210], (150, 200)) + rng.integers(-9, 10, (150, 200))
    centres = KMeans(4, n_init=2, random_state=0).fit(grey.reshape(-1, 1)).cluster_centers_
    mapped = 50 + 150 * (grey - centres.min()) / np.ptp(centres)
    expected = Image.fromarray(mapped.astype(np.float32)).resize((128, 128), Image.Resampling.BILINEAR)
    found = normalise(torch.tensor(grey / 255, dtype=torch.float32, device=device))
    np.testing.assert_allclose(found.cpu(), np.asarray(expected), atol=0.01)


def test_brightness_and_contrast_do_not_matter(device):
    grey = torch.randint(100, (60, 40), generator=torch.Generator().manual_seed(0)).to(device)
    torch.testing.assert_close(normalise((2 * grey + 31) / 255), normalise(grey / 255), atol=1e-3, rtol=0)


def test_padding_and_batch_do_not_matter_and_the_input_is_kept(device):
    canvas = torch.rand(2, 1, 50, 60, generator=torch.Generator().manual_seed(0)).to(device)
    canvas[0, :, :30, :45] *= 0.5
    original = canvas.clone()
    together = relative_normalisation(canvas, torch.tensor([[30, 45], [50, 60]]))
    assert torch.equal(canvas, original)
    torch.testing.assert_close(together[0, 0], normalise(canvas[0, 0, :30, :45]))
    torch.testing.assert_close(together[1, 0], normalise(canvas[1, 0]))


@pytest.mark.parametrize("grey", [0.0, 0.5, 1.0])
def test_a_blank_image_becomes_50(device, grey):
    torch.testing.assert_close(normalise(torch.full((9, 7), grey, device=device)).cpu(), torch.full((128, 128), 50.0))


def test_histograms_count_each_image_without_its_padding(back_end):
    images = [np.random.default_rng(0).integers(-9, 530, shape).astype(np.float32) / 2 for shape in ((40, 7), (3, 50))]
    canvas, sizes = pack(images)
    expected = [np.bincount(image.round().clip(0, 255).astype(int).ravel(), minlength=256) for image in images]
    np.testing.assert_array_equal(level_histograms(canvas.to(back_end), sizes).cpu(), expected)
