"""Each invariance at work: a variant's vector moves less than the plain one's when the image is transformed."""

import numpy as np
import pytest
import torch
from PIL import Image

import ccm_gpu
from ccm_gpu.classifier.explanation import similarities
from ccm_gpu.data.phantoms import draw_phantom
from ccm_gpu.features.cues.cooccurrence import CountWords
from ccm_gpu.features.cues.local import ShiftRings
from ccm_gpu.features.cues.vectors import PrincipalComponents, SelectFeatures, Standardise
from ccm_gpu.ops import relational_features
from ccm_gpu.runtime.rows import Rows

CPU = torch.device("cpu")


def blobs(seed, zoom=1.0, angle=0):
    """Bright and dark spots in the middle of a 512 px image."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((512, 512), "f") - 255.5) / zoom
    spots = zip(rng.uniform(-120, 120, (90, 2)), rng.uniform(3.5, 7, 90), rng.choice([-1, 1], 90), strict=True)
    image = sum(sign * np.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) / (2 * size**2)) for at, size, sign in spots)
    return np.array(Image.fromarray(image.astype("f")).rotate(angle, Image.Resampling.BILINEAR))


def distance(name, image, changed, **params):
    model = ccm_gpu.make_classifier(name, "cpu", tune=False, **params).fit([image, image.T], [0, 1]).model_
    return 1 - float(similarities(model, *(model.encodings(model.reader([one])) for one in (image, changed))))


def test_brightness_and_contrast_change_next_to_nothing():
    image = draw_phantom("hand", np.random.default_rng(0)) / 255
    assert distance("ccm", image, 0.3 + 0.5 * image) < 0.01


@pytest.mark.parametrize("name", ["ccm", "ccm_lbp"])
def test_gamma_changes_far_less_than_another_image_does(name):
    image, other = ((one - one.min()) / np.ptp(one) for one in (blobs(0), blobs(1)))
    assert distance(name, image, image**0.6) < distance(name, image, other) / 2


@pytest.mark.parametrize("angle", [90, 30])
def test_the_invariant_matrix_withstands_turns(angle):
    image, turned = blobs(1), blobs(1, angle=angle)
    assert distance("ccm_rotation", image, turned) < distance("ccm", image, turned) / 2


@pytest.mark.parametrize("zoom", [0.7, 1.4])
def test_the_scale_variant_withstands_zooms(zoom):
    image, zoomed, few = blobs(2), blobs(2, zoom), {"ccm__n_clusters": 4}
    assert distance("ccm_scale", image, zoomed, **few) < 0.8 * distance("ccm", image, zoomed, **few)


def test_a_circular_shift_equals_turning_the_patch():
    image, centre = torch.rand(1, 1, 21, 21, generator=torch.Generator().manual_seed(0)) / 9, torch.tensor([[[10, 10]]])
    shifted = ShiftRings(3, 3, 12).encode({"descriptors": relational_features(image, centre)}, {})["descriptors"]
    torch.testing.assert_close(shifted, relational_features(image.rot90(-1, (2, 3)), centre))


def test_a_saliency_threshold_keeps_the_strong_points_and_xy_is_appended():
    image = np.zeros((64, 128), "f")
    image[16, 32], image[40, 100] = 1, 0.1
    method = ccm_gpu.make_classifier("ccm", image_size=128, ccm__min_saliency=0.2, ccm__position_weight=1.0).method
    described = method.reader(CPU)([image]).cues["ccm"].take()
    assert described["points"][0, :2].tolist() == [[33, 16], [-1, -1]]
    assert described["descriptors"][0, 0, 36:].tolist() == [round(255 * 33 / 128), round(255 * 16 / 64)]


def test_the_bag_counts_words():
    assert CountWords(3).encode({"words": torch.tensor([[2, -1, 0, 2]])}, {})["vector"].tolist() == [[1, 0, 2]]


def fitted(stage, vectors, labels):
    state = stage.fit(Rows({"vector": vectors}, CPU), labels, seed=0)
    return stage.encode({"vector": vectors}, state)["vector"]


def test_scaling_and_pca_by_hand():
    vectors = torch.tensor([[0.0, 0, 5], [3, 4, 5], [6, 8, 5]])
    torch.testing.assert_close(fitted(Standardise(), vectors, None)[2], torch.tensor([1.5**0.5, 1.5**0.5, 0]))
    torch.testing.assert_close(fitted(PrincipalComponents(1), vectors, None).abs()[:, 0], torch.tensor([5.0, 0, 5]))


@pytest.mark.parametrize("wrapper", [False, True])
def test_selection_keeps_the_telling_counts(wrapper):
    counts, labels = torch.randint(40, 50, (60, 30), generator=torch.Generator().manual_seed(0)), torch.arange(60) % 2
    counts[:, 4] += 20 * labels
    counts[:, 17] -= 20 * labels
    assert torch.equal(fitted(SelectFeatures(2, wrapper), counts, labels), counts[:, [4, 17]])
