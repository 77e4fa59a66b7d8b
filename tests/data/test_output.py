import csv
import io
import os
import random

import numpy as np
import openpyxl
import pytest

from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.output import write_csv, write_rows, write_workbook

COLUMNS = ["path", "label", "predicted", "score", "patient"]


def written(rows):
    stream = io.StringIO(newline="")
    write_rows(stream, COLUMNS, rows)
    return stream.getvalue()


def test_formulas_are_guarded_and_nothing_else_is():
    formulas = ["=1+1", "+A1", "-A1", "-1+2", "@SUM(A1)", "\t=1", " =1", "\n=1"]
    plain = ["01", "NA", "-1", "a=b", "'quoted'", "a,b", "a\nb"]
    _, first, second, third = csv.reader(io.StringIO(written([formulas, plain, [-0.5, np.float32(-0.25), 3, None]])))
    assert first == [f"'{text}" for text in formulas]
    assert second == plain
    assert third == ["-0.5", "-0.25", "3", ""]


def test_rows_are_written_as_they_come():
    stream = io.StringIO()
    write_rows(stream, ["lines"], ([stream.getvalue().count("\n")] for _ in range(2)))
    assert stream.getvalue() == "lines\n1\n2\n"


@pytest.mark.parametrize("name", ["suspects.csv", "suspects.xlsx"])
def test_any_name_and_label_comes_back(tmp_path, name):
    table = tmp_path / name
    rng = random.Random(0)
    symbols = "=+-@'\",;$é胸1a"
    names = {"".join(rng.choices(symbols + " \t\r\n\\", k=rng.randint(1, 4))) + ".png" for _ in range(300)}
    names = [*sorted(names), os.fsdecode(b"caf\xe9.png")]
    labels = ["".join(rng.choices(symbols, k=rng.randint(1, 4))) for _ in names]
    for name in names:
        (tmp_path / name).touch()
    rows = [[name, label, "x", 0.5, None] for name, label in zip(names, labels, strict=True)]
    (write_csv if table.suffix == ".csv" else write_workbook)(table, COLUMNS, rows)
    dataset = load_dataset(table)
    assert dataset.images == [tmp_path / name for name in names]
    assert dataset.labels == labels
    assert dataset.names[-1] == "caf\\udce9.png"


def test_a_workbook_holds_text_and_a_csv_file_tells_excel_its_encoding(tmp_path):
    write_workbook(tmp_path / "a.xlsx", COLUMNS, [["é\x01.png", "01", "=1+1", 0.5, None]])
    _, cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows()
    assert [cell.value for cell in cells] == ["é\\u0001.png", "01", "=1+1", 0.5, None]
    assert [cell.number_format for cell in cells] == ["@", "@", "@", "General", "@"] and cells[2].data_type == "s"
    for text, expected in (("e", b"path\ne\n"), ("é", b"\xef\xbb\xbfpath\n\xc3\xa9\n")):
        write_csv(tmp_path / "a.csv", ["path"], [[text]])
        assert (tmp_path / "a.csv").read_bytes() == expected


def test_suspects_as_a_spreadsheet_saves_them(tmp_path):
    text = "\ufeffpath;label;predicted;score;patient\r\n'=a.png;'+x;y;0,9;1\r\n=b.png;+x;y;0,5;1\r\nc.png;;y;;2\r\n"
    (tmp_path / "suspects.csv").write_bytes(text.encode())
    dataset = load_dataset(tmp_path / "suspects.csv")
    assert dataset.names == ["=a.png", "=b.png", "c.png"]
    assert dataset.labels == ["+x", "+x", None]
    assert dataset.patients.ids == ["1", "1", "2"]
