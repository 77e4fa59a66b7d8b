import os
from pathlib import Path

import numpy as np
import pydicom
import pytest

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Need, Selection
from ccm_gpu.errors import UserError

IRMA_HEADER = "image_id;irma_code;05_class;05_irma_code_submask;06_class;06_irma_code;07_irma_code;08_irma_code\n"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_class_folders(tmp_path, monkeypatch):
    touch(tmp_path, "01/a.png", "1/deep/b.JPG", "1/Thumbs.db", "1/notes.txt", "loose.png", os.fsdecode(b"\xe9/c.png"))
    monkeypatch.chdir(tmp_path)
    dataset = load_dataset(Path())
    assert dataset.images[:2] == [tmp_path / "01/a.png", tmp_path / "1/deep/b.JPG"]
    assert dataset.names == ["01/a.png", "1/deep/b.JPG", "\\udce9/c.png"]
    assert dataset.labels == ["01", "1", "\\udce9"]
    assert dataset.patients.ids == [None] * 3
    assert dataset.notes == [
        "Files left out because they are not images: 1.",
        "Images left out because they are in no class folder: 1.",
        "'01' and '1' count as two classes; if they are one, write them alike.",
    ]


@pytest.mark.parametrize(
    ("names", "label", "cause"),
    [
        (["notes.txt"], None, "holds no images"),
        (["a.png"], None, "no class folders"),
        (["images/a.png", "test/b.png"], None, "holds the set 'test'"),
        (["train/hand/a.png", "test/hand/b.png"], None, "name one of its folders"),
        (["train/hand/a.png", "test/b.png"], None, "name one of its folders"),
        (["stage_2_train_images/a.png", "stage_2_test_images/b.png"], None, "name one of its folders"),
        (
            [f"LIDC-IDRI-00{n}/{view}.png" for n in range(10, 22) for view in range(6)],
            None,
            "a folder for each patient",
        ),
        (["Train_images/a.png", "val/b.png", "samples/c.png"], None, "name one of its folders"),
        ([f"patient{n:03}/study1/a.png" for n in range(3)], None, "a folder for each patient"),
        ([f"{n}/{view}.png" for n in range(4000, 4012) for view in "ab"], None, "a folder for each patient"),
        (["hand/a.png"], "BodyPartExamined", "holds no DICOM files"),
        (["a.dcm"], "BodyPartExamined", "no readable DICOM file"),
        (["a.dcm"], "BodyPartExamine", "not a DICOM tag; name one such as BodyPartExamined"),
    ],
)
def test_folders_that_are_refused(tmp_path, names, label, cause):
    touch(tmp_path, *names)
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path, Selection([label] if label else ()))


def test_numbered_classes_and_those_that_only_sound_like_sets_are_classes(tmp_path):
    touch(tmp_path, "stress test/a.png", "valid/a.png", *(f"{label}/{n}.png" for label in range(12) for n in range(5)))
    assert len(set(load_dataset(tmp_path).labels)) == 14


@pytest.mark.parametrize("aside", ["test", "test/hand", "Test_Images", "val2", "unlabelled"])
def test_another_set_beside_the_class_folders_is_no_class(tmp_path, aside):
    touch(tmp_path, "foot/1.png", "hand/2.png", f"{aside}/3.png")
    dataset = load_dataset(tmp_path)
    assert dataset.labels == ["foot", "hand"] and "rename it if it is a class" in dataset.notes[0]
    audited = load_dataset(tmp_path, need=Need.OPTIONAL)
    assert dict(zip(audited.names, audited.labels, strict=True))[f"{aside}/3.png"] is None


def test_folders_that_each_hold_one_patient_are_no_classes_to_learn(tmp_path, write_dicom, picture):
    for name in ("Ames/1", "Ames/2", "Brook/1", "Cole/1"):
        write_dicom(tmp_path / name, picture, PatientID=f"id of {name[:-2]}")
    with pytest.raises(UserError, match=r"a folder for each patient.*--label"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, split="test").images) == 4


