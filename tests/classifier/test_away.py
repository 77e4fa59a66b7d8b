"""Images that are unlike the training images: marking them, and adapting to them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import ccm_gpu
from ccm_gpu.learning.adaptation import score_shift
from ccm_gpu.learning.familiarity import lowest_familiar
from ccm_gpu.learning.labels import Labels
from ccm_gpu.runtime.rows import Rows

SMALL = ["method=ccm", "image_size=96", "ccm.n_points=100"]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    for number in range(12):
        page, lines = Image.new("L", (128, 128), 255), ["".join(rng.choice([*"abcdefgh "], 8)) for _ in range(2)]
        ImageDraw.Draw(page).text((10, 30), "\n".join(lines), fill=0, font=ImageFont.load_default(26))
        page.save(folder / f"{number}.png")
    return folder


def test_the_threshold_keeps_its_rate_on_average():
    samples = torch.randn(2000, 60, generator=torch.Generator().manual_seed(0))
    assert np.mean([row[0] < lowest_familiar(row[1:], 0.05) for row in samples]) == pytest.approx(0.05, abs=0.012)


def test_false_alarms_come_at_about_the_set_rate_and_strangers_more_often(bodies, light_fusion, textures):
    model = light_fusion(false_alarms=0.15).fit(*bodies(40))
    assert 0.03 < model.is_unfamiliar(bodies(30, seed=1)[0]).mean() < 0.27
    assert model.is_unfamiliar(textures[0]).mean() > 0.6


def test_predict_and_evaluate_say_when_a_whole_set_is_unfamiliar(
    run_cli, table, textures, light_fusion, pages, tmp_path
):
    ccm_gpu.save(light_fusion().fit(*textures), tmp_path / "run")
    assert "--unlabelled" in run_cli("predict", tmp_path / "run", pages)[2]
    assert "unfamiliar" not in run_cli("predict", tmp_path / "run", table.parent)[2]
    (labelled := tmp_path / "pages.csv").write_text("path,label\n" + "".join(f"{x},rings\n" for x in pages.iterdir()))
    assert "--unlabelled" in run_cli("evaluate", tmp_path / "run", labelled, "--out", tmp_path / "test")[2]
    assert json.loads((tmp_path / "test/metrics.json").read_text())["n_unfamiliar"] >= 10


@pytest.mark.parametrize("name", ["1-fusion", "2-fusion"])
def test_older_models_leave_both_columns_empty(run_cli, pages, name):
    model = Path(__file__).with_name("released") / f"{name}.safetensors"
    rows = list(csv.DictReader(run_cli("predict", model, pages)[1].splitlines()))
    assert {(row["pose"], row["unfamiliar"]) for row in rows} == {("", "")}
    with pytest.raises(ccm_gpu.UserError, match="fit it again"):
        ccm_gpu.load(model).is_unfamiliar([*pages.iterdir()])


@pytest.mark.parametrize("mix", [(1, 1, 1, 1), (6, 2, 2, 3), (1, 0, 0, 0)])
def test_a_shift_of_the_scores_is_found_but_another_mix_of_classes_is_none(mix):
    generator = torch.Generator().manual_seed(0)

    def drawn(counts):
        classes = torch.arange(4).repeat_interleave(torch.tensor(counts) * 200)
        labels = Labels.of("label", classes[:, None].tolist(), False, [*range(4)])
        return labels, labels.truth * 2.0 - 1 + 0.2 * torch.randn(len(classes), 4, generator=generator)

    (labels, usual), (_, scores), shift = drawn((1, 1, 1, 1)), drawn(mix), torch.tensor([0, 0.4, -0.3, 0])
    assert score_shift(scores, labels, usual).abs().max() < 0.05
    torch.testing.assert_close(score_shift(scores + shift, labels, usual), shift, atol=0.08, rtol=0)


def test_adapting_to_strangers_leaves_them_unfamiliar(textures, light_fusion, pages, tmp_path):
    files = sorted(pages.iterdir())
    ccm_gpu.save(light_fusion().fit(*textures, unlabelled=files[:8]), tmp_path / "model")
    assert ccm_gpu.load(tmp_path / "model").is_unfamiliar(files).all()


def test_a_target_with_few_labels_leaves_familiarity_to_the_others(textures, light_fusion, pages):
    y = {"pattern": textures[1], "rare": textures[1][:6] + [None] * 30}
    model = light_fusion().fit(textures[0], y)
    assert model.model_.targets[1].lowest_familiar is None and model.is_unfamiliar([*pages.iterdir()]).all()


def test_adapting_helps_at_another_hospital(bodies, light_fusion):
    images, labels = bodies(40, seed=2)
    foreign = [np.pad(image // 2, ((0, 0), (70, 10)), "reflect") for image in images]
    training = bodies(20)
    before, after = (light_fusion().fit(*training, unlabelled=x).score(foreign, labels) for x in (None, foreign))
    assert after > before


@pytest.mark.parametrize("params", [{"svm__solver": "linear"}, {"ccm__virtual_shifts": [1]}, {}])
def test_adapting_serves_sets_and_several_targets(textures, params, tmp_path):
    images, labels = textures
    y = {"pattern": labels[:24], "tags": [{"round"} if x == "rings" else {"flat", x} for x in labels[:24]]}
    model = ccm_gpu.make_classifier("ccm", image_size=96, ccm__n_points=100, **params)
    ccm_gpu.save(model.fit(images[:24], y, unlabelled=images[24:]), tmp_path / "model")
    assert ccm_gpu.load(tmp_path / "model").predict(images[24:])[:, 0].tolist() == labels[24:]


def test_the_labels_of_unlabelled_images_are_not_read_and_a_shared_test_set_is_named(run_cli, table, pages, tmp_path):
    header, *lines = table.read_text().replace("rings", "stripes").splitlines()
    (false := tmp_path / "false.csv").write_text("\n".join([header, *(f"{table.parent}/{line}" for line in lines)]))
    for name, images in (("true", table), ("false", false), ("other", pages)):
        _, _, err = run_cli("train", table, "--test", table, "--unlabelled", images, "--out", tmp_path / name, *SMALL)
        assert ("adapted to the pixels of 36 of the 36" in err) == (name != "other")
    assert len({(tmp_path / name / "probabilities.csv").read_text() for name in ("true", "false")}) == 1
    assert "adapted to the pixels" in (tmp_path / "true/report.html").read_text()
    status, _, err = run_cli("train", table, "--unlabelled", pages, "--out", tmp_path / "untuned", "tune=false")
    assert status == 1 and "tune=false" in err


def test_joined_rows_are_those_of_joined_tensors():
    generator, cpu = torch.Generator().manual_seed(0), torch.device("cpu")
    expected = torch.rand(5, 3, generator=generator)
    rows = Rows({"x": expected}, cpu)
    for _ in range(4):
        more = torch.rand(4, 3, generator=generator)
        chosen = torch.randint(len(expected) + 2, (9,), generator=generator)
        rows = rows.joined(Rows({"x": more}, cpu).subset(torch.tensor([3, 1]))).subset(chosen)
        expected = torch.cat([expected, more[[3, 1]]])[chosen]
        assert torch.equal(rows.only("x").take()["x"], expected)
        assert torch.equal(rows.entries("x", torch.arange(9), chosen % 3), expected[torch.arange(9), chosen % 3])
