"""Training: encode the images once, then tune, calibrate and fit each target on those vectors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.classifier.pose import adapted_finder, fit_poses
from ccm_gpu.errors import require
from ccm_gpu.features.encoder import Encodings
from ccm_gpu.features.extractor import Described
from ccm_gpu.features.training_set import MOST_SEARCHED_IMAGES, TrainingSet
from ccm_gpu.learning.adaptation import adapted
from ccm_gpu.learning.calibration import Calibration, log_losses
from ccm_gpu.learning.familiarity import fit_neighbourhood, landmark_rows, lowest_familiar
from ccm_gpu.learning.feature_map import N_LANDMARKS
from ccm_gpu.learning.heads import Term, mean_kernel
from ccm_gpu.learning.labels import Labels
from ccm_gpu.learning.problem import Problem
from ccm_gpu.learning.solvers import Grams
from ccm_gpu.learning.splits import stratified_folds
from ccm_gpu.learning.target import Target
from ccm_gpu.learning.tuning import Mix, is_clear_gain, search, starting_mix, with_gamma
from ccm_gpu.runtime.cache import NO_CACHE, Cache
from ccm_gpu.runtime.progress import timed
from ccm_gpu.svm.exact import DEFAULT_C

FEW_IMAGES = 4000  # up to here, every inner fold can afford a linear solve
INNER_FALSE_ALARMS = 5 / 4  # the inner folds' models know four fifths of the images, and so raise more false alarms
ROOM_FOR_GRAMS = 4 << 30  # bytes
SLIGHT_WEIGHT, FEW_LANDMARKS = 0.1, 256


class _Learned(NamedTuple):
    target: Target
    problem: Problem
    held_out: tuple[Tensor, Tensor]  # the rows that the inner folds scored, and their scores


def train(
    method: Method,
    described: Described,
    targets: Sequence[Labels],
    groups: Tensor,
    cache: Cache = NO_CACHE,
    unlabelled: Described | None = None,
) -> Model:
    """Every class of `targets` must occur. `unlabelled` are images from where the model will be used."""
    finder = None
    if method.undo_poses:
        finder, evidence = fit_poses(described, groups, targets, method.seed)
        described = described.undone(evidence.argmax(1))
    images = TrainingSet(method.cues, described, targets[0].numbers, method.seed, cache)
    require(
        len(targets) == 1 or not images.uses_labels,
        "feature selection fits the vectors to one target: learn each in a run of its own, or drop ccm.reduce",
    )
    kind = method.svm.solver_for(len(images.source))
    terms = _untuned_terms(method, images, kind)
    is_reused = len(targets) > 1 or len(images.source) <= MOST_SEARCHED_IMAGES
    grams = Grams(ROOM_FOR_GRAMS if is_reused else 0, landmark_rows(len(groups), method.seed) if method.tune else None)
    learned = [_learn(method, images, _problem(method, images, one, groups, grams), terms, groups) for one in targets]
    used = dict.fromkeys(head.term.cue for one in learned for head in one.target.scorer.heads)
    describers = {name: described.reader.describers[name] for name in (*used, *(finder.views if finder else ()))}
    encoders = {cue: images.encoders[cue] for cue in used}
    model = Model(method, describers, encoders, [one.target for one in learned], kind, finder, _n_landmarks(learned))
    if method.tune:
        model = _with_familiarity(model, images.encodings, groups, learned)
    return model if unlabelled is None else _adapted(model, learned, unlabelled)


def _learn(method: Method, images: TrainingSet, problem: Problem, terms: tuple[Term, ...], groups: Tensor) -> _Learned:
    labels, kind = problem.labels, method.svm.solver_for(len(images.source))
    is_costly = kind == "linear" and len(images.source) > FEW_IMAGES
    mix = Mix(terms, method.svm.C or DEFAULT_C)
    if method.tune and kind != "nearest":
        mix = _search(problem, images, terms)
    solver, calibration, rows, scores = problem.solver(kind, mix.terms), None, groups[:0], torch.empty(1, 0)
    if method.tune:
        rows, scores = problem.out_of_fold(solver, [mix.cost], n_folds=1 if is_costly else None)
        if _combinations_harm(scores[0], labels.subset(rows)):
            return _learn(method, images, replace(problem, labels=labels.with_combinations(at_most=0)), terms, groups)
        calibration = Calibration.fit(scores[0], labels.subset(rows), groups[rows])
    scorer = solver.fit(problem.weights, mix.cost)
    target = Target(labels.name, labels.classes, labels.rule, scorer, mix.cost, calibration)
    return _Learned(target, problem, (rows, scores[0]))


def _n_landmarks(learned: Sequence[_Learned]) -> int:
    """For the model's vectors. A rough map of a term with little weight is as good, and a hundred times as quick."""
    terms = [head.term for one in learned for head in one.target.scorer.heads]
    is_slight = all(term.kernel.is_dot_product or term.weight < SLIGHT_WEIGHT for term in terms)
    return FEW_LANDMARKS if is_slight else N_LANDMARKS


