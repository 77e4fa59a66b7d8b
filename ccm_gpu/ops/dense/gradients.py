"""Dense histograms of gradient directions, in the manner of SIFT, upright or steered to the local direction."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ccm_gpu.ops.autograd import refuse_gradient
from ccm_gpu.ops.backend import fused

CELL = 4  # pixels
N_DIRECTIONS = 8
SPACING = 1.5  # cells between the 4 x 4 samples of a descriptor
FLATNESS = 0.08  # added to a descriptor's squared length, so that flat patches stay short and count for little

# Entry i of a mirrored patch's descriptor is entry MIRROR[i] of the patch's own. A steered patch flips about its
# own direction.
_ENTRIES, _TURNS = torch.arange(16 * N_DIRECTIONS).view(4, 4, N_DIRECTIONS), torch.arange(N_DIRECTIONS)
MIRRORED_DIRECTIONS = (N_DIRECTIONS // 2 - _TURNS) % N_DIRECTIONS
UPRIGHT_MIRROR = _ENTRIES.flip(1)[..., MIRRORED_DIRECTIONS].flatten()
STEERED_MIRROR = _ENTRIES.flip(0)[..., -_TURNS % N_DIRECTIONS].flatten()


def _angles(like: Tensor) -> Tensor:
    return torch.arange(N_DIRECTIONS, device=like.device) * (2 * math.pi / N_DIRECTIONS)


@fused("numba")
def direction_cells(images: Tensor, cell: int) -> Tensor:
    """The gradient energy (B, S / cell, S / cell, 8) of square images (B, 1, S, S), in eight directions.

    A pixel gives `magnitude * max(cos, 0) ** 4` to each direction, and is shared linearly among the nearest cells.
    Direction k points k * 45 degrees from the x axis towards y, which points down.

    >>> ramp = torch.arange(12.0).expand(1, 1, 12, 12).contiguous()  # the central difference is 2
    >>> direction_cells(ramp, 4)[0, 1, 1].round(decimals=4).abs()
    tensor([2.0000, 0.5000, 0.0000, 0.0000, 0.0000, 0.0000, 0.0000, 0.5000])
    """
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    scale = (dx * dx + dy * dy + 1e-12).pow(-3 / 8)
    angles = _angles(images)[:, None, None]
    energy = (dx * scale * angles.cos()).addcmul_(dy * scale, angles.sin()).clamp_(min=0).square_().square_()
    pixels = torch.arange(images.shape[3], device=images.device) + 0.5
    centres = (torch.arange(images.shape[3] // cell, device=images.device) + 0.5) * cell
    tents = (1 - (pixels - centres[:, None]).abs() / cell).clamp(min=0) / cell
    return (tents @ (energy @ tents.T)).permute(0, 2, 3, 1).contiguous()


def gradient_descriptors(
    images: Tensor,
    windows: Tensor,
    steered: bool,
    cell: int = CELL,
    spacing: float = SPACING,
    flatness: float = FLATNESS,
) -> Tensor:
    """Descriptors (B, N, 128) at the centres of `windows` of 4 x 4 cells, given as their first cells' (x, y)."""
    refuse_gradient("the dense descriptors, whose square roots have none at 0", images)
    return window_descriptors(direction_cells(images, cell), windows, steered, spacing, flatness)


@fused("numba")
def window_descriptors(cells: Tensor, windows: Tensor, steered: bool, spacing: float, flatness: float) -> Tensor:
    """Sample the roots of `cells` on a turned grid of 4 x 4 places, turn the directions too, and normalise."""
    turns = _dominant_directions(cells, windows) if steered else cells.new_zeros(len(cells), len(windows))
    steps = (torch.arange(4, device=cells.device) - 1.5) * spacing
    across, down, cos, sin = steps.repeat(4), steps.repeat_interleave(4), turns.cos()[..., None], turns.sin()[..., None]
    places = torch.stack([cos * across - sin * down, sin * across + cos * down], dim=-1) + windows[:, None] + 1.5
    grid = places * (2 / (cells.shape[1] - 1)) - 1
    values = functional.grid_sample(cells.sqrt().permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=True)

    shift = turns[:, None, :, None] * (N_DIRECTIONS / (2 * math.pi))
    first = (shift.floor().long() + torch.arange(N_DIRECTIONS, device=cells.device)[:, None, None]) % N_DIRECTIONS
    values = values.gather(1, first.expand_as(values))
    values = values.lerp(values.roll(-1, dims=1), shift - shift.floor()).permute(0, 2, 3, 1).flatten(2)
    return values * (values.square().sum(-1, keepdim=True) + flatness).rsqrt()


def _dominant_directions(cells: Tensor, windows: Tensor) -> Tensor:
    """The angles (B, N) of each window's dominant axis, towards its brighter end."""
    angles = _angles(cells)
    waves = cells @ torch.stack([(2 * angles).sin(), (2 * angles).cos(), angles.sin(), angles.cos()], dim=1)
    waves = functional.avg_pool2d(waves.permute(0, 3, 1, 2), 4, stride=1, divisor_override=1)
    sin_twice, cos_twice, sin, cos = waves[..., windows[:, 1], windows[:, 0]].unbind(1)
    axes = sin_twice.atan2(cos_twice) / 2
    return axes + math.pi * (sin * axes.sin() + cos * axes.cos() < 0)
