"""Each failure while reading is given its true cause."""

import errno
import io
import json
import os

import pydicom
import pytest
import torch
from pydicom import uid

from ccm_gpu.data.faults import Damaged, parsing, reading
from ccm_gpu.data.images.dicom.reader import is_no_image, read_header
from ccm_gpu.data.images.reader import check_image, load_pixels
from ccm_gpu.errors import NoPicture, UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

PRIVATE_CLASS = "1.2.826.0.1.3680043.8.498.1"


def raised_by(action):
    with pytest.raises(Exception) as caught, reading("a.png", "is damaged"):
        action()
    return caught.value


def throwing(error):
    def throw(*arguments, **options):
        raise error

    return throw


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        *(kind("a slip in our code") for kind in (TypeError, ValueError, KeyError, AttributeError, AssertionError)),
    ],
    ids=repr,
)
def test_what_is_not_the_files_fault_passes_unchanged(error):
    assert raised_by(throwing(error)) is error


def test_every_lack_of_host_memory_is_a_memory_error():
    assert type(raised_by(lambda: torch.empty(2**60, dtype=torch.uint8))) is MemoryError
    assert type(raised_by(throwing(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))))) is MemoryError


def test_a_codecs_lack_of_memory_is_no_damage(tmp_path, write_dicom, picture, monkeypatch):
    path = write_dicom(tmp_path / "a", picture, syntax=uid.JPEG2000Lossless)
    monkeypatch.setattr("imagecodecs.jpeg2k_decode", throwing(MemoryError()))
    with pytest.raises(MemoryError):
        load_pixels(path)


@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.ESTALE, errno.EACCES], ids=errno.errorcode.get)
def test_the_systems_errors_are_named_even_from_within_a_parser(number):
    class FailingDisk(io.BytesIO):
        read = throwing(OSError(number, os.strerror(number)))

    error = raised_by(lambda: pydicom.dcmread(FailingDisk()))
    assert type(error) is UserError
    assert str(error).startswith(f"a.png: cannot be read ({os.strerror(number)}); ")


def test_a_missing_package_is_named():
    assert "missing package (No module named 'absent')" in str(raised_by(lambda: __import__("absent")))


@pytest.mark.parametrize("action", [lambda: json.loads("SECRET"), throwing(Damaged()), parsing()(lambda: {}["SECRET"])])
def test_only_a_parsers_failure_is_damage(action):
    try:
        raise FileNotFoundError  # What the caller is handling has nothing to do with it.
    except FileNotFoundError:
        assert str(raised_by(action)) == "a.png: is damaged"


def write_object(path, sop_class):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.StudyID = sop_class, "1.2.3", "a long study id"
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


@pytest.mark.parametrize("read", [check_image, load_pixels])
@pytest.mark.parametrize(
    "sop_class",
    [
        uid.XRayRadiationDoseSRStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        uid.KeyObjectSelectionDocumentStorage,
        uid.RTPlanStorage,
        uid.EncapsulatedPDFStorage,
        uid.TwelveLeadECGWaveformStorage,
        uid.MediaStorageDirectoryStorage,
        PRIVATE_CLASS,
    ],
)
def test_an_object_that_is_no_image_is_no_damage(tmp_path, read, sop_class):
    path = write_object(tmp_path / "a", sop_class)
    assert is_no_image(read_header(path))
    with pytest.raises(NoPicture, match="a: is a DICOM object without pixels"):
        read(path)


def test_an_image_without_its_pixels_is_damaged_wherever_it_ends(tmp_path, write_dicom, picture):
    path = write_dicom(tmp_path / "a", picture[:2, :4])
    whole = path.read_bytes()
    cases = [whole[:length] for length in range(132, len(whole))]
    cases.append(write_object(path, PRIVATE_CLASS).read_bytes()[:-4])
    for data in cases:
        path.write_bytes(data)
        with pytest.raises(UserError) as caught:
            load_pixels(path)
        assert type(caught.value) is UserError
