import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from ccm_gpu.data.images.reader import check_image, load_pixels, read_image
from ccm_gpu.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
LOSSLESS = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
]


@pytest.fixture
def twelve_bit():
    return np.random.default_rng(0).integers(4096, size=(64, 48), dtype=np.uint16)


def table(entries, first_value, bits, vr):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first_value, bits])
    item.add_new("LUTData", vr, entries if vr == "US" else np.array(entries, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_every_lossless_syntax_gives_the_same_floats(tmp_path, write_dicom, picture, twelve_bit, syntax):
    cases = [
        (picture, 8, picture / 255),
        (picture.astype(np.uint16) * 257, 16, picture / 255),
        (twelve_bit, 12, twelve_bit / 4095),
        (twelve_bit.astype(np.int16) - 2048, 12, twelve_bit / 4095),
    ]
    for stored, bits, expected in cases:
        path = write_dicom(tmp_path / "IM0001", stored, bits, syntax)
        check_image(path)
        np.testing.assert_array_equal(read_image(path), expected.astype(np.float32))


def test_lossy_12_bit_jpeg(tmp_path, write_dicom, twelve_bit):
    path = write_dicom(tmp_path / "a", twelve_bit, 12, uid.JPEGExtended12Bit)
    np.testing.assert_allclose(read_image(path), twelve_bit / 4095, atol=3 / 4095)


@pytest.mark.parametrize(
    "tags",
    [
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"PresentationLUTShape": "INVERSE"},
        {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        {"PhotometricInterpretation": "MONOCHROME1", "WindowCenter": 2048, "WindowWidth": 4096},
        {"RescaleSlope": -1, "RescaleIntercept": 4095},
    ],
)
def test_inverted_exactly_once(tmp_path, write_dicom, twelve_bit, tags):
    path = write_dicom(tmp_path / "a", 4095 - twelve_bit, 12, **tags)
    np.testing.assert_array_equal(read_image(path), (twelve_bit / 4095).astype(np.float32))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"WindowCenter": [20.5, 7], "WindowWidth": [21, 3]}, [0, 0, 0.5, 1, 1]),
        ({"RescaleSlope": 2, "RescaleIntercept": -40, "WindowCenter": 0.5, "WindowWidth": 81}, [0, 0.25, 0.5, 0.75, 1]),
        ({"WindowCenter": 20, "WindowWidth": 1}, [0, 0, 1, 1, 1]),
        ({"WindowCenter": 0, "WindowWidth": 0}, np.arange(0, 50, 10) / 255),
        ({"WindowCenter": "", "WindowWidth": "", "RescaleSlope": ""}, np.arange(0, 50, 10) / 255),
        ({"VOILUTSequence": table([51] * 10 + [255] * 10 + [102], 10, 8, "US")}, [0.2, 0.2, 1, 0.4, 0.4]),
        (
            {"VOILUTSequence": table([819, 4095], 19, 12, "OW"), "WindowCenter": 5, "WindowWidth": 2},
            [0.2, 0.2, 1, 1, 1],
        ),
        (
            {"ModalityLUTSequence": table([300, 100], 10, 16, "OW"), "WindowCenter": 200.5, "WindowWidth": 401},
            [0.75, 0.75, 0.25, 0.25, 0.25],
        ),
    ],
)
def test_transforms_worked_by_hand(tmp_path, write_dicom, tags, expected):
    path = write_dicom(tmp_path / "a", np.array([[0, 10, 20, 30, 40]], np.uint8), **tags)
    np.testing.assert_allclose(read_image(path)[0], expected, atol=1e-6)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_match_pydicom(tmp_path, write_dicom, twelve_bit, function):
    window = {"WindowCenter": 900, "WindowWidth": 2500, "VOILUTFunction": function}
    path = write_dicom(tmp_path / "a", twelve_bit, 12, RescaleSlope=1.5, RescaleIntercept=-1024, **window)
    dataset = pydicom.dcmread(path)
    expected = (apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset) + 1024) / (4095 * 1.5)
    np.testing.assert_allclose(read_image(path), expected, atol=1e-6)


def test_a_file_without_preamble_or_meta_header(tmp_path, write_dicom, picture):
    dataset = pydicom.Dataset(dict(pydicom.dcmread(write_dicom(tmp_path / "a", picture)).items()))
    dataset.save_as(tmp_path / "bare", implicit_vr=True)
    assert b"DICM" not in (tmp_path / "bare").read_bytes()
    np.testing.assert_array_equal(read_image(tmp_path / "bare"), read_image(picture))


