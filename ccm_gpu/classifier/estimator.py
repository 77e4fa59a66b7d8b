"""The image classifier as a scikit-learn estimator, and saving and loading it."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ccm_gpu.classifier.inputs import (
    as_images,
    as_labels,
    label_columns,
    meant_targets,
    or_none,
    plain,
    rows_to_adapt_to,
)
from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Assessment, Model
from ccm_gpu.classifier.storage import MODEL_FILE, flatten, load_model, model_file, restore, save_model
from ccm_gpu.classifier.training import train
from ccm_gpu.data.images.reader import ImageSource
from ccm_gpu.errors import NoPicture, require, summarised
from ccm_gpu.features.copies import find_originals
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described
from ccm_gpu.features.poses import pose_name
from ccm_gpu.learning.adaptation import NEEDS_TUNING
from ccm_gpu.learning.splits import linked_groups
from ccm_gpu.learning.target import Target
from ccm_gpu.ops.backend import resolve_device
from ccm_gpu.runtime.threads import spans
from ccm_gpu.svm.estimator import decision_values


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Labels images: paths, arrays, tensors or Pillow images of any sizes. `ccm_gpu.make_classifier` builds one.

    Every config key is a parameter, with `__` for the dot: `svm__C`, `ccm__n_points`, `tune`, `seed`.
    With several targets, `predict` gives a column for each, and the other results are lists with an entry for each.

    Attributes:
        classes_: the sorted labels.
        targets_: the targets' names.
        model_: the trained model; `model_.targets[0].cost` is the C that was chosen.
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
            require(not isinstance(known[name], bool) or plain(value) in (True, False), f"{name} must be True or False")
            (config[section] if section else config)[key] = plain(value)
        if params:
            self.method = Method.from_config(config)
        return self

    def fit(
        self,
        X: Iterable[ImageSource],
        y: Any = None,
        groups: Any = None,
        unlabelled: Iterable[ImageSource] | None = None,
    ) -> Self:
        """Train.

        Args:
            y: a label or a set of labels for each image, or None where it is not known. Several targets are the
                columns of an array or a DataFrame, or the entries of a dict. A torch dataset may bring its own.
            groups: each image's patient. The inner folds keep a patient's images together.
            unlabelled: images from where the classifier will be used, to which it adapts.
        """
        require(unlabelled is None or self.method.tune, NEEDS_TUNING.format("unlabelled"))
        images, columns = as_images(X), label_columns(y, X)
        patients = [None] * len(images) if groups is None else [*map(or_none, plain(list(groups)))]
        require(len(patients) == len(images), "groups must have one value for each image")
        targets = [as_labels(name, cells) for name, cells in columns.items()]
        for labels in targets:
            require(len(images) == len(labels.known), f"there are {len(images)} images but {len(labels.known)} labels")
            labels.require_variety()

        method = self.method.pinned()
        device, others = resolve_device(self.device), None
        if unlabelled is not None:
            offered = as_images(unlabelled)
            require(len(offered), "unlabelled holds no image: give some, or leave it out")
            chosen = [offered[row] for row in rows_to_adapt_to(len(offered), method.seed)]
            others = method.reader(device, n_training=0)(chosen)
            others = others.subset(_has_picture(others).nonzero()[:, 0])
        described = method.reader(device, len(images))(images)
        rows = (torch.stack([labels.known for labels in targets]).any(0) & _has_picture(described)).nonzero()[:, 0]
        described, targets = described.subset(rows), [labels.subset(rows).occurring() for labels in targets]
        for labels in targets:
            labels.require_variety()
        linked = linked_groups(find_originals(described.identity), [patients[row] for row in rows.tolist()])
        return self._holding(train(method, described, targets, linked, unlabelled=others).compacted())

    def _holding(self, model: Model) -> Self:
        self.model_, self.targets_ = model, [target.name for target in model.targets]
        self.classes_ = _one_or_all([np.array(target.classes) for target in model.targets])
        return self

    def predict(self, X: Iterable[ImageSource]) -> np.ndarray:
        """Each image's label, or its set of labels."""
        columns = self._for_each_target(X, _predicted)
        is_alike = len({column.dtype.kind for column in columns}) == 1
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=None if is_alike else object)

    def decision_function(self, X: Iterable[ImageSource]) -> Any:
        def values(target: Target, scores: Tensor) -> np.ndarray:
            return scores[:, : len(target.classes)].numpy() if target.rule.is_set else decision_values(scores)

        return _one_or_all(self._for_each_target(X, values))

    @available_if(lambda self: self.method.tune)
    def predict_proba(self, X: Iterable[ImageSource]) -> Any:
        """Probabilities (N, K), calibrated on the inner folds. They need `tune=True`."""

        def probabilities(target: Target, scores: Tensor) -> np.ndarray:
            require(target.calibration, "the classifier was fitted with tune=False: fit it again")
            return np.asarray(target.verdict(scores).probabilities)

        return _one_or_all(self._for_each_target(X, probabilities))

    def score(self, X: Iterable[ImageSource], y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labelled images whose known labels are all predicted exactly."""
        columns, predicted = label_columns(y, X), self._for_each_target(X, _predicted)
        by_target = dict(zip(meant_targets([*columns], self.targets_), columns.values(), strict=False))
        require(len(by_target) == len(self.targets_), f"y must hold the targets {self.targets_}")
        truths = [by_target[name] for name in self.targets_]
        pairs = [list(zip(truth, own.tolist(), strict=True)) for truth, own in zip(truths, predicted, strict=True)]
        known = np.any([[true is not None for true, _ in own] for own in pairs], axis=0)
        right = np.all([[true in (None, guess) or {true} == guess for true, guess in own] for own in pairs], axis=0)
        return float(np.average(right, weights=known * np.asarray(1 if sample_weight is None else sample_weight)))

    def transform(self, X: Iterable[ImageSource]) -> np.ndarray:
        """Float32 vectors (N, D), whose dot products are the model's kernel or close to it."""
        chunks = [self.model_.vectors(described) for described in self._described(X)]
        require(chunks, "give at least one image")
        return torch.cat(chunks).numpy()

    def fit_transform(self, X: Iterable[ImageSource], y: Any = None, groups: Any = None, **params: Any) -> np.ndarray:
        return self.fit(X, y, groups, **params).transform(X)

    def poses(self, X: Iterable[ImageSource]) -> list[str | None]:
        """The pose that is undone for each image, such as "inverted, turned 90", or None."""
        return [*map(pose_name, self._assess(X).poses.tolist())]

    @available_if(lambda self: self.method.tune)
    def is_unfamiliar(self, X: Iterable[ImageSource]) -> np.ndarray:
        """Whether each image is unlike those that the classifier learned from. This needs `tune=True`."""
        check_is_fitted(self)
        require(self.model_.neighbourhood, "the classifier cannot tell what is familiar: fit it again")
        return self._assess(X).unfamiliar.numpy()

    def _assess(self, X: Iterable[ImageSource]) -> Assessment:
        chunks = [self.model_.assess(described) for described in self._described(X)]
        return self.model_.joined(chunks)

    def _for_each_target(self, X: Iterable[ImageSource], result: Callable[[Target, Tensor], np.ndarray]) -> list:
        scores = self._assess(X).scores
        return [*map(result, self.model_.targets, scores)]

    def _described(self, X: Iterable[ImageSource]) -> Iterator[Described]:
        check_is_fitted(self)
        images, device = as_images(X), resolve_device(self.device)
        if self.model_.device != device:
            self.model_ = restore(*flatten(self.model_), device)
        for rows in spans(len(images), STREAMED_AT_ONCE):
            described = self.model_.reader(images[rows])
            require(not described.problems, summarised(described.problems.values()))
            yield described


def _has_picture(described: Described) -> Tensor:
    """Blank images and reports are left out of training with a warning. Any other fault is an error."""
    problems = described.problems
    require(all(isinstance(error, NoPicture) for error in problems.values()), summarised(problems.values()))
    require(len(problems) < len(described), f"every image is left out:\n{summarised(problems.values())}")
    if problems:
        warnings.warn(f"Left out of training:\n{summarised(problems.values())}", stacklevel=3)
    return torch.tensor([row not in problems for row in range(len(described))])


def _one_or_all(results: list) -> Any:
    return results[0] if len(results) == 1 else results


def _predicted(target: Target, scores: Tensor) -> np.ndarray:
    chosen, classes = target.verdict(scores).chosen.numpy(), np.array(target.classes)
    if not target.rule.is_set:
        return classes[chosen.argmax(1)]
    return np.array([set(classes[row].tolist()) for row in chosen], dtype=object)


def save(model: ImageClassifier, path: str | os.PathLike) -> None:
    """Write a fitted classifier to one file, atomically. A folder gets a `model.safetensors`."""
    require(isinstance(model, ImageClassifier), f"only an image classifier can be saved, not a {type(model).__name__}")
    check_is_fitted(model)
    save_model(model.model_, Path(path, MODEL_FILE) if os.fspath(path).endswith(os.sep) else model_file(Path(path)))


def load(path: str | os.PathLike, device: str = "auto", backbone: str | None = None) -> ImageClassifier:
    """Open a model file, or the RUN folder that holds one. A model with a local backbone needs its folder again."""
    model = load_model(Path(path), resolve_device(device), backbone)
    return ImageClassifier(model.method, device)._holding(model)
