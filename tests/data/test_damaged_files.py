"""Seeded truncations and byte flips end in a result or a one-line UserError."""

import numpy as np
import openpyxl
import pytest
from PIL import Image
from pydicom import uid

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.images.reader import read_image
from ccm_gpu.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")

N_TRIALS = 40


def results_after_damage(path, read):
    rng, intact, n_refused = np.random.default_rng(0), path.read_bytes(), 0
    for trial in range(N_TRIALS):
        data = bytearray(intact)
        if trial % 4 == 0:
            del data[rng.integers(len(data)) :]
        else:
            for position in rng.integers(min(len(data), rng.choice([100, 800, 10**6])), size=rng.integers(1, 5)):
                data[position] = rng.integers(256)
        path.write_bytes(data)
        try:
            yield read(path)
        except UserError as error:
            n_refused += 1
            assert str(error).startswith(f"{path}: ")
            assert "\n" not in str(error)
    assert n_refused


def assert_images_survive(path):
    for image in results_after_damage(path, read_image):
        assert image.ndim == 2
        assert 0 <= image.min() <= image.max() <= 1


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "L", {}),
        ("a.png", "P", {}),
        ("a.jpg", "RGB", {}),
        ("a.jp2", "L", {}),
        ("a.bmp", "L", {}),
        ("a.pgm", "L", {}),
        ("a.tif", "F", {}),
        ("a.tif", "L", {"compression": "tiff_lzw"}),
        ("a.tif", "RGB", {"compression": "jpeg"}),
    ],
)
def test_pictures(tmp_path, picture, name, mode, options):
    Image.fromarray(picture).convert(mode).save(tmp_path / name, **options)
    assert_images_survive(tmp_path / name)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGExtended12Bit,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_dicom(tmp_path, write_dicom, picture, syntax):
    tags = {"WindowCenter": 2000, "WindowWidth": 3000, "RescaleSlope": 1, "RescaleIntercept": 0}
    assert_images_survive(write_dicom(tmp_path / "a", picture.astype(np.uint16) * 16, 12, syntax, **tags))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.npz"])
def test_data(tmp_path, name):
    rows = [["path", "label", "patient", "fold"], *([f"{row}.png", "hand", f"p{row}", row % 3] for row in range(20))]
    (tmp_path / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    np.savez_compressed(tmp_path / "a.npz", train_images=np.zeros((4, 8, 8), np.uint8), train_labels=np.arange(4))
    for dataset in results_after_damage(tmp_path / name, load_dataset):
        assert len(dataset.images) == len(dataset.labels) > 0
        assert all(label.encode() for label in dataset.labels)
