import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import safetensors.torch
import torch

import ccm_gpu
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.ops.dense.field import exposed_fields

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:.*normalisation is assumed")

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TOWER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
VIT = TOWER | {"image_size": 56, "patch_size": 14}
TIMM_VIT = {"img_size": 56, "patch_size": 14, "embed_dim": 32, "depth": 2, "num_heads": 2}
SAM = VIT | {"output_channels": 8, "window_size": 2, "global_attn_indexes": [1], "mlp_dim": 8, "initializer_range": 0.1}
NETWORKS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "swin": {"image_size": 56, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]},
    "dinov2_with_registers": VIT | {"num_register_tokens": 4},
    "clip": {"vision_config": VIT, "text_config": TOWER | {"vocab_size": 9}},
    "sam_vision_model": SAM,
    "yolos": VIT | {"image_size": [56, 56], "num_detection_tokens": 8},
    "bert": TOWER | {"vocab_size": 9},
    "timm_wrapper": {
        "architecture": "vit_tiny_patch16_224",
        "model_args": TIMM_VIT | {"class_token": False, "reg_tokens": 1, "global_pool": "avg"},
        "pretrained_cfg": {"input_size": [3, 56, 56], "mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]},
    },
}


def tiny_network(kind, seed=0, **settings):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **NETWORKS.get(kind, VIT) | settings)
    return transformers.AutoModel.from_config(config).eval().requires_grad_(False)


def tiny_backbone(folder, kind="dinov2", seed=0, **settings):
    tiny_network(kind, seed, **settings).save_pretrained(folder)
    return str(folder)


def described(backbone, **settings):
    """The cue's description of two images, and the grey levels that its network should have been given."""
    images, sizes = torch.rand(2, 1, 70, 70, generator=torch.Generator().manual_seed(0)), torch.full((2, 2), 70)
    describer = PretrainedCue(str(backbone), patch_words=1, **settings).describer()
    return describer(images, sizes), exposed_fields(images, sizes, describer.side)


def normalised(grey, mean, std):
    return torch.cat([(grey - one_mean) / one_std for one_mean, one_std in zip(mean, std, strict=True)], dim=1)


def assert_pools_tokens(description, layers, n_leading):
    expected = []
    for layer in layers:
        tokens = (layer - layer.mean(2, keepdim=True)) / (layer.var(2, correction=0, keepdim=True) + 1e-5).sqrt()
        expected += [tokens[:, 0]] * (n_leading > 0) + [tokens[:, n_leading:].mean(1)]
    torch.testing.assert_close(description["vector"], torch.cat(expected, dim=1), atol=1e-4, rtol=0)
    assert description["patches"].shape[1] == layers[1].shape[1] - n_leading


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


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


@pytest.mark.parametrize(
    ("kind", "n_leading"),
    [
        ("vit", 1),
        ("deit", 2),
        ("dinov2_with_registers", 5),
        ("clip", 1),
        ("ijepa", 0),
        ("siglip_vision_model", 0),
        ("swin", 0),
    ],
)
def test_only_patches_are_averaged_and_only_a_class_token_is_kept(kind, n_leading, tmp_path):
    description, grey = described(tiny_backbone(tmp_path, kind))
    network = tiny_network(kind).vision_model if kind == "clip" else tiny_network(kind)
    assert grey.shape[2:] == (56, 56)
    assert_pools_tokens(
        description, network(normalised(grey, *IMAGENET), output_hidden_states=True).hidden_states, n_leading
    )


def test_vit_mae_sees_every_patch_in_order_as_a_plain_vit_with_its_weights_does(tmp_path):
    tiny_backbone(tmp_path / "mae", "vit_mae")
    edit_config(shutil.copytree(tmp_path / "mae", tmp_path / "vit"), model_type="vit")
    torch.testing.assert_close(described(tmp_path / "mae")[0], described(tmp_path / "vit")[0])


@pytest.mark.parametrize("n_channels", [32, 4])  # with 4, the maps are cubes
def test_maps_with_their_channels_last_are_averaged_over_the_image(n_channels, tmp_path):
    description, grey = described(tiny_backbone(tmp_path, "sam_vision_model", hidden_size=n_channels))
    output = tiny_network("sam_vision_model", hidden_size=n_channels)(
        normalised(grey, *IMAGENET), output_hidden_states=True
    )
    torch.testing.assert_close(description["vector"], output.hidden_states[-1].mean((1, 2)))


