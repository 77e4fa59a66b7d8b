"""`KernelSVC`: the kernels and the solver as a scikit-learn classifier of vectors."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
from torch import Tensor

from ccm_gpu.errors import require, require_choice
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.svm.exact import DEFAULT_C, EXACT_SOLVERS, MAX_STEPS, TOLERANCE, class_signs, solve_exact
from ccm_gpu.svm.kernels import COEF0, DEGREE, Kernel, Prepared, gram_scale


def decision_values(scores: Tensor) -> np.ndarray:
    """Scores (N, K) in scikit-learn's shape, which for two classes is one value, positive for the second."""
    values = scores.cpu().numpy()
    return (values[:, 1] - values[:, 0]) / 2 if values.shape[1] == 2 else values


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """The sorted classes, and each label's index among them."""
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    require(len(classes) > 1, f"the labels hold only one class, {classes.tolist()}: training needs at least two")
    return classes, torch.from_numpy(indices)


class KernelSVC(ClassifierMixin, BaseEstimator):
    """A one-vs-rest SVM.

    A named kernel's Gram matrix is divided by its mean training diagonal, so that one C suits features in any unit.
    Features far from 0 for their spread still need centring. A precomputed matrix is used as given.

    Args:
        kernel: "intersection", "linear", "hellinger", "poly", "rbf", "l1_rbf" or "precomputed".
        gamma: None takes the reciprocal of the mean squared distance (for "poly", length) of the training vectors.
        class_weight: None, "balanced" or a dict: the factor on C for the samples of each class.
        solver: "smo" (ours), "libsvm" or "cuml".
        max_steps: the most steps of "smo" for one class, after which it warns.

    >>> KernelSVC().fit([[9, 1], [8, 0], [1, 7], [0, 9]], ["wide", "wide", "tall", "tall"]).predict([[7, 2]])
    array(['wide'], dtype='<U4')
    """

    def __init__(
        self,
        kernel: str = "intersection",
        C: float = DEFAULT_C,
        *,
        gamma: float | None = None,
        degree: int = DEGREE,
        coef0: float = COEF0,
        class_weight: str | dict | None = None,
        solver: str = "smo",
        tol: float = TOLERANCE,
        max_steps: int = MAX_STEPS,
        device: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_steps = max_steps
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel == "hellinger"
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        require(self.C > 0 and self.tol > 0, f"C={self.C} and tol={self.tol} must be positive")
        require_choice("solver", self.solver, EXACT_SOLVERS)
        X, y = validate_data(self, _on_host(X), _on_host(y))
        self.classes_, labels = encode_labels(y)
        if self.kernel == "precomputed":
            require(X.shape[0] == X.shape[1], f"a precomputed Gram matrix must be square, not {X.shape}")
            gram, scale = self._tensor(X).float(), 1.0
        else:
            self.kernel_ = Kernel(self.kernel, 1.0 if self.gamma is None else self.gamma, self.degree, self.coef0)
            rows = self._prepared(X)
            if self.gamma is None and self.kernel_.has_gamma:
                self.kernel_ = replace(self.kernel_, gamma=self.kernel_.typical_gamma(rows))
            gram = self.kernel_(rows, rows)
            scale = gram_scale(gram)
            gram /= scale
        signs = class_signs(labels.to(gram.device), len(self.classes_))
        weights = torch.tensor(compute_sample_weight(self.class_weight, y), device=gram.device)
        (solution,) = solve_exact(gram, signs, weights[None], [self.C], self.solver, self.tol, self.max_steps)

        coefficients = solution.coefficients[0].cpu().numpy()
        self.support_ = np.flatnonzero(coefficients.any(0))
        self.dual_coef_, self.intercept_ = coefficients[:, self.support_] / scale, solution.bias[0].cpu().numpy()
        if self.kernel != "precomputed":
            self.support_vectors_ = X[self.support_]
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        return decision_values(self._scores(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X).argmax(1).cpu().numpy()
        return self.classes_[best]

    def _scores(self, X: Any) -> Tensor:
        check_is_fitted(self)
        X = validate_data(self, _on_host(X), reset=False)
        if self.kernel == "precomputed":
            gram = self._tensor(X[:, self.support_])
        else:
            rows, support = self._prepared(X), self._prepared(self.support_vectors_)
            if type(rows) is not type(support):  # only one side holds counts
                rows, support = self._prepared(X.astype(float)), self._prepared(self.support_vectors_.astype(float))
            gram = self.kernel_(rows, support)
        return gram.double() @ self._tensor(self.dual_coef_).T + self._tensor(self.intercept_)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(resolve_device(self.device))

    def _prepared(self, X: np.ndarray) -> Prepared:
        if self.kernel == "hellinger":
            check_non_negative(X, "KernelSVC")
        are_counts = (
            self.kernel in ("intersection", "l1_rbf") and X.dtype.kind in "iu" and X.min() >= 0 and X.max() < 2**31
        )
        return self.kernel_.prepare(self._tensor(X.astype(np.int32 if are_counts else np.float64, copy=False)))


def _on_host(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values
