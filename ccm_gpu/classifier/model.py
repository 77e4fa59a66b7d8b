"""A trained model. It needs neither scikit-learn nor Hydra, so that labelling one file starts quickly."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.pose import PoseFinder
from ccm_gpu.features.cue import Describer
from ccm_gpu.features.encoder import Encoder, Encodings, subset
from ccm_gpu.features.extractor import Described, Reader
from ccm_gpu.learning.familiarity import Neighbourhood
from ccm_gpu.learning.feature_map import N_LANDMARKS, FeatureMap
from ccm_gpu.learning.heads import Scorer, Term, chosen_rows, compacted, decision_values, mean_kernel
from ccm_gpu.learning.target import Target
from ccm_gpu.runtime.rows import sample_rows


class Assessment(NamedTuple):
    """What a model says of N images, on the CPU."""

    scores: list[Tensor]  # each target's decision values (N, K)
    poses: Tensor  # the pose that was undone
    familiarity: Tensor  # below 0 for an unfamiliar image; NaN from a model that cannot tell

    @property
    def unfamiliar(self) -> Tensor:
        return self.familiarity < 0

    def subset(self, rows: Tensor) -> "Assessment":
        return Assessment([own[rows] for own in self.scores], self.poses[rows], self.familiarity[rows])


@dataclass(frozen=True)
class Model:
    method: Method
    describers: Mapping[str, Describer]  # of the encoders' cues, and of the pose finder's views
    encoders: Mapping[str, Encoder]  # of the cues that some target gives a weight
    targets: list[Target]
    solver: str
    pose_finder: PoseFinder | None = None
    n_landmarks: int = N_LANDMARKS  # the length of a term's part of `vectors`, unless its kernel is a dot product
    neighbourhood: Neighbourhood | None = None

    @property
    def device(self) -> torch.device:
        return self.targets[0].scorer.bias.device

    @property
    def reader(self) -> Reader:
        return Reader(
            self.describers, self.method.image_size, self.device, sketches=False, may_draft=self.method.takes_drafts
        )

    def undo_poses(self, described: Described) -> tuple[Encodings, Tensor]:
        """The images' vectors with their poses undone, and those poses.

        The finder settles most images alone. Where other poses come close, the targets have their say too.
        """
        finder = self.pose_finder
        if finder is None:
            return self._encoded(described), torch.zeros(len(described), dtype=torch.long)
        evidence = finder.evidence(finder.cells(described))
        evidence[list(described.problems), 0] = torch.inf
        evidence = finder.contenders(evidence)
        is_tried = evidence > -torch.inf
        rows, poses = is_tried.nonzero().T
        tried = self._encoded(described.subset(rows).undone(poses))
        if len(contested := (is_tried.sum(1) > 1)[rows].nonzero()[:, 0]):
            scores = decision_values([target.scorer for target in self.targets], subset(tried, contested))
            clearness = torch.stack([one.rule.clearness(own) for one, own in zip(self.targets, scores, strict=True)])
            evidence[rows[contested], poses[contested]] += finder.decision_weight * clearness.mean(0)
        best = evidence.argmax(1)
        return subset(tried, (poses == best[rows]).nonzero()[:, 0]), best

    def _encoded(self, described: Described) -> Encodings:
        return {cue: encoder.encoding(described.whole(cue)) for cue, encoder in self.encoders.items()}

    def encodings(self, described: Described) -> Encodings:
        return self.undo_poses(described)[0]

    @property
    def _scorers(self) -> list[Scorer]:
        """Each target's, then any that adapted targets started from, and then any that finds an image's neighbours."""
        scorers = [target.scorer for target in self.targets]
        scorers += [target.unadapted for target in self.targets if target.unadapted]
        return [*scorers, self.neighbourhood.projection] if self.neighbourhood else scorers

    def assess(self, described: Described) -> Assessment:
        images, poses = self.undo_poses(described)
        values = iter(decision_values(self._scorers, images))
        scores = [next(values) for _ in self.targets]
        unadapted = [next(values) if one.unadapted else own for one, own in zip(self.targets, scores, strict=True)]
        margins = [
            target.rule.clearness(own) - target.lowest_familiar
            for target, own in zip(self.targets, unadapted, strict=True)
            if target.lowest_familiar is not None
        ]
        if not (self.neighbourhood and margins):
            return Assessment(scores, poses, torch.full(poses.shape, torch.nan))
        return Assessment(scores, poses, self.neighbourhood.closeness(next(values)) + torch.stack(margins).mean(0))

    def joined(self, chunks: Iterable[Assessment]) -> Assessment:
        """Its assessments of any number of chunks as one."""
        no_scores = [torch.empty(0, len(target.scorer.bias)) for target in self.targets]
        scores, poses, familiarity = zip((no_scores, torch.empty(0).long(), torch.empty(0)), *chunks, strict=True)
        return Assessment([*map(torch.cat, zip(*scores, strict=True))], torch.cat(poses), torch.cat(familiarity))

    @property
    def kernel(self) -> dict[Term, float]:
        """The factor of each term in the model's kernel, which is the mean of its targets' kernels."""
        return mean_kernel([target.scorer for target in self.targets])

    def vectors(self, described: Described) -> Tensor:
        """Float32 (N, D) on the CPU, whose dot products are the model's kernel, or close to it."""
        images = self.encodings(described)
        parts = [
            self._maps[term](images[term.cue].part(term.part)) * factor**0.5 for term, factor in self.kernel.items()
        ]
        return torch.cat(parts, dim=1).float().cpu()

    @cached_property
    def _maps(self) -> dict[Term, FeatureMap]:
        heads = {replace(head.term, weight=1.0): head for target in self.targets for head in target.scorer.heads}
        maps = {}
        for term, head in heads.items():
            rows = torch.arange(head.coefficients.shape[1])
            is_landmark = torch.isin(rows, sample_rows(len(rows), self.n_landmarks, seed=0)).to(self.device)
            maps[term] = FeatureMap(
                term.kernel, chosen_rows(head.support.prepared(term.part, term.kernel), is_landmark)
            )
        return maps

    def compacted(self) -> Self:
        """A model to keep: it holds on to no training image that it can do without."""
        scorers = iter(compacted(self._scorers))
        targets = [replace(target, scorer=next(scorers)) for target in self.targets]
        return replace(
            self,
            encoders={cue: Encoder(encoder.stages, encoder.states) for cue, encoder in self.encoders.items()},
            targets=[replace(target, unadapted=target.unadapted and next(scorers)) for target in targets],
            neighbourhood=self.neighbourhood and replace(self.neighbourhood, projection=next(scorers)),
        )
