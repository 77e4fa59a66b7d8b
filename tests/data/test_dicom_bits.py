"""Samples whose depth, position or sign is not simply what BitsStored says."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from ccm_gpu.data.images.reader import read_image

RAMP = np.arange(4096).reshape(64, 64)
_COARSE = np.random.default_rng(0).uniform(0, 4095, (6, 6)).astype(np.float32)
BLOBS = np.asarray(Image.fromarray(_COARSE).resize((96, 80), Image.BILINEAR)).astype(int)
CODECS = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]

each_picture = pytest.mark.parametrize("values", [RAMP, BLOBS], ids=["ramp", "blobs"])
each_codec = pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
each_syntax = pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless, *CODECS], ids=lambda syntax: syntax.keyword
)
each_sign = pytest.mark.parametrize(("dtype", "zero"), [("u2", 0), ("i2", 2048)])


@pytest.fixture
def assert_shows(tmp_path, write_dicom):
    """Encode all 16 bits of the words, under a header that states 12."""

    def check(words, syntax, expected, **tags):
        path = write_dicom(tmp_path / "a", words, 16, syntax, **{"BitsStored": 12, "HighBit": 11, **tags})
        np.testing.assert_allclose(read_image(path), expected, atol=1e-6)

    return check


@each_picture
@each_codec
@each_sign
@pytest.mark.parametrize(("factor", "bits_stored"), [(2, 12), (16, 12), (16, 10), (1, 8)])
def test_a_picture_that_is_deeper_than_stated(assert_shows, values, syntax, dtype, zero, factor, bits_stored):
    words = ((values - zero) * factor).astype(dtype)
    expected = values * factor / (4096 * factor - 1)
    assert_shows(words, syntax, expected, BitsStored=bits_stored, HighBit=bits_stored - 1)


@each_picture
@each_syntax
@each_sign
@pytest.mark.parametrize("junk", ["bit 12", "bit 15", "constant", "noise"])
def test_unused_bits_are_no_picture(assert_shows, values, syntax, dtype, zero, junk):
    overlay = np.zeros_like(values)
    overlay[20:30, 10:50] = 1
    noise = np.random.default_rng(0).integers(16, size=values.shape)
    upper = {"bit 12": overlay, "bit 15": overlay * 8, "constant": 5, "noise": noise}[junk]
    assert_shows(((values - zero) & 4095 | upper << 12).astype(dtype), syntax, values / 4095)


@each_codec
def test_a_declared_overlay_is_dropped_even_from_noise(tmp_path, write_dicom, syntax):
    words = np.random.default_rng(0).integers(8192, size=(32, 32), dtype=np.uint16)
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", words, 16, syntax, BitsStored=12, HighBit=11))
    dataset.add_new(0x60020102, "US", 12)
    dataset.save_as(tmp_path / "a")
    np.testing.assert_allclose(read_image(tmp_path / "a"), words % 4096 / 4095, atol=1e-6)


def test_lossy_overshoot_is_clipped(tmp_path, write_dicom):
    words = (RAMP + 30).astype("u2")
    stream = pydicom.encaps.encapsulate([imagecodecs.jpeg2k_encode(words, codecformat="j2k", reversible=True)])
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", RAMP.astype("u2"), 12, CODECS[2], PixelData=stream))
    dataset.file_meta.TransferSyntaxUID = uid.JPEG2000
    dataset.save_as(tmp_path / "a")
    np.testing.assert_allclose(read_image(tmp_path / "a"), words.clip(max=4095) / 4095, atol=1e-6)


@each_picture
@each_syntax
@each_sign
@pytest.mark.parametrize("high_bit", [13, 15])
@pytest.mark.parametrize("has_junk_below", [False, True])
def test_high_bit(assert_shows, values, syntax, dtype, zero, high_bit, has_junk_below):
    junk = np.random.default_rng(0).integers(4, size=values.shape) * has_junk_below
    assert_shows(((values - zero) << (high_bit - 11) | junk).astype(dtype), syntax, values / 4095, HighBit=high_bit)


@each_syntax
@each_sign
@pytest.mark.parametrize("high_bit", [0, 7, 12, 15, 16, None])
def test_a_high_bit_that_the_data_contradict(assert_shows, syntax, dtype, zero, high_bit):
    assert_shows((BLOBS - zero).astype(dtype), syntax, BLOBS / 4095, HighBit=high_bit)


def test_a_wrong_high_bit_beside_an_overlay(assert_shows):
    words = BLOBS.astype("u2")
    words[20:30] |= 1 << 12
    assert_shows(words, uid.ExplicitVRLittleEndian, BLOBS / 4095, HighBit=15)


@each_picture
@pytest.mark.parametrize("picture_is_signed", [False, True])
@pytest.mark.parametrize(
    ("syntax", "stream_is_signed"), [(CODECS[2], True), *((syntax, False) for syntax in CODECS)], ids=str
)
def test_the_sign_that_keeps_the_picture_whole_wins(assert_shows, values, picture_is_signed, syntax, stream_is_signed):
    words = (values * 16 - 32768 * picture_is_signed).astype("i2" if stream_is_signed else "u2")
    tags = {"BitsStored": 16, "HighBit": 15, "PixelRepresentation": int(not stream_is_signed)}
    assert_shows(words, syntax, values * 16 / 65535, **tags)
