import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from ccm_gpu.errors import UserError
from ccm_gpu.svm.exact import class_signs, solve_exact
from ccm_gpu.svm.linear import solve_linear


def blobs(n, n_classes=3, seed=0, length=4):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % n_classes
    return rng.normal(size=(n_classes, length))[labels] + rng.normal(size=(n, length)), labels


def solve(gram, labels, weights, costs, device="cpu", **options):
    signs = class_signs(torch.tensor(labels, device=device), labels.max() + 1)
    gram, weights = torch.tensor(gram, device=device).float(), torch.tensor(weights, device=device).double()
    return solve_exact(gram, signs, weights, costs, **options)


def assert_like_libsvm(solution, gram, labels, weights, cost):
    for subset, weight in enumerate(weights):
        rows = weight > 0
        for k in range(labels.max() + 1):
            peer = SVC(kernel="precomputed", C=cost, tol=1e-6)
            peer.fit(gram[rows][:, rows], labels[rows] == k, sample_weight=weight[rows])
            np.testing.assert_allclose(
                solution.scores[subset, k].cpu(), peer.decision_function(gram[:, rows]), atol=5e-3
            )
    recomputed = solution.coefficients.cpu().numpy() @ gram + solution.bias.cpu().numpy()[..., None]
    np.testing.assert_allclose(solution.scores.cpu(), recomputed, atol=1e-4)


def test_subsets_weights_and_a_path_of_costs_match_libsvm(back_end):
    x, labels = blobs(21, 2)
    gram, weights = rbf_kernel(x), np.array([np.arange(21) % 5 > 0]) * np.linspace(0.5, 2, 21)
    for cost, solution in zip((0.01, 3), solve(gram, labels, weights, (0.01, 3), back_end), strict=True):
        assert_like_libsvm(solution, gram, labels, weights, cost)


@pytest.mark.parametrize("n", [333, 4200])
@pytest.mark.parametrize("solver", ["smo", "libsvm"])
def test_larger_problems_with_duplicates_match_libsvm(n, solver, device):
    x, labels = blobs(n, 2, seed=n)
    x[:10] = x[11:21]
    gram, weights = rbf_kernel(x), np.array([np.ones(n), np.arange(n) % 3 > 0])
    (solution,) = solve(gram, labels, weights, [1], device, solver=solver)
    assert_like_libsvm(solution, gram, labels, weights, 1)


@pytest.mark.parametrize("solver", ["smo", "libsvm"])
def test_a_class_that_is_held_out_whole_scores_minus_one(solver, back_end):
    x, labels = blobs(6)
    (solution,) = solve(rbf_kernel(x), labels, np.array([labels != 2]), [1], back_end, solver=solver)
    assert solution.scores[0, 2].tolist() == [-1] * 6


def test_running_out_of_steps_warns_and_leaves_consistent_scores(back_end):
    x, labels = blobs(30, 2)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        (solution,) = solve(rbf_kernel(x), labels, np.ones((1, 30)), [10], back_end, max_steps=3)
    expected = solution.coefficients.cpu().numpy() @ rbf_kernel(x) + solution.bias.cpu().numpy()[..., None]
    np.testing.assert_allclose(solution.scores.cpu(), expected, atol=1e-5)


def test_cuml_goes_through_the_adapter_or_is_named_as_missing(monkeypatch):
    x, labels = blobs(30)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "cuml.svm", SimpleNamespace(SVC=SVC))
    (solution,) = solve(rbf_kernel(x), labels, np.ones((1, 30)), [2], solver="cuml")
    assert_like_libsvm(solution, rbf_kernel(x), labels, np.ones((1, 30)), 2)
    monkeypatch.setitem(sys.modules, "cuml.svm", None)
    with pytest.raises(UserError, match=r"svm\.solver=cuml"):
        solve(rbf_kernel(x), labels, np.ones((1, 30)), [2], solver="cuml")


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("cost", "n_wrong", "length"), [(1, 0, 40), (10, 100, 40), (30, 100, 300), (1e4, 100, 1500)])
def test_the_linear_solver_nears_liblinears_objective_and_ignores_held_out_rows(cost, n_wrong, length, device):
    x, labels = blobs(900, length=length)
    x = ((x - x.mean(0)) / (2 * length) ** 0.5).astype(np.float16).astype(float)
    labels[:n_wrong] = np.random.default_rng(1).integers(3, size=n_wrong)
    used = np.arange(900) < 800
    signs = class_signs(torch.tensor(np.where(used, labels, 0), device=device), 3)
    costs = torch.tensor(used * float(cost), device=device)
    weights, bias = solve_linear(torch.tensor(x).half(), signs, costs, seed=0)
    peer = LinearSVC(loss="hinge", C=cost, tol=1e-4, max_iter=1_000_000, random_state=0).fit(x[used], labels[used])

    def objective(w, b):
        margins = signs.cpu().numpy()[:, used] * (w @ x[used].T + b[:, None])
        return ((w**2).sum(1) + b**2) / 2 + cost * np.maximum(1 - margins, 0).sum(1)

    ours, best = objective(weights.cpu().numpy(), bias.cpu().numpy()), objective(peer.coef_, peer.intercept_)
    assert (best / ours > 0.97).all()


@pytest.mark.filterwarnings("error")
def test_the_linear_solver_scores_a_class_without_images_minus_one():
    x, labels = blobs(600)
    features, signs = torch.tensor(x - x.mean(0)) / 3, class_signs(torch.tensor(labels), 4)
    weights, bias = solve_linear(features, signs, torch.full((600,), 10.0).double(), seed=0)
    np.testing.assert_allclose(features.float() @ weights[3] + bias[3], -1, atol=0.1)


def test_the_linear_solver_warns_when_it_runs_out_of_passes(monkeypatch):
    monkeypatch.setattr("ccm_gpu.svm.linear.MAX_PASSES", 3)
    x, labels = blobs(600)
    with pytest.warns(ConvergenceWarning, match="3 linear SVMs with C=1000 did not converge in 3 passes"):
        solve_linear(torch.tensor(x), class_signs(torch.tensor(labels), 3), torch.full((600,), 1e3).double(), seed=0)
