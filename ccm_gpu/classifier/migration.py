"""Bringing an older model file up to today's format, so that one code path serves every model."""

import re
from typing import Any

import torch

from ccm_gpu.classifier.format_1 import FORMAT_1_CONSTANTS
from ccm_gpu.runtime.rows import Arrays

FORMAT_VERSION = 4

Header = dict[str, Any]

# Format 1 gave every network ImageNet's normalisation, took token 0 for a class token, and read channels first.
_FORMAT_1_NETWORK = {
    "revision": "",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "leading_tokens": 1,
    "channels_last": False,
}
_FORMAT_1_TENSORS = {
    r"bias": "targets/0/bias",
    r"heads/(\d+)/coefficients": r"targets/0/heads/\1",
    r"heads/(\d+)/support": r"supports/\1",
    r"calibration/(?=correction)": "targets/0/link/",
    r"calibration/": "targets/0/risk/",
}


def _from_format_1(old: Header, tensors: Arrays) -> tuple[Header, Arrays]:
    """It had one target, with one class an image."""
    for pattern, new_name in _FORMAT_1_TENSORS.items():
        tensors = {re.sub(f"^{pattern}", new_name, name): values for name, values in tensors.items()}
    tensors["targets/0/combinations"] = torch.zeros(0, len(old["classes"]), dtype=torch.bool)
    if old["sharpness"] is not None:
        tensors["targets/0/link/sharpness"] = torch.tensor([old["sharpness"]], dtype=torch.float64)
        # It kept a confidence for each training image, up to a thousand.
        tensors["targets/0/risk/n_independent"] = torch.tensor([float(len(tensors["targets/0/risk/confidences"]))])
    if "pretrained" in old["method"]:
        old["method"]["pretrained"] |= _FORMAT_1_NETWORK
    heads = [head | {"support": number} for number, head in enumerate(old["heads"])]
    target = {"name": "label", "classes": old["classes"], "n_labels": "one", "separator": "|", "synonyms": {}}
    return {
        "method": old["method"],
        "solver": old["solver"],
        "cues": {head["cue"]: FORMAT_1_CONSTANTS[head["cue"]] for head in heads},
        "targets": [target | {"cost": old["C"], "heads": heads}],
    }, tensors


def _from_format_2(old: Header, tensors: Arrays) -> tuple[Header, Arrays]:
    """It knew neither poses nor familiarity."""
    targets = [target | {"lowest_familiar": None, "unadapted": None} for target in old["targets"]]
    return old | {"targets": targets, "poses": None, "neighbourhood": None}, tensors


def _from_format_3(old: Header, tensors: Arrays) -> tuple[Header, Arrays]:
    """Its Fisher cues took a descriptor at every place of the grid, and kept smaller shares."""
    for cue in old["method"].keys() & {"steered", "texture", "upright", "relational"}:
        old["method"][cue]["thinning"] = 1
        if cue in old["cues"]:
            old["cues"][cue] = old["cues"][cue] | {"least_share": 1e-5}
    return old | {"n_landmarks": 2048}, tensors


STEPS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}  # each turns its format into the next


def migrated(header: Header, tensors: Arrays, version: int) -> tuple[Header, Arrays]:
    for older in range(version, FORMAT_VERSION):
        header, tensors = STEPS[older](header, tensors)
    return header, tensors
