"""Why a model decides as it does for one image, and which images it finds alike.

A decision is that of the model's first target, for the class in one `column` of its scores.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ccm_gpu.classifier.model import Model
from ccm_gpu.data.images.reader import ImageSource, load_scaled
from ccm_gpu.features.cues.cooccurrence import CountPairs
from ccm_gpu.features.encoder import Encodings, encode
from ccm_gpu.features.poses import Posed, undone_pixels
from ccm_gpu.ops.canvas import stretch
from ccm_gpu.ops.setia.pairs import counted_pairs
from ccm_gpu.ops.svm.intersection import PackedCounts, unpack_counts
from ccm_gpu.runtime.threads import spans

OCCLUSION_STEPS = 12  # along each side
OCCLUSION_SPAN = 3  # a patch covers this many steps each way


@dataclass(frozen=True)
class PointShares:
    """The shares and the bias sum to the decision value of the class."""

    points: Tensor
    words: Tensor
    shares: Tensor
    bias: float


def working_image(model: Model, image: ImageSource, pose: int = 0) -> Tensor:
    """The image (H, W) as the cues see it, with its pose undone."""
    pixels = undone_pixels(load_scaled(image, model.method.image_size, model.reader.may_draft), pose)
    return stretch(torch.from_numpy(pixels)[None, None])[0, 0]


def point_shares(model: Model, image: ImageSource, column: int, pose: int = 0) -> PointShares | None:
    """Each salient point's share of a class's decision value, or None if the model is no sum over counted pairs.

    The intersection kernel is a sum over the matrix's cells. A cell's part is split evenly among its pairs, and a
    pair's between its two points.
    """
    scorer = model.targets[0].scorer
    head, *other_heads = scorer.heads
    encoder, packed = model.encoders[head.term.cue], head.support.prepared(head.term.part, head.term.kernel)
    stages = encoder.stages
    counter = stages[-1] if stages else None
    is_additive = head.term.kernel.name == "intersection" and isinstance(packed, PackedCounts)
    if other_heads or not is_additive or not isinstance(counter, CountPairs) or counter.rotation_invariant:
        return None
    assert isinstance(packed, PackedCounts)
    described = model.reader([Posed(image, pose)]).cues[head.term.cue]
    local = encode(stages[:-1], encoder.states[:-1], described).take()
    counts = counter.encode(local, {})["vector"][0]
    support, coefficients = unpack_counts(packed), head.coefficients[column]
    of_cell = sum(coefficients[rows] @ support[rows].minimum(counts).double() for rows in spans(len(support), 512))

    present = local["words"][0] >= 0
    points, words = local["points"][0, present], local["words"][0, present].long()
    scales = local["scales"][0, present] if "scales" in local else None
    pairs = counted_pairs(points, scales, counter.distance_edges, counter.angle_edges)
    n_sectors = len(counts) // counter.n_clusters**2
    cells = (words[pairs.first] * counter.n_clusters + words[pairs.second]) * n_sectors + pairs.sectors
    halves = (of_cell / counts.clamp(min=1))[cells] / 2
    shares = halves.new_zeros(len(points)).index_add_(0, pairs.first, halves).index_add_(0, pairs.second, halves)
    return PointShares(points.cpu(), words.cpu(), shares.cpu(), float(scorer.bias[column]))


def occlusion_drops(model: Model, image: Tensor, column: int) -> Tensor:
    """How far the class's decision value falls when each part of the image is painted over with its mean grey."""
    height, width = image.shape
    starts = range(1 - OCCLUSION_SPAN, OCCLUSION_STEPS)

    def covered(start: int, length: int) -> slice:
        return slice(max(start, 0) * length // OCCLUSION_STEPS, (start + OCCLUSION_SPAN) * length // OCCLUSION_STEPS)

    images = [image]
    for patch in [(covered(top, height), covered(left, width)) for top in starts for left in starts]:
        images.append(image.clone())
        images[-1][patch] = image[patch].mean()
    scores = replace(model, pose_finder=None).assess(model.reader(images)).scores[0][:, column]
    drops = (scores[0] - scores[1:]).view(1, len(starts), len(starts))
    return torch.nn.functional.avg_pool2d(drops, OCCLUSION_SPAN, stride=1)[0]  # the mean of the patches over a cell


def similarities(model: Model, query: Encodings, others: Encodings) -> Tensor:
    """The model's kernel between one image and N others, normalised so that an image scores 1 with itself."""
    between, own, of_others = (torch.zeros((), device=model.device) for _ in range(3))
    for term, factor in model.kernel.items():
        kernel, theirs = term.kernel, others[term.cue]
        between = between + factor * theirs.gram(query[term.cue], term.part, kernel)[0]
        own = own + factor * query[term.cue].gram(query[term.cue], term.part, kernel)[0]
        blocks = (kernel.prepare(theirs.part(term.part, rows)) for rows in spans(len(theirs.vectors), 32))
        of_others = of_others + factor * torch.cat([kernel(block, block).diagonal() for block in blocks])
    return (between / (own * of_others).sqrt().clamp(min=1e-12)).cpu()
