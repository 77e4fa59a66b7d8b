"""`load_scaled` takes shortcuts. Its result is compared with the scaled result of `read_image`, which takes none."""

import io

import imagecodecs
import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from torch.nn import functional

from ccm_gpu.data.images import jpeg2000
from ccm_gpu.data.images.reader import load_scaled, read_image
from ccm_gpu.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

SIDE = 400
Y, X = np.indices((1703, 91))
PICTURE = (2000 + 1500 * np.sin(Y / 17) * np.cos(X / 23) + np.random.default_rng(0).normal(0, 15, Y.shape)).astype("u2")
WINDOW = {"WindowCenter": 2000, "WindowWidth": 3200}


def difference(path, may_draft):
    """The largest one, away from the two outermost pixels, where a draft has only its own edge to go by."""
    scaled, whole = load_scaled(path, SIDE, may_draft), read_image(path).double()
    expected = functional.interpolate(whole[None, None], scaled.shape, mode="bilinear", antialias=True)[0, 0]
    assert scaled.shape == tuple(round(length * SIDE / max(whole.shape)) for length in whole.shape)
    differences = (torch.tensor(scaled) - expected)[2:-2, 2:-2]
    return float((differences - differences.median()).abs().max())


def with_values(value, where=Y < 100, picture=PICTURE):
    return np.where(where, picture.dtype.type(value), picture)


def curve():
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [4096, 0, 12])
    item.add_new("LUTData", "OW", (64 * np.sqrt(np.arange(4096))).astype("<u2").tobytes())
    return [item]


SIGNED = PICTURE.astype("i2") - 2000
# The pixels, the bits of the code stream, the header, and whether a draft will do.
CASES = {
    "plain": (PICTURE, 12, {}, True),
    "inverted": (PICTURE, 12, {"PhotometricInterpretation": "MONOCHROME1", **WINDOW}, True),
    "signed": (SIGNED, 12, {"RescaleSlope": 0.7, "RescaleIntercept": 2000, **WINDOW}, True),
    "sigmoid": (PICTURE, 12, {"VOILUTFunction": "SIGMOID", **WINDOW}, True),
    "table": (PICTURE, 12, {"VOILUTSequence": curve()}, True),
    "a wider stream": (PICTURE, 16, {"BitsStored": 12}, True),
    "a deeper picture": (PICTURE * 2, 16, {"BitsStored": 12}, False),
    "an overlay": (PICTURE | (Y % 50 < 9).astype("u2") << 13, 16, {"BitsStored": 12}, False),
    "the wrong sign": (SIGNED.view("u2") & 4095, 12, {"PixelRepresentation": 1}, False),
    "black padding": (with_values(0, Y < 2), 12, {"PixelPaddingValue": 0, **WINDOW}, True),
    "white padding": (with_values(4095), 12, {"PixelPaddingValue": 4095, **WINDOW}, False),
    "far padding": (with_values(-32768, picture=SIGNED), 16, {"PixelPaddingValue": -32768}, False),
    "far padding and a window": (
        with_values(-32768, picture=SIGNED),
        16,
        {"PixelPaddingValue": -32768, "WindowCenter": 0, "WindowWidth": 3200},
        False,
    ),
    "a far shutter": (with_values(0, picture=PICTURE + 30000), 16, {"WindowCenter": 32000, "WindowWidth": 3200}, False),
    "doubtful padding": (
        with_values(0),
        12,
        {"PixelPaddingValue": 0, "PhotometricInterpretation": "MONOCHROME1"},
        False,
    ),
    "tall pixels": (PICTURE, 12, {"PixelAspectRatio": [2, 1]}, False),
}


@pytest.mark.parametrize("name", CASES)
def test_dicom(name, tmp_path, write_dicom):
    pixels, bits, tags, is_drafted = CASES[name]
    assert difference(write_dicom(tmp_path / "a", pixels, bits, **tags), may_draft=True) < 1e-5
    compressed = write_dicom(tmp_path / "b", pixels, bits, uid.JPEG2000Lossless, **tags)
    assert difference(compressed, may_draft=False) < 1e-5
    low, high = (1e-5, 0.015) if is_drafted else (0, 1e-5)
    assert low <= difference(compressed, may_draft=True) < high


