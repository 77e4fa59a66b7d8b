"""`export`, on archives as hospitals hold them. dcmtk is the independent reader of the copies."""

import csv
import difflib
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from ccm_gpu.curation.archive import Archive, Audited
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.review.log import Action, Log, Step
from ccm_gpu.workflows import export as workflow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
needs_dcmtk = pytest.mark.skipif(not shutil.which("dcmdump"), reason="needs dcmtk's dcmdump and dcmconv")

PIXELS = np.arange(48, dtype=np.uint16).reshape(6, 8) * 80
PART = "BodyPartExamined"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, syntax=uid.ExplicitVRLittleEndian, raw=(), **tags):
    header, path = pydicom.Dataset(), Path("archive", name, "IM1").absolute()
    header.SOPClassUID, header.PatientID = uid.ComputedRadiographyImageStorage, name
    header.set_pixel_data(PIXELS, "MONOCHROME2", 12)
    header.SeriesInstanceUID, header.StudyInstanceUID = uid.generate_uid(), uid.generate_uid()
    if syntax == uid.JPEG2000Lossless:
        header.add_new("PixelData", "OB", encapsulate([imagecodecs.jpeg2k_encode(PIXELS, codecformat="j2k")]))
    header.file_meta.TransferSyntaxUID = syntax
    header.update(tags)
    for element in raw:
        header.add_new(*element)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def audit(*labels, data="archive", separator=None):
    """What an audit stores of the labels. No image needs to be learned for that."""
    data = load_dataset(Path(data), Selection(labels=labels, label_separator=separator))
    nothing, n_images = [None] * len(data.images), len(data.images)
    targets = {name: Audited(column, nothing, nothing, [], []) for name, column in data.targets.items()}
    Path("run").mkdir(exist_ok=True)
    vectors = torch.zeros(n_images, 2, dtype=torch.float16)
    Archive([*map(str, data.images)], vectors, torch.arange(n_images), targets, []).save(Path("run"))


def answer(target, labels):
    Log(Path("run")).add(Step(Action.LABEL, target, {str(path): label for path, label in labels.items()}))


def table():
    return list(csv.DictReader(Path("changes.csv").read_text("utf-8-sig").splitlines()))


def values():
    return [(Path(row["path"]).parent.name, row["tag"], row["old_value"], row["new_value"]) for row in table()]


def copy_of(name):
    return pydicom.dcmread(f"fixed/{name}/IM1", force=True)


def old_values(header):
    return header.OriginalAttributesSequence[-1].ModifiedAttributesSequence[0]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def dump(path):
    done = subprocess.run(["dcmdump", "+L", path], capture_output=True, encoding="latin-1")
    assert (done.returncode, done.stderr) == (0, "")
    return [line.split("#")[0].rstrip() for line in done.stdout.splitlines() if "(fffe," not in line]


