import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import ccm_gpu
from ccm_gpu.classifier.crossval import cross_validate
from ccm_gpu.features.cues.local import Codebook
from ccm_gpu.features.cues.vectors import SelectFeatures
from ccm_gpu.learning import metrics
from ccm_gpu.learning.calibration import Calibration, fit_sharpness
from ccm_gpu.learning.labels import Labels
from ccm_gpu.learning.solvers import ExactSolver
from ccm_gpu.learning.splits import linked_groups, stratified_folds

SMALL = {"device": "cpu", "image_size": 96, "ccm__n_points": 100, "ccm__n_samples": 1000}
LIGHT = {
    "steered__sides": [64],
    "steered__n_pairs": 4,
    "texture__sides": [32],
    "upright__sides": [32],
    "relational__sides": [32],
}


def one_each(labels):
    return Labels.of("label", [[label] for label in np.asarray(labels).tolist()], is_set=False)


def calibrated(scores, labels, groups):
    return Calibration.fit(
        scores, Labels.of("label", labels[:, None].tolist(), False, [*range(scores.shape[1])]), groups
    )


def best_guess(calibration, scores):
    return calibration.link.chances(scores, None)[0].max(1)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_spread_each_class(seed):
    rng = np.random.default_rng(seed)
    patients = rng.integers(0, 80, 300)
    labels, originals = torch.tensor(patients % 4), torch.arange(300)
    originals[8] = 7
    folds = stratified_folds(labels, linked_groups(originals, patients), 5, seed)
    assert folds[7] == folds[8] and all(len(folds[patients == patient].unique()) <= 1 for patient in range(80))
    assert np.histogram2d(labels, folds, (4, 5))[0].min() >= 8


@pytest.mark.parametrize("name", ["ccm", "ccm_filter", "ccm_virtual", "fusion"])
def test_a_fold_is_scored_by_a_model_that_never_saw_it_or_its_twins(name, textures):
    images, labels = textures
    images, labels = [*images, images[0]], np.unique([*labels, labels[0]], return_inverse=True)[1]
    folds = (torch.arange(37) >= 9).long()
    classifier = ccm_gpu.make_classifier(name, **SMALL, **(LIGHT if name == "fusion" else {}))
    described = classifier.method.reader(torch.device("cpu"))(images)
    rows, model = next(cross_validate(classifier.method, described, [one_each(labels)], torch.arange(37) % 36, folds))
    (scores,) = model.assess(described.subset(rows)).scores
    classifier.fit(images[9:36], labels[9:36])
    np.testing.assert_allclose(scores, classifier.decision_function(images[:9]), atol=1e-4)
    np.testing.assert_allclose(model.targets[0].verdict(scores)[1], classifier.predict_proba(images[:9]), atol=1e-4)


