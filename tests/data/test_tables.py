import gzip

import openpyxl
import pytest

from ccm_gpu.data.datasets import tables
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.errors import UserError

CLEAN = "path,label,patient,fold\nim/a.png,01,p1,0\nim/é b.png,1,p1,0\nim/c.png,NA,p2,1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="labels.csv", **columns):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / name, Selection(**columns))

    return load


def assert_is_clean(dataset, folder):
    assert dataset.images == [folder / "im/a.png", folder / "im/é b.png", folder / "im/c.png"]
    assert (dataset.labels, dataset.patients.ids, dataset.folds) == (
        ["01", "1", "NA"],
        ["p1", "p1", "p2"],
        ["0", "0", "1"],
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", " PATH ,Label\xa0"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "Export, March; radiology\n\n" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("im/c", "path,label,patient,fold\n./im/c"),
        "\n".join('"' + line.replace(",", '";"') + '"' for line in CLEAN.splitlines()),
        CLEAN.replace("fold", "fold,note").encode().replace(b",1\n", b",1,caf\xe9\n"),
    ],
)
def test_tables_as_people_save_them(tmp_path, load, text):
    assert_is_clean(load(text), tmp_path)


def test_other_column_names(tmp_path, load):
    text = CLEAN.replace("path,label,patient", "File name,Région,MRN")
    assert_is_clean(load(text, path_column="file_name", labels=["région"], patient="mrn"), tmp_path)
    with pytest.raises(UserError, match="no column 'who'"):
        load(CLEAN, patient="who")


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this file"])
    sheet = workbook.create_sheet("labels")
    rows = [["Title"], [], ["Path", "Label", "Patient", "Fold"], ["im/a.png", 1, "p1", 0], ["im/é b.png", 1.0, "p1", 0]]
    for row in [*rows, [], ["im/c.png", "NA", "p2", 1, "a remark"]]:
        sheet.append([None, *row])
    sheet["C4"].number_format = "00"
    workbook.save(tmp_path / "labels.xlsx")
    assert_is_clean(load_dataset(tmp_path / "labels.xlsx"), tmp_path)

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "labels.xlsx")
    with pytest.raises(UserError, match="on one sheet"):
        load_dataset(tmp_path / "labels.xlsx")


def test_spellings_and_repeats_are_merged_and_noted(load):
    dataset = load("path,label\na,Hand\nb,hand\nc, hand\n./a,HAND\nd,fe\u0301mur\ne,fémur\nf,\\N\n")
    assert dataset.names == ["a", "b", "c", "d", "e"]
    assert dataset.labels == ["hand", "hand", "hand", "fémur", "fémur"]
    assert (dataset.patients.ids, dataset.folds) == ([None] * 5, None)
    assert dataset.notes == [
        "Rows left out because their label is \\N (no class): 1.",
        "Rows left out because they repeat an earlier row: 1.",
        "Read 'Hand' as the label 'hand'.",
    ]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [["path", "label", "patient", "fold", "size"], [None, None, None, None, "mm"], ["im/a.png", "01", "p1", 0]]
    for row in [["Title"], *rows, ["im/é b.png", 1], ["im/c.png", "NA", "p2", 1]]:
        workbook.active.append(row)
    for cells in ("A1:E1", "A2:A3", "B2:B3", "C2:C3", "D2:D3", "C4:C5", "D4:D5"):
        workbook.active.merge_cells(cells)
    workbook.save(tmp_path / "labels.xlsx")
    assert_is_clean(load_dataset(tmp_path / "labels.xlsx"), tmp_path)


@pytest.mark.parametrize("spelt", ["01017", "1017.0", "1017,00", "1,017", "1.017", "1\u202f017", "1'017"])
def test_a_number_is_one_id_however_it_is_written(tmp_path, load, spelt):
    for name in ("1017.png", "2.png", "3.png"):
        (tmp_path / name).touch()
    dataset = load(f"id;label;patient;fold\n2;x;1017;1017\n{spelt};y;{spelt};{spelt}\n3;y;#REF!;0\n")
    assert [image.name for image in dataset.images] == ["2.png", "1017.png", "3.png"]
    assert (dataset.patients.ids, dataset.folds) == (["1017", "1017", None], ["1017", "1017", "0"])


