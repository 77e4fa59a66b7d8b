"""Several targets, sets of labels, vectors, and torchvision's datasets, in Python."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms import v2

import ccm_gpu
from ccm_gpu.classifier.explanation import similarities
from ccm_gpu.features.cues.local import Codebook, LocalDescriber
from ccm_gpu.learning.labels import Labels, strata
from ccm_gpu.learning.splits import stratified_folds

SMALL = {"device": "cpu", "image_size": 96, "ccm__n_points": 150, "ccm__n_samples": 2000}
LIGHT = {"steered__sides": [64], "steered__n_pairs": 4, "upright__sides": [32], "relational__sides": [32]}


def marked(sets, seed=0):
    """Noise with a bright block in a place of its own for each label."""
    images = np.random.default_rng(seed).random((len(sets), 32, 32)) * 0.6
    for image, labels in zip(images, sets, strict=True):
        image[0, 0] = 1
        for label in labels:
            top, left = divmod(ord(label) - ord("a"), 3)
            image[2 + 10 * top : 8 + 10 * top, 2 + 10 * left : 8 + 10 * left] = 1
    return images


@pytest.mark.parametrize(("name", "params"), [("ccm", {}), ("ccm", {"svm__solver": "linear"}), ("fusion", LIGHT)])
def test_each_target_is_learned_as_in_a_run_of_its_own(name, params, textures, tmp_path):
    images, labels = textures
    columns = {"pattern": labels, "is_tall": [int(image.shape[0] > image.shape[1]) for image in images]}
    together = ccm_gpu.make_classifier(name, **SMALL, **params).fit(images, columns)
    ccm_gpu.save(together, tmp_path / "model")
    loaded = ccm_gpu.load(tmp_path / "model")
    assert loaded.targets_ == ["pattern", "is_tall"] and loaded.predict(images).shape == (36, 2)
    for number, own in enumerate(columns.values()):
        alone = ccm_gpu.make_classifier(name, **SMALL, **params).fit(images, own)
        np.testing.assert_allclose(loaded.predict_proba(images)[number], alone.predict_proba(images), atol=1e-4)
        assert loaded.predict(images)[:, number].tolist() == alone.predict(images).tolist()


def test_images_are_encoded_once_and_may_lack_some_labels(textures, monkeypatch):
    images, labels = textures
    counts = {LocalDescriber: 0, Codebook: 0}

    def counted(original):
        def call(self, *arguments, **named):
            result = original(self, *arguments, **named)
            counts[type(self)] += len(result["points"])
            return result

        return call

    for owner, method in ((LocalDescriber, "__call__"), (Codebook, "encode")):
        monkeypatch.setattr(owner, method, counted(getattr(owner, method)))
    table = pd.DataFrame({"all": labels, "some": [None] * 15 + labels[15:], "others": [0, 1, 1] * 8 + [np.nan] * 12})
    model = ccm_gpu.make_classifier("ccm", **SMALL).fit(images, table)
    assert list(counts.values()) == [36, 36] and model.score(images, table) == 1
    assert model.predict(images)[:, 1].tolist() == labels and model.predict(images)[:, 2].tolist() == [0, 1, 1] * 12
    with pytest.raises(ccm_gpu.UserError, match="feature selection"):
        ccm_gpu.make_classifier("ccm_filter", **SMALL).fit(images, table)


@pytest.mark.parametrize("tune", [True, False])
@pytest.mark.parametrize("solver", ["smo", "linear", "nearest"])
def test_sets_of_labels(solver, tune, tmp_path):
    sets = [{"a"}, {"b"}, {"c"}, {"a", "b"}, {"a", "c"}, set()] * 8
    kernel = "rbf" if solver == "nearest" else "linear"
    model = ccm_gpu.make_classifier("nearest", "cpu", image_size=32, tune=tune, svm__solver=solver, svm__kernel=kernel)
    ccm_gpu.save(model.fit(marked(sets), sets), tmp_path / "model")
    model, new = ccm_gpu.load(tmp_path / "model"), marked(sets, seed=1)
    assert model.predict(new).tolist() == sets and model.score(new, sets) == 1
    truth = [[label in own for label in "abc"] for own in sets]
    assert (model.decision_function(new) > 0).tolist() == truth
    assert not tune or (model.predict_proba(new) > 0.5).tolist() == truth
    if solver != "nearest":  # a combination that no training image has
        assert model.predict(marked([{"b", "c"}])).tolist() == [{"b", "c"}]


def test_labels_that_go_together_freely_are_learned_one_by_one():
    rng = np.random.default_rng(0)
    sets = [{label for label in "abcdef" if rng.random() < 0.5} for _ in range(200)]
    model = ccm_gpu.make_classifier("nearest", "cpu", image_size=32, svm__solver="smo").fit(
        marked(sets[:100]), sets[:100]
    )
    assert not len(model.model_.targets[0].rule.combinations) and model.score(marked(sets[100:], 1), sets[100:]) > 0.95


@pytest.mark.parametrize("seed", range(10))
def test_folds_spread_the_rare_class_of_any_target(seed):
    common = Labels.of("common", np.random.default_rng(seed).integers(0, 9, (100, 1)).tolist(), is_set=False)
    rare = Labels.of("rare", [[1]] * 3 + [[0]] * 80 + [None] * 17, is_set=False)
    assert len(stratified_folds(strata([common, rare]), torch.arange(100), 5, seed)[:3].unique()) == 3


def test_labels_as_pandas_gives_them():
    sets = [{"a"}, set()] * 10
    table = pd.DataFrame({"tags": [sorted(one) for one in sets], "number": [1, 0] * 9 + [None, None]})
    model = ccm_gpu.make_classifier("nearest", "cpu", image_size=32)
    assert len(model.fit_transform(marked(sets), table)) == 20
    assert [str(cell) for cell in model.predict(marked(sets, 1))[0]] == ["{'a'}", "1"]
    assert model.score(marked(sets), table[["number", "tags"]]) == 1
    with pytest.raises(ccm_gpu.UserError, match="must hold the targets"):
        model.score(marked(sets), {"number": table["number"], "Tags": table["tags"]})


def test_the_rule_for_sets_by_hand():
    rule = Labels.of("", ["a", "b", "ab", "c"], is_set=True).with_combinations().rule  # in order: c, b, a, ab
    scores = torch.tensor(
        [[0.5, -0.1, -1, -1, -1, 0, 0.4], [-1, 0.6, 0.7, 0.2, 0, -1, -1], [-1, 0.1, 0.7, 0.2, 0, -1, -1]]
    )
    assert rule.choose(scores).int().tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize(("name", "params"), [("fusion", LIGHT), ("ccm", {}), ("ccm", {"svm__kernel": "hellinger"})])
def test_the_vectors_dot_products_are_the_kernel(name, params, textures):
    images, labels = textures
    classifier = ccm_gpu.make_classifier(name, **SMALL, **params, svm__C=0.01).fit(images, labels)  # all are support
    vectors, model = classifier.transform(images), classifier.model_
    assert vectors.dtype == np.float32 and len(vectors) == 36
    exact = similarities(model, *(model.encodings(model.reader(some)) for some in (images[:1], images)))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(unit @ unit[0], exact, atol=2e-3)
    np.testing.assert_allclose(classifier.transform(images[5:6]), vectors[5:6], atol=1e-3)


def test_torchvisions_datasets_and_pillows_images(textures, tmp_path):
    images, labels = textures
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(image.astype(np.uint16) * 257 if number < 3 else image).save(tmp_path / label / f"{number}.png")
    folder = datasets.ImageFolder(tmp_path)
    model = ccm_gpu.make_classifier("ccm", **SMALL).fit(folder)
    assert model.score(folder) == 1 and model.classes_.tolist() == [0, 1, 2]
    tensors = datasets.ImageFolder(tmp_path, v2.ToImage())
    rows = [row for row, (path, _) in enumerate(folder.samples) if Image.open(path).mode == "L"]
    expected = model.decision_function(folder)[rows]
    np.testing.assert_allclose(model.decision_function(torch.utils.data.Subset(tensors, rows)), expected, atol=1e-6)
    np.testing.assert_array_equal(model.decision_function([folder[row] for row in rows]), expected)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "give the labels"),
        ([["a"], ["a", "b"]], "as a set"),
        (["a", 1], "mixes"),
        ({"x": "aa"}, "only one class"),
    ],
)
def test_labels_that_are_refused(y, cause, textures):
    with pytest.raises(ccm_gpu.UserError, match=cause):
        ccm_gpu.make_classifier("nearest").fit(textures[0][:2], y)
