"""What an audit learns, on made-up vectors whose true classes are known."""

import numpy as np
import pytest
import torch
from scipy.stats import hypergeom
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import Ridge

import ccm_gpu
from ccm_gpu.curation import embedding, neighbours
from ccm_gpu.curation.inspection import inspect
from ccm_gpu.curation.label_noise import NoiseModel
from ccm_gpu.curation.ridge import PENALTY, FoldRidge
from ccm_gpu.curation.telling_apart import MOST_LUCK, stands_out
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.cache import NO_CACHE


def clusters(sizes, seed=0, noise=0.6):
    torch.manual_seed(seed)
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    vectors = (torch.randn(len(sizes), 40)[classes] + noise * torch.randn(len(classes), 40)) / 7
    return vectors - vectors.mean(0), [f"c{number}" for number in classes.tolist()]


def inspected(vectors, cells, is_set=False, declared=()):
    rows = torch.arange(len(cells))
    labels = Labels.of("label", [cell and cell.split("|") for cell in cells], is_set)
    is_declared = torch.isin(rows, torch.tensor(declared, dtype=torch.long))
    ridge = FoldRidge.for_archive(vectors, rows % 5, rows, ~is_declared)
    is_stranger, judgements = inspect(ridge, [labels], torch.full(rows.shape, 0.07), is_declared, ~is_declared)
    return is_stranger, judgements["label"]


def unchecked(judgement):
    return [label for label, is_so in zip(judgement.labels.classes, judgement.is_checked, strict=True) if not is_so]


def test_ridge_scores_equal_scikit_learns_without_the_folds_groups(device):
    torch.manual_seed(0)
    vectors, truth, weights = torch.randn(61, 7), torch.rand(61, 3) < 0.4, torch.rand(61) * (torch.rand(61) < 0.8)
    folds, groups = torch.arange(61) % 4, torch.arange(61) // 2  # these folds part every group
    scores = FoldRidge(vectors.to(device), folds, groups).scores(truth, weights)
    features = np.c_[vectors.numpy(), np.ones(61)]
    for fold in range(4):
        kept = ~np.isin(groups, groups[folds == fold])
        ridge = Ridge(PENALTY, fit_intercept=False).fit(features[kept], truth[kept].numpy(), weights[kept].numpy())
        assert np.allclose(scores[folds == fold], ridge.predict(features[folds == fold]), atol=1e-4)


def test_vectors_are_a_kernel_pca_also_beyond_the_landmarks(textures, device, monkeypatch):
    method = ccm_gpu.make_classifier("nearest").method
    described = method.reader(device)(textures[0])
    monkeypatch.setattr(embedding, "STREAMED_AT_ONCE", 5)
    vectors, (term,), axes = embedding.embed(method, described, torch.zeros(36).long(), torch.arange(24), NO_CACHE)
    pixels = described.cues["thumbnail"].take()["vector"].double().cpu().numpy()
    expected = KernelPCA(kernel="rbf", gamma=term.kernel.gamma).fit(pixels[:24]).transform(pixels)
    expected /= np.square(expected[:24]).sum(1).mean() ** 0.5
    assert np.allclose((vectors @ vectors.T).cpu(), expected @ expected.T, atol=2e-3)
    assert torch.allclose(axes.assess(described).scores[0], vectors.cpu(), atol=1e-3)


def test_neighbours_are_the_nearest_of_other_groups(device):
    vectors, groups = clusters([30, 30])[0], torch.arange(60) // 3
    found = neighbours.nearest_neighbours(vectors.to(device), groups, torch.arange(60) % 2 == 0)
    for row in range(60):
        others = [other for other in range(0, 60, 2) if groups[other] != groups[row]]
        others.sort(key=lambda other: -torch.cosine_similarity(vectors[row], vectors[other], dim=0))
        assert found.rows[row].tolist() == others[: neighbours.N_NEIGHBOURS]


@pytest.mark.parametrize("n_hits", [3, 4, 5, 6])
def test_a_label_stands_out_when_luck_is_small(n_hits):
    has_label = (torch.arange(40) < n_hits) | (torch.arange(40) >= 32 + n_hits)
    assert stands_out(-torch.arange(40.0), has_label) == (hypergeom.pmf(n_hits, 40, 8, n_hits) < MOST_LUCK)