def test_inner_folds_keep_patients_and_virtual_samples_with_their_source(textures, monkeypatch):
    masks, solve = [], ExactSolver.held_out_scores
    monkeypatch.setattr(ExactSolver, "held_out_scores", lambda *a: (masks.append(a[1]), solve(*a))[1])
    ccm_gpu.make_classifier("ccm_virtual", **SMALL).fit(*textures, groups=np.arange(36) // 4)
    by_copy_patient_image = torch.cat(masks).view(-1, 3, 9, 4)
    assert by_copy_patient_image.any() and (by_copy_patient_image == by_copy_patient_image[:, :1, :, :1]).all()


def test_feature_selection_is_fitted_anew_in_each_inner_fold(textures, monkeypatch):
    sizes, fit = [], SelectFeatures.fit
    monkeypatch.setattr(SelectFeatures, "fit", lambda *a: (sizes.append(len(a[1])), fit(*a))[1])
    ccm_gpu.make_classifier("ccm_filter", inner_folds=3, **SMALL).fit(*textures)
    assert sorted(sizes) == [24, 24, 24, 36]


def test_a_stage_that_does_not_ask_for_labels_gets_none(textures, monkeypatch):
    sizes, fit = [], Codebook.fit
    monkeypatch.setattr(Codebook, "fit", lambda *a: (sizes.append(len(a[2])), fit(*a))[1])
    ccm_gpu.make_classifier("ccm", **SMALL).fit(*textures)
    assert sizes == [0]


def test_a_class_of_one_patient_makes_no_confidence_safe():
    images = np.random.default_rng(0).random((40, 48, 48))
    model = ccm_gpu.make_classifier("ccm", **SMALL).fit(images, [0, 1] * 20, [n if n % 2 else -1 for n in range(40)])
    assert model.model_.targets[0].calibration.threshold(0.02) == float("inf")


def test_missing_patients_stand_alone(textures):
    models = [ccm_gpu.make_classifier("ccm", **SMALL).fit(*textures, groups) for groups in (None, [None, np.nan] * 18)]
    np.testing.assert_array_equal(*(model.predict_proba(textures[0]) for model in models))


def test_a_given_c_is_kept_and_the_untuned_one_is_10(textures):
    assert ccm_gpu.make_classifier("ccm", svm__C=0.7, **SMALL).fit(*textures).model_.targets[0].cost == 0.7
    assert ccm_gpu.make_classifier("ccm", tune=False, **SMALL).fit(*textures).model_.targets[0].cost == 10


def test_nearest_equals_scikit_learns_neighbour():
    rng = np.random.default_rng(0)
    images, labels = rng.random((80, 32, 32)).astype("f"), rng.integers(0, 5, 80)
    images[:, 0, :2] = 0, 1
    ours = ccm_gpu.make_classifier("nearest", image_size=32).fit(images[:50], labels[:50])
    peer = KNeighborsClassifier(1).fit(images[:50].reshape(50, -1), labels[:50])
    np.testing.assert_array_equal(ours.predict(images[50:]), peer.predict(images[50:].reshape(30, -1)))


def drawn_from_softmax(sharpness, n=6000):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(n, 8, generator=generator)
    return scores, torch.multinomial((sharpness * scores).softmax(1), 1, generator=generator)[:, 0]


def test_calibration_finds_the_least_log_loss_and_a_threshold_that_holds():
    scores, labels = drawn_from_softmax(6)
    best = minimize_scalar(lambda s: log_loss(labels, (s * scores.double()).softmax(1)), bounds=(1, 20))
    sharpness, losses = fit_sharpness(scores, labels)
    assert (sharpness, losses.mean()) == pytest.approx((best.x, best.fun), rel=0.01)
    calibration = calibrated(scores[:3000], labels[:3000], torch.arange(3000))
    confidence, predicted = best_guess(calibration, scores[3000:])
    kept = confidence >= calibration.threshold(0.05)
    assert (predicted != labels[3000:])[kept].float().mean() < 0.05 and kept.float().mean() > 0.3


@pytest.mark.parametrize("per_patient", [1, 3])
def test_the_review_target_holds_for_small_training_sets(per_patient):
    scores, labels = drawn_from_softmax(9, 12_000)
    errors, shares = [], []
    for trial in range(20):
        rows = torch.arange(300) // per_patient + 300 * trial
        calibration = calibrated(scores[rows], labels[rows], rows)
        confidence, predicted = best_guess(calibration, scores[6000:])
        passed = confidence >= calibration.threshold(0.02)
        errors.append((predicted != labels[6000:])[passed].sum() / passed.sum().clamp(min=1))
        shares.append(passed.float().mean())
    assert sum(error <= 0.02 for error in errors) >= 18 and np.mean(shares) > 0.15


def test_sure_images_carry_no_guess_through():
    scores, labels = drawn_from_softmax(150)
    calibration = calibrated(scores, labels, torch.arange(6000))
    assert calibration.confidences.min() < 0.7 and calibration.risks.max() < 0.01
    assert calibration.threshold(0.02) == 0.8


@pytest.mark.parametrize("per_patient", [1, 6])
def test_intervals_cover_the_truth_when_a_patients_errors_go_together(per_patient):
    rng, groups = np.random.default_rng(0), np.arange(360) // per_patient
    trials = ((rng.random(360)[groups] > 0.2) for _ in range(400))
    ends = np.array([metrics.error_interval(correct, groups) for correct in trials])
    assert 0.92 <= ((ends[:, 0] <= 0.2) & (ends[:, 1] >= 0.2)).mean() <= 0.98
    assert metrics.error_interval(np.ones(360, bool), groups) == metrics.wilson_interval(0, 360 / per_patient)


def test_a_few_right_answers_give_no_certainty():
    calibration = calibrated(torch.eye(2).repeat(2, 1), torch.tensor([0, 1, 0, 1]), torch.arange(4))
    assert calibration.confidences[0] == pytest.approx(5 / 6)


def test_metrics_against_scikit_learn_and_by_hand():
    evidence = np.random.default_rng(0).integers(0, 5, 40)
    assert metrics.area_under_curve(evidence, range(9)) == pytest.approx(roc_auc_score(np.arange(40) < 9, evidence))
    confidence, correct = np.array([0.9, 0.5, 0.7, 0.9]), np.array([True, False, True, True])
    assert metrics.calibration_error(confidence, correct, n_bins=2) == pytest.approx((0.1 + 0.1) / 2)
