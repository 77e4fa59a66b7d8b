import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.ops.canvas import pack
from ccm_gpu.ops.resampling import resize_boxes, resize_each


def by_pillow(image, size):
    return Image.fromarray(image.contiguous().numpy()).resize(size[::-1], Image.Resampling.BILINEAR)


@pytest.mark.parametrize("seed", range(8))
def test_boxes_are_scaled_as_pillow_scales_their_crops(seed, back_end):
    rng = np.random.default_rng(seed)
    (height, width), size = rng.integers(1, 200, 2), tuple(rng.integers(1, 150, 2).tolist())
    images = torch.from_numpy(rng.random((3, 1, height, width), np.float32))
    boxes = [[end for side in (height, width) for end in np.sort(rng.choice(side + 1, 2, False))] for _ in images]
    ours = resize_boxes(images.to(back_end), np.array(boxes).tolist(), size).cpu()
    for image, (top, bottom, left, right), scaled in zip(images[:, 0], boxes, ours[:, 0], strict=True):
        np.testing.assert_allclose(scaled, by_pillow(image[top:bottom, left:right], size), atol=3e-5)


def test_an_image_is_scaled_alike_on_any_canvas(back_end):
    generator = torch.Generator().manual_seed(0)
    images = [torch.rand(shape, generator=generator) for shape in ((70, 3), (1, 1), (20, 130))]
    canvas, sizes = pack(images)
    for image, scaled in zip(images, resize_each(canvas.to(back_end), sizes, (9, 66)), strict=True):
        torch.testing.assert_close(resize_each(image[None, None].to(back_end), None, (9, 66))[0], scaled)
