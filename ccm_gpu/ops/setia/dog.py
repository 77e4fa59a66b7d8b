"""Difference-of-Gaussian points, each with a scale: the detector of Setia's scale-robust variant (section 4)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import refuse_gradient
from ccm_gpu.ops.backend import fused
from ccm_gpu.ops.canvas import checked_canvas
from ccm_gpu.ops.setia.salient import BORDER


class DogRule(NamedTuple):
    first_sigma: float = 1.6
    base_sigma: float = 2.0
    threshold: float = 5e-4
    edge_ratio: float = 10
    layers_per_octave: int = 3
    camera_sigma: float = 0.5  # the blur that an image is taken to have already
    smallest_side: int = 12  # of an octave, in its own pixels
    blur_reach: float = 3.5  # a Gaussian is cut off at so many deviations


DOG_RULE = DogRule()


def dog_points(
    images: Tensor, n_points: int, *, border: int = BORDER, rule: DogRule = DOG_RULE
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the strongest extrema of the difference-of-Gaussian scale space, as SIFT does.

    `images` is (B, 1, H, W) in [0, 1]. Returns points (B, N, 2) int64 as (x, y), saliency (B, N) and scales (B, N),
    strongest first. Missing points are (-1, -1), with saliency 0 and scale 1.

    Saliency is the magnitude of the extremum. A Gaussian blob of deviation s has the scale s / `base_sigma`. Position,
    scale and saliency are interpolated between the samples. Left out are points within `border` pixels of the edge,
    those weaker than `threshold`, those on a ridge (principal curvatures in a ratio over `edge_ratio`), and all but the
    strongest on one pixel. Radiographs are smooth, so the threshold is far lower than SIFT's; the image is not doubled.
    """
    refuse_gradient("the DoG detector", images)
    images, _ = checked_canvas(images, None)
    found = []
    step = 32 if images.is_cuda else 1  # on the CPU one image's scale space fills the cache
    for first in range(0, len(images), step):
        for octave, differences in enumerate(_octaves(images[first : first + step, 0], rule)):
            corners, cubes = extrema(differences, rule.threshold)
            found.append((first + corners[:, 0], torch.full_like(corners[:, 0], octave), corners[:, 1:], cubes))
    owner, octaves, corners, cubes = (torch.cat(column) for column in zip(*found, strict=True))
    gradient, hessian = _derivatives(cubes.double())
    blobs = _is_blob(hessian, rule.edge_ratio).nonzero()[:, 0]
    owner, octaves, gradient = owner[blobs], octaves[blobs], gradient[blobs]
    # One Newton step finds the top of the quadratic through the cube. A top outside the cube is not to be trusted.
    offset = torch.linalg.solve_ex(hessian[blobs], -gradient).result.nan_to_num_(0).clamp_(-1, 1)
    strength = (cubes[blobs, 1, 1, 1] + (gradient * offset).sum(1) / 2).abs().float()
    position = corners[blobs] + 1 + offset
    xy = (position[:, [2, 1]] * 2 ** octaves[:, None]).round().long()
    # A difference answers most to the blob midway between its two Gaussians.
    sigma = rule.first_sigma * 2 ** (octaves + (position[:, 0] + 0.5) / rule.layers_per_octave)
    scale = (sigma / rule.base_sigma).float()

    height, width = images.shape[-2:]
    inside = ((xy >= border) & (xy < xy.new_tensor([width, height]) - border)).all(1).nonzero()[:, 0]
    order = inside[strength[inside].argsort(descending=True, stable=True)]
    pixel = (owner * height + xy[:, 1]) * width + xy[:, 0]
    order = order[_earlier_equals(pixel[order]) == 0]
    rank = _earlier_equals(owner[order])
    order, rank = order[rank < n_points], rank[rank < n_points]

    points = xy.new_full((len(images), n_points, 2), -1).index_put_((owner[order], rank), xy[order])
    saliency = strength.new_zeros(len(images), n_points).index_put_((owner[order], rank), strength[order])
    scales = scale.new_ones(len(images), n_points).index_put_((owner[order], rank), scale[order])
    return points, saliency, scales


