"""Cues: the ways to turn an image into vectors. A new cue is one class, listed here under its config key."""

from ccm_gpu.features.cue import Cue
from ccm_gpu.features.cues.cooccurrence import CooccurrenceCue
from ccm_gpu.features.cues.fisher import RelationalCue, SteeredCue, UprightCue
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.cues.whole_image import LayoutCue, NctuCue, ThumbnailCue

CUES: dict[str, type[Cue]] = {
    "ccm": CooccurrenceCue,
    "nctu": NctuCue,
    "thumbnail": ThumbnailCue,
    "steered": SteeredCue,
    "upright": UprightCue,
    "relational": RelationalCue,
    "layout": LayoutCue,
    "pretrained": PretrainedCue,
}
