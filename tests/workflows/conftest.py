import csv

import numpy as np
import pytest
from PIL import Image

from ccm_gpu.data.phantoms import PARTS, draw_phantom


@pytest.fixture(scope="session")
def few_phantoms(tmp_path_factory):
    """Three class folders of eight images each."""
    folder, rng = tmp_path_factory.mktemp("few") / "images", np.random.default_rng(0)
    for part in PARTS[:3]:
        (folder / part).mkdir(parents=True)
        for number in range(8):
            Image.fromarray(draw_phantom(part, rng)).save(folder / part / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def write_table():
    def write_table(path, header, rows):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return path

    return write_table
