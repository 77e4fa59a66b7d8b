import pytest
import torch

from ccm_gpu.ops.canvas import area_means, pack, stretch


def test_bytes_and_floats_of_one_picture_stretch_to_the_same_bits(device):
    image = torch.randint(3, 240, (30, 20), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    neighbour = torch.rand(10, 50)
    alone = stretch(pack([image])[0].to(device))[0, 0]
    assert (alone.min(), alone.max()) == (0, 1)
    assert torch.equal(stretch(pack([image / 255, neighbour])[0].to(device))[0, 0, :30, :20], alone)


def test_every_byte_stretches_as_true_division_would(back_end):
    lows, highs = torch.triu_indices(256, 256, 1)[:, ::7, None]
    images = torch.arange(256).clamp(lows, highs)
    expected = (images / 255 - lows / 255) / (highs / 255 - lows / 255)
    assert torch.equal(stretch(images.to(back_end, torch.uint8)[:, None, None])[:, 0, 0].cpu(), expected)


@pytest.mark.parametrize("side", [1, 4, 16])
def test_area_means_equal_those_of_a_finer_grid(side, back_end):
    images, sizes = torch.rand(3, 1, 13, 11, generator=torch.Generator().manual_seed(0)), [[13, 7], [2, 11], [8, 8]]
    means = area_means(images.to(back_end), torch.tensor(sizes), side).cpu()
    for image, (height, width), found in zip(images, sizes, means, strict=True):
        fine = image[0, :height, :width].repeat_interleave(side, 0).repeat_interleave(side, 1)
        torch.testing.assert_close(found[0], fine.view(side, height, side, width).mean((1, 3)))
