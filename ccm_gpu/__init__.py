"""Learn to label radiographs. Names are imported on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ccm_gpu import ops
    from ccm_gpu.classifier.estimator import load, save
    from ccm_gpu.cli.methods import make_classifier
    from ccm_gpu.data.images.reader import read_image
    from ccm_gpu.errors import UserError
    from ccm_gpu.svm.estimator import KernelSVC

__all__ = ["KernelSVC", "UserError", "load", "make_classifier", "ops", "read_image", "save"]

_HOMES = {
    "KernelSVC": "svm.estimator",
    "UserError": "errors",
    "load": "classifier.estimator",
    "make_classifier": "cli.methods",
    "read_image": "data.images.reader",
    "save": "classifier.estimator",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("ccm_gpu.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'ccm_gpu' has no attribute {name!r}")
    return getattr(import_module(f"ccm_gpu.{_HOMES[name]}"), name)
