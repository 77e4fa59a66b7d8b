"""Spreading a picture's grey levels, so that devices which render the same anatomy differently agree better."""

import torch
from torch import Tensor


def half_equalised(pictures: Tensor) -> Tensor:
    """Map bytes (B, 1, H, W) to bytes, giving each grey level room by the square root of its count.

    Room by the count itself, which is plain histogram equalisation, would blow up the noise of an empty background.

    >>> half_equalised(torch.tensor([[[[0, 100, 100, 100, 100, 110, 255]]]], dtype=torch.uint8)).unique()
    tensor([  0,  96, 191, 255], dtype=torch.uint8)
    """
    levels = pictures.flatten(1).long()
    counts = torch.zeros(len(levels), 256, device=levels.device)
    room = counts.scatter_add_(1, levels, counts.new_ones(()).expand_as(levels)).sqrt_()
    middles = room.cumsum(1) - room / 2
    middles = middles - middles[:, :1]
    return (255 * middles / middles[:, -1:].clamp(min=1)).round_().byte().gather(1, levels).view_as(pictures)
