"""Judging one target's labels: which are second names, which cannot be checked, and which are likely wrong."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.curation.label_noise import NoiseModel
from ccm_gpu.curation.neighbours import Neighbours, class_closeness, nearest_neighbours
from ccm_gpu.curation.ridge import FoldRidge
from ccm_gpu.curation.telling_apart import first_names
from ccm_gpu.learning.labels import Labels

CLEANING_ROUNDS = 2
DOUBTED = 0.5  # a label that is more likely wrong than this is not learned from
LEAST_GROUPS = 4  # a class needs images of so many patients to be checked
LEAST_KAPPA = 0.3  # the share of the errors of mere guessing that the model must be rid of
LOOK_AXES, LOOK_SHARPNESS = 12, 22.0  # a class's look is its mean direction on so few axes
GAP_WEIGHT = 4.0  # of the gap between an image's nearest neighbours and its nearest labelled ones
LEAST_COVERED, COVER_MARGIN = 0.03, 0.03  # the threshold lies so far under that quantile of the labelled images


@dataclass(frozen=True)
class Judgement:
    labels: Labels  # with each group of alike labels as one class, under its commonest name
    alike_labels: list[list[str]]  # the commonest name first
    is_checked: Tensor  # (K,)
    fits: Tensor  # (N,): the best class's out-of-fold score, which is near 1 for a plain image of any class
    scores: Tensor  # (N, K), out of fold, as `labels.rule` takes them
    suspicion: Tensor  # (N,): the chance that the label is wrong; NaN if there is none, or it is not checked
    is_covered: Tensor  # (N,): whether some labelled images are like it


def judge(labels: Labels, ridge: FoldRidge, nearest: Neighbours, is_judged: Tensor, is_plain: Tensor) -> Judgement:
    """Learn from the `is_plain` images that have a label, and judge the labels of the `is_judged` ones."""
    is_teacher = is_plain & labels.known
    teachers = nearest_neighbours(ridge.vectors, ridge.groups, is_teacher)
    labels, alike_labels, scores = _merge_alike(labels, ridge, teachers, is_teacher)
    is_checked = _n_groups(labels.truth, ridge.groups, is_teacher) >= LEAST_GROUPS
    is_checked &= _kappa(scores[is_teacher], labels.subset(is_teacher), is_checked) >= LEAST_KAPPA
    is_judged = is_judged & _has_any(labels, is_checked)

    suspicion, is_trusted = torch.full((len(scores),), torch.nan, dtype=torch.float64), is_teacher
    yes_or_no = {column: NoiseModel(2) for column in is_checked.nonzero()[:, 0].tolist()}
    one_of, hints = NoiseModel(len(labels.classes)), list[Tensor]()
    for number in range(CLEANING_ROUNDS + 1 if is_judged.any() else 0):
        if number:
            scores = ridge.scores(labels.truth, _weights(labels, is_trusted))
        if labels.rule.is_set:
            suspicion[is_judged] = _any_wrong(yes_or_no, scores[is_judged], labels.truth[is_judged])
        else:
            # Before any cleaning, wrong labels would vouch for their neighbours.
            hints = _hints(ridge, scores, labels, is_trusted) if number else []
            own = [hint[is_judged] for hint in hints]
            suspicion[is_judged] = one_of.fit(scores[is_judged], own, labels.numbers[is_judged])
        is_trusted = is_teacher & ~(suspicion > DOUBTED)

    # If the model doubts a whole class, it has not learned that class.
    is_checked &= _n_groups(labels.truth, ridge.groups, is_trusted) > 0
    suspicion[~_has_any(labels, is_checked)] = torch.nan
    evidence = one_of.logits(scores, hints) if is_judged.any() and not labels.rule.is_set else 2 * scores - 1
    is_covered = _covered(teachers, nearest, is_teacher)
    return Judgement(labels, alike_labels, is_checked, scores.amax(1), evidence, suspicion, is_covered)


def _weights(labels: Labels, is_trusted: Tensor) -> Tensor:
    """Halfway between equal images and equal classes, with a mean of 1; a set's images are all equal."""
    if labels.rule.is_set:
        return is_trusted.float()
    weights = labels.truth[is_trusted].sum(0).clamp(min=1)[labels.numbers].rsqrt() * is_trusted
    return weights * (is_trusted.sum() / weights.sum())


