"""Training: fit the cues, choose the settings and calibrate on inner folds, then refit on everything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.curation.label_noise import chance_wrong
from ccm_gpu.errors import require
from ccm_gpu.features.cue import Cue
from ccm_gpu.features.encoder import Encoder
from ccm_gpu.features.extractor import Described
from ccm_gpu.learning.calibration import Calibration, fit_sharpness
from ccm_gpu.learning.heads import Term
from ccm_gpu.learning.solvers import Encodings, ExactMachine, Grams, LinearMachine, Machine, NearestMachine, Solved
from ccm_gpu.learning.splits import stratified_folds
from ccm_gpu.learning.tuning import Choice, search, starting_mix
from ccm_gpu.runtime.cache import NO_CACHE, Cache
from ccm_gpu.runtime.progress import timed
from ccm_gpu.runtime.rows import Rows, collect, digest, sample_rows
from ccm_gpu.svm.exact import DEFAULT_C

MOST_SEARCHED_IMAGES = 4000  # the search for settings runs on a sample of a larger training set
CLEANING_ROUNDS = 2
MOST_CLASSES = 1000  # memory grows with classes times images


@dataclass(frozen=True)
class Fit:
    method: Method
    solver: str
    choice: Choice
    encoders: dict[str, Encoder]
    solved: Solved
    calibration: Calibration | None

    def scores(self, described: Described) -> Tensor:
        return self.solved.scores(
            {cue: encoder.encoding(described.cues[cue]) for cue, encoder in self.encoders.items()}
        )

    def model(self, classes: list) -> Model:
        states = {cue: encoder.states for cue, encoder in self.encoders.items()}
        method = replace(self.method, cues={name: cue.pinned() for name, cue in self.method.cues.items()})
        return Model(method, classes, states, self.solved.decision(), self.calibration, self.solver, self.choice.cost)


def check_class_count(n_classes: int, source: object) -> None:
    require(
        n_classes <= MOST_CLASSES,
        f"{source}: has {n_classes:,} classes, over the limit of {MOST_CLASSES:,}; check that the labels are no ids",
    )


def train(
    method: Method, described: Described, labels: Tensor, groups: Tensor, cache: Cache = NO_CACHE, clean: bool = False
) -> Fit:
    """Train on labels 0 to K - 1, each of which occurs.

    With `clean`, images whose out-of-fold scores speak against their label are left out, as `audit` needs.
    """
    check_class_count(int(labels.max()) + 1, "the data")
    trainer = _Trainer(method, described, labels, cache)
    choice, calibration = Choice(trainer.default_terms(), method.svm.C or DEFAULT_C), None
    if method.tune or clean:
        trainer.folds = stratified_folds(labels, groups, method.inner_folds, method.seed)[trainer.source]
    if method.tune and trainer.solver != "nearest":
        with timed("tune"):
            choice = trainer.search(choice.terms)
    machine = trainer.machine(trainer.encodings, choice.terms)
    for _ in range(CLEANING_ROUNDS if clean else 0):
        rows, scores = trainer.out_of_fold(machine, choice.cost, every_image=True)
        suspects = rows[chance_wrong(scores, labels[rows]) > 0.5]
        trainer.trusted = ~torch.isin(trainer.source, suspects)
    if method.tune:
        rows, scores = trainer.out_of_fold(machine, choice.cost, every_image=False)
        calibration = Calibration.fit(scores, labels[rows], groups[rows])
    used = {term.cue: trainer.encoders[term.cue] for term in choice.terms}
    return Fit(method, trainer.solver, choice, used, machine.fit(trainer.weights(), choice.cost), calibration)


def _with_virtual_samples(cue: Cue, rows: Rows) -> Rows:
    stages = cue.virtual_samples()
    if not stages:
        return rows
    batches = chain(rows.batches(dict), *(rows.batches(partial(stage.encode, state={})) for stage in stages))
    arrays = collect(batches, len(rows) * (1 + len(stages)), "Virtual samples")
    return Rows(arrays, rows.device, digest(rows.key, stages))


class _Trainer:
    """One training set. Its rows are the images, followed by their virtual samples."""

    def __init__(self, method: Method, described: Described, labels: Tensor, cache: Cache) -> None:
        self.method, self.cache, self.n_images, self.n_classes = method, cache, len(labels), int(labels.max()) + 1
        self.rows = {name: _with_virtual_samples(cue, described.cues[name]) for name, cue in method.cues.items()}
        self.source = torch.arange(len(next(iter(self.rows.values())))) % self.n_images
        self.labels = labels[self.source]
        self.folds = torch.zeros_like(self.source)
        self.trusted = torch.ones_like(self.source, dtype=torch.bool)
        self.solver = method.svm.solver_for(len(self.source))
        self.encoders = {name: self._encoder(name, rows, self.labels) for name, rows in self.rows.items()}
        self.encodings = {name: encoder.encoding(self.rows[name]) for name, encoder in self.encoders.items()}
        self.grams: Grams | None = {} if len(self.source) <= MOST_SEARCHED_IMAGES else None
        self._refitted: dict[int, Encodings] = {}

    def _encoder(self, cue: str, rows: Rows, labels: Tensor) -> Encoder:
        return Encoder(self.method.cues[cue].stages(), rows, labels, self.method.seed, self.cache)

    def weights(self) -> Tensor:
        sizes = self.labels.bincount().double()
        balance = (sizes.mean() / sizes)[self.labels] if self.method.svm.balanced else 1.0
        return self.trusted.double() * balance

    def default_terms(self) -> tuple[Term, ...]:
        terms = []
        for term in self.method.terms():
            kernel = term.kernel
            if kernel.name == "intersection" and self.solver == "linear":
                kernel = replace(kernel, name="hellinger")
            if kernel.has_gamma and self.method.svm.gamma is None:
                kernel = replace(kernel, gamma=self.encodings[term.cue].typical_gamma(term.part, kernel))
            terms.append(replace(term, kernel=kernel))
        return tuple(terms)

    def machine(self, encodings: Encodings, terms: Sequence[Term]) -> Machine:
        arguments = (self.method, encodings, terms, self.labels, self.n_classes)
        if self.solver == "linear":
            return LinearMachine(*arguments)
        return NearestMachine(*arguments) if self.solver == "nearest" else ExactMachine(*arguments, self.grams)

    def _views(self, folds: Tensor) -> Iterator[tuple[Encodings, Tensor]]:
        """Encodings of all rows, each with masks (S, n) of the inner folds that it may score.

        Folds share the stages that never see a label. A stage that does is fitted again without each fold.
        """
        if not any(encoder.uses_labels for encoder in self.encoders.values()):
            yield self.encodings, self.folds == folds[:, None]
            return
        for fold in folds.tolist():
            if fold not in self._refitted:
                kept = (self.folds != fold).nonzero()[:, 0]
                encoders = {
                    cue: self._encoder(cue, rows.subset(kept), self.labels[kept]) for cue, rows in self.rows.items()
                }
                self._refitted[fold] = {cue: encoder.encoding(self.rows[cue]) for cue, encoder in encoders.items()}
            yield self._refitted[fold], (self.folds == fold)[None]

    def _scored(self, rows: Tensor, folds: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Of out-of-fold `scores` (costs, rows, K), keep those of the real images in `folds`."""
        labels, own_folds = self.labels[rows], self.folds[rows]
        counts = torch.zeros(self.method.inner_folds, self.n_classes)
        counts.index_put_((own_folds, labels), self.trusted[rows].float(), accumulate=True)
        learned = (counts.sum(0) - counts > 0)[own_folds]
        # A class without examples must not win. Its images stay as errors, or confidence would be too high.
        lowest = torch.where(learned, scores, torch.inf).amin(2, keepdim=True) - 0.01
        scores = torch.where(learned, scores, scores.minimum(lowest))
        kept = (rows < self.n_images) & torch.isin(own_folds, folds)
        return rows[kept], scores[:, kept]

    def out_of_fold(self, machine: Machine, cost: float, every_image: bool) -> tuple[Tensor, Tensor]:
        """Images, and their scores from machines that were trained without their fold."""
        folds = self.folds.unique()
        if not every_image and self.solver == "linear" and len(self.source) > MOST_SEARCHED_IMAGES:
            folds = folds[:1]  # plenty to calibrate on, and each further one would cost a whole solve
        scores = torch.zeros(1, len(self.source), self.n_classes)
        with timed("tune"):
            for encodings, masks in self._views(folds):
                own = machine if encodings is self.encodings else self.machine(encodings, machine.terms)
                scores += own.held_out_scores(masks, self.weights(), [cost])
        rows, scores = self._scored(torch.arange(len(self.source)), folds, scores)
        return rows, scores[0]

    def _sampled(self, view: Encodings, rows: Tensor, likely: set[str]) -> Encodings:
        """A cue that will probably get no weight encodes the sample alone, and all rows only if it is chosen."""
        return {
            cue: self.encoders[cue].encoding(self.rows[cue].subset(rows))
            if view is self.encodings and cue not in likely
            else whole.subset(rows)
            for cue, whole in view.items()
        }

    def search(self, terms: Sequence[Term]) -> Choice:
        rows = sample_rows(len(self.source), MOST_SEARCHED_IMAGES, self.method.seed)
        folds, weights = self.folds[rows].unique(), self.weights()[rows]
        views = [(encodings, masks[:, rows]) for encodings, masks in self._views(folds)]
        grams = self.grams
        if grams is None:
            grams = {}
            likely = {term.cue for term in starting_mix(terms)}
            views = [(self._sampled(view, rows, likely), masks) for view, masks in views]

        def trial(terms: tuple[Term, ...], costs: Sequence[float]) -> list[Choice]:
            scores = torch.zeros(len(costs), len(rows), self.n_classes)
            for encodings, masks in views:
                machine = ExactMachine(self.method, encodings, terms, self.labels[rows], self.n_classes, grams)
                scores += machine.held_out_scores(masks, weights, costs)
            scored, scores = self._scored(rows, folds, scores)
            losses = [fit_sharpness(one, self.labels[scored])[1] for one in scores]
            return [Choice(terms, cost, loss) for cost, loss in zip(costs, losses, strict=True)]

        return search(terms, self.method.svm, trial)
