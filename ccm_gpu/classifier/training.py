"""Training: encode the images once, then tune, clean, calibrate and fit the target on those vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.errors import require
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.training_set import TrainingSet
from ccm_gpu.learning.calibration import Calibration, fit_sharpness
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.problem import Problem
from ccm_gpu.learning.solvers import Grams
from ccm_gpu.learning.splits import stratified_folds
from ccm_gpu.learning.tuning import Mix, search, starting_mix
from ccm_gpu.runtime.cache import NO_CACHE, Cache
from ccm_gpu.runtime.rows import sample_rows
from ccm_gpu.svm.exact import DEFAULT_C

MOST_SEARCHED_IMAGES = 4000  # the search for settings runs on a sample of a larger training set
CLEANING_ROUNDS = 2
MOST_CLASSES = 1000  # memory grows with classes times images

Doubt = Callable[[Tensor, Tensor], Tensor]  # from out-of-fold scores and labels to the chance that each label is wrong


def check_class_count(n_classes: int, source: object) -> None:
    require(
        n_classes <= MOST_CLASSES,
        f"{source}: has {n_classes:,} classes, over the limit of {MOST_CLASSES:,}; check that the labels are no ids",
    )


def train(
    method: Method,
    described: Described,
    classes: list,
    labels: Tensor,
    groups: Tensor,
    cache: Cache = NO_CACHE,
    doubt: Doubt | None = None,
) -> Model:
    """Train on labels 0 to K - 1, each of which occurs. With `doubt`, the images that it doubts are left out."""
    check_class_count(len(classes), "the data")
    images = TrainingSet(method.cues, described, labels, method.seed, cache)
    kind, is_large = method.svm.solver_for(len(images.source)), len(images.source) > MOST_SEARCHED_IMAGES
    mix = Mix(_untuned_terms(method, images, kind), method.svm.C or DEFAULT_C)
    problem = _problem(method, images, len(classes), labels, groups if method.tune or doubt else None)
    if method.tune and kind != "nearest":
        mix = _search(problem, images, mix.terms)
    solver, calibration = problem.solver(kind, mix.terms), None
    weights = problem.weights
    for _ in range(CLEANING_ROUNDS):
        if doubt:
            rows, scores = problem.out_of_fold(solver, [mix.cost])
            suspects = rows[doubt(scores[0], labels[rows]) > 0.5]
            problem = replace(problem, weights=weights * ~torch.isin(images.source, suspects))
    if method.tune:  # One fold of a large set is plenty, and each further one would cost the linear solver a solve.
        rows, scores = problem.out_of_fold(solver, [mix.cost], 1 if is_large and kind == "linear" else None)
        calibration = Calibration.fit(scores[0], labels[rows], groups[rows])
    encoders = {term.cue: images.encoders[term.cue] for term in mix.terms}
    return Model(method, classes, encoders, solver.fit(problem.weights, mix.cost), calibration, kind, mix.cost)


def _untuned_terms(method: Method, images: TrainingSet, solver: str) -> tuple[Term, ...]:
    terms = []
    for term in method.terms():
        kernel = term.kernel
        if kernel.name == "intersection" and solver == "linear":
            kernel = replace(kernel, name="hellinger")
        if kernel.has_gamma and method.svm.gamma is None:
            kernel = replace(kernel, gamma=images.encodings[term.cue].typical_gamma(term.part, kernel))
        terms.append(replace(term, kernel=kernel))
    return tuple(terms)


def _problem(method: Method, images: TrainingSet, n_classes: int, labels: Tensor, groups: Tensor | None) -> Problem:
    """Without `groups`, there are no inner folds."""
    folds = 0 * labels if groups is None else stratified_folds(labels, groups, method.inner_folds, method.seed)
    is_real, labels, folds = (
        images.source == torch.arange(len(images.source)),
        labels[images.source],
        folds[images.source],
    )
    sizes = labels.bincount().double()
    weights = (sizes.mean() / sizes if method.svm.balanced else torch.ones_like(sizes))[labels]
    refitted = {int(f): images.refitted((folds != f).nonzero()[:, 0]) for f in folds.unique() if images.uses_labels}
    grams = Grams(keep=len(labels) <= MOST_SEARCHED_IMAGES)
    return Problem(
        method.svm, method.seed, n_classes, labels, weights, folds, is_real, images.encodings, refitted, grams
    )


def _search(problem: Problem, images: TrainingSet, terms: Sequence[Term]) -> Mix:
    if len(problem.labels) > MOST_SEARCHED_IMAGES:
        rows = sample_rows(len(problem.labels), MOST_SEARCHED_IMAGES, problem.seed)
        problem = problem.sample(rows, images.sample(rows, needed={term.cue for term in starting_mix(terms)}))

    def trial(terms: tuple[Term, ...], costs: Sequence[float]) -> list[Mix]:
        rows, scores = problem.out_of_fold(problem.solver("smo", terms), costs)
        losses = [fit_sharpness(one, problem.labels[rows])[1] for one in scores]
        return [Mix(terms, cost, loss) for cost, loss in zip(costs, losses, strict=True)]

    return search(terms, problem.svm, trial)
