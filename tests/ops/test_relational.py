import math

import numpy as np
import pytest
import torch

from ccm_gpu import ops
from ccm_gpu.ops.canvas import pack
from ccm_gpu.ops.setia.relational import compare_samples

PAPER_RINGS = [(0, 5, 0), (3, 6, math.pi / 2), (2, 3, math.pi)]


def by_the_formula(image, x, y, epsilon=0.05, rings=PAPER_RINGS, n=12, scale=1):
    def grey(radius, angle):
        u = min(max(x + scale * radius * math.cos(angle), 0), image.shape[1] - 1)
        v = min(max(y + scale * radius * math.sin(angle), 0), image.shape[0] - 1)
        near = [(r, c) for r in {math.floor(v), math.ceil(v)} for c in {math.floor(u), math.ceil(u)}]
        return sum(float(image[r, c]) * (1 - abs(r - v)) * (1 - abs(c - u)) for r, c in near)

    def rel(d):
        if epsilon == 0:
            return float(d < -1e-4)
        return 1 if d < -epsilon else 0 if d > epsilon else (epsilon - d) / (2 * epsilon)

    angles = [k * 2 * math.pi / n for k in range(1, n + 1)]
    return [rel(grey(r2, angle + phase) - grey(r1, angle)) for r1, r2, phase in rings for angle in angles]


def image_of(shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 0.2


@pytest.mark.parametrize("epsilon", [0.05, 0])
def test_features_match_the_formula_on_a_canvas_and_at_its_edges(epsilon, back_end):
    images = [image_of((512, 40)), image_of((30, 512))]
    points = [[[6, 6], [20, 500], [33, 505], [0, 0], [39, 511]], [[500, 10], [505, 23], [256, 15], [511, 29], [3, 28]]]
    canvas, sizes = pack(images)
    ours = ops.relational_features(canvas.to(back_end), torch.tensor(points, device=back_end), epsilon, sizes=sizes)
    expected = [[by_the_formula(image, *at, epsilon) for at in row] for image, row in zip(images, points, strict=True)]
    np.testing.assert_allclose(ours.cpu(), expected, atol=5e-4)


def test_other_rings_scales_and_fractional_points(device):
    image = image_of((50, 60))
    points, scales = torch.tensor([[[20.5, 30.25], [41, 12]]]), torch.tensor([[0.7, 2.5]])
    ours = ops.relational_features(
        image[None, None].to(device), points.to(device), rings=[(1, 4, 30)], n_directions=5, scales=scales.to(device)
    )
    expected = [
        by_the_formula(image, x, y, rings=[(1, 4, math.pi / 6)], n=5, scale=scale)
        for (x, y), scale in zip(points[0].tolist(), scales[0].tolist(), strict=True)
    ]
    np.testing.assert_allclose(ours[0].cpu(), expected, atol=5e-4)


def test_brightness_changes_nothing_and_gamma_hardly_changes_the_lbp_limit():
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    image = (0.4 + 0.3 * torch.sin(x / 7) * torch.cos(y / 9))[None, None]
    points = torch.randint(6, 58, (1, 200, 2), generator=torch.Generator().manual_seed(0))

    def change(other, epsilon):
        return (ops.relational_features(image, points, epsilon) - ops.relational_features(other, points, epsilon)).abs()

    assert change(image + 0.2, 0.05).max() < 1e-5
    assert change(image**2.5, 0).mean() < 0.01 < change(image**2.5, 0.05).mean()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("epsilon", [0.05, 0.013, 0])
def test_the_fused_comparison_gives_the_plain_ones_bits(epsilon, dtype, monkeypatch):
    samples = image_of((3, 200, 26)).to(dtype)
    fused = compare_samples(samples, epsilon, 0.01)
    monkeypatch.setenv("CCM_GPU_KERNELS", "torch")
    assert torch.equal(fused, compare_samples(samples, epsilon, 0.01))
