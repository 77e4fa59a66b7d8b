"""What one target's answers and archive labels say about each image now."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.curation.active.classes import Classes
from ccm_gpu.curation.active.posterior import Posterior, posterior
from ccm_gpu.curation.active.questions import by_use
from ccm_gpu.curation.active.risk import Estimate, Prior, Risk
from ccm_gpu.curation.archive import Audited
from ccm_gpu.data.datasets.dataset import Column

N_FOLDS = 5
LABEL_PRECISION = 1.0  # of an archive label that the audit does not doubt; an answer has ten times as much
# A label's signs are the audit's log-odds, what its lead has gained since, and its class. So the review starts from the
# audit's chances, and moves them as answers change the scores, or show that one label is often wrong.
OF_LABELS, CLASS_SPREAD = Prior(means=(0.0, 1.0, -6.0), spreads=(0.4, 0.1, 2.0)), 0.7
LEAST_SUSPICION = 2e-4  # however sure the audit was, answers must be able to overturn it
OF_GUESSES = Prior(means=(3.1, -1.1, -6.3), spreads=(0.5, 1.0, 0.5))  # their signs are those of `Classes.clarity`
FORGETTING = 3.0  # the oldest answer counts exp(-3) times the newest, as it judged a learner that knew less
FEWEST_TO_ESTIMATE = 30  # labels and answers; with fewer, the questions only explore the archive
USUAL_SHARE = 0.98  # a guess is withheld if its variance is higher than that of this share of the labelled images
STILL_UNKNOWN = 0.9  # so is one that the audit withheld, until answers bring its variance below this share
N_ALTERNATIVES = 3


class Evidence(NamedTuple):
    labels: Column  # the archive's, after the merges
    alike: Sequence[Sequence[str]]
    answers: Mapping[int, str]  # by row, oldest first
    excluded: Tensor  # (N,), boolean


class Opinion(NamedTuple):
    """Its lists and tensors have an entry for each image, but for `classes` and `queue`."""

    suggestions: Sequence[str | None]  # the best label other than the archive's
    chances: Tensor  # that the archive's label or, without one, the suggestion is wrong; NaN if that is not known
    withheld: Tensor  # whether no labelled image is like it, which makes its suggestion a mere guess
    classes: Sequence[str]
    alternatives: Tensor  # the numbers of its best few classes
    queue: Tensor  # the rows that wait for an answer, most useful first
    wrong_labels: Estimate | None = None  # among the archive's labels that were checked, and have no answer
    wrong_suggestions: Estimate | None = None  # among the images that have neither a label nor an answer


class Learner:
    """Each opinion follows from the evidence alone, so an undone answer leaves no trace."""

    def __init__(self, features: Tensor, groups: Tensor, audited: Audited, is_odd: Tensor) -> None:
        """The archive's labels of the images that `is_odd` marks are not learned from."""
        self._features = features
        self._folds = groups.unique(return_inverse=True)[1] % N_FOLDS
        self._suspicion = torch.tensor([torch.nan if x is None else x for x in audited.suspicion])
        self._has_label = torch.tensor([cell is not None for cell in audited.labels.cells])
        self._precisions = LABEL_PRECISION * (1 - self._suspicion.nan_to_num(0)) * (self._has_label & ~is_odd)
        # A label that the audit could not check is taken to be as often wrong as the others.
        self._unknown_chances = torch.where(self._has_label, self._suspicion.nanmean().nan_to_num(0.5), 1.0)
        self._first_leads = self._first_variances = torch.zeros(len(features))
        if self._has_label.any():
            classes = Classes(audited.labels, audited.alike_labels)
            truth, nobody = classes.truth(audited.labels.cells), torch.zeros(0, dtype=torch.long)
            first = posterior(features, truth, self._precisions, nobody, self._folds)
            self._first_leads, self._first_variances = classes.leads(first.scores, truth), first.variances
        self._was_withheld = torch.tensor([x is None for x in audited.suggestions]) & any(audited.suggestions)

    def learn(self, evidence: Evidence) -> Opinion:
        labels, alike, answers, excluded = evidence
        answered = torch.tensor([*answers], dtype=torch.long)
        is_open = (~excluded).index_fill(0, answered, False)
        waiting, precisions = is_open.nonzero()[:, 0], self._precisions * is_open
        classes = Classes(labels._replace(cells=[*labels.cells, *answers.values()]), alike)
        given = classes.truth(labels.cells)
        truth = given.index_put((answered,), classes.truth([*answers.values()]))
        fitted = posterior(self._features, truth, precisions, answered, self._folds)
        if not classes.names:
            queue = by_use(self._features, fitted, torch.ones(len(given)), waiting, is_open)
            return Opinion([None] * len(given), self._suspicion, is_open, [], given.long(), queue)

        chances, wrong_labels = self._judge_labels(classes, fitted, given, truth, is_open)
        of_guesses, withheld, wrong_suggestions = self._judge_guesses(
            classes, fitted, truth, chances, precisions, is_open
        )
        chances = torch.where(self._has_label, chances, of_guesses)
        stakes = torch.where(chances.isnan(), self._unknown_chances, chances)
        queue = by_use(self._features, fitted, stakes, waiting, ~self._has_label)
        suggestions = classes.cells(classes.rivals(fitted.scores, given))
        alternatives = fitted.scores.topk(min(N_ALTERNATIVES, len(classes.names))).indices
        return Opinion(
            suggestions, chances, withheld, classes.names, alternatives, queue, wrong_labels, wrong_suggestions
        )

    def _judge_labels(
        self, classes: Classes, fitted: Posterior, given: Tensor, truth: Tensor, is_open: Tensor
    ) -> tuple[Tensor, Estimate | None]:
        gains = classes.leads(fitted.scores, given) - self._first_leads
        signs = torch.cat([self._suspicion.logit(eps=LEAST_SUSPICION)[:, None], gains[:, None], given], 1)
        n_classes, is_checked = len(classes.names), self._suspicion.isfinite()
        prior = Prior(OF_LABELS.means + (0.0,) * n_classes, OF_LABELS.spreads + (CLASS_SPREAD,) * n_classes)
        rows = fitted.forecast[is_checked[fitted.forecast]]
        risk = Risk(prior, signs[rows], (given != truth)[rows].any(1).float(), _recency(len(rows)))
        return risk.chances(signs), risk.estimate(signs[is_open & is_checked]) if is_checked.any() else None

    def _judge_guesses(
        self, classes: Classes, fitted: Posterior, truth: Tensor, doubts: Tensor, precisions: Tensor, is_open: Tensor
    ) -> tuple[Tensor, Tensor, Estimate | None]:
        """Archive labels show how often a guess is wrong too, as far as they are not in doubt themselves."""
        labelled, forecast = (precisions > 0).nonzero()[:, 0], fitted.forecast
        if len(labelled) + len(forecast) < FEWEST_TO_ESTIMATE or len(classes.names) < 2:
            return torch.full_like(doubts, torch.nan), ~self._has_label, None
        differs = (classes.guesses(fitted.scores) != truth).any(1).float()
        wrong = torch.cat([(differs - doubts.nan_to_num(0)).abs()[labelled], differs[forecast]])
        weights, signs = torch.cat([torch.ones(len(labelled)), _recency(len(forecast))]), classes.clarity(fitted.scores)
        risk = Risk(OF_GUESSES, signs[torch.cat([labelled, forecast])], wrong, weights)
        usual = fitted.variances[torch.cat([labelled, forecast[len(forecast) // 2 :]])].quantile(USUAL_SHARE)
        is_still_unknown = self._was_withheld & (fitted.variances > STILL_UNKNOWN * self._first_variances)
        withheld = ((fitted.variances > usual) | is_still_unknown) & ~self._has_label
        guessed = is_open & ~self._has_label
        least = 0.5 * withheld  # beyond the images that the regression has seen, its chances mean little
        estimate = risk.estimate(signs[guessed], least[guessed]) if guessed.any() else None
        return risk.chances(signs).clamp(min=least), withheld, estimate


def _recency(n: int) -> Tensor:
    return torch.linspace(-FORGETTING, 0, n + 1)[1:].exp()
