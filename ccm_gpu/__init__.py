"""Learn to label radiographs. Names are imported on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ccm_gpu.version import __version__ as __version__

if TYPE_CHECKING:
    from ccm_gpu import nn, ops
    from ccm_gpu.classifier.estimator import load, save
    from ccm_gpu.cli.methods import make_classifier
    from ccm_gpu.data.images.reader import read_image
    from ccm_gpu.errors import UserError
    from ccm_gpu.features.cue import Cue, Part, Stage
    from ccm_gpu.features.registry import register_cue
    from ccm_gpu.features.simple_cue import SimpleCue
    from ccm_gpu.review.session import Review
    from ccm_gpu.svm.estimator import KernelSVC

__all__ = [
    "Cue",
    "KernelSVC",
    "Part",
    "Review",
    "SimpleCue",
    "Stage",
    "UserError",
    "load",
    "make_classifier",
    "nn",
    "ops",
    "read_image",
    "register_cue",
    "save",
]

_HOMES = {
    "Cue": "features.cue",
    "KernelSVC": "svm.estimator",
    "Part": "features.cue",
    "Review": "review.session",
    "SimpleCue": "features.simple_cue",
    "Stage": "features.cue",
    "UserError": "errors",
    "load": "classifier.estimator",
    "make_classifier": "cli.methods",
    "read_image": "data.images.reader",
    "register_cue": "features.registry",
    "save": "classifier.estimator",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "ops"):
        return import_module(f"ccm_gpu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ccm_gpu' has no attribute {name!r}")
    return getattr(import_module(f"ccm_gpu.{_HOMES[name]}"), name)