def test_a_timm_transformer_gets_its_own_input_and_loses_its_register(tmp_path):
    description, grey = described(tiny_backbone(tmp_path, "timm_wrapper"))
    network = tiny_network("timm_wrapper").timm_model
    network.norm = torch.nn.Identity()
    tokens = network.forward_features(normalised(grey, [0.1, 0.2, 0.3], [0.5, 0.6, 0.7]))
    torch.testing.assert_close(description["vector"], tokens[:, 1:].mean(1))


@pytest.mark.parametrize(
    ("kind", "preprocessor", "side", "mean", "std"),
    [
        ("vit", {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}, 56, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        ("vit", {"image_processor_type": "ViTImageProcessor", "size": 56}, 56, [0.5] * 3, [0.5] * 3),
        ("vit", {"do_normalize": False, "do_rescale": False}, 56, [0] * 3, [1 / 255] * 3),
        (
            "dinov2",
            {"size": {"shortest_edge": 80}, "crop_size": 70, "image_mean": 0.2, "image_std": 2},
            70,
            [0.2] * 3,
            [2] * 3,
        ),
        ("swin", {"size": 112, "image_mean": [0.3], "image_std": [0.7]}, 112, [0.3] * 3, [0.7] * 3),
    ],
)
def test_the_preprocessor_gives_the_side_and_the_normalisation(kind, preprocessor, side, mean, std, tmp_path):
    tiny_backbone(tmp_path, kind)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    description, grey = described(tmp_path)
    layers = tiny_network(kind)(normalised(grey, mean, std), output_hidden_states=True).hidden_states
    assert grey.shape[2] == side
    assert_pools_tokens(description, layers, n_leading=int(kind != "swin"))


@pytest.mark.parametrize(("kind", "built_for", "side"), [("dinov2", 518, 224), ("vit", 252, 252)])
def test_without_a_preprocessor_a_large_side_is_taken_only_if_needed(kind, built_for, side, tmp_path):
    with pytest.warns(UserWarning, match="ImageNet's normalisation is assumed"):
        assert PretrainedCue(tiny_backbone(tmp_path, kind, image_size=built_for)).pinned().side == side


def test_a_grey_network_gets_one_channel(tmp_path):
    description, grey = described(tiny_backbone(tmp_path, "vit", num_channels=1), mean=[0.5], std=[0.25])
    layers = tiny_network("vit", num_channels=1)((grey - 0.5) * 4, output_hidden_states=True).hidden_states
    assert_pools_tokens(description, layers, n_leading=1)


def test_weights_in_several_files_are_joined(tmp_path):
    tiny_network("dinov2").save_pretrained(tmp_path / "shards", max_shard_size="50KB")
    torch.testing.assert_close(described(tmp_path / "shards")[0], described(tiny_backbone(tmp_path / "whole"))[0])


@pytest.mark.parametrize(("kind", "unused"), [("vit", ("pooler.", "layernorm.")), ("resnet", ())])
def test_each_missing_weight_is_refused_unless_it_is_unused(kind, unused, tmp_path):
    small = {"num_hidden_layers": 1} if kind == "vit" else {"hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    expected, _ = described(tiny_backbone(tmp_path, kind, **small), side=56)
    weights = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    for name in weights:
        (folder := tmp_path / name).mkdir()
        shutil.copy(tmp_path / "config.json", folder)
        safetensors.torch.save_file(
            {key: weights[key] for key in weights.keys() - {name}}, folder / "model.safetensors"
        )
        if name.startswith(unused) or name.endswith("num_batches_tracked"):
            torch.testing.assert_close(described(folder, side=56)[0], expected)
        else:
            with pytest.raises(ccm_gpu.UserError, match="1 of its weights are missing"):
                described(folder, side=56)


@pytest.mark.parametrize(
    ("kind", "config", "settings", "cause"),
    [
        ("vit", {"intermediate_size": 16}, {}, "of another shape"),
        ("vit", {"num_hidden_layers": 3}, {}, "weights are missing"),
        ("vit", {"model_type": "unheard_of"}, {}, "unheard_of"),
        ("vit", {"quantization_config": {"quant_method": "fp8"}}, {}, "is quantised"),
        ("vit", {}, {"side": 70}, "cannot run on images of pretrained.side=70"),
        ("vit", {}, {"revision": "main"}, "makes no sense with the folder"),
        ("vit", {}, {"leading_tokens": 0}, "pretrained.leading_tokens is 1"),
        ("yolos", {}, {}, "no square grid of patches"),
        ("bert", {}, {}, "is no image model"),
        ("timm_wrapper", {"model_args": {"checkpoint_path": "weights.pth"}}, {}, "open other files"),
    ],
)
def test_what_cannot_be_used_rightly_is_refused_by_name(kind, config, settings, cause, tmp_path):
    edit_config(tiny_backbone(tmp_path, kind), **config)
    with pytest.raises(ccm_gpu.UserError, match=cause) as raised:
        described(tmp_path, **settings)
    assert str(tmp_path) in str(raised.value) and "\n" not in str(raised.value)


def test_a_network_that_draws_random_numbers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.nn.Dropout.forward", lambda _, values: values * torch.rand_like(values))
    with pytest.raises(ccm_gpu.UserError, match="other features for the same image"):
        described(tiny_backbone(tmp_path))


def test_a_pickle_or_a_kernel_that_the_config_names_is_passed_over(tmp_path):
    expected, _ = described(tiny_backbone(tmp_path / "plain"))
    torch.save(tiny_network("dinov2", seed=1).state_dict(), Path(tiny_backbone(tmp_path), "adapter_model.bin"))
    edit_config(tmp_path, transformers_weights="adapter_model.bin", attn_implementation="no_such_kernel")
    torch.testing.assert_close(described(tmp_path)[0], expected)


def test_a_loaded_model_outlives_its_backbones_files(textures, tmp_path):
    model = ccm_gpu.make_classifier("pretrained", tune=False, pretrained__backbone=tiny_backbone(tmp_path / "first"))
    ccm_gpu.save(model.fit(*textures), tmp_path / "model")
    loaded = ccm_gpu.load(tmp_path / "model", backbone=tiny_backbone(tmp_path / "copy"))
    (tmp_path / "copy/model.safetensors").write_bytes(b"")
    np.testing.assert_array_equal(loaded.decision_function(textures[0]), model.decision_function(textures[0]))
    with pytest.raises(ccm_gpu.UserError, match="other weights"):
        ccm_gpu.load(tmp_path / "model", backbone=str(tmp_path / "copy"))


def test_a_model_finds_its_revision_offline_after_the_hubs_branch_has_moved(textures, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--maker--moving"
    for seed, commit in enumerate(("a" * 40, "b" * 40)):
        tiny_backbone(repository / "snapshots" / commit, seed=seed)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": True}.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv(name, str(value))
    model = ccm_gpu.make_classifier("pretrained", "cpu", tune=False, pretrained__backbone="maker/moving").fit(*textures)
    ccm_gpu.save(model, tmp_path / "model")
    (repository / "refs/main").write_text("b" * 40)
    script = "import ccm_gpu, sys; print(ccm_gpu.load(sys.argv[1]).get_params()['pretrained__revision'])"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True).strip() == "a" * 40
    with pytest.raises(ccm_gpu.UserError, match=r"maker/absent: is not wholly in .* cache, and the client is offline"):
        described("maker/absent")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("GatedRepoError", "is gated"),
        ("RepositoryNotFoundError", "no such model"),
        ("RevisionNotFoundError", "has no revision v9"),
        ("HfHubHTTPError", "HTTP status 503"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "cannot be stored .*No space left"),
        (ConnectionError(), "cannot be reached"),
    ],
)
def test_the_hubs_failures_keep_their_cause(kind, cause, monkeypatch):
    from huggingface_hub import errors

    error = getattr(errors, kind)("", response=MagicMock(status_code=503)) if isinstance(kind, str) else kind
    monkeypatch.setattr("huggingface_hub.snapshot_download", MagicMock(side_effect=error))
    with pytest.raises(ccm_gpu.UserError, match=f"^maker/network: .*{cause}"):
        described("maker/network", revision="v9")
