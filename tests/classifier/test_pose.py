import csv

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import ccm_gpu
from ccm_gpu.classifier.pose import adapted_finder
from ccm_gpu.features.poses import N_POSES, in_every_pose, pose_name, undone_cells, undone_pixels
from ccm_gpu.ops.dense.gradients import direction_cells


def posed(pixels, pose):
    """By Pillow, which turns anticlockwise."""
    image = Image.fromarray(pixels).rotate(90 * (pose % 4), expand=True)
    return np.array(ImageOps.invert(image) if pose >= 4 else image)


@pytest.fixture(scope="module")
def training(bodies):
    return bodies(30)


@pytest.fixture(scope="module")
def plain(bodies):
    return bodies(8, seed=1)


@pytest.fixture(scope="module")
def model(training, light_fusion):
    return light_fusion().fit(*training)


@pytest.mark.parametrize("pose", range(N_POSES))
def test_undoing_a_pose_on_pixels_and_on_cells_gives_the_image_back(pose):
    pixels = np.random.default_rng(pose).integers(0, 256, (24, 24), dtype=np.uint8)
    pixels[0, :2] = 0, 255
    np.testing.assert_array_equal(undone_pixels(posed(pixels, pose), pose), pixels)
    cells, of_posed = (
        direction_cells(torch.tensor(x / 255).float()[None, None], 8) for x in (pixels, posed(pixels, pose))
    )
    torch.testing.assert_close(undone_cells(of_posed, pose), cells)
    torch.testing.assert_close(in_every_pose(of_posed)[:, pose], cells.flatten(1))


@pytest.mark.parametrize("pose", range(1, N_POSES))
def test_a_posed_image_is_named_and_then_scored_as_the_plain_one(model, plain, pose):
    images = [posed(image, pose) for image in plain[0]]
    is_named = np.array(model.poses(images)) == pose_name(pose)
    is_named &= [name is None for name in model.poses(plain[0])]
    assert is_named.mean() > 0.5  # a third of the phantoms show too little to tell
    np.testing.assert_allclose(*(model.predict_proba(x)[is_named] for x in (images, plain[0])), atol=0.02)
    np.testing.assert_allclose(*(model.transform(x)[is_named] for x in (images, plain[0])), atol=0.02)


def test_posed_training_images_do_no_harm(model, training, plain, light_fusion):
    images = [posed(image, row % 8 * (row % 5 == 0)) for row, image in enumerate(training[0])]
    assert light_fusion().fit(images, training[1]).score(*plain) >= model.score(*plain) - 0.05


@pytest.mark.parametrize(("pose", "every"), [(2, 2), (2, 5), (4, 2)])
def test_a_pose_that_is_the_label_is_left_alone(bodies, light_fusion, pose, every):
    images, _ = bodies(150, ["chest"])
    small = np.array([np.ravel(Image.fromarray(image).resize((12, 12))) for image in images], dtype=float)
    is_typical = np.corrcoef(small.mean(0), small)[0, 1:].argsort().argsort() >= 70  # others are coned down
    images = [image for image, typical in zip(images, is_typical, strict=True) if typical]
    labels = ["changed" if row % every == 0 else "plain" for row in range(80)]
    images = [posed(image, pose * (label == "changed")) for image, label in zip(images, labels, strict=True)]
    model = light_fusion().fit(images[:60], labels[:60])
    assert model.poses(images) == [None] * 80 and model.score(images[60:], labels[60:]) >= 0.9


def test_one_patients_inverted_images_do_not_switch_the_search_off(training, bodies, light_fusion):
    odd = [posed(image, 4) for image in bodies(3, ["chest"], seed=3)[0]]
    model = light_fusion().fit(training[0] + odd, training[1] + ["rare"] * 3, groups=[*range(90), 90, 90, 90])
    assert model.model_.pose_finder is not None


def test_adapting_keeps_the_turns_of_images_that_all_lie_otherwise(model, bodies):
    images = [posed(image, 2 * (row % 3 == 1)) for row, image in enumerate(bodies(30, seed=2)[0])]
    described, finder = model.model_.reader(images), model.model_.pose_finder
    before, after = (
        one.evidence(one.cells(described)).argmax(1) for one in (finder, adapted_finder(finder, described, 0))
    )
    assert (before == 2).sum() >= 10
    assert (after[before == 2] == 2).all()


def test_the_papers_method_undoes_nothing(training):
    model = ccm_gpu.make_classifier("ccm", image_size=128, ccm__n_points=50).fit(*training)
    assert model.poses([posed(image, 5) for image in training[0][:6]]) == [None] * 6


def test_predict_reports_both_columns_from_a_saved_model(model, training, run_cli, tmp_path):
    ccm_gpu.save(model, tmp_path / "model")
    noise = np.random.default_rng(0).integers(0, 256, (128, 128), dtype=np.uint8)
    chest = max(training[0][::3], key=lambda image: model.decision_function([image])[0, 0])
    files = {"a.png": chest, "b.png": posed(chest, 6), "c.png": noise, "d.png": noise * 0}
    for name, pixels in files.items():
        Image.fromarray(pixels).save(tmp_path / name)
    _, out, _ = run_cli("predict", tmp_path / "model", *(tmp_path / name for name in files), "review.target_error=0.5")
    rows = list(csv.DictReader(out.splitlines()))
    assert list(rows[0])[-3:] == ["problem", "pose", "unfamiliar"]
    assert [row["pose"] for row in rows[:2]] == ["", "inverted, turned 180"]
    assert [(row["unfamiliar"], row["review"]) for row in rows] == [("no", "no")] * 2 + [("yes", "yes"), ("", "")]