def _octaves(images: Tensor, rule: DogRule) -> Iterator[Tensor]:
    """Yield each octave's differences, (B, layers_per_octave + 2, h, w). An octave has half the size of the last."""
    sigmas = [rule.first_sigma * 2 ** (layer / rule.layers_per_octave) for layer in range(rule.layers_per_octave + 3)]
    start = _blur(images, math.sqrt(rule.first_sigma**2 - rule.camera_sigma**2), rule.blur_reach)
    while True:
        differences = start.new_empty(len(start), len(sigmas) - 1, *start.shape[1:])
        finer = start
        for layer in range(1, len(sigmas)):
            coarser = _blur(finer, math.sqrt(sigmas[layer] ** 2 - sigmas[layer - 1] ** 2), rule.blur_reach)
            torch.sub(coarser, finer, out=differences[:, layer - 1])
            finer = coarser
            if layer == rule.layers_per_octave:
                start = coarser[:, ::2, ::2]
        yield differences
        if min(start.shape[1:]) < rule.smallest_side:
            return


def _blur(images: Tensor, sigma: float, reach: float) -> Tensor:
    radius = math.ceil(reach * sigma)
    weights = [math.exp(-0.5 * (shift / sigma) ** 2) for shift in range(-radius, radius + 1)]
    total = sum(weights)
    return separable_blur(images, [weight / total for weight in weights])


@fused("numba")
def separable_blur(images: Tensor, weights: list[float]) -> Tensor:
    """Filter (B, H, W) along both axes, repeating the edges. Shifted sums, because a convolution might use TF32."""
    images = torch.nn.functional.pad(images, [len(weights) // 2] * 4, mode="replicate")
    for axis in (1, 2):
        length = images.shape[axis] - len(weights) + 1
        blurred = images.narrow(axis, 0, length) * weights[0]
        for shift in range(1, len(weights)):
            blurred.add_(images.narrow(axis, shift, length), alpha=weights[shift])
        images = blurred
    return images


@fused("numba")
def extrema(differences: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The first corners (M, 4) and the values (M, 3, 3, 3) of the cubes whose centre is their peak or pit."""
    inner = differences[:, 1:-1, 1:-1, 1:-1]
    is_peak = inner >= _over_neighbours(differences, torch.maximum).clamp_(min=threshold)
    is_pit = inner <= _over_neighbours(differences, torch.minimum).clamp_(max=-threshold)
    corners = (is_peak | is_pit).nonzero()
    owner, layer, y, x = corners.T[..., None, None, None]
    steps = torch.arange(3, device=differences.device)
    return corners, differences[owner, layer + steps[:, None, None], y + steps[:, None], x + steps]


def _is_blob(hessian: Tensor, edge_ratio: float) -> Tensor:
    yy, xx, xy = hessian[:, 1, 1], hessian[:, 2, 2], hessian[:, 1, 2]
    return (xx + yy) ** 2 * edge_ratio < (edge_ratio + 1) ** 2 * (xx * yy - xy**2)


def _over_neighbours(differences: Tensor, pick: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Reduce every whole 3 x 3 x 3 cube by `pick`, one axis at a time."""
    values = pick(pick(differences[:, :-2], differences[:, 1:-1]), differences[:, 2:])
    values = pick(pick(values[:, :, :-2], values[:, :, 1:-1]), values[:, :, 2:])
    return pick(pick(values[..., :-2], values[..., 1:-1]), values[..., 2:])


def _derivatives(cubes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient (M, 3) and Hessian (M, 3, 3) at the centre of each (M, 3, 3, 3) cube."""
    gradient, hessian = cubes.new_empty(len(cubes), 3), cubes.new_empty(len(cubes), 3, 3)
    for axis in range(3):
        following = (axis + 1) % 3
        plane = cubes.movedim((axis + 1, following + 1), (1, 2))[..., 1]
        gradient[:, axis] = (plane[:, 2, 1] - plane[:, 0, 1]) / 2
        hessian[:, axis, axis] = plane[:, 2, 1] - 2 * plane[:, 1, 1] + plane[:, 0, 1]
        mixed = (plane[:, 2, 2] - plane[:, 2, 0] - plane[:, 0, 2] + plane[:, 0, 0]) / 4
        hessian[:, axis, following] = hessian[:, following, axis] = mixed
    return gradient, hessian


def _earlier_equals(keys: Tensor) -> Tensor:
    """Count, for each key, the equal keys before it."""
    ordered, order = keys.sort(stable=True)
    counts = torch.arange(len(keys), device=keys.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(counts).scatter_(0, order, counts)