def _merge_alike(
    labels: Labels, ridge: FoldRidge, teachers: Neighbours, is_teacher: Tensor
) -> tuple[Labels, list[list[str]], Tensor]:
    """The labels with second names merged, the groups of those names, and the out-of-fold scores of the result."""
    sizes = dict(zip(labels.classes, labels.truth.sum(0).tolist(), strict=True))
    names = [[label] for label in labels.classes]
    while True:  # a third name may show only once the first two are one
        scores = ridge.scores(labels.truth, _weights(labels, is_teacher))
        firsts = first_names(scores, labels.truth, teachers, is_teacher)
        if len(firsts.unique()) == len(firsts):
            return labels, sorted(group for group in names if len(group) > 1), scores
        merged = [(firsts == first).nonzero()[:, 0] for first in firsts.unique()]
        names = [sorted((x for one in own for x in names[one]), key=lambda x: (-sizes[x], x)) for own in merged]
        truth = torch.stack([labels.truth[:, own].any(1) for own in merged], dim=1)
        rule = labels.rule._replace(combinations=truth[:0])
        labels = replace(labels, classes=[group[0] for group in names], truth=truth, rule=rule)


def _n_groups(truth: Tensor, groups: Tensor, is_counted: Tensor) -> Tensor:
    """(K,): in how many groups each class occurs."""
    rows, columns = (truth & is_counted[:, None]).nonzero().T
    return ((groups[rows] * truth.shape[1] + columns).unique() % truth.shape[1]).bincount(minlength=truth.shape[1])


def _has_any(labels: Labels, is_checked: Tensor) -> Tensor:
    """Whether anything of each image's label is checked. A set says no to each label that it lacks."""
    return labels.known & is_checked.any() if labels.rule.is_set else (labels.truth & is_checked).any(1)


def _kappa(scores: Tensor, labels: Labels, is_large: Tensor) -> Tensor:
    """Cohen's, less its standard error: of the large classes together, or of each label of a set."""
    rows = _has_any(labels, is_large)
    truth, chosen = labels.truth[rows], labels.rule.choose(2 * scores[rows] - 1)
    have, get, errors = (mask.sum(0) / len(truth) for mask in (truth, chosen, truth != chosen))
    by_chance = have * (1 - get) + get * (1 - have)
    if not labels.rule.is_set:
        errors, by_chance = errors.sum() / 2, by_chance.sum() / 2
    return 1 - (errors + (errors * (1 - errors) / len(truth)).sqrt()) / by_chance


def _hints(ridge: FoldRidge, scores: Tensor, labels: Labels, is_trusted: Tensor) -> list[Tensor]:
    """For each image and class: how close the class's images lie, and how alike the class is to the predicted one.

    The second is because a model in doubt slips between look-alikes: it may take a pelvis for a hip, but not a hand.
    """
    rows = is_trusted.nonzero()[:, 0]
    coarse = functional.normalize(ridge.vectors[:, :LOOK_AXES].cpu()[rows])
    sums = coarse.new_zeros(scores.shape[1], coarse.shape[1]).index_add_(0, labels.numbers[rows], coarse)
    looks = functional.normalize(sums)
    likeness = (scores * LOOK_SHARPNESS).softmax(1) @ looks @ looks.T
    doubt = (1 - scores.amax(1, keepdim=True)).clamp(0, 1)
    return [class_closeness(ridge.vectors, ridge.groups, labels, is_trusted), likeness.mul_(doubt)]


def _any_wrong(noise: dict[int, NoiseModel], scores: Tensor, truth: Tensor) -> Tensor:
    """For sets, the chance that any yes or no is wrong, in the columns that have a model."""
    all_right = torch.ones(len(scores), dtype=torch.float64)
    for column, model in noise.items():
        no_or_yes = torch.stack([1 - scores[:, column], scores[:, column]], dim=1)
        all_right *= 1 - model.fit(no_or_yes, [], truth[:, column].long())
    return 1 - all_right


def _covered(teachers: Neighbours, nearest: Neighbours, is_teacher: Tensor) -> Tensor:
    """Labelled images must be near an image, and not much farther than the unlabelled ones of its kind."""
    labelled, of_any = (one.similarities[:, :3].mean(1) for one in (teachers, nearest))
    cover = labelled - GAP_WEIGHT * (of_any - labelled)
    cover = (cover + cover[nearest.rows].mean(1)) / 2
    return cover >= cover[is_teacher].quantile(LEAST_COVERED) - COVER_MARGIN