def test_a_code_is_one_label_whatever_its_meaning_says(tmp_path, write_dicom, picture):
    codes = [
        ("SCT", "399348003", "AP"),
        ("SCT", "399348003", "AP"),
        ("SCT", "399348003", "antero-posterior"),
        ("SRT", "R-10206", "Anteroposterior"),  # the same concept in SNOMED's older scheme
        ("SCT", "399348003", ""),
        ("99LOCAL", "1", "oblique"),
        ("99LOCAL", "2", "oblique"),
    ]
    for number, values in enumerate(codes):
        code = pydicom.Dataset()
        code.CodingSchemeDesignator, code.CodeValue, code.CodeMeaning = values
        write_dicom(tmp_path / str(number), picture, ViewCodeSequence=[code], BodyPartExamined="HAND")
    expected = ["AP"] * 5 + ["oblique (99LOCAL:1)", "oblique (99LOCAL:2)"]
    assert load_dataset(tmp_path, Selection(["ViewCodeSequence"])).labels == expected
    assert load_dataset(tmp_path, Selection(["BodyPartExamined+ViewCodeSequence"])).labels[:5] == ["HAND+AP"] * 5


def test_dicom_files_in_class_folders_give_patients(tmp_path, write_dicom, picture):
    for name, patient in [("foot/1", "A"), ("foot/2", "B"), ("hand/3", "A")]:
        write_dicom(tmp_path / name, picture, PatientID=patient)
    touch(tmp_path, "hand/4.png", "hand/5.dcm")
    dataset = load_dataset(tmp_path)
    assert dataset.labels == ["foot", "foot", "hand", "hand", "hand"]
    assert dataset.patients.ids == ["a", "b", "a", None, None]


@pytest.fixture
def archive(tmp_path, write_dicom, picture):
    files = [("HAND", "PA", "A", "1.1"), ("Hand", "", "", "1.1"), ("", "PA", "B", "1.2"), ("HAND", "LL", "", "1.3")]
    for index, (part, view, patient, study) in enumerate(files):
        code = pydicom.Dataset()
        code.CodeMeaning = f"view {index}"
        with pydicom.config.disable_value_validation():
            tags = {"BodyPartExamined": part, "ViewPosition": view, "PatientID": patient, "StudyInstanceUID": study}
            write_dicom(tmp_path / f"s/IM{index}", picture, ViewCodeSequence=[code], ImageType=["A", "B"], **tags)
    touch(tmp_path, "s/broken.dcm")
    return tmp_path


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("BodyPartExamined", ["HAND", "HAND", None, "HAND"]),
        ("(0018,0015)", ["HAND", "HAND", None, "HAND"]),
        ("BodyPartExamined+ViewPosition", ["HAND+PA", None, None, "HAND+LL"]),
        ("body part examined, 0018,5101", ["HAND+PA", None, None, "HAND+LL"]),
        ("ViewCodeSequence", ["view 0", "view 1", "view 2", "view 3"]),
        ("ImageType", ["A/B"] * 4),
    ],
)
def test_labels_from_dicom_headers(archive, label, expected):
    dataset = load_dataset(archive, Selection([label] if label else ()))
    assert dataset.labels == expected
    assert dataset.names == ["s/IM0", "s/IM1", "s/IM2", "s/IM3"]
    assert dataset.patients.ids == ["a", "a", "b", "study 1.3"]
    assert [one.source for one in dataset.left_out] == [archive / "s/broken.dcm"]


@pytest.mark.parametrize(
    ("studies", "expected"),
    [(["1.1", "1.1", "1.2"], ["study 1.1", "study 1.1", "study 1.2"]), (["1.1"] * 3, [None] * 3)],
)
def test_one_id_for_the_whole_archive_is_no_grouping(tmp_path, write_dicom, picture, studies, expected):
    for index, study in enumerate(studies):
        write_dicom(tmp_path / str(index), picture, Modality="CR", PatientID="SECRET", StudyInstanceUID=study)
    dataset = load_dataset(tmp_path, Selection(["Modality"]))
    assert dataset.patients.ids == expected
    (note,) = dataset.notes
    assert "no grouping" in note
    assert "SECRET" not in note


@pytest.mark.parametrize(
    ("table", "folder"),
    [
        ("codes.csv", "train.02"),
        ("codes.csv", "train.02/train.02"),
        ("Codes/codes.csv", "Training Data/train.02"),
    ],
)
def test_irma_2009(tmp_path, table, folder):
    touch(tmp_path, table, "another year/17.png", *(f"{folder}/{name}.png" for name in (17, "0018", 19)))
    rows = [(17, "1121-127-700-500", "51"), (18, "1121-110-41a-700", "\\N"), (19, "1121-110-414-700", "06")]
    (tmp_path / table).write_text(IRMA_HEADER + "".join(f"{a};{b};{c};x;\\N;\\N;\\N;{b}\r\n" for a, b, c in rows))
    dataset = load_dataset(tmp_path / table)
    assert dataset.labels == [code for _, code, _ in rows]
    assert dataset.images == [tmp_path / folder / name for name in ("17.png", "0018.png", "19.png")]

    dataset = load_dataset(tmp_path / table, Selection(["05_class"]))
    assert dataset.labels == ["51", "06"]
    assert dataset.notes[0] == "Rows left out because their 05_class is \\N (no class): 1."


