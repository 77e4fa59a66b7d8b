"""A model file records the keyword-only fields of each cue's describer and stages, so each must reach its op."""

from dataclasses import fields, replace

import pytest
import torch
from torch.nn import functional

from ccm_gpu.classifier.format_1 import FORMAT_1_CONSTANTS
from ccm_gpu.classifier.migration import migrated
from ccm_gpu.features.cues.cooccurrence import CooccurrenceCue
from ccm_gpu.features.cues.fisher import RelationalCue, SteeredCue, UprightCue
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.cues.whole_image import LayoutCue, NctuCue, ThumbnailCue
from ccm_gpu.runtime.rows import Rows

SMALL_FISHER = {"sides": [32], "n_pairs": 2, "n_components": 4}
# Where twice the value would make no sense or no difference. A rule's numbers are tried one at a time.
OTHER_VALUES = {
    "field_rule": (3, 0.6, 7, 25, 0.1, 90),
    "dog_rule": (2.0, 3.0, 0.1, 1.5, 4, 1.0, 60, 2.0),
    "border": 20,
    "least_share": 0.5,
    "lbp_margin": 0.05,
    "mirrored_rings": ((0, 4, 0), (3, 6, 90), (3, 6, -90), (2, 3, 180)),
    "smoothing_window": 1,
    "big_fraction": 0.9,
    "bright_threshold": 190,
    "correlogram_edges": (0, 3, 4, 6, 8, 12, 16, 26, 36, 46, 56, 76, 100),
    "last_blocks": 1,
    "patch_depth": 0.9,
}


def changes(name, value):
    other = OTHER_VALUES.get(name, 2 * value)
    if not name.endswith("_rule"):
        return [other]
    return [(*value[:i], other[i], *value[i + 1 :]) for i in range(len(value))]


def constants(step):
    return {key.name: getattr(step, key.name) for key in fields(step) if key.kw_only}


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def ineffective_changes(cue, device, unused=()):
    """Each change of a recorded constant that leaves the output of its describer or stage as it was."""
    noise = torch.rand(1, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    images = functional.pad(functional.interpolate(noise, (72, 72), mode="bicubic").clamp(0, 1), (8, 16, 12, 12))
    images, sizes = images.to(device), torch.tensor([[96, 96]])
    describer, ineffective = cue.describer(), set()
    if isinstance(cue, NctuCue):  # counting objects in plain torch is slow
        describer = replace(describer, normalised_side=16, coherence_classes=2)

    def outcome(step, run):
        usual = run(step)
        assert same(usual, run(replace(step, **{name: plain(value) for name, value in constants(step).items()})))
        for name, value in constants(step).items():
            others = [] if name in unused else changes(name, value)
            ineffective.update((name, x) for x in others if same(usual, run(replace(step, **{name: x}))))
        return usual

    batch = outcome(describer, lambda step: step(images, sizes))
    for stage in filter(constants, cue.stages()):
        state = stage.fit(Rows(batch, device), torch.zeros(1), 0)
        batch = outcome(stage, lambda step, batch=batch, state=state: step.encode(batch, state))
    return ineffective


def plain(value):
    """As it comes back from a model file."""
    return tuple(value) if isinstance(value, tuple) else value


def recorded_names(cue):
    return {name for step in (cue.describer(), *cue.stages()) for name in constants(step)}


def migrated_names(name):
    """The constants that a file of format 1 ends up with."""
    header = {"method": {name: {}}, "cues": {name: FORMAT_1_CONSTANTS[name]}, "targets": []}
    return set(migrated(header, {}, version=2)[0]["cues"][name])


@pytest.mark.parametrize(
    ("name", "cue"),
    [
        ("nctu", NctuCue()),
        ("thumbnail", ThumbnailCue()),
        ("steered", SteeredCue(**SMALL_FISHER)),
        ("upright", UprightCue(**SMALL_FISHER)),
        ("relational", RelationalCue(**SMALL_FISHER)),
        ("layout", LayoutCue()),
    ],
)
def test_every_constant_changes_the_features_and_format_1_has_a_value_for_it(name, cue, back_end):
    assert not ineffective_changes(cue, back_end)
    assert recorded_names(cue) == migrated_names(name)


def test_the_papers_cue_with_each_detector(back_end):
    cue = CooccurrenceCue(n_points=100, levels=2, epsilon=0)
    assert not ineffective_changes(cue, back_end, unused=["dog_rule"])
    assert not ineffective_changes(CooccurrenceCue(detector="dog", n_points=100, epsilon=0), back_end)
    assert recorded_names(cue) == migrated_names("ccm")


def test_the_pretrained_cue(tmp_path, device):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    cue = PretrainedCue(str(tmp_path), side=56, mean=[0.5], std=[0.2], patch_words=2)
    assert not ineffective_changes(cue, device)
    assert recorded_names(cue) == migrated_names("pretrained")
