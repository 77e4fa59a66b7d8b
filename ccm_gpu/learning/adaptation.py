"""Adapting a target to unlabelled images from another hospital, by training on its own surest answers for them.

The constants were chosen on `regions`, and on cropped and padded copies of UNIFESP with other mixes of classes.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encodings
from ccm_gpu.learning.heads import compacted, decision_values
from ccm_gpu.learning.labels import Labels
from ccm_gpu.learning.problem import Problem
from ccm_gpu.learning.target import Target

MOST_UNLABELLED = 5000  # more are sampled
NEEDS_TUNING = "{} makes no sense with tune=false, as adapting needs the inner folds: drop one of them"
SHARES = (0.3, 0.5, 0.7, 0.85)  # of each predicted class, taken for right in each round
LEAST_MARGIN = 0.25  # of the margin that this share of all images has; a class of mere guesses must not grow
GUESS_COST = 0.5  # the C of a guessed label, too low for it to vouch for its own image
SHIFT_ROUNDS, SHIFT_DOUBTERS = 5, 20
SHIFT_GAIN = 1.5  # the shift's own mistakes hide a part of it
FIRST_SAY = 0.3  # the share of the first scores in later guesses, or a whole cluster may drift into another class


def adapted(target: Target, problem: Problem, held_out: tuple[Tensor, Tensor], kind: str, images: Encodings) -> Target:
    """The target, trained on `images` too.

    Args:
        problem: the target's own, with the images joined to the end of its encodings.
        held_out: rows of the problem, and their out-of-fold scores.
        kind: of solver.
    """
    scorer, labels = target.scorer, problem.labels
    (scores,) = decision_values([scorer], images)
    scores = first = scores - SHIFT_GAIN * score_shift(scores, labels.subset(held_out[0]), held_out[1])
    joint = replace(problem, labels=labels.joined(labels.guessed(scores)))
    solver = joint.solver(kind, [head.term for head in scorer.heads])
    for share in SHARES:
        guesses = labels.guessed(scores)
        solver.signs[:, -len(scores) :] = guesses.columns.T.to(solver.signs) * 2 - 1  # so that its kernel is kept
        weights = _surest(labels.rule.margin(scores), guesses.numbers, share) * min(GUESS_COST / target.cost, 1)
        scorer = solver.fit(torch.cat([problem.weights, weights]), target.cost)
        scores = decision_values(compacted([scorer]), images)[0].lerp(first, FIRST_SAY)
    return replace(target, scorer=scorer, unadapted=target.scorer)


def score_shift(scores: Tensor, labels: Labels, usual: Tensor) -> Tensor:
    """How much higher each column of `scores` lies than for images with `labels`, whose scores are `usual`.

    Comparing the means would mistake another mix of classes for a shift. So each image is compared with its predicted
    class, in the columns that reject it. A column that claims most images has too few of those, and hardly moves.
    """
    of_class = torch.linalg.pinv(_with_one(labels.columns)) @ usual
    trust = (2 * (~labels.guessed(scores).columns).float().mean(0)).clamp(max=1).square()
    shift = torch.zeros(scores.shape[1])
    for _ in range(SHIFT_ROUNDS):
        claims = labels.guessed(scores - shift).columns
        excess = (scores - _with_one(claims) @ of_class) * ~claims
        shift = trust * excess.sum(0) / ((~claims).sum(0) + SHIFT_DOUBTERS)
    return shift


def _with_one(columns: Tensor) -> Tensor:
    return torch.nn.functional.pad(columns.float(), (0, 1), value=1)


def _surest(margins: Tensor, classes: Tensor, share: float) -> Tensor:
    is_sure = margins >= LEAST_MARGIN * margins.quantile(1 - share)
    for members in (classes == number for number in classes.unique()):
        is_sure[members] &= margins[members].argsort(descending=True).argsort() < round(share * int(members.sum()))
    return is_sure.double()
