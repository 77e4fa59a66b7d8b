import numpy as np
import pytest
from PIL import Image

from ccm_gpu.ops.scaling import Ramp, scale_longer_side


@pytest.fixture(params=["torch", "numba"], autouse=True)
def kernels(request, monkeypatch):
    monkeypatch.setenv("CCM_GPU_KERNELS", request.param)


def by_pillow(grey, size):
    return Image.fromarray(np.float32(grey - grey[0, 0])).resize(size[::-1], Image.Resampling.BILINEAR)


def test_any_size_equals_pillows_scaling():
    rng = np.random.default_rng(0)
    for _ in range(40):
        image, side = rng.random(rng.integers(1, 200, 2), np.float32), int(rng.choice([1, 7, 64, 201]))
        if max(image.shape) != side:
            scaled = scale_longer_side(image[::-1], side)
            assert max(scaled.shape) == side
            np.testing.assert_allclose(scaled, by_pillow(image[::-1], scaled.shape), atol=2e-6)


def test_ramps_and_tables_of_signed_samples():
    rng = np.random.default_rng(0)
    samples, table = rng.integers(-128, 128, (90, 70)).astype(np.int16), rng.random(256, np.float32)
    for greys, grey in ((table, table[samples]), (Ramp(60, -40), ((60 - samples) / 100).clip(0, 1))):
        np.testing.assert_allclose(scale_longer_side(samples, 18, greys), by_pillow(grey, (18, 14)), atol=2e-6)
        np.testing.assert_allclose(scale_longer_side(samples, 90, greys), grey, atol=1e-7)


def test_one_picture_gives_the_same_bits_in_every_form():
    picture = np.random.default_rng(0).integers(256, size=(90, 70), dtype=np.uint8)
    table, wide = np.arange(256, dtype=np.float32) / 255, picture.astype(np.uint16) * 257
    for samples, greys in ((table[picture], None), (picture, table), (wide, Ramp(0, 65535)), (~picture, Ramp(255, 0))):
        np.testing.assert_array_equal(scale_longer_side(samples, 32, greys), scale_longer_side(picture, 32))


def test_scaling_keeps_the_aspect_ratio_and_a_blank_image_blank():
    scaled = scale_longer_side(np.full((21, 30), 77, np.uint8), 512)
    assert scaled.shape == (358, 512) and not scaled.any()
    assert scale_longer_side(np.zeros((1, 5000), np.float32), 512).shape == (1, 512)
