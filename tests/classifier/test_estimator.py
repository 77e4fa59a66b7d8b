import pickle

import hydra
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import ccm_gpu
from ccm_gpu.cli.methods import config_names
from ccm_gpu.features.cues.local import LocalDescriber

NEED_A_DOWNLOAD = {"pretrained", "fusion_pretrained"}  # tests/features/test_pretrained.py runs them


def small(name="ccm", device="cpu", **params):
    model = ccm_gpu.make_classifier(name, device=str(device), image_size=96, inner_folds=3)
    known = model.get_params()
    light = {"ccm__n_points": 150, "ccm__n_samples": 2000, "relational__sides": [32]}
    light |= {"steered__sides": [64], "steered__n_pairs": 4, "upright__sides": [32], "upright__n_pairs": 4}
    return model.set_params(**{key: value for key, value in light.items() if key in known} | params)


@pytest.mark.parametrize("name", sorted({*config_names("method"), *config_names("experiment")} - NEED_A_DOWNLOAD))
def test_every_config_trains_saves_loads_and_predicts(name, textures, device, tmp_path):
    images, labels = textures
    model = small(name, device).fit(images[:27], labels[:27])
    assert model.score(images[:27], labels[:27]) > 2 / 3
    ccm_gpu.save(model, tmp_path / "model.safetensors")
    loaded = ccm_gpu.load(tmp_path, str(device))
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(images[27:]), model.predict_proba(images[27:]))
    assert ccm_gpu.load(tmp_path, "cpu").score(images[:27], labels[:27]) > 2 / 3


@pytest.mark.parametrize("kernel", ["intersection", "linear", "hellinger", "poly", "rbf", "l1_rbf"])
@pytest.mark.parametrize("solver", ["smo", "libsvm", "linear"])
def test_every_kernel_learns_with_every_solver(kernel, solver, textures, device):
    images, labels = textures
    model = small("ccm", device, svm__kernel=kernel, svm__solver=solver, tune=False).fit(images[:27], labels[:27])
    assert model.score(images[27:], labels[27:]) > 0.8


def test_a_large_training_set_gets_the_linear_solver_and_files_for_its_arrays(textures, monkeypatch):
    images, labels = textures
    in_memory = small(svm__solver="linear").fit(images, labels)
    monkeypatch.setattr("ccm_gpu.learning.settings.MOST_EXACT_IMAGES", 35)
    monkeypatch.setattr("ccm_gpu.runtime.rows.LARGEST_IN_MEMORY", 0)
    mapped = small().fit(images, labels)
    assert mapped.model_.solver == "linear" and small().fit(images[:35], labels[:35]).model_.solver == "smo"
    np.testing.assert_array_equal(mapped.predict_proba(images), in_memory.predict_proba(images))


@pytest.mark.parametrize("method", ["ccm", "nctu2", "fusion"])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_search_can_run_on_a_sample(method, n_targets, textures, monkeypatch):
    images, labels = textures
    labels = np.column_stack([labels, np.array(labels) == labels[0]]) if n_targets == 2 else labels
    for module in "classifier.training", "features.training_set":
        monkeypatch.setattr(f"ccm_gpu.{module}.MOST_SEARCHED_IMAGES", 20)
    for solver in ("smo", "linear"):
        assert small(method, svm__solver=solver).fit(images[:30], labels[:30]).score(images[30:], labels[30:]) == 1


@pytest.mark.parametrize("earns_weight", [False, True])
def test_describing_a_sample_with_a_minor_cue_changes_no_score(earns_weight, textures, monkeypatch):
    def scores_and_work(n_sampled):
        monkeypatch.setattr("ccm_gpu.classifier.method.SAMPLED_IMAGES", n_sampled)
        counts.clear()
        model = small("fusion", ccm__n_samples=500).fit(images[:30], labels[:30], unlabelled=images[30:])
        assert ("ccm" in model.model_.encoders) == earns_weight
        return model.decision_function(images), sum(counts)

    def counted(self, canvas, sizes):
        counts.append(len(canvas))
        return describe(self, canvas, sizes)

    (images, labels), counts, describe = textures, [], LocalDescriber.__call__
    images = [*images[:5], images[5].T.copy(), *images[6:]]  # one is read again for its pose
    monkeypatch.setattr(LocalDescriber, "__call__", counted)
    monkeypatch.setattr("ccm_gpu.classifier.training.MOST_SEARCHED_IMAGES", 12)
    monkeypatch.setattr("ccm_gpu.features.training_set.MOST_SEARCHED_IMAGES", 12)
    monkeypatch.setattr(
        "ccm_gpu.learning.tuning._best_mix", lambda terms, _: tuple(t for t in terms if earns_weight or t.cue != "ccm")
    )
    (few, little_work), (nearly_all, more_work) = scores_and_work(6), scores_and_work(29.999)
    np.testing.assert_array_equal(few, nearly_all)
    assert earns_weight or little_work < more_work - 10


