import numpy as np
import pytest

import ccm_gpu
from ccm_gpu.data.phantoms import draw_phantom


@pytest.fixture(scope="session")
def bodies():
    """Draws small phantoms, `count` of each part, and gives them with their labels."""

    def draw(count, parts=("chest", "hand", "pelvis"), seed=0):
        rng, labels = np.random.default_rng(seed), [*parts] * count
        return [draw_phantom(part, rng)[::2, ::2].copy() for part in labels], labels

    return draw


@pytest.fixture(scope="session")
def light_fusion():
    """Makes a `fusion` with few words and one scale."""
    cues = ("steered", "texture", "upright", "relational")
    light = {f"{cue}__{key}": value for cue in cues for key, value in (("sides", [64]), ("n_pairs", 8))}
    return lambda **params: ccm_gpu.make_classifier(image_size=128, ccm__n_points=50, **light | params)
