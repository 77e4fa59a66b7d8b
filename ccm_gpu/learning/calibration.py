"""Probabilities from decision values, fitted on out-of-fold scores.

The fits are a few steps of Newton's method. SciPy's optimisers give the same answers, but take half a second longer.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.learning.labels import Labels, Rule
from ccm_gpu.learning.metrics import design_effect, risk_coverage

SHARPNESS_RANGE = (0.01, 200.0)
LEAST_MARGIN, MARGIN_OF_ONE_ERROR = 1.5, 6.0  # chosen so that a target holds in 19 of 20 trials on UNIFESP
WORST_PASSED = 10  # no image passes whose own chance of error is over so many times the target
RIDGE = 0.3  # keeps the correction near 0 until there are enough errors to fit it


class Softmax(NamedTuple):
    """For one class an image: `softmax(sharpness * scores)`, with the best class's log-odds then corrected.

    A softmax sees only differences, yet an image that every class rejects deserves doubt. So the correction is linear
    in the two best scores, fitted to whether the best class was right.
    """

    sharpness: Tensor
    correction: Tensor  # the factors of the best score, the second best, and 1

    @classmethod
    def fit(cls, scores: Tensor, labels: Labels) -> "Softmax":
        sharpness, _ = fit_sharpness(scores, labels.numbers)
        inputs, odds = _best_class(scores, sharpness)
        correction = _logistic(inputs, scores.argmax(1) == labels.numbers, odds)
        return cls(torch.tensor([sharpness], dtype=torch.float64), correction)

    def chances(self, scores: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        inputs, _ = _best_class(scores, float(self.sharpness))
        lead = self.sharpness * (inputs[:, 0] - inputs[:, 1])
        shift = (inputs * self.correction).sum(1).clamp(min=-0.99 * lead)  # the best class stays the best
        logits = (self.sharpness * scores.double()).scatter_add_(1, scores.argmax(1)[:, None], shift[:, None])
        probabilities = logits.softmax(1)
        return probabilities, probabilities.amax(1)


class YesOrNo(NamedTuple):
    """For a set of labels: each one's log-odds are linear in all the scores, since labels exclude or imply others.

    For the same reason, the product of their chances is not yet that of the whole set, so its log-odds are corrected.
    """

    factors: Tensor  # (K + 1, K); the last row is the offset
    correction: Tensor  # the factors of the product's log-odds, and of 1

    @classmethod
    def fit(cls, scores: Tensor, labels: Labels) -> "YesOrNo":
        chosen, own = labels.rule.choose(scores), scores[:, : len(labels.classes)].double()
        sharpness, _ = fit_sharpness(*_as_yes_or_no(own, labels.truth))
        shifts = [
            _logistic(_and_one(own), truth, sharpness * x) for x, truth in zip(own.T, labels.truth.T, strict=True)
        ]
        factors = sharpness * torch.eye(own.shape[1] + 1, own.shape[1]) + torch.stack(shifts, dim=1)
        odds = _odds_of_all(_and_one(own) @ factors, chosen)
        return cls(factors, _logistic(_and_one(odds[:, None]), (chosen == labels.truth).all(1), odds))

    def chances(self, scores: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        each = _and_one(scores[:, : chosen.shape[1]].double()) @ self.factors
        odds = _odds_of_all(each, chosen)
        return each.sigmoid(), (odds + _and_one(odds[:, None]) @ self.correction).sigmoid()


def _odds_of_all(odds: Tensor, chosen: Tensor) -> Tensor:
    return torch.where(chosen, odds, -odds).sigmoid().prod(1).logit(eps=1e-9)


def _and_one(inputs: Tensor) -> Tensor:
    return functional.pad(inputs, (0, 1), value=1)


def link_for(rule: Rule) -> type[Softmax] | type[YesOrNo]:
    return YesOrNo if rule.is_set else Softmax


class Calibration(NamedTuple):
    link: Softmax | YesOrNo  # its `chances` are those of each label, and that of the chosen ones being right
    confidences: Tensor  # falling
    risks: Tensor  # the out-of-fold error among the images at least that confident
    n_independent: Tensor  # how many independent images the out-of-fold ones are worth

    @classmethod
    def fit(cls, scores: Tensor, labels: Labels, groups: Tensor) -> "Calibration":
        link, chosen = link_for(labels.rule).fit(scores, labels), labels.rule.choose(scores)
        _, confidence = link.chances(scores, chosen)
        correct = (chosen == labels.truth).all(1).numpy()
        confidences, _, risks = risk_coverage(confidence.numpy(), correct)
        n_independent = len(correct) / design_effect(correct, groups.numpy())
        return cls(link, torch.tensor(confidences), torch.tensor(risks), torch.tensor([n_independent]))

    def threshold(self, target_error: float) -> float:
        """The lowest confidence that keeps the error of new images under the target; over 1 if there is none.

        The inner folds' error must lie under the target by a margin, which grows as the errors that the target allows
        among them get fewer. A lucky run without errors counts for no less than the confidences themselves expect.
        """
        expected = (1 - self.confidences).cumsum(0) / torch.arange(1, len(self.confidences) + 1)
        margin = LEAST_MARGIN + MARGIN_OF_ONE_ERROR / (self.n_independent * target_error).sqrt()
        safe = self.confidences[self.risks.maximum(expected) * margin <= target_error]
        # Many sure images would otherwise carry a few mere guesses through with them.
        return max(float(safe.min()), 1 - WORST_PASSED * target_error, 0.5) if len(safe) else float("inf")


def _best_class(scores: Tensor, sharpness: float) -> tuple[Tensor, Tensor]:
    """The correction's inputs (N, 3), and the best class's log-odds under the softmax."""
    ranked = scores.double().sort(1, descending=True).values
    odds = sharpness * ranked[:, 0] - (sharpness * ranked[:, 1:]).logsumexp(1)
    return _and_one(ranked[:, :2]), odds


def _logistic(inputs: Tensor, is_so: Tensor, odds: Tensor) -> Tensor:
    """The factors of `inputs` (N, F) that best correct the log-odds (N,) towards what `is_so`."""
    target, inputs = torch.where(is_so, 1 - _doubt(is_so), _doubt(is_so)), inputs.double()
    factors, ridge = inputs.new_zeros(inputs.shape[1]), RIDGE * torch.eye(inputs.shape[1], dtype=torch.float64)
    for _ in range(20):  # in steps short enough to be safe
        chance = (odds + inputs @ factors).sigmoid()
        slope = inputs.T @ (chance - target) + ridge @ factors
        step = torch.linalg.solve(inputs.T @ (inputs * (chance * (1 - chance))[:, None]) + ridge, slope)
        factors -= step / step.norm().clamp(min=1)
        if step.norm() < 1e-8:
            break
    return factors


def _doubt(labels: Tensor) -> float:
    """Platt's softening of the targets: without it, a small set with no error would claim certainty."""
    return 1 / (len(labels) + 2)


