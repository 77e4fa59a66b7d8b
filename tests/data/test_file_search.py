"""Tables in the layouts of published sets, with made-up names."""

import pytest

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.errors import UserError


@pytest.fixture
def found(tmp_path):
    """Lay out files, each with its own content, and return those that the table's rows are taken to mean."""

    def find(files, text, table="set/labels.csv", **selection):
        for name in [*files, table]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text if name == table else name)
        images = load_dataset(tmp_path / table, Selection(**selection)).images
        return [image.relative_to(tmp_path).as_posix() if image.exists() else None for image in images]

    return find


@pytest.mark.parametrize(
    ("header", "cells", "files"),
    [
        ("Path", ["set/train/p1/v.jpg", "set/train/p2/v.jpg"], ["set/train/p1/v.jpg", "set/train/p2/v.jpg"]),
        ("Path", ["Old-v1/train/p1/v.jpg", "Old-v1/train/p2/v.jpg"], ["set/train/p1/v.jpg", "set/train/p2/v.jpg"]),
        ("path", ["D:\\data\\img\\1.png", "D:\\data\\img\\2.png"], ["set/img/1.png", "set/img/2.png"]),
        ("Image Index", ["01_0.png", "02_0.png"], ["set/images_1/images/01_0.png", "set/images_2/images/02_0.png"]),
        ("patientId", ["0a-1", "0b-2"], ["set/stage_2/0a-1.dcm", "set/stage_2/0b-2.dcm"]),
        ("dicom_id", ["a-b", "c-d"], ["set/files/p1/p10/s5/a-b.jpg", "set/files/p1/p11/s6/c-d.jpg"]),
        ("SOPInstanceUID", ["1.2.8.4.5", "1.2.8.4.51"], ["set/t/t/a/b/1.2.8.4.5-c.dcm", "set/t/t/c/1.2.8.4.51-c.dcm"]),
        ("image_id", ["IMG1.jpg", "IMG2.jpg"], ["images/Fractured/IMG1.JPG", "images/Sound/IMG2.jpg"]),
        ("id", ["7", "12"], ["set/png/007.png", "set/png/012.png"]),
        ("path", ["a/e\u0301.png", "a/b.png", "a/c.png"], ["set/a/é.png", "set/a/b.png", "set/a/c.png"]),
        ("file", ["é.png", "b.png"], ["set/png/e\u0301.png", "set/png/b.png"]),
    ],
)
def test_published_layouts(found, header, cells, files):
    others = ["set/notes/IMG1.txt", "set/masks/01_0_mask.png", "set/t/1.2.8.4.5.xml"]
    assert found([*files, *others], f"{header},Target\n" + "".join(f"{cell},x\n" for cell in cells)) == files


def test_namesakes_are_refused_unless_they_are_equal_or_a_folder_is_named(found, tmp_path):
    files, text = [f"set/{part}/{n}.png" for part in ("test", "train") for n in (1, 2)], "path,label\n1,x\n2,y\n"
    with pytest.raises(UserError, match=r"(test|train)/1\.png or .*(test|train)/1\.png; .*--images"):
        found(files, text)
    assert found(files, text, images=tmp_path / "set/train") == files[2:]
    for name in files:
        (tmp_path / name).write_text(name[-5:])
    assert found([], text) == files[:2]


def test_a_missing_file_is_not_replaced_by_another_sets(found):
    files = ["set/train/1.png", "set/train/2.png", "set/train/3.png"]
    assert found(files, "path,label\ntest/1.png,x\ntest/2.png,x\n") == [None, None]
    ours = [f"set/ours/{n}.png" for n in (3, 4, 5, 6, 7, 8)]
    assert found(ours, "path,label\n" + "".join(f"{n},x\n" for n in range(2, 9))) == [None, *ours]


@pytest.mark.parametrize(
    "files",
    [
        ["set/images/AP/1.png", "set/images/PA/2.png", "set/masks/1.png", "set/masks/2.png"],
        [*(f"set/few/{n}.png" for n in (1, 2, 3)), *(f"set/many/{n}.png" for n in range(3, 12))],
    ],
)
def test_a_namesake_in_a_folder_that_may_be_ours_is_refused(found, files):
    with pytest.raises(UserError, match="which may be"):
        found(files, "path,label\n" + "".join(f"{name.rpartition('/')[2]},x\n" for name in files))


def test_a_file_is_not_replaced_by_a_sibling_with_its_uid(found):
    files = ["set/a/1.2.8.4.1_PA.png", "set/a/1.2.8.4.2_PA.png", "set/a/1.2.8.4.3_mask.png"]
    assert found(files, "path,label\n" + "".join(f"1.2.8.4.{n}_PA.png,x\n" for n in (1, 2, 3))) == [*files[:2], None]


def test_a_search_of_a_huge_folder_stops(found, monkeypatch):
    monkeypatch.setattr("ccm_gpu.data.datasets.file_search.MOST_SEARCHED_FILES", 3)
    with pytest.raises(UserError, match="too large to search"):
        found([f"set/a/{n}.png" for n in range(9)], "path,label\n8,x\n")
