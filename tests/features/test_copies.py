import io

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.phantoms import draw_phantom
from ccm_gpu.features.copies import find_originals
from ccm_gpu.features.extractor import Reader


def originals_of(images, device="cpu", side=512):
    return find_originals(Reader({}, side, torch.device(device))(images).identity).tolist()


def re_exported(pixels, rng):
    """Scaled, windowed with some clipping and a gamma, and compressed."""
    low, high, gamma = rng.uniform(0, 40), rng.uniform(210, 255), rng.uniform(0.7, 1.4)
    image = Image.fromarray((255 * ((pixels - low) / (high - low)).clip(0, 1) ** gamma).round().astype(np.uint8))
    scale, file = rng.uniform(0.5, 1.2), io.BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(file, "JPEG", quality=70)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("side", [96, 512])
def test_copies_are_linked_and_other_images_of_one_part_are_not(side, device):
    rng = np.random.default_rng(0)
    chests = [draw_phantom("chest", rng) for _ in range(20)]
    copies = [re_exported(pixels, rng) for pixels in chests]
    deep = [pixels.astype(np.uint16) * 16 for pixels in chests]
    own, of_copies, of_deep = np.split(np.array(originals_of([*chests, *copies, *deep], device, side)), 3)
    assert own.tolist() == of_deep.tolist() == [*range(20)]
    assert (of_copies == own).sum() >= 19  # a view coned down to little but noise may be missed


def test_many_copies_of_one_image_form_one_group_and_its_mirror_image_another():
    rng = np.random.default_rng(1)
    chest, hand = (draw_phantom(part, rng) for part in ("chest", "hand"))
    copies = [re_exported(chest, rng) for _ in range(60)]
    assert originals_of(copies) == [0] * 60
    assert originals_of([hand, hand[:, ::-1], *copies, *[copies[5]] * 20]) == [0, 1] + [2] * 80
    assert originals_of([hand]) == [0] and originals_of([chest, copies[0]]) == [0, 0]


def test_copies_of_real_radiographs(unifesp):
    data, rng = load_dataset(unifesp), np.random.default_rng(0)
    chests = [path for path, label in zip(data.images, data.labels, strict=True) if label == "chest"]
    chests = list({path.read_bytes(): path for path in chests}.values())
    chosen = [*chests[:150], *(path for path in data.images[:300] if path not in chests)]
    found = originals_of([*chests, *chosen, *(re_exported(np.asarray(Image.open(path)), rng) for path in chosen)])
    of_chests, (of_chosen, of_copies) = found[: len(chests)], np.split(np.array(found[len(chests) :]), 2)
    assert (of_chosen == of_copies).mean() >= 0.98
    assert np.mean([of_chests.count(one) > 1 for one in of_chests]) < 0.005
