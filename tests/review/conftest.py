from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ccm_gpu.curation.archive import Archive, Audited, Finding, Kind
from ccm_gpu.data.datasets.dataset import Column

PARTS = ["chest", "hand", "knee"]


def clusters(n, n_classes, noise, seed=0):
    """Centred vectors around a point for each class, the leading axis first, and their classes."""
    generator, classes = torch.Generator().manual_seed(seed), torch.arange(n) % n_classes
    vectors = torch.randn(n_classes, 24, generator=generator)[classes] + noise * torch.randn(n, 24, generator=generator)
    vectors -= vectors.mean(0)
    return (vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh.T / 6).half(), classes.tolist()


class Audits:
    """Writes archives by hand, so that these tests know the truth and depend on no method."""

    clusters = staticmethod(clusters)

    def __init__(self, folder):
        self.folder, self.run = folder, folder / "run"
        self.run.mkdir()

    def path(self, number):
        return str(self.folder / "images" / f"{number:03}" / "IM1")

    def save(self, vectors, targets, numbers=None, findings=()):
        paths = [self.path(number) for number in numbers or range(len(vectors))]
        Archive(paths, vectors, torch.arange(len(paths)), targets, [*findings]).save(self.run)
        return self.run

    def unlabelled(self, vectors):
        nothing = [None] * len(vectors)
        return self.save(vectors, {"label": Audited(Column(nothing), nothing, nothing, [], [])})

    def messy(self, numbers=range(60), pictures=False, names=PARTS):
        """Image n shows names[n % 3]. 0 and 1 are wrong, 2 and 4 empty, 6 and 9 called thorax, 12 a CT, 15 a copy."""
        vectors, truth = clusters(70, 3, 0.4)[0][[*numbers]], [names[number % 3] for number in numbers]
        spoilt = {0: names[1], 1: names[2], 2: None, 4: None, 6: "thorax", 9: "thorax"}
        cells = [spoilt.get(number, label) for number, label in zip(numbers, truth, strict=True)]
        doubts = [{0: 0.99, 1: 0.9, 2: None, 4: None, 12: None}.get(number, 0.004) for number in numbers]
        sets = [["flat|trunk", "limb", "flat|limb"][number % 3] for number in numbers]
        targets = {
            "part": Audited(Column(cells), truth, doubts, [[names[0], "thorax"]], []),
            "tags": Audited(Column([None, *sets[1:]], "|"), sets, [None, *[0.004] * (len(sets) - 1)], [], []),
        }
        findings = [
            Finding(self.path(12), Kind.OTHER_MODALITY, "CT"),
            Finding(self.path(15), Kind.COPY, self.path(18)),
            Finding(str(self.folder / "images/notes.txt"), Kind.NOT_AN_IMAGE, "is no image file"),
        ]
        for number in numbers if pictures else ():
            Path(self.path(number)).parent.mkdir(parents=True, exist_ok=True)
            ramp = np.linspace(1000 + 63 * 4, 1000, 64).astype(np.uint16)  # all black or all white in 8 bits
            Image.fromarray(np.tile(ramp, (48, 1))).save(self.path(number), "PNG")
        return self.save(vectors, targets, numbers, findings)


@pytest.fixture
def audits(tmp_path):
    return Audits(tmp_path)
