"""One vector for each image of an archive: its coordinates on the principal axes of the method's kernel.

The axes come from a sample of the images, the landmarks (Nystrom's method). The others are encoded a few at a time, so
time and memory grow in step with the archive. No label is looked at, which lets all folds and targets share the result.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.model import Model
from ccm_gpu.features.encoder import Encodings, FittingEncoder
from ccm_gpu.features.extractor import STREAMED_AT_ONCE, Described
from ccm_gpu.learning.feature_map import N_LANDMARKS, principal_axes
from ccm_gpu.learning.heads import Head, Scorer, Term
from ccm_gpu.learning.labels import Count, Rule
from ccm_gpu.learning.target import Target
from ccm_gpu.learning.tuning import starting_mix, with_gamma
from ccm_gpu.runtime.cache import Cache
from ccm_gpu.runtime.progress import progress_bar, timed
from ccm_gpu.runtime.rows import Rows, sample_rows
from ccm_gpu.svm.kernels import gram_scale

MOST_AXES, SEARCHED_AXES = 1024, 192


class Embedding(NamedTuple):
    vectors: Tensor  # (N, D) float32 on the device, the leading axis first
    terms: list[Term]  # of the kernel
    axes: Model | None  # its scores are a new image's first coordinates; None if a stage had to be left out


def embedded_cues(method: Method) -> list[str]:
    """The cues that a model starts from. Only tuning, which needs labels, would bring in the others."""
    return [*dict.fromkeys(term.cue for term in starting_mix(method.terms()))]


def embed(method: Method, described: Described, poses: Tensor, typical: Tensor, cache: Cache) -> Embedding:
    """The images' vectors with their `poses` undone. The rows `typical` give the codebook and the axes.

    Their vectors have a mean of 0, and would have a mean square length of 1 if all axes were kept.
    """
    rows = typical[sample_rows(len(typical), N_LANDMARKS, method.seed)]

    def upright(some: Tensor) -> dict[str, Rows]:
        return described.subset(some).undone(poses[some]).cues

    encoders, of_landmarks = {}, upright(rows)
    for cue in embedded_cues(method):
        stages = [stage for stage in method.cues[cue].stages() if not stage.uses_labels]
        encoders[cue] = FittingEncoder(stages, of_landmarks[cue], rows[:0], method.seed, cache)
    landmarks = {cue: encoder.training_encoding() for cue, encoder in encoders.items()}
    terms = [with_gamma(term, method.svm, landmarks) for term in method.terms() if term.cue in encoders]

    def gram(term: Term, images: Encodings) -> Tensor:
        return landmarks[term.cue].gram(images[term.cue], term.part, term.kernel)

    grams = [gram(term, landmarks) for term in terms]
    factors = [term.weight / gram_scale(own, method.svm.centred) for term, own in zip(terms, grams, strict=True)]
    kernel = torch.stack([own * factor for own, factor in zip(grams, factors, strict=True)]).sum(0)
    with timed("axes"):
        means, projection = kernel.mean(0), principal_axes(kernel, MOST_AXES) / gram_scale(kernel, centred=True) ** 0.5

    vectors = kernel.new_empty(len(described), projection.shape[1])
    vectors[rows] = (kernel - means) @ projection
    others = (~torch.isin(torch.arange(len(described)), rows)).nonzero()[:, 0]
    with progress_bar("Images", len(others)) as advance:
        for chunk in others.split(STREAMED_AT_ONCE) if len(others) else ():
            images = {cue: encoders[cue].encoding(own) for cue, own in upright(chunk).items() if cue in encoders}
            parts = (gram(term, images) * factor for term, factor in zip(terms, factors, strict=True))
            vectors[chunk] = sum(parts, start=-means) @ projection
            advance(len(chunk))
    if any(len(encoder.stages) < len(method.cues[cue].stages()) for cue, encoder in encoders.items()):
        return Embedding(vectors, terms, None)

    leading = projection[:, :SEARCHED_AXES].T.double()
    heads = [
        Head(term, term.weight / factor, landmarks[term.cue], leading * factor)
        for term, factor in zip(terms, factors, strict=True)
    ]
    rule = Rule(Count.ONE, torch.zeros(0, len(leading), dtype=torch.bool))
    target = Target("axis", [*range(len(leading))], rule, Scorer(heads, -leading @ means.double()), 0, None)
    describers = {cue: described.reader.describers[cue] for cue in encoders}
    return Embedding(vectors, terms, Model(method, describers, encoders, [target], "axes").compacted())
