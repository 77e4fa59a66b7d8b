from collections import Counter

import numpy as np
from PIL import Image
from skimage.feature import hog
from sklearn.svm import SVC

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.phantoms import PARTS, draw_phantom, write_phantoms


def test_a_seed_gives_one_picture():
    for part in PARTS:
        first, again, other = (draw_phantom(part, np.random.default_rng(seed)) for seed in (1, 1, 2))
        assert first.dtype == np.uint8
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)


def test_the_demo_set_can_be_learned_but_not_perfectly(tmp_path):
    train, test = map(load_dataset, write_phantoms(tmp_path / "new", seed=0))
    assert Counter(train.labels) == dict.fromkeys(PARTS, 40)
    assert Counter(test.labels) == dict.fromkeys(PARTS, 20)
    assert not set(train.patients.ids) & set(test.patients.ids)

    def features(dataset):
        images = (np.asarray(Image.open(path).resize((64, 64))) for path in dataset.images)
        return [hog(image, cells_per_block=(2, 2)) for image in images]

    assert 0.7 < SVC(C=10).fit(features(train), train.labels).score(features(test), test.labels) < 1
