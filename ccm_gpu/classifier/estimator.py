"""The image classifier as a scikit-learn estimator, and saving and loading it."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.storage import MODEL_FILE, flatten, load_model, model_file, restore, save_model
from ccm_gpu.classifier.training import train
from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.errors import NoPicture, UserError, require, summarised
from ccm_gpu.features.copies import find_originals
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described
from ccm_gpu.learning.splits import linked_groups
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.runtime.threads import spans
from ccm_gpu.svm.estimator import decision_values, encode_labels


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Labels images: paths, or arrays or tensors of any sizes. `ccm_gpu.make_classifier` builds one by name.

    Every config key is a parameter, with `__` for the dot: `svm__C`, `ccm__n_points`, `tune`, `seed`.

    Attributes:
        classes_: the sorted labels.
        model_: the trained model; `model_.cost` is the C that was chosen.
    """

    def __init__(self, method: Method, device: str = "auto") -> None:
        self.method = method
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        return f"ImageClassifier({self.method.name!r}, device={self.device!r})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=False)
        for key, value in self.method.to_config().items() if deep else ():
            params |= {f"{key}__{name}": v for name, v in value.items()} if isinstance(value, dict) else {key: value}
        return params

    def set_params(self, **params: Any) -> Self:
        require(isinstance(params.get("method", self.method), Method), "method takes make_classifier(name).method")
        super().set_params(**{name: params.pop(name) for name in ("method", "device") if name in params})
        config, known = self.method.to_config(), self.get_params()
        for name, value in params.items():
            require(name in known, f"{name} is no parameter of this classifier: see get_params()")
            require(
                name != "name" or value == known[name],
                f"name={value} chooses no method: use make_classifier({value!r})",
            )
            section, _, key = name.rpartition("__")
            require(
                not isinstance(known[name], bool) or _plain(value) in (True, False), f"{name} must be True or False"
            )
            (config[section] if section else config)[key] = _plain(value)
        if params:
            self.method = Method.from_config(config)
        return self

    def fit(self, X: Iterable[ImageSource], y: Any, groups: Any = None) -> Self:
        """Train. `groups` names each image's patient; the inner folds keep a patient's images together."""
        images, y = _as_list(X), column_or_1d(y.cpu() if isinstance(y, Tensor) else y, warn=True)
        require(len(images) == len(y), f"there are {len(images)} images but {len(y)} labels")
        given = [None] * len(y) if groups is None else _plain(groups)
        # A missing patient, None or NaN, stands alone.
        patients = [group if (group == group) is True else None for group in given]
        require(len(patients) == len(y), "groups must have one value for each image")
        encode_labels(y)  # refuses bad labels before any image is read
        described = self.method.reader(resolve_device(self.device))(images)
        _require_none(error for error in described.problems.values() if not isinstance(error, NoPicture))
        if described.problems:
            warnings.warn(f"Left out of training:\n{summarised(described.problems.values())}", stacklevel=2)
            rows = [row for row in range(len(y)) if row not in described.problems]
            described, y, patients = described.subset(torch.tensor(rows).long()), y[rows], [patients[n] for n in rows]
        classes, labels = encode_labels(y)
        linked = linked_groups(find_originals(described.identity), patients)
        self.model_, self.classes_ = (
            train(self.method, described, classes.tolist(), labels, linked).compacted(),
            classes,
        )
        return self

    def predict(self, X: Iterable[ImageSource]) -> np.ndarray:
        best = self._scores(X).argmax(1).numpy()
        return self.classes_[best]

    def decision_function(self, X: Iterable[ImageSource]) -> np.ndarray:
        return decision_values(self._scores(X))

    @available_if(lambda self: self.method.tune)
    def predict_proba(self, X: Iterable[ImageSource]) -> np.ndarray:
        """Probabilities (N, K), calibrated on the inner folds. They need `tune=True`."""
        scores = self._scores(X)
        assert self.model_.calibration, "the classifier was fitted with tune=False"
        return self.model_.calibration.probabilities(scores).numpy()

    def _scores(self, X: Iterable[ImageSource]) -> Tensor:
        check_is_fitted(self)
        images, device = _as_list(X), resolve_device(self.device)
        if self.model_.device != device:
            self.model_ = restore(*flatten(self.model_), device)
        chunks = (_readable(self.model_.reader(images[rows])) for rows in spans(len(images), STREAMED_AT_ONCE))
        return torch.cat([torch.empty(0, len(self.classes_)), *map(self.model_.scores, chunks)])


def _plain(value: Any) -> Any:
    """NumPy's, pandas' and torch's values as Python's, which JSON can save."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return value.tolist() if hasattr(value, "tolist") else value


def _as_list(images: Any) -> list[ImageSource]:
    shape = tuple(getattr(images, "shape", ()))
    is_one_image = isinstance(images, str | os.PathLike) or len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))
    require(not is_one_image, "give a list of images, or an array (N, H, W); put a single image in a list")
    return list(images)


def _readable(described: Described) -> Described:
    _require_none(described.problems.values())
    return described


def _require_none(problems: Iterable[UserError]) -> None:
    message = summarised(problems)
    require(not message, message)


def save(model: ImageClassifier, path: str | os.PathLike) -> None:
    """Write a fitted classifier to one file, atomically. A folder gets a `model.safetensors`."""
    require(isinstance(model, ImageClassifier), f"only an image classifier can be saved, not a {type(model).__name__}")
    check_is_fitted(model)
    save_model(model.model_, Path(path, MODEL_FILE) if os.fspath(path).endswith(os.sep) else model_file(Path(path)))


def load(path: str | os.PathLike, device: str = "auto", backbone: str | None = None) -> ImageClassifier:
    """Open a model file, or the RUN folder that holds one. A model with a local backbone needs its folder again."""
    model = load_model(Path(path), resolve_device(device), backbone)
    classifier = ImageClassifier(model.method, device)
    classifier.model_, classifier.classes_ = model, np.array(model.classes)
    return classifier
