import math

import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve
from skimage.filters import gabor_kernel

from ccm_gpu.ops.nctu.gabor import gabor_features


def spatial_features(image):
    """Convolve with scikit-image's kernels, whose widths follow Manjunath and Ma's formulas as they print them."""
    a, high, two_ln2 = 2, 0.4, 2 * math.log(2)
    sigma_u = (a - 1) * high / ((a + 1) * math.sqrt(two_ln2))
    sigma_v = math.tan(math.pi / 12) * (high - two_ln2 * sigma_u**2 / high)
    sigma_v /= math.sqrt(two_ln2 - two_ln2**2 * sigma_u**2 / high**2)
    features = []
    for m in range(4):
        for n in range(6):
            widths = {"sigma_x": a**m / (2 * math.pi * sigma_u), "sigma_y": a**m / (2 * math.pi * sigma_v)}
            kernel = a**m * gabor_kernel(high / a**m, n * math.pi / 6, n_stds=6, **widths)
            periodic = np.pad(image - image.mean(), [(side // 2,) for side in kernel.shape], mode="wrap")
            magnitude = np.abs(fftconvolve(periodic, kernel, mode="valid"))
            features += [magnitude.mean(), magnitude.std()]
    return features


def test_matches_spatial_convolution(device):
    from scipy.ndimage import gaussian_filter

    # Smooth, because a sampled kernel aliases the part of the finest filters that lies past the Nyquist frequency.
    image = 128 + 300 * gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 1.5, mode="wrap", truncate=8)
    found = gabor_features(torch.tensor(image, dtype=torch.float32, device=device)[None, None])
    np.testing.assert_allclose(found[0].cpu(), spatial_features(image), rtol=2e-3)


def means_for_wave(cycles_x, cycles_y, device):
    y, x = torch.meshgrid(*[torch.arange(120.0, device=device)] * 2, indexing="ij")
    wave = 128 + 20 * torch.cos(2 * math.pi * (cycles_x * x + cycles_y * y))
    return gabor_features(wave[None, None]).view(4, 6, 2)[..., 0].cpu()


def test_a_wave_at_a_filters_centre_by_hand(device):
    # Half of the amplitude of 20 is at the positive frequency, and the gain at scale m is 2^m.
    assert means_for_wave(0.4, 0, device)[0, 0] == pytest.approx(10, rel=1e-4)
    assert means_for_wave(0, 0.1, device)[2, 3] == pytest.approx(40, rel=1e-4)


def test_neighbouring_scales_meet_at_half_their_peaks(device):
    means = means_for_wave(0.4 * 2 / 3, 0, device)
    assert means[:2, 0].tolist() == pytest.approx([10 / 2, 20 / 2], rel=1e-3)


def test_batch_does_not_matter_and_blank_gives_zeros(device):
    images = 255 * torch.rand(3, 1, 128, 128, generator=torch.Generator().manual_seed(0)).to(device)
    images[2] = 50
    together = gabor_features(images)
    torch.testing.assert_close(together[1:2], gabor_features(images[1:2]))
    assert together[2].abs().max() < 1e-4
