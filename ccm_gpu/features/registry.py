"""The cues by config key: the package's own, those of installed packages, and those that a program registers.

Every entry point is loaded whatever a model file says, so a file can only choose among code that is running already.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from ccm_gpu.errors import require
from ccm_gpu.features.cue import Cue
from ccm_gpu.features.cues.cooccurrence import CooccurrenceCue
from ccm_gpu.features.cues.fisher import RelationalCue, SteeredCue, TextureCue, UprightCue
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.cues.whole_image import LayoutCue, NctuCue, ThumbnailCue

CueClass = TypeVar("CueClass", bound=type[Cue])

ENTRY_POINTS = "ccm_gpu.cues"
BUILT_IN: dict[str, type[Cue]] = {
    "ccm": CooccurrenceCue,
    "nctu": NctuCue,
    "thumbnail": ThumbnailCue,
    "steered": SteeredCue,
    "texture": TextureCue,
    "upright": UprightCue,
    "relational": RelationalCue,
    "layout": LayoutCue,
    "pretrained": PretrainedCue,
}
_added: dict[str, type[Cue]] = {}


def register_cue(name: str) -> Callable[[CueClass], CueClass]:
    """A class decorator. `name` becomes the cue's section of the settings, and a method that uses this cue alone."""

    def register(cue: CueClass) -> CueClass:
        require(name.isidentifier() and "__" not in name, f"the cue name {name!r} must be letters, digits and single _")
        require(name not in BUILT_IN, f"the cue name {name} is taken: choose another")
        is_cue = isinstance(cue, type) and issubclass(cue, Cue) and is_dataclass(cue)
        require(is_cue, f"the cue {name} must be a dataclass that derives from ccm_gpu.Cue or ccm_gpu.SimpleCue")
        _added[name] = cue
        return cue

    return register


@cache
def _load_entry_points() -> None:
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            register_cue(entry.name)(entry.load())
        except Exception as error:  # Another package's code may raise anything, and must not stop the other methods.
            warnings.warn(f"The cue {entry.name} of {entry.value} is left out: {error!r}", stacklevel=1)


def added_cues() -> dict[str, type[Cue]]:
    _load_entry_points()
    return dict(sorted(_added.items()))


def added_code() -> list[bytes]:
    """The source files of the added cues, so that editing one outdates what was cached."""
    files = (getattr(sys.modules.get(cue.__module__), "__file__", None) for cue in added_cues().values())
    return [Path(file).read_bytes() for file in files if file and Path(file).is_file()]


def known_cues() -> dict[str, type[Cue]]:
    return BUILT_IN | added_cues()
