import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from ccm_gpu.ops.nctu.correlogram import grey_correlogram

INTERVALS = [
    (0, 2),
    (2, 4),
    (4, 6),
    (6, 8),
    (8, 12),
    (12, 16),
    (16, 26),
    (26, 36),
    (36, 46),
    (46, 56),
    (56, 76),
    (76, 100),
]


def plain_correlogram(image):
    middle_y, middle_x = (np.array(image.shape) - 1) / 2
    ranked = sorted(
        (-level, (y - middle_y) ** 2 + (x - middle_x) ** 2, y, x) for (y, x), level in np.ndenumerate(image)
    )
    distances = pdist([(y, x) for negated, _, y, x in ranked[: round(0.2 * image.size)] if -negated > 0])
    return [((low <= distances) & (distances < high)).mean() for low, high in INTERVALS]


@pytest.mark.parametrize("shape", [(128, 128), (23, 50)])
def test_counts_are_exactly_those_of_all_pairs(device, shape):
    rng = np.random.default_rng(0)
    many_ties, blank, mostly_black = rng.integers(0, 4, shape), np.full(shape, 50), 200 * (rng.random(shape) < 0.05)
    images = np.stack([many_ties, blank, mostly_black])
    found = grey_correlogram(torch.tensor(images[:, None], dtype=torch.float32, device=device))
    np.testing.assert_array_equal(found.cpu(), np.float32([plain_correlogram(image) for image in images]))


def test_by_hand(device):
    image = torch.zeros(1, 1, 128, 128, device=device)
    for x, y in [(0, 0), (4, 0), (0, 3), (127, 127)]:  # a 3-4-5 triangle, and a pixel out of reach: six pairs
        image[0, 0, y, x] = 255
    torch.testing.assert_close(grey_correlogram(image).cpu(), torch.tensor([[0, 1 / 6, 2 / 6] + [0] * 9]))


def test_a_black_image_gives_zeros(device):
    assert grey_correlogram(torch.zeros(1, 1, 128, 128, device=device)).tolist() == [[0] * 12]
