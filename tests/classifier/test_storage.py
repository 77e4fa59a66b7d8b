import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

import ccm_gpu
from ccm_gpu.classifier.storage import _checksum, load_model
from ccm_gpu.features.cues.fisher import SteeredCue


@pytest.fixture(scope="module")
def saved(table, textures, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model = ccm_gpu.make_classifier("ccm", image_size=96, ccm__n_clusters=3)
    ccm_gpu.save(model.fit(sorted(table.parent.glob("*.png")), textures[1], groups=["secret1", "secret2"] * 18), path)
    return path


def test_the_file_names_no_path_or_patient(saved, table):
    content = saved.read_bytes()
    assert b"stripes" in content
    assert not any(word in content for word in (b"secret", b".png", table.parent.name.encode()))


def test_truncations_and_flipped_bytes_are_refused_or_harmless(saved, textures, tmp_path):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    expected = ccm_gpu.load(saved).predict_proba(textures[0][:2])
    damaged = [content[:length] for length in (0, 5, 100, len(content) - 1)]
    for at in [*range(8), *rng.integers(8, 3000, 150), *rng.integers(3000, len(content), 30)]:
        damaged.append(content[:at] + bytes([content[at] ^ 1 << rng.integers(8)]) + content[at + 1 :])
    n_refused = 0
    for number, variant in enumerate(damaged):
        (path := tmp_path / f"{number}.safetensors").write_bytes(variant)
        try:
            np.testing.assert_array_equal(ccm_gpu.load(path).predict_proba(textures[0][:2]), expected)
        except ccm_gpu.UserError as error:
            assert path.name in str(error) and "\n" not in str(error)
            n_refused += 1
    assert n_refused > 180


def test_a_newer_format_is_named(saved, tmp_path):
    with safe_open(saved, "pt") as file:
        metadata = file.metadata() | {"format_version": "99"}
    safetensors.torch.save_file(safetensors.torch.load_file(saved), tmp_path / "new", metadata)
    with pytest.raises(ccm_gpu.UserError, match="newer ccm-gpu"):
        ccm_gpu.load(tmp_path / "new")


def test_a_failed_save_leaves_the_earlier_file(saved, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    (target := tmp_path / "model.safetensors").write_text("earlier")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        ccm_gpu.save(ccm_gpu.load(saved), target)
    assert [*tmp_path.iterdir()] == [target] and target.read_text() == "earlier"


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("released/**/[0-9]*.safetensors")), ids=lambda path: path.stem
)
def test_released_models_still_give_their_probabilities(path, textures, device, tmp_path):
    backbone = str(path.with_suffix("")) if path.with_suffix("").is_dir() else None
    if backbone:
        pytest.importorskip("transformers")
    model = ccm_gpu.load(path, str(device), backbone)
    ccm_gpu.save(model, tmp_path / "again")
    for one in model, ccm_gpu.load(tmp_path / "again", str(device), backbone):
        found = one.predict_proba(textures[0][-6:])
        np.testing.assert_allclose(
            np.hstack(found) if isinstance(found, list) else found, np.loadtxt(path.with_suffix(".txt")), atol=0.01
        )


def test_a_loaded_model_outlives_its_file(saved, textures, tmp_path):
    (path := tmp_path / "model").write_bytes(saved.read_bytes())
    model, expected = ccm_gpu.load(path), ccm_gpu.load(saved).predict_proba(textures[0][:3])
    for content in bytes(path.stat().st_size), b"":
        path.write_bytes(content)
        np.testing.assert_array_equal(model.predict_proba(textures[0][:3]), expected)


def test_a_sound_file_is_not_blamed_for_the_device_or_an_argument(saved, monkeypatch):
    def move(tensor, device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return tensor

    with pytest.raises(ccm_gpu.UserError, match=r"^--backbone makes no sense"):
        ccm_gpu.load(saved, backbone="some/network")
    monkeypatch.setattr("torch.Tensor.to", move)
    with pytest.raises(torch.OutOfMemoryError):
        load_model(saved, torch.device("cuda", 0))


def rewritten(path, new_path, change):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    header, tensors = json.loads(metadata["model"]), safetensors.torch.load_file(path)
    change(header)
    text = json.dumps(header)
    safetensors.torch.save_file(tensors, new_path, metadata | {"model": text, "checksum": _checksum(text, tensors)})
    return new_path


def test_a_file_that_is_older_than_a_setting_opens(saved, textures, tmp_path):
    def forget(header):
        del header["method"]["inner_folds"], header["method"]["svm"]["balanced"], header["method"]["ccm"]["fuzzy"]

    older = ccm_gpu.load(rewritten(saved, tmp_path / "older", forget))
    np.testing.assert_array_equal(older.predict_proba(textures[0]), ccm_gpu.load(saved).predict_proba(textures[0]))
    with pytest.raises(ccm_gpu.UserError, match=r"ccm\.colour is no setting of the installed version"):
        ccm_gpu.load(rewritten(saved, tmp_path / "newer", lambda header: header["method"]["ccm"].update(colour=1)))


@pytest.mark.parametrize("version", [1, 2])
def test_tuning_a_constant_changes_no_saved_model(version, textures, monkeypatch, tmp_path):
    path, stages = Path(__file__).with_name("released") / "1-fusion.safetensors", SteeredCue.stages
    if version == 2:
        ccm_gpu.save(ccm_gpu.load(path), path := tmp_path / "model")
    expected = ccm_gpu.load(path).decision_function(textures[0][:3])
    monkeypatch.setattr(SteeredCue, "stages", lambda cue: [replace(stages(cue)[0], softness=9.0, flatness=1.0)])
    np.testing.assert_array_equal(ccm_gpu.load(path).decision_function(textures[0][:3]), expected)
    monkeypatch.setattr("ccm_gpu.classifier.storage.with_constants", lambda steps, _: steps)
    assert abs(ccm_gpu.load(path).decision_function(textures[0][:3]) - expected).max() > 0.01


def test_a_released_model_still_finds_its_poses_and_strangers(textures, device):
    model, images = (
        ccm_gpu.load(Path(__file__).with_name("released") / "3-fusion.safetensors", str(device)),
        textures[0],
    )
    tried = [images[-6].T.copy(), images[-4], np.pad(np.full((20, 20), 255, np.uint8), 30)]
    assert model.poses(tried) == ["turned 90", None, None]
    familiarity = model.model_.assess(model.model_.reader(tried)).familiarity
    np.testing.assert_allclose(familiarity, [1.3069, 1.3188, -1.5], atol=0.02)
