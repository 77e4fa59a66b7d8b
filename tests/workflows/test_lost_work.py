import csv
import json
import os
import shutil
import warnings
from pathlib import Path

import pydicom
import pytest
import torch
from PIL import Image

from ccm_gpu import cli
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.data.datasets.listing import Selection
from ccm_gpu.workflows.run import results

QUICK = ("method=nearest", "image_size=96")


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    assert cli.main(["train", str(table), "--out", str(run), *QUICK]) == 0
    return run


@pytest.fixture
def archive(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(6):
        (folder := Path("archive", "abc"[number % 3])).mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / f"{number:02}.png", folder)
    return Path("archive")


def before_the_report(monkeypatch, action):
    render = results.render_page

    def interrupted(**details):
        monkeypatch.setattr(results, "render_page", render)
        action()
        return render(**details)

    monkeypatch.setattr(results, "render_page", interrupted)


@pytest.mark.parametrize("flags", [(), ("--overwrite",)])
def test_of_two_runs_to_one_folder_both_results_survive(flags, run_cli, table, tmp_path, monkeypatch):
    before_the_report(monkeypatch, lambda: run_cli("train", table, "--out", tmp_path, *QUICK))
    status, _, err = run_cli("crossval", table, "--out", tmp_path, *flags, *QUICK)
    assert status == 1 and str(tmp_path / "run-2") in err and (tmp_path / "model.safetensors").exists()
    errors = [json.loads((run / "metrics.json").read_text())["error_rate"] for run in (tmp_path, tmp_path / "run-2")]
    assert errors[0] is None and errors[1] >= 0 and not [*tmp_path.glob(".*")]


def test_predict_keeps_a_corrected_table_and_writes_paths_that_resolve_from_it(run_cli, model, archive):
    out = Path("tables/deep/labels.csv")
    assert run_cli("predict", model, archive, "--out", out)[0] == 0
    assert load_dataset(out, Selection(["predicted"])).images == sorted(Path.cwd().glob("archive/*/*"))
    assert out.read_text().splitlines()[1].startswith("../../archive/a/00.png,")
    out.write_text(corrected := out.read_text().replace("rings", "circles"))
    assert run_cli("predict", model, archive, "--out", out)[0] == 1 and out.read_text() == corrected
    assert run_cli("predict", model, archive, "--out", out, "--overwrite")[0] == 0 and out.read_text() != corrected


@pytest.mark.parametrize("fault", [PermissionError(13, "Permission denied"), FileNotFoundError(2, "No such file")])
def test_a_locked_or_vanished_folder_costs_only_itself(fault, run_cli, model, archive, monkeypatch):
    def scandir(path, scandir=os.scandir):
        if str(path).endswith("archive/b"):
            raise fault
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    status, out, _ = run_cli("predict", model, archive)
    *labelled, last = csv.DictReader(out.splitlines())
    assert status == 1 and all(row["predicted"] for row in labelled) and len(labelled) == 4
    assert last["path"] == "archive/b" and last["problem"]
    assert "archive/b" in run_cli("train", archive, "--out", "run", *QUICK)[2] and not Path("run").exists()
    assert run_cli("train", archive, "--out", "run", *QUICK, "data.skip_unreadable=true")[0] == 0


def test_reports_are_passed_over_and_a_blank_image_is_a_problem(run_cli, model, archive):
    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = pydicom.uid.XRayRadiationDoseSRStorage, "1.2"
    report.save_as(archive / "a/report", implicit_vr=True, enforce_file_format=True)
    status, out, err = run_cli("predict", model, archive)
    assert (status, out.count("\n")) == (0, 7) and "passed over: 1" in err
    assert run_cli("predict", model, archive / "a/report")[0] == 1

    Image.new("L", (300, 200), 90).save(archive / "c/grey.jpg")
    status, out, _ = run_cli("predict", model, archive)
    *_, blank = csv.DictReader(out.splitlines())
    assert status == 1 and (blank["predicted"], blank["confidence"]) == ("", "") and "is blank" in blank["problem"]
    status, _, err = run_cli("train", archive, "--test", archive, "--out", "run", *QUICK)
    assert status == 0 and "Blank images left out: 1" in err and "passed over: 1" in err
    assert json.loads(Path("run/metrics.json").read_text())["n_images"] == 6


def test_training_on_an_audit_does_not_replace_it(run_cli, table, tmp_path):
    assert run_cli("audit", table, "--out", tmp_path, *QUICK)[0] == 0
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    status, _, err = run_cli("train", tmp_path, "--out", tmp_path, "--overwrite", *QUICK)
    assert status == 1 and "is an input of this run" in err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_sweep_does_not_go_on_with_other_unlabelled_images(run_cli, table, archive):
    words = ("train", table, "--out", "sweep", "-m", *QUICK, "--unlabelled")
    assert run_cli(*words, archive / "a")[0] == 0 and "finished before" in run_cli(*words, archive / "a")[2]
    assert "holds a sweep of other data" in run_cli(*words, archive / "b")[2]


def test_the_labelled_tables_patient_column_is_not_sought_in_unlabelled_dicom(run_cli, table, tmp_path, textures):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    file.set_pixel_data(textures[0][0], "MONOCHROME2", 8)
    file.save_as(tmp_path / "1.dcm", enforce_file_format=True)
    words = ("--patient", "patient", "--unlabelled", tmp_path, "--out", tmp_path / "run")
    assert run_cli("train", table, *words, *QUICK)[0] == 0


def test_labels_that_a_spreadsheet_took_for_numbers_are_still_the_models(run_cli, table, tmp_path):
    def numbered(name, spelling):
        text = table.read_text()
        for number, label in enumerate(("stripes", "checks", "rings"), start=1):
            text = text.replace(label, spelling.format(number))
        (tmp_path / name).write_text(text)
        return tmp_path / name

    sets = (numbered("train.csv", "0{}"), "--test", numbered("test.csv", "{}.0"), "--images", table.parent)
    assert run_cli("train", *sets, "--out", tmp_path / "run", *QUICK)[0] == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["error_rate"] == 0 and list(metrics["classes"]) == ["01", "02", "03"]


def test_a_warning_is_one_line_and_a_note(run_cli, table, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "kernels_for", lambda _: warnings.warn("Mind\nthis.", stacklevel=1) or "numba")
    _, _, err = run_cli("train", table, "--out", tmp_path, *QUICK)
    assert err.count("Mind this.\n") == 1 and "Mind this." in (tmp_path / "metrics.json").read_text()


@pytest.mark.parametrize("fault", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_a_lack_of_memory_is_named_and_never_skipped(fault, run_cli, table, tmp_path, monkeypatch):
    def fail(*_):
        raise fault

    monkeypatch.setattr("ccm_gpu.data.images.reader.scale_longer_side", fail)
    status, _, err = run_cli("train", table, "--out", tmp_path, *QUICK, "data.skip_unreadable=true")
    assert (status, err.count("\n")) == (1, 1) and "out of memory" in err
