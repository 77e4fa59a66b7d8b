import numpy as np
import pytest
import torch
from scipy import ndimage

from ccm_gpu.ops.nctu.coherence import coherence_moment, count_objects
from ccm_gpu.ops.nctu.grey_levels import cluster_grey_levels


def plain_objects(mask, largest_small):
    areas = np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:]
    return [(areas > largest_small).sum(), (areas <= largest_small).sum()]


def plain_moment(image, n_classes):
    def classes_of(levels):
        histogram = torch.tensor(np.bincount(levels.astype(int).ravel(), minlength=256))
        return cluster_grey_levels(histogram[None], n_classes)[0].numpy()[levels.astype(int)]

    levels = image.round().astype(float)
    sharp, smooth = classes_of(levels), classes_of(ndimage.uniform_filter(levels, 3, mode="nearest").round())
    values = []
    for k in range(n_classes):
        values += [(sharp == k).sum(), levels[sharp == k].mean(), levels[sharp == k].std()]
        values += plain_objects(sharp == k, 0.05 * image.size) + plain_objects(smooth == k, 0.05 * image.size)
    return values


@pytest.mark.parametrize("n_classes", [4, 8])
def test_matches_scipy(device, n_classes):
    rng = np.random.default_rng(0)
    shapes = ndimage.gaussian_filter(rng.normal(size=(3, 1, 128, 128)), (0, 0, 12, 12))
    images = (128 + 35 * shapes / shapes.std() + rng.normal(0, 2, shapes.shape)).clip(0, 255).astype(np.float32)
    found = coherence_moment(torch.tensor(images, device=device), n_classes)
    np.testing.assert_allclose(found.cpu(), [plain_moment(image[0], n_classes) for image in images], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (9, 1), (31, 17), (90, 90)])
@pytest.mark.parametrize("kernels", ["", "torch"])
def test_both_object_counters_match_scipy(device, shape, kernels, monkeypatch):
    monkeypatch.setenv("CCM_GPU_KERNELS", kernels)
    classes = np.random.default_rng(1).choice(3, (4, 1, *shape), p=[0.5, 0.3, 0.2])
    expected = [[plain_objects(image[0] == k, 3) for k in range(4)] for image in classes]
    assert count_objects(torch.tensor(classes, device=device), 4, 3).tolist() == expected


def test_by_hand(device):
    image = torch.zeros(1, 1, 10, 10, device=device)
    image[..., :4] = 90  # big
    image[..., 2, 7] = 90  # small, and smoothed away
    image[..., 6, 7] = image[..., 7, 8] = 90  # one small object, joined at a corner
    dark, bright = coherence_moment(image, 2).view(2, 7).tolist()
    assert dark == [57, 0, 0, 1, 0, 1, 0]
    assert bright == [43, 90, 0, 1, 2, 1, 0]


def test_a_blank_image_is_one_object(device):
    found = coherence_moment(torch.full((1, 1, 128, 128), 50.0, device=device))
    assert found.tolist() == [[128 * 128, 50, 0, 1, 0, 1, 0] + [0] * 49]
