"""The search for each cue's kernel, the weights of the cues, and C."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ccm_gpu.model.decision import Term
from ccm_gpu.model.method import SVMSettings
from ccm_gpu.svm.exact import DEFAULT_C

COSTS = (1.0, 3.0, 10.0, 30.0, 100.0)
GAMMA_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
DEGREES = (2, 3, 4)
WEIGHT_SHARES = (0.2, 0.4, 0.6)
LEAST_GAIN = 0.01  # a term must lower the loss by this fraction to be worth its time and the risk of chance


class Choice(NamedTuple):
    loss: float
    terms: tuple[Term, ...]
    cost: float


Trial = Callable[[tuple[Term, ...], Sequence[float]], Choice]  # cross-validates terms, and returns the best of the Cs


def search(terms: Sequence[Term], svm: SVMSettings, trial: Trial) -> Choice:
    """Start from the best single term, and mix in others for as long as that lowers the out-of-fold log-loss."""
    costs = COSTS if svm.C is None else (svm.C,)
    if len(costs) == len(terms) == len(_variants(terms[0], svm)) == 1:
        return Choice(0.0, tuple(terms), costs[0])
    mixing_cost = [svm.C or DEFAULT_C]
    first_costs = costs if len(terms) == 1 else mixing_cost
    alone = [_best([trial((variant,), first_costs) for variant in _variants(term, svm)]) for term in terms]
    best, *others = sorted(alone, key=lambda choice: choice.loss)
    if not others:
        return best
    for other in others:
        mixed = None
        for share in WEIGHT_SHARES:
            kept = (replace(term, weight=term.weight * (1 - share)) for term in best.terms)
            attempt = trial((*kept, replace(other.terms[0], weight=share)), mixing_cost)
            if attempt.loss >= (mixed or best).loss:
                break
            mixed = attempt
        if mixed and mixed.loss < best.loss * (1 - LEAST_GAIN):
            best = mixed
    return trial(best.terms, costs)


def _best(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice.loss)


def _variants(term: Term, svm: SVMSettings) -> list[Term]:
    kernel = term.kernel
    factors = GAMMA_FACTORS if kernel.has_gamma and svm.gamma is None else (1.0,)
    degrees = DEGREES if kernel.name == "poly" and svm.degree is None else (kernel.degree,)
    kernels = [replace(kernel, gamma=kernel.gamma * factor, degree=degree) for factor in factors for degree in degrees]
    return [replace(term, kernel=variant) for variant in kernels]