@pytest.mark.parametrize("read", [check_image, load_pixels])
def test_faults_are_named_from_the_header(tmp_path, write_dicom, picture, read):
    streamed = write_dicom(tmp_path / "c", picture, syntax=uid.JPEGLosslessSV1)
    streamed.write_bytes(streamed.read_bytes().replace(uid.JPEGLosslessSV1.encode(), b"1.2.840.10008.1.2.4.94"))
    cases = {
        r"multi-frame file \(2 frames": write_dicom(tmp_path / "a", np.stack([picture] * 2)),
        "over the limit": write_dicom(tmp_path / "b", picture, Rows=60_000, Columns=60_000),
        "unsupported DICOM transfer syntax": streamed,
        "without pixels": SAMPLES / "rtplan.dcm",
        "cut short": SAMPLES / "MR_truncated.dcm",
    }
    for cause, path in cases.items():
        with pytest.raises(UserError, match=f"{path.name}: .*{cause}"):
            read(path)


@pytest.mark.parametrize("syntax", LOSSLESS[3:], ids=lambda syntax: syntax.keyword)
def test_compressed_pixels_must_be_whole_and_of_the_stated_size(tmp_path, write_dicom, twelve_bit, syntax):
    path = write_dicom(tmp_path / "a", twelve_bit, 12, syntax)
    path.write_bytes(path.read_bytes()[:-500])
    for bad in (path, write_dicom(tmp_path / "b", twelve_bit, 12, syntax, Rows=65)):
        with pytest.raises(UserError, match="cut short"):
            load_pixels(bad)


REFUSED_SAMPLES = {
    "JPEG2000-embedded-sequence-delimiter.dcm": "damaged",  # Its code stream claims 3.7 billion columns.
    "MR_truncated.dcm": "cut short",
    "badVR.dcm": "damaged",
    "meta_missing_tsyntax.dcm": "without Rows",
    "nested_priv_SQ.dcm": "without Rows",
    "no_meta.dcm": "not a DICOM",  # It starts with a stray byte.
}


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.dcm")), ids=lambda path: path.name)
def test_pydicoms_samples_are_read_or_refused_with_their_cause(path):
    dataset = pydicom.dcmread(path, force=True)
    cause = REFUSED_SAMPLES.get(path.name)
    if not cause and "PixelData" not in dataset:
        cause = "without pixels"
    if not cause and (dataset.get("NumberOfFrames") or 1) > 1:
        cause = "multi-frame"
    if cause:
        with pytest.raises(UserError, match=cause):
            read_image(path)
        return
    image = read_image(path)
    assert image.shape == (dataset.Rows, dataset.Columns)
    assert 0 <= image.min() < image.max() <= 1
    try:
        stored = dataset.pixel_array
    except RuntimeError:  # pydicom alone has no codec for it. The next test has those with a twin.
        return
    if dataset.PhotometricInterpretation == "MONOCHROME2":
        expected = apply_voi_lut(apply_modality_lut(stored, dataset), dataset)
    elif dataset.PhotometricInterpretation == "PALETTE COLOR":
        expected = pydicom.pixels.apply_color_lut(stored, dataset) @ [0.299, 0.587, 0.114]
    else:
        expected = stored @ [0.299, 0.587, 0.114]
    assert np.corrcoef(image.ravel(), expected.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("name", "twin", "tolerance"),
    [
        ("MR_small_jpeg_ls_lossless", "MR_small", 0),
        ("MR_small_jp2klossless", "MR_small", 0),
        ("MR_small_bigendian", "MR_small", 0),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle", 0),
        ("SC_rgb_jls_lossy_line", "SC_rgb_rle", 0.02),
        ("SC_rgb_jls_lossy_sample", "SC_rgb_rle", 0.02),
    ],
)
def test_samples_from_other_encoders_match_their_twins(name, twin, tolerance):
    np.testing.assert_allclose(read_image(SAMPLES / f"{name}.dcm"), read_image(SAMPLES / f"{twin}.dcm"), atol=tolerance)


def test_header_values_reach_neither_messages_nor_logs(tmp_path, write_dicom, picture):
    path = write_dicom(tmp_path / "a", picture, NumberOfFrames=123456)
    path.write_bytes(path.read_bytes().replace(b"123456", b"SECRET"))
    script = """if True:
        import logging, sys
        from ccm_gpu.data.faults import silence_parsers
        from ccm_gpu.data.images.reader import read_image
        assert "pydicom" not in sys.modules
        logging.basicConfig()
        silence_parsers()
        try:
            read_image(sys.argv[1])
        except ValueError as error:
            print(error)
    """
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == (f"{path}: is damaged or cut short; copy or export it again\n", "")


def test_8_bit_colours_in_16_bit_cells_keep_their_brightness(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(colours.astype(np.uint16), "RGB", 8)
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(read_image(tmp_path / "a.dcm"), read_image(colours), atol=1 / 255)