def _with_familiarity(model: Model, encodings: Encodings, groups: Tensor, learned: Sequence[_Learned]) -> Model:
    method = model.method
    with timed("familiarity"):
        # A cue that says little about the known classes may say much about strangers, so the weights are evened.
        kernel = mean_kernel([target.scorer for target in model.targets], power=0.5)
        neighbourhood, closeness = fit_neighbourhood(kernel, encodings, learned[0].problem.grams, groups, method.seed)
    rate = method.false_alarms * INNER_FALSE_ALARMS
    scored = [target.rule.clearness(scores) + closeness[rows] for target, _, (rows, scores) in learned]
    scored = [own[~own.isnan()] for own in scored]
    enough = max(min(round(1 / rate), max(map(len, scored))), 1)  # a target with few labels leaves it to the others
    targets = [
        replace(target, lowest_familiar=lowest_familiar(own, rate) if len(own) >= enough else None)
        for target, own in zip(model.targets, scored, strict=True)
    ]
    return replace(model, targets=targets, neighbourhood=neighbourhood)


def _adapted(model: Model, learned: Sequence[_Learned], unlabelled: Described) -> Model:
    with timed("adapt"):
        if model.pose_finder:
            model = replace(model, pose_finder=adapted_finder(model.pose_finder, unlabelled, model.method.seed))
        images = model.encodings(unlabelled)
        both = {cue: learned[0].problem.encodings[cue].joined(own) for cue, own in images.items()}
        grams, targets = Grams(ROOM_FOR_GRAMS if len(learned) > 1 else 0), []
        for target, (_, problem, held_out) in zip(model.targets, learned, strict=True):
            targets.append(
                adapted(target, replace(problem, encodings=both, grams=grams), held_out, model.solver, images)
            )
        return replace(model, targets=targets)


def _combinations_harm(scores: Tensor, labels: Labels) -> bool:
    """Whether the yeses and noes alone are clearly more often right, as they are for labels that go together freely."""
    if not len(labels.rule.combinations):
        return False
    rules = (labels.with_combinations(at_most=0).rule, labels.rule)
    alone, both = ((rule.choose(scores) != labels.truth).any(1).double() for rule in rules)
    return is_clear_gain(both - alone)


def _untuned_terms(method: Method, images: TrainingSet, solver: str) -> tuple[Term, ...]:
    terms = []
    for term in method.terms():
        if term.kernel.name == "intersection" and solver == "linear":
            term = replace(term, kernel=replace(term.kernel, name="hellinger"))
        terms.append(with_gamma(term, method.svm, images.encodings))
    return tuple(terms)


def _problem(method: Method, images: TrainingSet, labels: Labels, groups: Tensor, grams: Grams) -> Problem:
    known, folds = labels.known, torch.full_like(groups, -1)
    if method.tune:
        remedy = "add patients, or skip the inner folds with tune=false"
        require(
            len(groups[known].unique()) > 1,
            f"{labels.name}: its training images are all one patient's, or copies; {remedy}",
        )
        folds[known] = stratified_folds(labels.numbers[known], groups[known], method.inner_folds, method.seed)
    labels, folds = labels.with_combinations().subset(images.source), folds[images.source]
    weights = labels.known.double()
    if method.svm.balanced:
        _, kinds, sizes = labels.numbers[labels.known].unique(return_inverse=True, return_counts=True)
        weights[labels.known] = (sizes.double().mean() / sizes)[kinds]
    is_real = images.source == torch.arange(len(images.source))
    refitted = {int(f): images.refitted((folds != f).nonzero()[:, 0]) for f in folds.unique() if images.uses_labels}
    return Problem(method.svm, method.seed, labels, weights, folds, is_real, images.encodings, refitted, grams)


def _search(problem: Problem, images: TrainingSet, terms: Sequence[Term]) -> Mix:
    if len(images.source) > MOST_SEARCHED_IMAGES:
        rows = images.searched(problem.labels.known)
        encodings = images.sample(rows, needed={term.cue for term in starting_mix(terms)})
        # Several targets share the sample's matrices too. The landmarks are rows of the whole set.
        grams = replace(problem.grams, landmarks=None) if problem.grams.room else Grams(ROOM_FOR_GRAMS)
        problem = problem.sample(rows, encodings, grams)

    def trial(terms: tuple[Term, ...], costs: Sequence[float]) -> list[Mix]:
        rows, scores = problem.out_of_fold(problem.solver("smo", terms), costs)
        labels = problem.labels.subset(rows)
        return [Mix(terms, cost, log_losses(one, labels)) for cost, one in zip(costs, scores, strict=True)]

    return search(terms, problem.svm, trial)