def test_uncompressed_dicom_equals_pydicoms_pixels(tmp_path, write_dicom):
    for pixels in (PICTURE, SIGNED, (PICTURE >> 4).astype("u1")):
        path, limits = write_dicom(tmp_path / "a", pixels, syntax=uid.ImplicitVRLittleEndian), np.iinfo(pixels.dtype)
        expected = (pydicom.dcmread(path).pixel_array - float(limits.min)) / (limits.max - limits.min)
        np.testing.assert_array_equal(read_image(path), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({}, 4),
        ({"no_jp2": True, "plt": True}, 4),
        ({"irreversible": True, "quality_layers": [5]}, 4),
        ({"num_resolutions": 2}, 2),
        ({"tile_size": (64, 256)}, 4),
        ({"progression": "RLCP", "quality_layers": [40, 10, 0]}, 4),
        ({"progression": "RPCL", "precinct_size": (64, 64), "codeblock_size": (16, 16)}, 4),
        ({"progression": "LRCP", "quality_layers": [40, 10, 0]}, None),
        ({"progression": "CPRL", "precinct_size": (64, 64)}, None),
        ({"tile_size": (64, 250)}, None),
        ({"num_resolutions": 1}, None),
    ],
    ids=str,
)
def test_a_jpeg2000_draft_has_the_samples_of_pillows_reduce(options, step):
    file = io.BytesIO()
    Image.fromarray(PICTURE).save(file, "JPEG2000", **options)
    found = jpeg2000.decode_draft(file.getvalue(), jpeg2000.read_jpeg2000_header(file.getvalue()), SIDE)
    assert (found and found[1].step) == step
    if found:
        image = Image.open(file)
        image.reduce = step.bit_length() - 1
        image.load()
        np.testing.assert_array_equal(found[0], image)


def test_high_throughput_jpeg2000(tmp_path, write_dicom):
    header = pydicom.dcmread(write_dicom(tmp_path / "a", PICTURE, 12, uid.JPEG2000Lossless))
    header.PixelData = encapsulate([imagecodecs.htj2k_encode(PICTURE, reversible=True)])
    header.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    header.save_as(tmp_path / "a")
    assert 1e-5 < difference(tmp_path / "a", may_draft=True) < 0.015


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [
        ("a.jpg", "L", 1),
        ("a.jpg", "RGB", 1),
        ("a.jpg", "CMYK", 1),
        ("a.jpg", "L", 6),
        ("a.jp2", "L", 1),
        ("a.jp2", "RGB", 1),
    ],
)
def test_picture_files(name, mode, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray((PICTURE >> 4).astype("u1")).convert(mode).save(
        tmp_path / name, exif=exif, quality=95, mct=mode == "RGB"
    )
    assert difference(tmp_path / name, may_draft=False) < 1e-5
    assert (1e-5 if name == "a.jp2" else 0) <= difference(tmp_path / name, may_draft=True) < 0.015


def test_a_colour_jpegs_draft_is_its_luma(tmp_path):
    Image.fromarray((np.dstack([PICTURE, PICTURE[::-1], PICTURE[:, ::-1]]) >> 4).astype("u1")).save(tmp_path / "a.jpg")
    assert 1e-5 < difference(tmp_path / "a.jpg", may_draft=True) < 1 / 255


def test_a_draft_of_a_damaged_stream_is_a_picture_or_a_refusal(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.j2k"
    Image.fromarray(PICTURE[:, :40]).save(path)
    intact = path.read_bytes()
    path.write_bytes(intact[:-3000])
    with pytest.raises(UserError, match="cut short"):
        load_scaled(path, SIDE, may_draft=True)
    for place in rng.permutation(np.r_[16:150])[:60]:
        path.write_bytes(intact[:place] + rng.bytes(1) + intact[place + 1 :])
        try:
            assert max(load_scaled(path, SIDE, may_draft=True).shape) == SIDE
        except UserError as error:
            assert str(error).startswith(str(path))
