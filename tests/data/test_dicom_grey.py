"""Windows, tables, padding, palettes and the shape of pixels, against values worked by hand."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from ccm_gpu.data.images.dicom import aspect as dicom_aspect
from ccm_gpu.data.images.reader import read_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
IMPLICIT, EXPLICIT, BIG_ENDIAN = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian


@pytest.fixture
def shown(tmp_path, write_dicom):
    """Write and read an image. `raw` holds elements with a VR of their own."""

    def read(pixels, bits=16, syntax=EXPLICIT, raw=(), **tags):
        dataset = pydicom.dcmread(write_dicom(tmp_path / "a", pixels, bits, **tags))
        for element in raw:
            dataset.add_new(*element)
        dataset.file_meta.TransferSyntaxUID = syntax
        if syntax == BIG_ENDIAN:
            dataset.PixelData = pixels.byteswap().tobytes()
        encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
        pydicom.dcmwrite(tmp_path / "a", dataset, force_encoding=True, **encoding)
        return read_image(tmp_path / "a").numpy()

    return read


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def table(entries, first_value, vr="OW"):
    """The descriptor is written as 16 bits a number, as implicit VR leaves it."""
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries) % 65536, first_value % 65536, 16])
    item.add_new("LUTData", vr, entries.tolist() if vr == "US" else entries.astype("<u2").tobytes())
    return [item]


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("offset", "tags"),
    [
        (12000, {"WindowCenter": 3000, "WindowWidth": 2400}),
        (12000, {"WindowCenter": 11000, "WindowWidth": 2200}),
        (12000, {"WindowCenter": 17000, "WindowWidth": 2200}),
        (12000, {"WindowCenter": 3000, "WindowWidth": 2400, "VOILUTFunction": "SIGMOID"}),
        (12000, {"VOILUTSequence": table(np.arange(20_000, 60_000, 10), 0)}),
        (0, {"WindowCenter": 0, "WindowWidth": 1}),
        (0, {"WindowCenter": 0, "WindowWidth": 1, "RescaleSlope": 1, "RescaleIntercept": -1024}),
        (0, {"WindowCenter": 128, "WindowWidth": 256}),
        (0, {"WindowCenter": 32768, "WindowWidth": 65536}),
        (0, {"WindowCenter": 2048, "WindowWidth": 4096, "RescaleSlope": 0.001, "RescaleIntercept": 0}),
    ],
)
def test_a_window_that_misses_gives_way_to_the_pictures_own_range(shown, offset, tags, photometric):
    expected = RAMP / 4095 if photometric == "MONOCHROME2" else 1 - RAMP / 4095
    assert_close(shown(RAMP + offset, PhotometricInterpretation=photometric, **tags), expected)


def test_a_window_on_the_background_alone_misses(shown):
    pixels = RAMP.copy()
    pixels[:32] %= 100
    assert_close(shown(pixels, WindowCenter=128, WindowWidth=256), pixels / 4095)


def test_a_later_window_serves_when_the_first_misses(shown):
    grey = shown(RAMP, WindowCenter=[30_000, 1000.5], WindowWidth=[100, 2001])
    assert_close(grey, (RAMP / 2000).clip(max=1))


@pytest.mark.parametrize("noise", [1, 200])
def test_a_window_that_clips_a_large_background_is_honoured(shown, noise):
    pixels = np.random.default_rng(0).integers(noise, size=(64, 64), dtype=np.uint16)
    pixels[:10, :10] = np.arange(2000, 3000, 10).reshape(10, 10)
    assert_close(shown(pixels, WindowCenter=2500.5, WindowWidth=801), ((pixels - 2100.0) / 800).clip(0, 1))


def test_a_narrow_window_within_the_picture_is_honoured(shown):
    assert_close(shown(RAMP, WindowCenter=2000.5, WindowWidth=201), ((RAMP - 1900.0) / 200).clip(0, 1))


@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT])
@pytest.mark.parametrize("vr", ["US", "OW"])
@pytest.mark.parametrize(
    ("pixels", "intercept", "first_value"),
    [(RAMP, -1024, -1024), (RAMP.astype("i2") - 2048, 0, -2048), (RAMP.astype("i2"), 40_000, 40_000)],
)
def test_a_voi_table_starts_where_its_inputs_are(shown, syntax, vr, pixels, intercept, first_value):
    curve = np.arange(4096) ** 2 // 256
    tags = {"RescaleSlope": 1, "RescaleIntercept": intercept, "VOILUTSequence": table(curve, first_value, vr)}
    assert_close(shown(pixels, syntax=syntax, **tags), curve[RAMP] / 65535)


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence"])
@pytest.mark.parametrize("n_entries", [32768, 40_000, 65536])
def test_long_tables_for_signed_pixels_in_implicit_vr(shown, keyword, n_entries):
    entries = np.linspace(65535, 0, n_entries).round()
    first_value = -n_entries // 2
    grey = shown((RAMP * 8).astype("i2") + first_value, syntax=IMPLICIT, **{keyword: table(entries, first_value)})
    assert_close(grey, entries[RAMP * 8] / 65535)


@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT, BIG_ENDIAN])
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("dtype", "vr", "stated", "padding"),
    [("i2", "SS", -32768, -32768), ("i2", "US", 63536, -2000), ("u2", "US", 65535, 65535), ("u2", "SS", -1, 65535)],
)
def test_padding_is_black_and_outside_the_range(shown, syntax, photometric, dtype, vr, stated, padding):
    pixels = RAMP.astype(dtype)
    pixels[:8] = padding
    grey = shown(pixels, syntax=syntax, raw=[("PixelPaddingValue", vr, stated)], PhotometricInterpretation=photometric)
    expected = (RAMP[8:] - 512) / 3583
    assert_close(grey[8:], expected if photometric == "MONOCHROME2" else 1 - expected)
    assert not grey[:8].any()


def test_a_range_of_padding_takes_no_part_in_judging_a_window(shown):
    pixels = RAMP + 12000
    pixels[:32] = RAMP[:32]
    limits = [("PixelPaddingValue", "US", 2047), ("PixelPaddingRangeLimit", "US", 0)]
    grey = shown(pixels, raw=limits, WindowCenter=1024, WindowWidth=2048)
    assert_close(grey, (RAMP - 2048.0).clip(min=0) / 2047)


def test_padding_that_fills_words_past_bits_stored(tmp_path, write_dicom):
    pixels = RAMP.copy()
    pixels[:8] = 65535
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", RAMP, 12, PixelData=pixels.tobytes()))
    dataset.add_new("PixelPaddingValue", "US", 65535)
    dataset.save_as(tmp_path / "a")
    assert_close(read_image(tmp_path / "a"), np.where(pixels == 65535, 0, RAMP / 4095))


def test_real_pixels_of_value_0_are_no_padding(shown):
    tags = {"raw": [("PixelPaddingValue", "US", 0)], "PhotometricInterpretation": "MONOCHROME1"}
    saturated = RAMP.clip(min=500) - 500
    assert_close(shown(saturated, 12, **tags), 1 - saturated / 4095)

    padded_with_implant = RAMP.copy()
    padded_with_implant[:8] = padded_with_implant[30:40, 30:40] = 0
    expected = 1 - padded_with_implant / 4095
    expected[:8] = 0
    assert_close(shown(padded_with_implant, 12, **tags), expected)


@pytest.mark.parametrize(
    ("tags", "shape"),
    [
        ({"PixelAspectRatio": [2, 1]}, (128, 64)),
        ({"PixelSpacing": [0.1, 0.15]}, (64, 96)),
        ({"ImagerPixelSpacing": [0.3, 0.2], "PixelAspectRatio": [1, 1]}, (96, 64)),
        ({"NominalScannedPixelSpacing": [0.3, 0.2], "PixelSpacing": [0, 0]}, (96, 64)),
        ({"PixelSpacing": [0.143, 0.1435]}, (64, 64)),
        *(({"PixelAspectRatio": nonsense}, (64, 64)) for nonsense in ([0, 1], [-2, -1], [1000, 1], 2, None)),
    ],
)
def test_pixels_become_square(shown, tags, shape):
    grey = shown(RAMP, 12, **tags)
    assert grey.shape == shape
    rows, columns = (((np.arange(n) + 0.5) * 64 / n - 0.5).clip(0, 63) for n in shape)
    assert_close(grey, (64 * rows[:, None] + columns) / 4095)


def test_square_pixels_stay_within_the_limit(shown, monkeypatch):
    monkeypatch.setattr(dicom_aspect, "MAX_PIXELS", 4096)
    assert shown(RAMP, 12, PixelAspectRatio=[4, 1]).shape == (128, 32)


@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT, BIG_ENDIAN])
@pytest.mark.parametrize(
    ("prefix", "bits", "words", "white"),
    [
        ("", 16, np.arange(300) * 200, 65535 / 200),
        ("", 8, np.arange(300).clip(max=255), 255),
        ("", 8, np.arange(300).clip(max=255).astype("u1").view("<u2"), 255),
        ("Segmented", 16, np.array([0, 1, 0, 1, 299, 299 * 200]), 65535 / 200),
        ("Segmented", 8, np.array([0, 1, 0, 1, 255, 255, 1, 44, 255, 0], "u1").view("<u2"), 255),
        ("Segmented", 8, np.array([0, 1, 0, 1, 255, 255, 1, 44, 255]), 255),
    ],
    ids=["16", "8 in words", "8 packed", "segmented 16", "segmented 8", "segmented 8 in words"],
)
def test_palettes(shown, syntax, prefix, bits, words, white):
    data = words.astype(">u2" if syntax == BIG_ENDIAN else "<u2").tobytes()
    raw = []
    for colour in ("Red", "Green", "Blue"):
        raw.append((f"{colour}PaletteColorLookupTableDescriptor", "US", [300, 10, bits]))
        raw.append((f"{prefix}{colour}PaletteColorLookupTableData", "OW", data))
    indices = RAMP[:5]
    grey = shown(indices, syntax=syntax, raw=raw, PhotometricInterpretation="PALETTE COLOR")
    assert_close(grey, ((indices - 10.0).clip(0, 299) / white).clip(max=1))
