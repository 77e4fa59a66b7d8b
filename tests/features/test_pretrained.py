import json

import numpy as np
import pytest
import torch

import ccm_gpu
from ccm_gpu.ops.fisher import _normalised, residual_vectors

transformers = pytest.importorskip("transformers")


def tiny_backbone(folder, kind="dinov2", seed=0):
    torch.manual_seed(seed)
    if kind == "dinov2":
        config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
@pytest.mark.parametrize("method", ["pretrained", "fusion_pretrained"])
def test_a_local_backbone_trains_saves_loads_and_predicts(method, kind, textures, device, tmp_path):
    images, labels = textures
    backbone = tiny_backbone(tmp_path / "private", kind)
    light = {"steered__sides": [32], "upright__sides": [32], "relational__sides": [32]} if "fusion" in method else {}
    model = ccm_gpu.make_classifier(method, str(device), image_size=96, tune=False, **light)
    model.set_params(pretrained__backbone=backbone, pretrained__side=56).fit(images[:30], labels[:30])
    assert model.score(images[:30], labels[:30]) > 0.9
    ccm_gpu.save(model, tmp_path / "model")
    assert b"private" not in (tmp_path / "model").read_bytes()
    loaded = ccm_gpu.load(tmp_path / "model", str(device), backbone=backbone)
    np.testing.assert_array_equal(loaded.decision_function(images[30:]), model.decision_function(images[30:]))


def test_a_model_refuses_other_weights(run_cli, table, tmp_path):
    own, other = tiny_backbone(tmp_path / "own"), tiny_backbone(tmp_path / "other", seed=1)
    settings = ("method=pretrained", "pretrained.side=56", "--backbone", own)
    assert run_cli("train", table, "--out", tmp_path / "run", *settings)[0] == 0
    predict = ("predict", tmp_path / "run", table.parent / "00.png")
    assert run_cli(*predict, "--backbone", own)[0] == 0
    assert "other weights" in run_cli(*predict, "--backbone", other)[2]
    assert "--backbone" in run_cli(*predict)[2]


def test_a_backbones_own_code_is_never_run(textures, tmp_path):
    backbone = tiny_backbone(tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    with pytest.raises(ccm_gpu.UserError, match="remote code"):
        ccm_gpu.make_classifier("pretrained", pretrained__backbone=backbone).fit(*textures)
    assert not (tmp_path / "ran").exists()


def test_residuals_worked_by_hand():
    points, words = torch.tensor([[[1.0, 0], [0, 3], [9, 8]]]), torch.tensor([[0.0, 0], [10, 10]])
    expected = _normalised(torch.tensor([[[1.0, 3], [-1, -2]]]))
    torch.testing.assert_close(residual_vectors(points, words, torch.ones(1)), expected)
