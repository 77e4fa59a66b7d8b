import random

import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

import ccm_gpu
from ccm_gpu.curation.active.posterior import ANSWER_PRECISION, posterior
from ccm_gpu.curation.active.risk import Prior, Risk
from ccm_gpu.curation.archive import Audited
from ccm_gpu.data.datasets.dataset import Column


def test_scores_are_ridge_regressions_without_the_own_fold_and_the_later_answers():
    torch.manual_seed(0)
    features, truth, folds = torch.randn(40, 7) / 2, torch.rand(40, 3) < 0.4, torch.arange(40) % 3
    answered = torch.tensor([31, 4, 17, 8, 22])
    precisions = (torch.rand(40) * (torch.arange(40) < 30)).index_fill(0, answered, 0)
    fitted = posterior(features, truth, precisions, answered, folds)
    for row in range(40):
        earlier = answered[: answered.tolist().index(row)] if row in answered else answered
        weights = (precisions * (folds != folds[row])).index_fill(0, earlier, ANSWER_PRECISION)
        ridge = Ridge(fit_intercept=False).fit(features, truth.float(), weights)
        covariance = ((features.T * weights) @ features + torch.eye(7)).inverse()
        assert fitted.scores[row].numpy() == pytest.approx(ridge.predict(features[[row]])[0], abs=1e-4)
        assert abs(fitted.variances[row] - features[row] @ covariance @ features[row]) < 1e-4


def test_risk_is_a_logistic_regression_and_is_not_misled_by_asking_only_about_doubts():
    torch.manual_seed(0)
    signs = 2 * torch.randn(4000, 1)
    wrong = torch.rand(4000) < (signs[:, 0] - 2).sigmoid()
    asked = signs[:, 0] > 1
    risk = Risk(Prior((0.0, 0.0), (100.0, 100.0)), signs[asked], wrong[asked].float(), torch.ones(int(asked.sum())))
    expected = LogisticRegression(C=1e4, tol=1e-8).fit(signs[asked], wrong[asked]).predict_proba(signs)[:, 1]
    assert risk.chances(signs).numpy() == pytest.approx(expected, abs=1e-3)
    estimate = risk.estimate(signs[~asked])
    assert estimate.low < wrong[~asked].sum() < estimate.high < wrong[asked].float().mean() * (~asked).sum() / 3


def n_wrong(review, truth):
    return sum(label != truth[path] for path, label in review.labels().items())


def test_labelling_from_nothing_beats_random_answers_and_knows_its_errors(audits):
    vectors, classes = audits.clusters(600, 8, noise=1.3)
    review, truth = ccm_gpu.Review(audits.unlabelled(vectors)), {audits.path(n): f"c{c}" for n, c in enumerate(classes)}
    assert set(review.labels().values()) == {None} and review.errors_left() == {"labels": None, "suggestions": None}
    step = review.answer({path: truth[path] for path in random.Random(0).sample([*truth], 100)})
    at_random = n_wrong(review, truth)
    review.undo(step)
    asked = []
    for _ in range(10):
        asked += review.queue(10)
        review.answer({path: truth[path] for path in asked[-10:]})
    estimate = review.errors_left()["suggestions"]
    assert len(set(asked)) == 100 and len({truth[path] for path in asked[:20]}) == 8
    assert estimate.low <= n_wrong(review, truth) <= estimate.high and n_wrong(review, truth) < 0.8 * at_random


def test_answers_about_a_few_classes_do_not_vouch_for_the_others(audits):
    vectors, classes = audits.clusters(400, 4, noise=0.5)
    review = ccm_gpu.Review(audits.unlabelled(vectors))
    review.answer({audits.path(n): f"c{c}" for n, c in enumerate(classes[:120]) if c < 2})
    assert review.errors_left()["suggestions"].expected >= 100
    assert {classes[int(path.split("/")[-2])] for path in review.queue(4)} == {2, 3}


def test_a_few_answers_uncover_a_fault_that_the_audit_endorsed(audits):
    vectors, classes = audits.clusters(300, 5, noise=0.4)
    cells = ["hand" if number < 2 else f"c{number}" for number in classes]  # every wrist is called a hand
    review = ccm_gpu.Review(audits.save(vectors, {"label": Audited(Column(cells), cells, [0.003] * 300, [], [])}))
    wrists = [audits.path(n) for n, number in enumerate(classes) if number == 1]
    assert review.errors_left()["labels"].expected == 1
    review.answer(dict.fromkeys(wrists[:5], "wrist"))
    assert set(review.queue(20)) <= set(wrists) and review.errors_left()["labels"].expected > 20
    assert {path for path, label in review.labels().items() if label == "wrist"} <= set(wrists)


def test_cleaning_starts_from_the_audit_and_leaves_alike_labels_alone(audits):
    review, path = ccm_gpu.Review(audits.messy()), audits.path
    assert review.queue(2) == [path(0), path(1)] and review.errors_left()["labels"].expected == 2
    assert [review.labels()[path(n)] for n in (0, 1, 2, 4, 6)] == ["chest", "hand", "knee", "hand", "thorax"]
    assert review.labels("tags")[path(0)] == "flat|trunk"
    review.answer({path(0): "chest", path(1): "hand"})
    assert review.errors_left()["labels"].expected == 0
    review.answer({path(1): "knee"})
    assert review.labels()[path(1)] == "knee"


@pytest.mark.parametrize("n", [1, 2, 5])
def test_tiny_archives_of_equal_images(audits, n):
    review = ccm_gpu.Review(audits.unlabelled(torch.zeros(n, 1).half()))
    review.answer({review.queue(1)[0]: "only"})
    assert set(review.labels().values()) == {"only"} and len(review.queue(10)) == n - 1
