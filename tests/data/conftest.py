import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels, bits: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits),
    uid.JPEGExtended12Bit: lambda pixels, bits: imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=bits),
    uid.JPEGLSLossless: lambda pixels, bits: imagecodecs.jpegls_encode(pixels),
    uid.JPEG2000Lossless: lambda pixels, bits: imagecodecs.jpeg2k_encode(
        pixels, codecformat="j2k", reversible=True, bitspersample=bits
    ),
}


@pytest.fixture
def tmp_path(tmp_path):
    """Files are also looked for below a table's parent folder, which must not hold those of other tests."""
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def picture():
    """8-bit grey that is neither square nor symmetric, and holds every value."""
    return np.random.default_rng(0).permutation(np.arange(24 * 32) % 256).astype(np.uint8).reshape(24, 32)


@pytest.fixture
def write_dicom():
    def write(path, pixels, bits=None, syntax=uid.ExplicitVRLittleEndian, **tags):
        bits = bits or 8 * pixels.itemsize
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
        dataset.SOPInstanceUID = "1.2.3"
        dataset.set_pixel_data(pixels, "MONOCHROME2", bits, generate_instance_uid=False)
        if syntax == uid.RLELossless:
            dataset.compress(syntax, generate_instance_uid=False)
        elif syntax in ENCODERS:
            if syntax != uid.JPEG2000Lossless:  # Only JPEG 2000 knows of signs.
                pixels = pixels.view(f"u{pixels.itemsize}") & (2**bits - 1)
            dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](pixels, bits))])
            dataset["PixelData"].VR = "OB"
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.update(tags)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write
