"""Spreading a picture's grey levels, so that devices which render the same anatomy differently agree better."""

from torch import Tensor

from ccm_gpu.ops.nctu.grey_levels import N_LEVELS, count_values


def half_equalised(pictures: Tensor) -> Tensor:
    """Map bytes (B, 1, H, W) to bytes, giving each grey level room by the square root of its count.

    Room by the count itself, which is plain histogram equalisation, would blow up the noise of an empty background.

    >>> import torch
    >>> half_equalised(torch.tensor([[[[0, 100, 100, 100, 100, 110, 255]]]], dtype=torch.uint8)).unique()
    tensor([  0,  96, 191, 255], dtype=torch.uint8)
    """
    levels = pictures.flatten(1).long()
    room = count_values(levels, N_LEVELS).float().sqrt_()
    middles = room.cumsum(1) - room / 2
    middles = middles - middles[:, :1]
    return (255 * middles / middles[:, -1:].clamp(min=1)).round_().byte().gather(1, levels).view_as(pictures)
