import numpy as np
import pytest
import torch

import ccm_gpu
from ccm_gpu.data.phantoms import draw_phantom
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.learning.tuning import Mix, search
from ccm_gpu.svm.kernels import Kernel

LIGHT = {
    "image_size": 128,
    "steered__sides": [64],
    "steered__n_pairs": 8,
    "texture__sides": [64],
    "texture__n_pairs": 8,
    "upright__sides": [64],
    "upright__n_pairs": 8,
    **{f"{cue}__thinning": 1 for cue in ("steered", "texture", "upright")},  # so small a grid has no place to spare
}


@pytest.fixture(scope="module")
def phantoms():
    """Hands and elbows that lie the same way round."""
    rng = np.random.default_rng(0)
    images = [draw_phantom(part, rng)[::3, ::3] // 2 for part in ["hand", "elbow"] * 16]
    for image in images:
        height, width = image.shape
        image[height // 4 : height // 2, : width // 3] += 100  # a bright block, always on the left
    return images


def test_the_default_uses_left_and_right_only_when_the_labels_do(phantoms, device):
    mirrored = [image[:, ::-1] for image in phantoms]
    model = ccm_gpu.make_classifier(device=str(device), **LIGHT)

    model.fit(phantoms[:24] + mirrored[:24], ["left"] * 24 + ["right"] * 24, groups=[*range(24)] * 2)
    assert model.score(phantoms[24:] + mirrored[24:], ["left"] * 8 + ["right"] * 8) == 1

    model.fit(phantoms, ["hand", "elbow"] * 16)
    assert {head.term.part for head in model.model_.targets[0].scorer.heads} == {"even"}
    assert model.score(mirrored, ["hand", "elbow"] * 16) == 1
    assert "ccm" not in model.model_.reader.describers  # a cue without weight is not computed


def test_scores_do_not_depend_on_the_batch_or_the_threads(phantoms):
    labels, n_threads = ["hand", "elbow"] * 8, torch.get_num_threads()
    together = ccm_gpu.make_classifier(device="cpu", **LIGHT).fit(phantoms[:16], labels).decision_function(phantoms)
    try:
        torch.set_num_threads(1 if n_threads > 1 else 3)
        model = ccm_gpu.make_classifier(device="cpu", **LIGHT).fit(phantoms[:16], labels)
        alone = np.concatenate([model.decision_function([image]) for image in phantoms])
    finally:
        torch.set_num_threads(n_threads)
    np.testing.assert_allclose(alone, together, atol=1e-4)


@pytest.mark.parametrize(("effect", "expected"), [(0, ["main", "fair"]), (1, ["main", "spare"])])
def test_the_search_follows_clear_gains_and_not_noise(effect, expected):
    generator = torch.Generator().manual_seed(0)

    def trial(terms, costs):
        cues = {term.cue for term in terms}
        loss = 5 + effect * (("fair" in cues) - ("spare" in cues) - ("main" in cues))
        noise = torch.randn(500, generator=generator)
        noise += -0.05 * len(terms) - noise.mean()  # each term seems to gain, by under one standard error
        return [Mix(terms, cost, loss + noise) for cost in costs]

    terms = [Term(cue, "vector", Kernel("linear"), w) for cue, w in (("main", 1), ("fair", 0.3), ("spare", 0.1))]
    chosen = search(terms, SVMSettings(), trial).terms
    assert [term.cue for term in chosen] == expected and sum(term.weight for term in chosen) == pytest.approx(1)
