"""The constants that shaped the features of every model file of format 1, which records none of them.

They are literals, so that tuning the ops leaves these files as they were.
"""

from typing import Any

_FIELD_RULE = (4, 0.012, 5, 16, 0.01, 32)
_FISHER = {"field_side": 180, "field_rule": _FIELD_RULE, "cell": 4, "softness": 2.0, "damping": 0.01}
_GRADIENTS = _FISHER | {"spacing": 1.5, "flatness": 0.08}

FORMAT_1_CONSTANTS: dict[str, dict[str, Any]] = {
    "ccm": {"border": 6, "dog_rule": (1.6, 2.0, 0.0005, 10, 3, 0.5, 12, 3.5), "lbp_margin": 0.0001},
    "nctu": {
        "grey_classes": 4,
        "dark": 50,
        "bright": 200,
        "normalised_side": 128,
        "facade_side": 8,
        "histogram_grid": 3,
        "histogram_bins": 16,
        "histogram_delta": 10,
        "big_fraction": 0.05,
        "smoothing_window": 3,
        "bright_fraction": 0.2,
        "bright_threshold": 0,
        "correlogram_edges": (0, 2, 4, 6, 8, 12, 16, 26, 36, 46, 56, 76, 100),
        "gabor_scales": 4,
        "gabor_orientations": 6,
        "lowest_frequency": 0.05,
        "highest_frequency": 0.4,
    },
    "thumbnail": {},
    "steered": _GRADIENTS,
    "upright": _GRADIENTS,
    "relational": _FISHER | {"mirrored_rings": ((0, 5, 0), (3, 6, 90), (3, 6, -90), (2, 3, 180)), "grid_margin": 6},
    "layout": {"cell": 8, "damping": 0.001},
    "pretrained": {
        "field_rule": _FIELD_RULE,
        "last_blocks": 4,
        "patch_depth": 0.6,
        "patch_levels": 16,
        "residual_sharpness": 10.0,
        "damping": 0.01,
    },
}