def _as_yes_or_no(scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each of the N x K labels as an image of its own, with the scores (N K, 2) of no and yes, and its class."""
    return functional.pad(scores.reshape(-1, 1), (1, 0)), truth.flatten().long()


def log_losses(scores: Tensor, labels: Labels) -> Tensor:
    """Each image's log-loss, at the sharpness that suits these scores best."""
    rivals = labels.rule.rivals
    if scores[:, rivals].shape[1]:
        return fit_sharpness(scores[:, rivals], labels.columns[:, rivals].byte().argmax(1))[1]
    return fit_sharpness(*_as_yes_or_no(scores, labels.truth))[1].view(scores.shape).sum(1)


def fit_sharpness(scores: Tensor, labels: Tensor) -> tuple[float, Tensor]:
    """The sharpness of least log-loss, and each image's loss at it."""
    if len(scores) == 0:
        return 1.0, torch.zeros(0)
    scores, doubt = scores.double(), _doubt(labels)
    own = scores.gather(1, labels[:, None])[:, 0]
    targets = (1 - doubt) * own + doubt * (scores.sum(1) - own) / (scores.shape[1] - 1)
    sharpness = 1.0
    for _ in range(30):
        weighted = (sharpness * scores).softmax(1).mul_(scores)
        mean = weighted.sum(1)
        curvature = ((weighted * scores).sum(1) - mean * mean).mean().clamp(min=1e-12)
        step = float((targets - mean).mean() / curvature)
        last, sharpness = sharpness, min(max(sharpness + step, sharpness / 2, SHARPNESS_RANGE[0]), SHARPNESS_RANGE[1])
        if abs(sharpness - last) < 1e-4 * last:
            break
    return sharpness, (sharpness * scores).logsumexp(1) - sharpness * targets