@pytest.mark.parametrize(("n_classes", "n_wrong_labels"), [(8, 7), (8, 1), (120, 119)])
def test_the_noise_model_recovers_the_share_of_changed_labels(n_classes, n_wrong_labels):
    torch.manual_seed(0)
    scores = 0.2 * torch.randn(3000, n_classes) + 0.8 * torch.eye(n_classes)[torch.randint(n_classes, (3000,))]
    labels = torch.multinomial((12 * scores).softmax(1), 1)[:, 0]
    labels[:450] = (labels[:450] + 1 + torch.arange(450) % n_wrong_labels) % n_classes
    chances = NoiseModel(n_classes).fit(scores, [], labels)
    assert chances.mean() == pytest.approx(0.15, abs=0.02)
    assert (chances.topk(350).indices < 450).float().mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_second_names_are_alike_and_only_wrong_labels_are_suspected(seed):
    vectors, cells = clusters([180, 60, 60, 1], seed)
    cells = [["chest", "thorax", "chest", "torax"][row % 4] if row < 180 else cell for row, cell in enumerate(cells)]
    wrong = {5: "c1", 50: "c2", 190: "thorax", 200: "c2", 250: "chest"}
    _, judgement = inspected(vectors, [wrong.get(row, cell) for row, cell in enumerate(cells)])
    assert [sorted(group) for group in judgement.alike_labels] == [["chest", "thorax", "torax"]]
    assert judgement.alike_labels[0][0] == "chest"
    assert (judgement.suspicion > 0.5).nonzero()[:, 0].tolist() == sorted(wrong)
    assert unchecked(judgement) == ["c3"] and judgement.suspicion.isnan().nonzero().tolist() == [[300]]


def test_a_small_class_that_is_swamped_with_another_is_no_second_name():
    vectors, cells = clusters([300, 10, 60])
    _, judgement = inspected(vectors, ["c1"] * 30 + cells[30:])
    assert not judgement.alike_labels and judgement.suspicion[:30].min() > 0.5 > judgement.suspicion[30:].max()


@pytest.mark.parametrize(("n_classes", "is_set"), [(2, False), (5, False), (3, True)])
def test_labels_that_cannot_be_learned_are_unchecked(n_classes, is_set):
    cells = [str(number) for number in np.random.default_rng(0).integers(n_classes, size=200)]
    _, judgement = inspected(clusters([100, 100])[0], cells, is_set)
    assert not judgement.alike_labels and not judgement.is_checked.any() and judgement.suspicion.isnan().all()


def test_sets_have_second_names_and_wrong_members():
    vectors, cells = clusters([80, 80, 80])
    sets = {"c0": ["arm", "upper limb"], "c1": ["hip|leg"], "c2": ["leg"]}
    cells = [sets[cell][row % len(sets[cell])] for row, cell in enumerate(cells)]
    cells[100], cells[200] = "leg", "arm|leg"
    _, judgement = inspected(vectors, cells, is_set=True)
    assert judgement.alike_labels == [["arm", "upper limb"]]
    assert (judgement.suspicion > 0.5).nonzero()[:, 0].tolist() == [100, 200]


def test_a_kind_of_image_that_no_label_shows_is_not_covered():
    vectors, cells = clusters([100, 100, 30])
    is_stranger, judgement = inspected(vectors, [None if n % 10 == 0 or n >= 200 else x for n, x in enumerate(cells)])
    assert judgement.is_covered[:200:10].sum() >= 19 and not judgement.is_covered[200:].any() and not is_stranger.any()


def test_declared_modalities_give_away_the_undeclared():
    vectors, cells = clusters([60, 60, 60, 60, 60, 60, 24])
    cells[360:] = [f"c{number % 6}" for number in range(24)]
    is_stranger, judgement = inspected(vectors, cells, declared=range(360, 372))
    assert is_stranger.nonzero()[:, 0].tolist() == [*range(372, 384)]
    assert judgement.suspicion[360:].isnan().all() and judgement.suspicion[:360].max() < 0.5