def test_irma_2007(tmp_path):
    tmp_path /= "2007"  # Images are also looked for beside the table's folder.
    tmp_path.mkdir()
    (tmp_path / "codes.txt").write_text("   17 1121-127-700-500\n 1234 1123-211-500-000\n    9 1123-211-500-000\n")
    touch(tmp_path, "train/17.png", "train/1234.png")
    dataset = load_dataset(tmp_path / "codes.txt")
    assert dataset.names == ["train/17.png", "train/1234.png", "9"]
    assert dataset.labels == ["1121-127-700-500", "1123-211-500-000", "1123-211-500-000"]


def test_irma_2005_unpacked_twice_deep(tmp_path):
    touch(tmp_path, "irma/irma/Train01/1.png", "irma/irma/Train02/2.png")
    assert load_dataset(tmp_path / "irma").labels == ["01", "02"]


@pytest.mark.parametrize(("split", "rows"), [("train", [0, 1, 2]), ("test", [3]), (None, [0, 1, 2, 3])])
def test_medmnist(tmp_path, split, rows):
    images, labels = np.arange(4 * 36, dtype=np.uint8).reshape(4, 6, 6), np.array([[3], [1], [10], [1]], np.uint8)
    parts = {"train": slice(2), "val": slice(2, 3), "test": slice(3, 4)}
    arrays = {f"{part}_images": images[span] for part, span in parts.items()}
    np.savez(tmp_path / "set.npz", **arrays, **{f"{part}_labels": labels[span] for part, span in parts.items()})
    dataset = load_dataset(tmp_path / "set.npz", split=split)
    np.testing.assert_array_equal(dataset.images, images[rows])
    assert dataset.labels == [["3", "1", "10", "1"][row] for row in rows]
    assert dataset.names == [["train/0", "train/1", "val/0", "test/0"][row] for row in rows]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros(3)}, "no arrays train_images"),
        ({"train_images": np.zeros((2, 8, 8)), "train_labels": np.zeros((2, 14))}, "several labels"),
        ({"train_images": np.zeros((2, 8, 8, 8)), "train_labels": np.zeros(2)}, "2D images"),
        ({"train_images": np.zeros((2, 8, 8)), "train_labels": np.zeros(3)}, "2 train images but 3 labels"),
        ({"train_images": np.zeros((2, 8, 8)), "train_labels": np.array(["a", "b"], object)}, "pickled"),
    ],
)
def test_other_npz_files_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path / "set.npz")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a/1.png", "b/2.png", "3.png"], [None, "a", "b"]),
        (["1.png", "2.png"], [None, None]),
        (["images/1.png", "images/2.png"], [None, None]),
        (["train/a/1.png", "test/b/2.png"], [None, None]),
        ([f"patient{number}/1.png" for number in range(4)], [None] * 4),
    ],
)
def test_a_folder_of_any_layout_is_listed_where_labels_are_optional(names, labels, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    optional, ignored = (load_dataset(tmp_path, need=need) for need in (Need.OPTIONAL, Need.IGNORED))
    assert (optional.names, optional.labels) == (sorted(names), labels)
    assert (ignored.names, ignored.labels) == (sorted(names), [None] * len(names))


def test_ignored_labels_are_not_read_but_patients_are(tmp_path):
    (tmp_path / "a.csv").write_text("file;label;patient;fold\n1.png;#N/A;p;\n2.png;\\N;p;1\n3.png;b;q;2\n")
    (tmp_path / "b.csv").write_text("file\n1.png\n")
    meant_for_another = Selection(path_column="image")
    dataset = load_dataset(tmp_path / "a.csv", meant_for_another, need=Need.IGNORED)
    assert (dataset.labels, dataset.patients.ids, dataset.folds) == ([None] * 3, ["p", "p", "q"], None)
    assert load_dataset(tmp_path / "b.csv", need=Need.OPTIONAL).labels == [None]
    with pytest.raises(UserError, match="has no header with the columns 'path' and 'part'"):
        load_dataset(tmp_path / "b.csv", Selection(labels=["part"]), need=Need.OPTIONAL)
