"""Trying a frozen network on noise, to learn which side it takes and where the patches lie in its layers."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ccm_gpu.errors import UserError, require
from ccm_gpu.features.cues.pretrained.backbone import Backbone
from ccm_gpu.features.cues.pretrained.network import Network, load_network, refusing


class Trial(NamedTuple):
    side: int
    leading_tokens: int  # those before the patches: the class token, then any registers or a distillation token
    channels_last: bool


@lru_cache
def try_network(backbone: Backbone, sides: tuple[int, ...], n_channels: int) -> Trial:
    """Use the first of `sides` that the network takes. A network whose layers are not understood is refused."""
    network = load_network(backbone)
    for side in sides[:-1]:
        with suppress(UserError):
            return _try_side(network, side, n_channels)
    return _try_side(network, sides[-1], n_channels)


def _try_side(network: Network, side: int, n_channels: int) -> Trial:
    pixels = torch.randn(2, n_channels, side, side, generator=torch.Generator().manual_seed(0))
    with refusing(network.name, f"cannot run on images of pretrained.side={side}"):
        layers, again = network.layers(pixels), network.layers(pixels)
    require(
        all(map(torch.allclose, layers, again)),
        f"{network.name}: gives other features for the same image each time; choose another backbone",
    )
    if all(layer.ndim == 3 and len(layer) == 2 for layer in layers):
        # Before any attention, only the patches depend on the image.
        is_patch = (layers[0][0] != layers[0][1]).any(1)
        n_leading = int((~is_patch).sum())
        if is_patch[n_leading:].all() and all(_is_square(layer.shape[1] - n_leading) for layer in layers):
            return Trial(side, n_leading, channels_last=False)
    if all(layer.ndim == 4 and len(layer) == 2 for layer in layers):
        first, last = _are_square(layers, 2), _are_square(layers, 1)
        if first and last:  # as many channels as rows
            last = _rows_come_first(network, pixels, layers[0])
        if first or last:
            return Trial(side, 0, channels_last=last)
    raise UserError(f"{network.name}: no square grid of patches is found in its layers; choose another backbone")


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _are_square(maps: list[Tensor], row_axis: int) -> bool:
    return all(one.shape[row_axis] == one.shape[row_axis + 1] for one in maps)


def _rows_come_first(network: Network, pixels: Tensor, first_map: Tensor) -> bool:
    """Changing the top of the image changes all channels but only the top rows."""
    changed = pixels.clone()
    changed[:, :, : pixels.shape[2] // 4] *= -1
    change = (network.layers(changed)[0] - first_map).abs()
    return bool(change.mean((0, 2, 3)).std() > change.mean((0, 1, 3)).std())
