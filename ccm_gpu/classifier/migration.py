"""Bringing the header of an older model file up to today's format, so that one code path serves every model."""

import json
from typing import Any

import torch

from ccm_gpu.runtime.rows import Arrays

FORMAT_VERSION = 2


def _from_format_1(header: dict[str, Any], tensors: Arrays) -> None:
    """Format 1 gave every network ImageNet's normalisation, took token 0 for a class token, and read channels first."""
    header["synonyms"] = {}
    if "calibration/confidences" in tensors:  # one for each training image, up to a thousand
        tensors["calibration/n_independent"] = torch.tensor([float(len(tensors["calibration/confidences"]))])
    if "pretrained" in header["method"]:
        header["method"]["pretrained"] = {
            "revision": "",
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
            "leading_tokens": 1,
            "channels_last": False,
        } | header["method"]["pretrained"]


STEPS = {1: _from_format_1}  # each changes a header of its format into one of the next


def migrated(header_text: str, tensors: Arrays, version: int) -> str:
    header = json.loads(header_text)
    for older in range(version, FORMAT_VERSION):
        STEPS[older](header, tensors)
    return json.dumps(header)
