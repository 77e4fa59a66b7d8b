import numpy as np
import pytest
import pywt
import torch

from ccm_gpu import ops
from ccm_gpu.errors import UserError
from ccm_gpu.ops.canvas import pack
from ccm_gpu.ops.setia.wavelet import wavelet_details


def tracked_by_loops(image, wavelet, levels, threshold):
    """The paper's description: follow each coefficient down on its own. Returns [(saliency, x, y)], best first."""
    taps = pywt.Wavelet(wavelet).dec_len
    # Rounding removes the noise that PyWavelets' irrational taps add to exact ties.
    bands = [np.abs(np.stack(level)).round(9) for level in pywt.wavedec2(image, wavelet, level=levels)[:0:-1]]
    padded = np.pad(image, 1, mode="edge")
    gradient = (padded[1:-1, 2:] - padded[1:-1, :-2]) ** 2 + (padded[2:, 1:-1] - padded[:-2, 1:-1]) ** 2

    def largest_under(plane, y, x):
        rows = range(max(2 * y + 2 - taps, 0), min(2 * y + 2, plane.shape[0]))
        columns = range(max(2 * x + 2 - taps, 0), min(2 * x + 2, plane.shape[1]))
        return max(((r, c) for r in rows for c in columns), key=lambda at: plane[at])

    best = {}
    for level, planes in enumerate(bands):
        for band, y, x in zip(*np.nonzero(planes > threshold), strict=True):
            total = planes[band, y, x]
            for finer in reversed(bands[:level]):
                y, x = largest_under(finer[band], y, x)
                total += finer[band, y, x]
            y, x = largest_under(gradient, y, x)
            if 6 <= y < image.shape[0] - 6 and 6 <= x < image.shape[1] - 6:
                best[y, x] = max(best.get((y, x), 0), total)
    return [(s, x, y) for (y, x), s in sorted(best.items(), key=lambda item: (-item[1], item[0]))]


pytestmark = pytest.mark.filterwarnings("ignore:Level value")


@pytest.mark.parametrize("wavelet", ["haar", "db2", "sym4", "coif1"])
@pytest.mark.parametrize("shape", [(32, 32), (37, 50), (5, 9)])
def test_transform_matches_pywavelets(wavelet, shape, device):
    image = np.random.default_rng(0).random(shape)
    ours = wavelet_details(torch.tensor(image, device=device)[None, None], wavelet, 4)
    for level, expected in zip(ours, pywt.wavedec2(image, wavelet, level=4)[:0:-1], strict=True):
        np.testing.assert_allclose(level[0].cpu(), np.stack(expected), atol=1e-9)


@pytest.mark.parametrize(("shape", "threshold"), [((40, 48), 0), ((33, 63), 0), ((45, 38), 0.5)])
@pytest.mark.parametrize("n_points", [25, 2000])
def test_haar_points_equal_the_loops_even_with_many_ties(shape, threshold, n_points, back_end):
    image = np.random.default_rng(1).integers(0, 4, shape) / 4
    expected = tracked_by_loops(image, "haar", 4, threshold)[:n_points]
    points, saliency = ops.salient_points(
        torch.tensor(image, device=back_end)[None, None], n_points, levels=4, threshold=threshold
    )
    missing = n_points - len(expected)
    assert points[0].tolist() == [[x, y] for _, x, y in expected] + [[-1, -1]] * missing
    assert saliency[0].tolist() == pytest.approx([s for s, _, _ in expected] + [0] * missing)


@pytest.mark.parametrize("wavelet", ["db2", "sym4"])
def test_longer_wavelets_equal_the_loops(wavelet, device):
    image = np.random.default_rng(2).random((61, 54))
    expected = tracked_by_loops(image, wavelet, 2, 0)[:15]
    points, saliency = ops.salient_points(torch.tensor(image, device=device)[None, None], 15, wavelet=wavelet, levels=2)
    assert points[0].tolist() == [[x, y] for _, x, y in expected]
    assert saliency[0].tolist() == pytest.approx([s for s, _, _ in expected], rel=1e-5)


@pytest.mark.parametrize("wavelet", ["haar", "db2", "db4", "sym4", "coif1"])
@pytest.mark.parametrize("dot", [(40, 57), (71, 22), (64, 64)])
def test_a_lone_dot_is_found(wavelet, dot, device):
    image = torch.zeros(1, 1, 100, 128, device=device)
    image[0, 0, dot[1], dot[0]] = 1
    points, _ = ops.salient_points(image, 1, wavelet=wavelet)
    assert np.hypot(*(points[0, 0].cpu().numpy() - dot)) <= 2


@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_flat_and_tiny_images_have_no_points(wavelet, back_end):
    for image in (torch.full((1, 1, 30, 30), 0.3), torch.rand(1, 1, 1, 40), torch.rand(1, 1, 12, 12)):
        points, saliency = ops.salient_points(image.to(back_end), 5, wavelet=wavelet)
        assert (points == -1).all() and (saliency == 0).all()


def test_a_canvas_gives_each_image_the_plain_result_that_it_gets_alone(back_end, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    images = [torch.rand(shape, generator=generator) for shape in [(70, 31), (24, 66), (47, 47)]]
    canvas, sizes = pack(images)
    points, saliency = ops.salient_points(canvas.to(back_end), 63, sizes=sizes)
    monkeypatch.setenv("CCM_GPU_KERNELS", "torch")
    for row, image in enumerate(images):
        alone = ops.salient_points(image[None, None], 63)
        assert torch.equal(points[row].cpu(), alone[0][0]) and torch.equal(saliency[row].cpu(), alone[1][0])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"\(B, 1, H, W\)"):
        ops.salient_points(torch.zeros(20, 20))
    with pytest.raises(UserError, match=r"bior2\.2"):
        ops.salient_points(torch.zeros(1, 1, 20, 20), wavelet="bior2.2")


def test_the_fused_kernel_finds_the_plain_points_at_any_size_and_border(monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(30):
        image = torch.tensor(rng.integers(0, rng.choice([3, 256]), rng.integers(1, 90, 2)) / 255)[None, None]
        settings = {"n_points": int(rng.choice([1, 20, 150])), "border": int(rng.choice([2, 6, 10])), "levels": 3}
        monkeypatch.setenv("CCM_GPU_KERNELS", "numba")
        fused = ops.salient_points(image, **settings)
        monkeypatch.setenv("CCM_GPU_KERNELS", "torch")
        assert all(map(torch.equal, fused, ops.salient_points(image, **settings)))
