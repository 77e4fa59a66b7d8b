import numpy as np
import torch
from skimage.measure import block_reduce

from ccm_gpu.ops.nctu.layout import facade, fuzzy_histogram_layout


def test_facade_is_the_block_means(device):
    images = np.random.default_rng(0).uniform(0, 255, (3, 1, 128, 128)).astype(np.float32)
    expected = block_reduce(images, (1, 1, 16, 16), np.mean).reshape(3, 64)
    np.testing.assert_allclose(facade(torch.tensor(images, device=device)).cpu(), expected, rtol=1e-5)


def test_facade_of_a_ramp_by_hand(device):
    ramp = torch.arange(128.0, device=device).expand(1, 1, 128, 128)
    assert facade(ramp, side=2).tolist() == [[31.5, 95.5, 31.5, 95.5]]


def plain_layout(image):
    height, width = image.shape
    layout = np.zeros((3, 3, 16))
    for (y, x), level in np.ndenumerate(image.round()):
        for step in range(-5, 5):  # the interval in ten pieces, each one level long
            layout[3 * y // height, 3 * x // width, min(max(int(level) + step, 0), 255) // 16] += 0.1
    return layout.ravel() / image.size


def test_layout_matches_a_plain_loop(device):
    images = np.random.default_rng(1).uniform(0, 255, (2, 1, 32, 41)).astype(np.float32)
    found = fuzzy_histogram_layout(torch.tensor(images, device=device))
    np.testing.assert_allclose(found.cpu(), [plain_layout(image[0]) for image in images], atol=1e-7)


def test_layout_by_hand(device):
    image = torch.zeros(1, 1, 3, 3, device=device)
    image[0, 0, 0, 1] = 18  # [13, 23] has 3 levels in the first bin and 7 in the second
    image[0, 0, 2, 0] = 255
    expected = torch.zeros(9, 16)
    expected[:, 0] = 1
    expected[1, :2] = torch.tensor([0.3, 0.7])
    expected[6, 0], expected[6, 15] = 0, 1
    torch.testing.assert_close(fuzzy_histogram_layout(image)[0].cpu(), expected.flatten() / 9)