def test_a_full_stop_makes_no_class_but_numbers_stay_text(load):
    dataset = load("path,label\na,hand\nb,hand\nc,Hand.\nd,812\ne,812.0\n")
    assert dataset.labels == ["hand", "hand", "hand", "812", "812.0"]
    assert "'812' and '812.0' count as two classes" in dataset.notes[-1]


def test_a_gzipped_table_with_empty_labels(tmp_path, load):
    assert_is_clean(load(gzip.compress(CLEAN.encode()), "labels.csv.gz"), tmp_path)
    assert load("path,label\na,x\nb,\nc\n").labels == ["x", None, None]
    with pytest.raises(UserError, match="is damaged"):
        load(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


def test_several_targets_joined_columns_and_sets(load):
    text = "path,part,view,a+b\na,hip | Arm,PA,1\nb,arm,,2\nc,\\N,LL,3\nd,arm|hip|,AP,4\n"
    data = load(text, labels=["part", "view", "a+b"], label_separator="|")
    assert {name: column.cells for name, column in data.targets.items()} == {
        "part": ["arm|hip", "arm", None, "arm|hip"],
        "view": ["PA", None, "LL", "AP"],
        "a+b": ["1", "2", "3", "4"],
    }
    assert [column.separator for column in data.targets.values()] == ["|", None, None]
    assert load(text, labels=["part+view"]).labels == ["hip | Arm+PA", None, "arm|hip|+AP"]
    assert "add --label-separator ';'" in load("path,label\na,arm\nb,hip\nc,arm; hip\n").notes[0]
    assert not load("path,label\na,lower leg\nb,leg\nc,hand/wrist\n").notes


def test_subset(load):
    subset = load(CLEAN).subset([2, 0])
    assert [image.name for image in subset.images] == ["c.png", "a.png"]
    assert subset.names == ["im/c.png", "im/a.png"]
    assert (subset.labels, subset.patients.ids, subset.folds) == (["NA", "01"], ["p2", "p1"], ["1", "0"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("path,label\n", "lists no image"),
        ("file;finding\na;b\n", "no header with the columns 'path' and 'label' .found: 'file, finding'"),
        ("path,label,Label\na,b,c\n", "two columns named 'label'"),
        ("title\npath,label\n\na,\n", "lists no image with a class"),
        ("path,label\n,x\n", "row 2 has no usable 'path'"),
        ("path,label\na,#N/A\n", "row 2 has the spreadsheet error"),
        ("path,label,patient\na,x,1.23457E+11\n", "row 2 has an id that a spreadsheet has rounded"),
        ("path,label\na,hand, left\n", "row 2 has more cells"),
        ('path,label,note\na,x,"5 inch\nb,y,\n', "row 2 has a stray quote"),
        ("path,label\na,x\nb,x\n./a,y\n", "rows 2 and 4 list ./a with a different label"),
        ("path,label,fold\na,x,0\na,x,1\n", "rows 2 and 3 list a with a different fold"),
        ("path,label,fold\na,x,0\nb,x,\n", "row 3 has an empty 'fold'"),
        (CLEAN + "d,x,P1,1\n", "rows 2 and 5 put one patient in folds 0 and 1"),
        (CLEAN.encode("cp1252"), "row 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_row(load, text, cause):
    with pytest.raises(UserError, match=rf"\A.*labels\.csv: .*{cause}.*; .*\Z"):
        load(text)


def test_other_files_and_limits(tmp_path, load, monkeypatch):
    with pytest.raises(UserError, match="no such file or folder"):
        load_dataset(tmp_path / "missing.csv")
    with pytest.raises(UserError, match="save it as xlsx or CSV"):
        load(b"\xd0\xcf\x11\xe0", "old.xls")
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    with pytest.raises(UserError, match="limit of 3 rows"):
        load(CLEAN)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(UserError, match="limit of 500 MB"):
        load_dataset(tmp_path / "huge.csv")
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit of"):
        load(gzip.compress(b"path,label\n" + b"\n" * 2000), "bomb.csv.gz")


def test_unifesp(unifesp):
    dataset = load_dataset(unifesp)
    assert len(dataset.images) == len(unifesp.read_text().splitlines()) - 1
    assert all(image.is_file() for image in dataset.images)
    assert len(set(dataset.folds)) == 5