def test_results_depend_on_the_seed_alone(textures, device):
    images, labels = textures
    n_threads = torch.get_num_threads()
    together = small("ccm", device).fit(images, labels).decision_function(images)
    try:
        torch.set_num_threads(1 if n_threads > 1 else 3)
        model = small("ccm", device).fit(images, labels)
        alone = np.vstack([model.decision_function([image]) for image in images])
    finally:
        torch.set_num_threads(n_threads)
    np.testing.assert_array_equal(alone, together)
    assert not np.array_equal(small("ccm", device, seed=1).fit(images, labels).decision_function(images), together)


def test_paths_arrays_and_tensors_give_the_same_scores(textures, table):
    images, labels = textures
    model, path = small().fit(images, labels), table.parent / "00.png"
    forms = [path, str(path), images[0], torch.tensor(images[0])[None], ccm_gpu.read_image(path)]
    assert len(np.unique(model.decision_function(forms), axis=0)) == 1


@pytest.mark.parametrize("name", ["ccm", None])
def test_tiny_images_two_classes_and_a_class_of_one(name, textures):
    images, labels = textures
    odd = [np.eye(50, 60), images[0][:20, :20], np.eye(1, 2), images[1][:1]]
    model = small(name).fit([*images, *odd], [*labels, "line", "stripes", "checks", "checks"])
    assert np.isfinite(model.predict_proba(odd)).all()
    pair = small(name).fit(images[:2], [7, 3])
    assert pair.predict(images[:2]).tolist() == [7, 3] and pair.decision_function(images[:2]).shape == (2,)


@pytest.mark.parametrize("blank", [np.zeros((50, 60)), np.full((96, 96), 200, np.uint8), np.full((1, 1), 0.3)])
def test_a_blank_image_is_neither_learned_from_nor_labelled(blank, textures):
    images, labels = textures
    with pytest.warns(UserWarning, match="is blank"):
        model = small().fit([blank, *images], ["rings", *labels])
    np.testing.assert_array_equal(model.predict_proba(images), small().fit(images, labels).predict_proba(images))
    with pytest.raises(ccm_gpu.UserError, match="is blank"):
        model.predict([images[0], blank])


def test_grid_search_pipeline_clone_and_pickle(textures):
    images, labels = textures
    search = GridSearchCV(small(tune=False), {"ccm__n_clusters": np.array([1, 8]), "svm__C": [10]}, cv=2)
    search.fit([image[:60, :60] for image in images], labels)
    assert search.best_params_["ccm__n_clusters"] == 8 and search.estimator.get_params()["ccm__n_clusters"] == 20
    pipeline = make_pipeline(FunctionTransformer(lambda batch: [x.T for x in batch]), clone(search.best_estimator_))
    assert pipeline.fit(images, labels).score(images, labels) == 1
    assert not hasattr(search, "predict_proba")
    assert pickle.loads(pickle.dumps(pipeline[-1])).score([x.T for x in images], labels) == 1
    with pytest.raises(NotFittedError):
        clone(pipeline[-1]).predict(images)


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_parameters_default_constructible",
        "check_valid_tag_types",
        "check_mixin_order",
    ],
)
def test_scikit_learn_checks_that_need_no_vectors(check):
    getattr(estimator_checks, check)("ImageClassifier", small())


@pytest.mark.parametrize(
    ("name", "params", "named"),
    [
        ("nope", {}, "method=nope"),
        ("ccm", {"ccm__points": 3}, "ccm__points"),
        ("ccm", {"ccm__rotation_invariant": True, "ccm__n_angles": 6}, "ccm.n_angles"),
        ("ccm", {"ccm__rotation_invariant": True, "ccm__virtual_shifts": [1]}, "ccm.virtual_shifts"),
        ("ccm", {"ccm__detector": "dog", "ccm__wavelet": "db2"}, "ccm.wavelet"),
        ("ccm", {"ccm__summary": "bag", "ccm__fuzzy": True}, "ccm.fuzzy"),
        ("ccm", {"ccm__reduce": "pca"}, "svm.kernel=intersection"),
        ("ccm", {"ccm__angle_edges": [0, 200]}, "ccm.angle_edges"),
        ("ccm", {"ccm__n_clusters": 1000}, "over the limit"),
        ("ccm", {"svm__gamma": 1.0}, "svm.gamma"),
        ("nctu1", {"svm__degree": 2}, "svm.degree"),
        ("nctu1", {"nctu__features": ["hue"]}, "nctu.features=hue"),
        ("nearest", {"svm__C": 1.0}, "svm.C"),
        ("fusion", {"name": "ccm"}, "chooses no method"),
    ],
)
def test_senseless_settings_are_refused_by_name(name, params, named):
    with pytest.raises(ccm_gpu.UserError, match=named):
        ccm_gpu.make_classifier(name, **params)


def test_a_callers_own_hydra_app_is_left_as_it_was(tmp_path):
    (tmp_path / "own.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        assert ccm_gpu.make_classifier("ccm").method.name == "ccm"
        assert hydra.compose("own").answer == 42 and str(hydra.version.getbase()) == "1.2"
