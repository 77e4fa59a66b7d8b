"""The search for the kernel's settings, the weights of the cues, and C. It minimises the out-of-fold log-loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.features.encoder import Encodings
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.settings import SVMSettings
from ccm_gpu.svm.exact import DEFAULT_C

COSTS = (1.0, 3.0, 10.0, 30.0, 100.0)
GAMMA_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
DEGREES = (2, 3, 4)

# Weights are relative to the largest untuned one.
LEAST_STARTING_WEIGHT = 0.2  # a term under this starts outside the mix
ENTRY_WEIGHT, GROWTH, LARGEST_WEIGHT = 0.25, 3.0, 30.0
STANDARD_ERRORS = 2.0  # the gain that a change of weight needs; following smaller ones fits the folds' noise
LEAST_GAIN = 0.001
# The untuned weights suit other hospitals, which the inner folds cannot see. Another mix must save this share.
LEAST_SAVING = 0.1


class Mix(NamedTuple):
    """A kernel and a C, and how well they did on the inner folds."""

    terms: tuple[Term, ...]
    cost: float
    losses: Tensor = torch.zeros(0)  # each image's

    def beats(self, other: "Mix") -> bool:
        saves = self.losses.sum() < (1 - LEAST_SAVING) * other.losses.sum()
        return bool(saves) and is_clear_gain(other.losses - self.losses)


def is_clear_gain(gains: Tensor) -> bool:
    return len(gains) > 1 and bool(gains.mean() > max(STANDARD_ERRORS * gains.std() / len(gains) ** 0.5, LEAST_GAIN))


Trial = Callable[[tuple[Term, ...], Sequence[float]], list[Mix]]  # cross-validates the terms at each C


def search(terms: Sequence[Term], svm: SVMSettings, trial: Trial) -> Mix:
    costs = COSTS if svm.C is None else (svm.C,)
    if len(terms) > 1:
        mixes = [_best_mix(terms, lambda mix: trial(mix, [svm.C or DEFAULT_C])[0])]
    else:
        mixes = [(variant,) for variant in _variants(terms[0], svm)]
    if len(mixes) == len(costs) == 1:
        return Mix(mixes[0], costs[0])
    tried = [one for mix in mixes for one in trial(mix, costs)]
    return min(tried, key=lambda one: (round(float(one.losses.mean().nan_to_num()), 3), abs(one.cost - DEFAULT_C)))


def with_gamma(term: Term, svm: SVMSettings, encodings: Encodings) -> Term:
    """With a gamma that suits these images, if the kernel has one and none was given."""
    if not term.kernel.has_gamma or svm.gamma is not None:
        return term
    return replace(term, kernel=replace(term.kernel, gamma=encodings[term.cue].typical_gamma(term.part, term.kernel)))


def starting_mix(terms: Sequence[Term]) -> list[Term]:
    return [term for term in terms if term.weight >= LEAST_STARTING_WEIGHT * max(term.weight for term in terms)]


def _best_mix(terms: Sequence[Term], trial: Callable[[tuple[Term, ...]], Mix]) -> tuple[Term, ...]:
    """Start from the untuned weights. In turn, raise each term's weight or drop it, while that clearly helps."""

    def tried(weights: list[float]) -> Mix:
        return trial(tuple(replace(t, weight=w / sum(weights)) for t, w in zip(terms, weights, strict=True) if w))

    largest = max(term.weight for term in terms)
    weights = [term.weight / largest * (term in starting_mix(terms)) for term in terms]
    best = tried(weights)
    for number in sorted(range(len(terms)), key=lambda number: -terms[number].weight):
        before = weights[number]
        while weights[number] < LARGEST_WEIGHT:
            raised = [*weights[:number], weights[number] * GROWTH or ENTRY_WEIGHT, *weights[number + 1 :]]
            if not (attempt := tried(raised)).beats(best):
                break
            best, weights = attempt, raised
        dropped = [*weights[:number], 0.0, *weights[number + 1 :]]
        if 0 < weights[number] == before and any(dropped) and (attempt := tried(dropped)).beats(best):
            best, weights = attempt, dropped
    return best.terms


def _variants(term: Term, svm: SVMSettings) -> list[Term]:
    kernel = term.kernel
    factors = GAMMA_FACTORS if kernel.has_gamma and svm.gamma is None else (1.0,)
    degrees = DEGREES if kernel.name == "poly" and svm.degree is None else (kernel.degree,)
    kernels = [replace(kernel, gamma=kernel.gamma * factor, degree=degree) for factor in factors for degree in degrees]
    return [replace(term, kernel=variant) for variant in kernels]
