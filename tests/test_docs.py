"""The docs, followed to the letter."""

import ast
import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pydicom
import pytest
import yaml
from PIL import Image

from ccm_gpu import cli
from ccm_gpu.cli.methods import compose, config_names
from ccm_gpu.data.phantoms import write_phantoms
from ccm_gpu.features.registry import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_demo_its_next_command_and_the_python_page(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run_cli("demo")
    errors = [json.loads(Path(run, "metrics.json").read_text())["error_rate"] for run in ("runs/demo", "runs/demo/ccm")]
    assert status == 0 and out.count("synthetic") == 2 and all(0 < error < 0.25 for error in errors)
    assert run_cli(*shlex.split(re.search(r"try: ccm-gpu (.*)", out)[1]))[0] == 0
    for page in "docs/python.md", "docs/review.md":
        exec("".join(blocks(page, "python")), {})


def test_the_walk_from_a_dicom_folder_to_a_model(run_cli, textures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("archive").mkdir()
    for number, (image, label) in enumerate(zip(*textures, strict=True)):
        header = pydicom.Dataset()
        header.SOPClassUID, header.PatientID = pydicom.uid.ComputedRadiographyImageStorage, f"SECRET{number // 2}"
        header.BodyPartExamined = {3: "RINGS", 4: ""}.get(number, label.upper())
        header.set_pixel_data(image.astype(np.uint16) * 16, "MONOCHROME2", 12)
        header.save_as(f"archive/IM{number}", enforce_file_format=True)

    audit, *later = (
        shlex.split(line)[1:] for block in blocks("docs/archive.md", "sh")[:3] for line in block.splitlines()
    )
    assert run_cli(*audit)[0] == 0
    rows = list(csv.DictReader(Path("runs/audit/suspects.csv").read_text().splitlines()))
    assert [(Path(row["path"]).name, row["predicted"]) for row in (rows[0], rows[-1])] == [
        ("IM3", "STRIPES"),
        ("IM4", "CHECKS"),
    ]
    workbook = openpyxl.load_workbook("runs/audit/suspects.xlsx")
    for row in 2, 1 + len(rows):
        workbook.active[f"B{row}"] = workbook.active[f"C{row}"].value
    workbook.save("corrected.xlsx")
    for words in later:
        assert run_cli(*words)[0] == 0, words
    assert json.loads(Path("runs/check/metrics.json").read_text())["error_rate"] == 0
    assert not any(b"SECRET" in path.read_bytes() for path in Path("runs").glob("*/*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("ccm-gpu "):
                cli.parse(shlex.split(line, comments=True)[1:])
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_have_no_blank_cells(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
        header, *rows = (re.split(r"(?<!\\)\|", re.sub("`.*?`", "code", row))[1:-1] for row in table.splitlines())
        for cells in header, *rows:
            assert len(cells) == len(header) and all(map(str.strip, cells)), cells


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_scripts_that_are_named_have_those_tables(page):
    for script, table in re.findall(r"experiments/(\w+\.py)(?: ([a-z_]+)\b(?!/))?", page.read_text()):
        help_text = ast.get_docstring(ast.parse((ROOT / "experiments" / script).read_text()))
        assert not table or re.search(rf"\b{table}: ", help_text), (script, table)


@pytest.mark.parametrize("page", ["docs/own-cue.md", "docs/concepts.md", "docs/targets.md"])
def test_the_pages_for_researchers(page, textures, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ccm_gpu.features.registry._added", {})
    monkeypatch.setattr("ccm_gpu.data.phantoms._IMAGES_PER_PART", {"train": 8, "test": 4})
    write_phantoms(Path("runs/demo/phantoms"), seed=0)
    code = blocks(page, "python")
    exec("".join(code), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    if page == "docs/own-cue.md":
        assert code[0].count("\n") < 30 and Image.open("vectors.png").width > 300
        assert all(float(error) < 0.7 for error in re.findall(r"error (\S+)", printed)) and printed.count("error") == 3
    elif page == "docs/targets.md":
        assert "['chest' 'trunk']" in printed and re.search("{'(chest|trunk)', '(chest|trunk)'}", printed)
    else:
        assert "chest" in printed.splitlines()[-1]


def test_a_methods_file_shows_the_defaults_of_its_cues():
    for name in ("ccm", "fusion", "nctu2", "nearest", "pretrained"):
        shown = yaml.safe_load((ROOT / f"configs/method/{name}.yaml").read_text())
        sections = {cue: values for cue, values in shown.items() if cue in BUILT_IN}
        assert sections and all(values.items() <= vars(BUILT_IN[cue]()).items() for cue, values in sections.items())


def test_the_settings_page_has_every_key_and_its_default():
    page = (ROOT / "docs/configuration.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", page, re.MULTILINE))
    for key, *values in re.findall(r"^\| `(\w+)` \|" + r" `(.*?)` \|" * 4, page, re.MULTILINE):
        cues = ("steered", "texture", "upright", "relational")
        listed |= {f"{cue}.{key}": value for cue, value in zip(cues, values, strict=True)}
    config = compose(["method=ccm"]) | {name: vars(cue()) for name, cue in BUILT_IN.items()}
    del config["name"]
    for key, value in config.items():
        for name, default in (
            {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        ).items():
            assert yaml.safe_load(listed[name]) == default, name
    assert all(f"experiment={name}`" in (ROOT / "docs/papers.md").read_text() for name in config_names("experiment"))
