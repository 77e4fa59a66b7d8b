import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from ccm_gpu.svm.estimator import KernelSVC

FORMULAS = {
    "intersection": lambda a, b: np.minimum(a[:, None], b).sum(2),
    "linear": lambda a, b: a @ b.T,
    "hellinger": lambda a, b: np.sqrt(a / a.sum(1, keepdims=True)) @ np.sqrt(b / b.sum(1, keepdims=True)).T,
    "poly": lambda a, b: (1e-6 * a @ b.T + 1) ** 3,
    "rbf": lambda a, b: np.exp(-1e-6 * cdist(a, b) ** 2),
    "l1_rbf": lambda a, b: np.exp(-1e-6 * cdist(a, b, "cityblock") ** 2),
}


def histograms(n=90):
    rng = np.random.default_rng(0)
    labels = np.minimum(np.arange(n) % 5, 2)
    return (rng.integers(0, 200, (3, 12))[labels] + rng.integers(0, 400, (n, 12))), labels


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("dtype", [int, float])
def test_decision_values_match_libsvm_on_the_formula(kernel, dtype, device):
    x, y = histograms()
    ours = KernelSVC(kernel, gamma=1e-6, class_weight={0: 3}, tol=1e-5, device=str(device))
    ours.fit(torch.tensor(x[:60].astype(dtype), device=device), y[:60])
    gram = FORMULAS[kernel](x, x[:60])
    gram = gram / gram[:60].diagonal().mean()
    for k in range(3):
        peer = SVC(kernel="precomputed", C=10, tol=1e-6).fit(gram[:60], y[:60] == k, np.where(y[:60] == 0, 3, 1))
        np.testing.assert_allclose(ours.decision_function(x[60:])[:, k], peer.decision_function(gram[60:]), atol=3e-3)


def test_a_precomputed_matrix_is_used_as_given_also_in_a_grid_search():
    x, y = histograms()
    gram = 5 * FORMULAS["rbf"](x, x)
    search = GridSearchCV(KernelSVC("precomputed"), {"C": [1e-4, 1]}, cv=3).fit(gram, y == 2)
    assert search.best_params_ == {"C": 1}
    peer = SVC(kernel="precomputed", C=1).fit(gram, y == 2)
    np.testing.assert_allclose(search.decision_function(gram), peer.decision_function(gram), atol=5e-3)


@parametrize_with_checks([KernelSVC(), KernelSVC("linear"), KernelSVC("rbf"), KernelSVC("precomputed")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
