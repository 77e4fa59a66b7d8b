import numpy as np
import pytest

import ccm_gpu
from ccm_gpu.classifier.explanation import occlusion_drops, point_shares, similarities, working_image


@pytest.mark.parametrize("name", ["ccm", "ccm_scale"])
def test_the_shares_and_the_bias_sum_to_the_decision_value(name, textures, device):
    images, labels = textures
    classifier = ccm_gpu.make_classifier(name, str(device), image_size=96, ccm__n_clusters=4).fit(
        images[1:], labels[1:]
    )
    for target, value in enumerate(classifier.decision_function(images[:1])[0]):
        found = point_shares(classifier.model_, images[0], target)
        assert float(found.shares.sum()) + found.bias == pytest.approx(value, abs=1e-6)


def test_occlusion_finds_the_corner_that_decides(device):
    images = np.random.default_rng(0).random((20, 96, 96)) / 4
    images[:10, 8:16, 72:80] = 1
    images[:, 90, 2] = 1
    model = ccm_gpu.make_classifier("nearest", str(device), image_size=96).fit(images, [1] * 10 + [0] * 10).model_
    assert point_shares(model, images[0], 1) is None
    drops = occlusion_drops(model, working_image(model, images[0]), 1)
    assert divmod(int(drops.argmax()), 12) == (1, 9)


def test_an_image_is_most_like_itself_and_then_its_class(textures, device):
    images, labels = textures
    model = ccm_gpu.make_classifier("ccm", str(device), image_size=96).fit(images, labels).model_
    values = similarities(model, *(model.encodings(model.reader(some)) for some in (images[4:5], images)))
    best = values.argsort(descending=True)[:5].tolist()
    assert best[0] == 4 and values[4] == pytest.approx(1) and {labels[row] for row in best} == {labels[4]}