def code(value, meaning, **more):
    item = pydicom.Dataset()
    item.update({"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning, **more})
    return item


@pytest.fixture
def export(run_cli):
    return lambda *words: run_cli("export", "run", "--out", "changes.csv", *words)


@pytest.fixture
def hand_to_knee():
    paths = [write(name, BodyPartExamined=part) for name, part in (("a", "HAND"), ("b", "HAND"), ("c", "KNEE"))]
    audit(PART)
    answer(PART, dict.fromkeys(paths, "KNEE"))
    return paths


def test_the_table_and_the_copies(hand_to_knee, export):
    hand_to_knee[0].chmod(0o600)
    before = contents("archive")
    assert export("--copies", "fixed")[0] == 0
    assert values() == [("a", PART, "HAND", "KNEE"), ("b", PART, "HAND", "KNEE")]
    for row in table():
        original, copy = pydicom.dcmread(row["path"]), pydicom.dcmread(row["copy"])
        uids = [original.SOPInstanceUID, original.SeriesInstanceUID, original.StudyInstanceUID]
        assert list(row.values())[1:4] == uids and copy.SOPInstanceUID == uids[0]
        assert (copy.BodyPartExamined, old_values(copy).BodyPartExamined) == ("KNEE", "HAND")
    assert contents("archive") == before
    assert set(contents("fixed")) == {Path("fixed/a/IM1"), Path("fixed/b/IM1")}
    assert Path("fixed/a/IM1").stat().st_mode & 0o777 == 0o600


@needs_dcmtk
@pytest.mark.parametrize(
    "options",
    ["+te", "+ti", "+tb", "+td", "+te +g -e", "+ti +g", "+tb +g -e", "+td +g", "+ti -F", "+te -F", "+p 256 4", "+t="],
)
def test_a_copy_differs_only_where_it_should(options, export):
    """dcmconv writes each encoding: with group lengths (+g), undefined lengths (-e), no preamble (-F) or padding."""
    syntax = uid.JPEG2000Lossless if options == "+t=" else uid.ExplicitVRLittleEndian
    others = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Jörg", "ViewCodeSequence": [code("1", "AP")]}
    private = [(0x00190010, "LO", "MAKER"), (0x00191001, "OB", b"\1\2"), (0x7FE10010, "LO", "AFTER THE PIXELS")]
    path = write("a", syntax, private, BodyPartExamined="HAND", **others)
    write("b", BodyPartExamined="CERVICAL_SPINE")
    subprocess.run(["dcmconv", *options.split(), path, "converted"], check=True)
    Path("converted").replace(path)
    audit(PART)
    answer(PART, {path: "CERVICAL_SPINE"})
    assert export("--copies", "fixed")[0] == 0

    changed = [line for line in difflib.ndiff(dump(path), dump("fixed/a/IM1")) if line[0] in "+-"]
    lengths = [line for line in changed if "(0018,0000)" in line]
    assert [
        line.partition("(Sequence")[0].partition(" DT ")[0].rstrip() for line in changed if line not in lengths
    ] == [
        "- (0018,0015) CS [HAND]",
        "+ (0018,0015) CS [CERVICAL_SPINE]",
        "+ (0400,0561) SQ",
        "+     (0400,0550) SQ",
        "+         (0018,0015) CS [HAND]",
        "+     (0400,0562)",
        f"+     (0400,0563) LO [{copy_of('a').OriginalAttributesSequence[0].ModifyingSystem}]",
        "+     (0400,0564) LO (no value available)",
        "+     (0400,0565) CS [CORRECT]",
    ]
    if "+g" in options:
        before, after = (int(line.split()[-1]) for line in lengths)
        assert after - before == len("CERVICAL_SPINE") - len("HAND")
    original = pydicom.dcmread(path, force=True)
    assert copy_of("a").PixelData == original.PixelData and copy_of("a").preamble == original.preamble
    if "+td" not in options:
        tail = path.read_bytes().partition(original.PixelData)[1:]
        assert Path("fixed/a/IM1").read_bytes().endswith(b"".join(tail))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_a_second_correction_keeps_the_record_of_the_first(syntax, export):
    path = write("a", syntax, BodyPartExamined="HAND")
    write("b", BodyPartExamined="HAND")
    for label in ("KNEE", "HIP"):
        audit(PART)
        answer(PART, {path: label})
        assert export("--copies", label, "--overwrite")[0] == 0
        Path(label, "a/IM1").replace(path)
    history = pydicom.dcmread(path).OriginalAttributesSequence
    assert [item.ModifiedAttributesSequence[0].BodyPartExamined for item in history] == ["HAND", "KNEE"]


def test_several_targets_joined_tags_and_absent_ones(export):
    joined = "SeriesDescription+viewposition"
    a = write("a", BodyPartExamined="HAND", SeriesDescription="Hand", ViewPosition="PA")
    b = write("b", SeriesDescription="Hand")
    c = write("c", BodyPartExamined="", SeriesDescription="Knee", ViewPosition="PA")
    write("d", BodyPartExamined="CHEST", SeriesDescription="Chest PA+LAT", ViewPosition="LL")
    audit(PART, joined)
    answer(PART, {a: "KNEE", b: "HAND"})
    answer(joined, {a: "Knee+PA", b: "Hand+AP", c: "Chest PA+LAT+LL"})
    assert export("--copies", "fixed")[0] == 0
    assert values() == [
        ("a", PART, "HAND", "KNEE"),
        ("a", "SeriesDescription", "Hand", "Knee"),
        ("b", PART, "", "HAND"),
        ("b", "ViewPosition", "", "AP"),
        ("c", "SeriesDescription", "Knee", "Chest PA+LAT"),
        ("c", "ViewPosition", "PA", "LL"),
    ]
    assert {element.keyword: element.value for element in old_values(copy_of("b"))} == {PART: "", "ViewPosition": ""}
    audit(PART, joined, data="fixed")
    assert Archive.load(Path("run")).targets[joined].labels.cells == ["Knee+PA", "Hand+AP", "Chest PA+LAT+LL"]


def test_two_targets_must_agree_on_a_tag_that_they_share(export):
    path, joined = write("a", BodyPartExamined="HAND", ViewPosition="PA"), f"{PART}+ViewPosition"
    audit(PART, joined)
    answer(PART, {path: "KNEE"})
    answer(joined, {path: "HIP+PA"})
    assert "different values" in export()[2]
    answer(joined, {path: "KNEE+PA"})
    assert export()[0] == 0 and values() == [("a", PART, "HAND", "KNEE")]


def test_the_old_value_is_the_headers_own_spelling(export):
    paths = [
        write(name, BodyPartExamined=part) for name, part in zip("abcd", ["hand", "HAND", "HAND", "Knee"], strict=True)
    ]
    audit(PART)
    answer(PART, {paths[0]: "Knee"})
    assert export("--copies", "fixed")[0] == 0
    assert values() == [("a", PART, "hand", "KNEE")] and old_values(copy_of("a")).BodyPartExamined == "hand"
    Log(Path("run")).add(Step(Action.MERGE, PART, {"Knee": "KNEE"}))
    assert export("--overwrite")[0] == 0 and values()[1:] == [("d", PART, "Knee", "KNEE")]


def test_tags_with_several_values_and_with_numbers(export):
    a = write("a", ImageType=["ORIGINAL", "PRIMARY"], NumberOfTomosynthesisSourceImages=1, ExposuresOnPlate=1)
    b = write("b", ImageType=["ORIGINAL", "PRIMARY"], ExposuresOnPlate=1)
    write("c", ImageType=["DERIVED", "PRIMARY", "", "LEFT"])
    audit("ImageType", "ExposuresOnPlate")
    answer("ImageType", {a: "DERIVED/PRIMARY/LEFT", b: "DERIVED/SECONDARY"})
    answer("ExposuresOnPlate", {a: "2"})
    assert export("--copies", "fixed")[0] == 0
    assert (copy_of("a").ImageType, copy_of("a").ExposuresOnPlate) == (["DERIVED", "PRIMARY", "", "LEFT"], 2)
    assert values()[-1] == ("b", "ImageType", "ORIGINAL\\PRIMARY", "DERIVED\\SECONDARY")


def test_a_code_comes_from_a_file_that_has_it(export):
    view, modified = "ViewCodeSequence", {"ViewModifierCodeSequence": [code("9", "tilted")]}
    a = write("a", ViewCodeSequence=[code("1", "a.p.")])
    b = write("b", ViewCodeSequence=[code("1", "AP", **modified)])
    c = write("c", ViewCodeSequence=[code("1", "AP")])
    write("d", ViewCodeSequence=[code("2", "PA", **modified)])
    audit(view)
    answer(view, {a: "PA", b: "AP/PA"})
    assert export("--copies", "fixed")[0] == 0
    assert values()[0] == ("a", view, '(1, SCT, "a.p.")', '(2, SCT, "PA")')
    assert copy_of("a").ViewCodeSequence == [code("2", "PA")]
    assert copy_of("b").ViewCodeSequence == [code("1", "AP", **modified), code("2", "PA")]
    assert old_values(copy_of("a")).ViewCodeSequence == [code("1", "a.p.")]
    answer(view, {c: "oblique"})
    assert "no file has one for 'oblique'" in export("--overwrite")[2]


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_private_tag_is_written_only_into_its_makers_block(syntax, export):
    tag, maker = "(0019,1010)", (0x00190010, "LO", "MAKER")
    a = write("a", syntax, [maker, (0x00191010, "LO", "hand")])
    b, c = write("b", syntax, [maker]), write("c", syntax, [(0x00190010, "LO", "RIVAL")])
    write("d", syntax, [maker, (0x00191010, "LO", "elbow")])
    audit(tag)
    answer(tag, {a: "elbow", b: "hip", c: "elbow"})
    status, _, err = export("--copies", "fixed")
    assert status == 1 and f"{c}: lacks the maker's private block" in err
    assert values()[:2] == [("a", tag, "hand", "elbow"), ("b", tag, "", "hip")]
    assert old_values(copy_of("a"))[0x00190010].value == "MAKER"
    audit(tag, data="fixed")
    assert Archive.load(Path("run")).targets[tag].labels.cells == ["elbow", "hip"]


@pytest.mark.parametrize(
    ("character_set", "label", "stored"),
    [
        ("ISO_IR 100", "Schädel", b"Sch\xe4del"),
        ("ISO_IR 192", "胸部", "胸部".encode()),
        (["", "ISO 2022 IR 87"], "胸部", "胸部".encode("iso2022_jp")),
        ("ISO_IR 100", "胸部", None),
        (["", "ISO 2022 IR 87"], "Schädel", None),
        (None, "Schädel", None),
    ],
)
def test_a_value_is_written_in_the_files_character_set(character_set, label, stored, export):
    path = write("a", SeriesDescription="Hand", **({"SpecificCharacterSet": character_set} if character_set else {}))
    audit("SeriesDescription")
    answer("SeriesDescription", {path: label})
    status, _, err = export("--copies", "fixed")
    if stored:
        assert stored in Path("fixed/IM1").read_bytes() and table()[0]["new_value"] == label
    else:
        assert status == 1 and "character set" in err


@pytest.mark.parametrize(
    ("target", "label", "cause"),
    [
        (PART, "left knee", "capital letters"),
        (PART, "A" * 17, "at most 16"),
        (PART, "HAND\\FOOT", "capital letters"),
        ("SeriesDescription", "a\\b", "backslash"),
        ("SeriesDescription", "a" * 65, "at most 64"),
        ("Laterality", "LEFT", "one of R, L"),
        ("ImageType", "DERIVED", "2-n values"),
        ("ExposuresOnPlate", "-1", "type US"),
        (f"{PART}+Laterality", "HAND", "not of the form"),
        ("PhotometricInterpretation", "MONOCHROME1", "never changed"),
        ("SOPClassUID", "1.2", "never changed"),
    ],
)
def test_a_value_that_the_tag_cannot_hold_is_refused_before_anything_is_written(target, label, cause, export):
    tags = {PART: "HAND", "SeriesDescription": "x", "Laterality": "L", "ImageType": ["A", "B"], "ExposuresOnPlate": 1}
    sound, path = write("a", Modality="CR", **tags), write("b", Modality="CR", **tags)
    audit("Modality", target)
    answer("Modality", {sound: "DX"})
    answer(target, {path: label})
    status, _, err = export("--copies", "fixed")
    assert status == 1 and str(path) in err and cause in err
    assert sorted(entry.name for entry in Path().iterdir()) == ["archive", "run"]


def test_files_that_are_gone_changed_cut_short_or_no_dicom(export):
    paths = [write(name, BodyPartExamined="HAND") for name in "abcdef"]
    Image.new("L", (8, 8)).save(picture := Path("archive/g.png").absolute())
    audit(PART)
    answer(PART, dict.fromkeys([*paths[:5], picture], "KNEE"))
    paths[1].unlink()
    write("c", BodyPartExamined="HIP")
    write("d", BodyPartExamined="KNEE")
    paths[4].write_bytes(paths[4].read_bytes()[:-10])
    status, out, err = export("--copies", "fixed")
    assert status == 1 and "already hold the confirmed value, and are not listed: 1" in out
    assert [path in err for path in map(str, paths)] == [False, True, True, False, True, False]
    causes = ["", "no such file", "holds another", "cut short", "not a DICOM file"]
    for row, cause in zip(table(), causes, strict=True):
        assert cause in row["note"] and bool(row["sop_instance_uid"]) == bool(row["copy"]) == (not cause)
    assert list(contents("fixed")) == [Path("fixed/a/IM1")]


@pytest.mark.parametrize(
    ("column", "cell", "is_tag"), [("part", "HAND", False), (PART, "mano", False), (PART, "HAND", True)]
)
def test_labels_from_a_table(column, cell, is_tag, export):
    path = write("a", BodyPartExamined="HAND")
    Path("labels.csv").write_text(f"path,{column}\n{path},{cell}\n")
    audit(column, data="labels.csv")
    answer(column, {path: "KNEE" if is_tag else "=knee"})
    status, _, err = export("--copies", "fixed")
    assert status == 0 if is_tag else "--copies needs labels that came from DICOM tags" in err
    assert export("--overwrite")[0] == 0 and values() == [("a", column, cell, "KNEE" if is_tag else "'=knee")]
    assert table()[0]["sop_instance_uid"] == pydicom.dcmread(path).SOPInstanceUID


def test_nothing_lands_in_the_archive_or_on_an_original(hand_to_knee, export, run_cli):
    Path("link").symlink_to("archive")
    Path("farm").mkdir()
    Path("farm/a").symlink_to(hand_to_knee[0].parent)
    Path("linked.csv").symlink_to(hand_to_knee[0])
    before = contents("archive")
    for folder in ("archive", "archive/fixed", "link/fixed", "farm/a/fixed", "farm", ".", "run", "linked.csv"):
        status, _, err = export("--copies", folder, "--overwrite")
        assert status == 1 and "choose another --copies" in err
    for out in (hand_to_knee[0], "linked.csv", "run/answers.sqlite"):
        assert run_cli("export", "run", "--out", out, "--overwrite")[0] == 1
    assert contents("archive") == before and not Path("changes.csv").exists()
    assert run_cli("export", "run", "--out", "fixed/changes.csv", "--copies", "fixed")[0] == 0
    assert run_cli("export", "run", "--out", "fixed/changes.csv")[0] == 1


@pytest.mark.parametrize("fault", ["a full disk", "a changing original"])
def test_a_failure_midway_leaves_nothing(fault, hand_to_knee, export, monkeypatch):
    def failing(original, copy, elements, write_corrected=workflow.write_corrected):
        write_corrected(original, copy, elements)
        if original == hand_to_knee[1]:
            if fault == "a full disk":
                raise OSError(28, "No space left on device")
            original.write_bytes(original.read_bytes() + bytes(2))

    monkeypatch.setattr(workflow, "write_corrected", failing)
    assert export("--copies", "fixed")[0] == 1
    assert not contents("fixed") and not Path("changes.csv").exists()


def test_a_run_without_answers_gives_an_empty_table(export):
    write("a", BodyPartExamined="HAND")
    audit(PART)
    assert export()[0] == 0 and table() == []
