import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from torch.autograd import gradcheck

from ccm_gpu import nn

BINS = {"distance_edges": (0, 4, 9, 30), "angle_edges": (0, 60, 120, 180)}


def noise(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_the_natural_use_counts_each_pair_of_real_points_once(back_end):
    images = noise(2, 1, 24, 24).float().to(back_end)
    images[1] = 0
    points, saliency = nn.WaveletSaliency(50, levels=2)(images)
    features = nn.RelationalFeatures()(images, points)
    matrix = nn.Cooccurrence()(points, nn.Codebook().fit(features)(features))
    n = int((saliency[0] > 0).sum())
    assert 20 < n < 50 and matrix.shape == (2, 20, 20, 10, 4)
    assert matrix.sum((1, 2, 3, 4)).tolist() == [n * (n - 1) // 2, 0]


@pytest.mark.parametrize("fuzzy", [False, True])
def test_missing_points_are_not_counted_with_soft_words(fuzzy):
    points, words = torch.tensor([[[3, 3], [-1, -1], [5, 9]]]), torch.full((1, 3, 2), 0.5)
    matrix = nn.Cooccurrence(2, fuzzy=fuzzy)(points, words)
    np.testing.assert_allclose(matrix[0].sum((2, 3)), np.full((2, 2), 0.25), rtol=1e-6)


def test_the_codebook_finds_clusters_and_gives_their_words(device):
    features = (torch.tensor([[0.0, 0], [1, 1]]).repeat(50, 1) + noise(100, 2) / 10).float()
    codebook = nn.Codebook(2).fit(features.to(device))
    centres = codebook.centres.detach().cpu()
    np.testing.assert_allclose(centres.sort(0).values, features.view(50, 2, 2).mean(0), atol=1e-6)
    squared = cdist(features, centres, "sqeuclidean")
    assert codebook(features.to(device)).tolist() == squared.argmin(1).tolist()
    codebook.temperature = 0.7
    np.testing.assert_allclose(codebook(features.to(device)).detach().cpu(), softmax(-squared / 0.7, 1), atol=1e-6)


def test_the_centres_load_into_a_fresh_module_and_follow_its_type(device):
    features = noise(2, 30, 5).float()
    fitted = torch.nn.Sequential(nn.Codebook(3).fit(features))
    fresh = copy.deepcopy(torch.nn.Sequential(nn.Codebook(3))).double().to(device)
    fresh.load_state_dict(fitted.state_dict())
    assert fresh[0].centres.dtype == torch.float64 and torch.equal(fresh[0].centres.cpu(), fitted[0].centres)
    assert torch.equal(fresh(features.to(device)).cpu(), fitted(features))
    with pytest.raises(RuntimeError, match="size mismatch"):
        nn.Codebook(4).load_state_dict(fitted[0].state_dict())


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="call fit"):
        nn.Codebook()(noise(4, 3))
    with pytest.raises(ValueError, match=r"\(\.\.\., 3\), not \(4, 2\)"):
        nn.Codebook(2).fit(noise(4, 3))(noise(4, 2))
    with pytest.raises(ValueError, match="positive, not 0"):
        nn.Codebook(2, temperature=0).fit(noise(4, 3))(noise(4, 3))
    with pytest.raises(ValueError, match=r"\(B, N, 20\), not \(1, 4, 2\) and \(1, 4, 3\)"):
        nn.Cooccurrence()(noise(1, 4, 2), noise(1, 4, 3))


def test_a_module_prints_its_settings():
    assert repr(nn.Codebook()) == "Codebook(n_clusters=20, temperature=None)"
    assert (
        repr(nn.WaveletSaliency(9)) == "WaveletSaliency(n_points=9, wavelet='haar', levels=6, threshold=0.0, border=6)"
    )


def test_gradcheck_from_the_matrix_to_the_pixels_points_scales_and_centres():
    images, points, scales = noise(1, 1, 8, 8) / 10, noise(1, 4, 2, seed=1) * 7, noise(1, 4, seed=2) + 0.5
    describe = nn.RelationalFeatures(rings=[(1, 2, 90)], n_directions=3)
    codebook = nn.Codebook(2, temperature=0.5).fit(describe(images, points))

    def matrix(images, points, scales, centres):
        words = torch.func.functional_call(codebook, {"centres": centres}, describe(images, points, scales))
        return nn.Cooccurrence(2, fuzzy=True, **BINS)(points, words, scales)

    inputs = [values.requires_grad_() for values in (images, points, scales, codebook.centres)]
    assert gradcheck(matrix, inputs)
    assert all(slope.any() for slope in torch.autograd.grad(matrix(*inputs).square().sum(), inputs))


def test_the_page_runs():
    page, names = (Path(__file__).parents[1] / "docs/nn.md").read_text(), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["matrix"].sum((1, 2, 3, 4)).tolist() == pytest.approx([100 * 99 / 2] * 4)
    assert all(0 < values.grad.norm() < np.inf for values in (names["images"], names["points"], names["soft"].centres))
