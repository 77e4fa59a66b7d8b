"""Sets whose labels are arbitrary but equal within a patient or among copies, so that only a leak can learn them."""

import json

import numpy as np
import pydicom
import pytest
from PIL import Image

QUICK = ("method=nearest", "image_size=96")


def exposure(patient, number):
    coarse = np.random.default_rng(patient).uniform(40, 210, (8, 8))
    coarse += np.random.default_rng([patient, number]).uniform(-40, 40, (8, 8))
    return Image.fromarray(coarse.astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)


def write_header(path, image, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    header.set_pixel_data(np.asarray(image), "MONOCHROME2", 8)
    header.update(tags)
    path.parent.mkdir(exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture
def visits(tmp_path):
    rows = [(f"patient{patient}_{n}.png", "AB"[patient % 2], patient) for patient in range(40) for n in range(3)]
    for number, (name, _, patient) in enumerate(rows):
        exposure(patient, number).save(tmp_path / name)
    return rows


@pytest.fixture
def run(run_cli, tmp_path):
    def run(*words, out="run"):
        status, _, err = run_cli(
            *words, "--out", tmp_path / out, "--overwrite", *(() if "evaluate" in words else QUICK)
        )
        assert status == 0, err
        return json.loads((tmp_path / out / "metrics.json").read_text()) | {"err": err}

    return run


def test_every_run_says_how_it_grouped(run, visits, tmp_path, write_table):
    by_column = run("crossval", write_table(tmp_path / "a.csv", "path,label,Patient ID", visits))
    assert by_column["grouping"] == {"by": "the column 'patient id'", "n_groups": 40, "n_copies": 0, "largest": 3}
    bare = write_table(tmp_path / "b.csv", "path,label", [row[:2] for row in visits])
    leaky, by_path = run("crossval", bare), run("crossval", bare, "--patient-pattern", r"patient(\d+)")
    assert leaky["grouping"]["by"] is None and "--patient-pattern 'patient(\\d+)'" in leaky["err"]
    assert leaky["error_rate"] < 0.1 and by_path["error_rate"] == by_column["error_rate"] > 0.25
    assert by_path["largest_class_error"] == 0.5
    assert np.diff(by_path["error_interval"]) > 1.3 * 2 * 1.96 * (0.25 / 120) ** 0.5
    assert run("train", bare, out="model")["grouping"]["n_groups"] == 120
    assert run("evaluate", tmp_path / "model", tmp_path / "a.csv")["grouping"]["n_groups"] == 40


def test_a_group_too_large_for_a_fold_is_named(run, visits, tmp_path, write_table):
    rows = [(name, label, "big" if patient >= 10 else patient) for name, label, patient in visits]
    metrics = run("crossval", write_table(tmp_path / "a.csv", "path,label,patient", rows))
    assert "patient10_0.png holds 90 of the 120 images" in metrics["err"] and metrics["grouping"]["largest"] == 90


@pytest.fixture
def with_copies(visits, tmp_path):
    originals = [row[:2] for row in visits[::3]]
    for name, _ in originals:
        Image.open(tmp_path / name).resize((70, 70)).point(lambda v: v * v // 255).save(tmp_path / f"{name}.jpg")
    return originals, [(f"{name}.jpg", label) for name, label in originals]


def test_copies_stay_together_even_where_the_fold_column_parts_them(run, run_cli, with_copies, tmp_path, write_table):
    rows = [*with_copies[0], *with_copies[1]]
    metrics = run("crossval", write_table(tmp_path / "a.csv", "path,label", rows))
    assert metrics["error_rate"] > 0.25 and metrics["grouping"]["n_copies"] == 40
    table = write_table(tmp_path / "b.csv", "path,label,fold", [(*row, n % 7) for n, row in enumerate(rows)])
    metrics = run("crossval", table)
    assert metrics["error_rate"] > 0.25 and "the fold column parts: 40" in metrics["err"]
    assert "beside the fold column" in run_cli("crossval", table, "--out", tmp_path / "x", "data.folds=5")[2]


def test_the_overlap_counts_copies_and_calls_unknown_patients_unknown(run, visits, with_copies, tmp_path, write_table):
    training = write_table(tmp_path / "a.csv", "path,label", with_copies[0][:30])
    metrics = run("train", training, "--test", write_table(tmp_path / "b.csv", "path,label", with_copies[1][20:]))
    assert metrics["overlap"] == {"patients": None, "identical_images": 0, "copies": 10}

    def shared_patients(training, test_rows):
        test = write_table(tmp_path / "test.csv", "path,label,subject_id", test_rows)
        return run("train", training, "--test", test)["overlap"]["patients"]

    training = write_table(tmp_path / "a.csv", "path,label,patient", visits[:59])
    assert [shared_patients(training, rows) for rows in (visits[59:], visits[60:], visits[:3])] == [1, 0, 1]
    run("audit", training, out="audit")
    assert shared_patients(tmp_path / "audit/suspects.csv", visits[59:]) is None


def test_headers_tell_the_overlap_behind_an_audits_made_up_ids(run, tmp_path, write_table):
    for number in range(24):
        tags = {"PatientID": f"p{number // 2}", "ViewPosition": ("AP", "PA")[number % 2]}
        write_header(tmp_path / ("new" if number > 16 else "old") / str(number), exposure(number, 0), **tags)
    run("audit", tmp_path / "old", "--label", "ViewPosition", out="audit")
    test = write_table(tmp_path / "test.csv", "path,label", [(f"new/{n}", "AP") for n in range(17, 24)])
    assert run("train", tmp_path / "audit/suspects.xlsx", "--test", test)["overlap"]["patients"] == 1


def test_a_model_knows_its_codes_under_another_sites_meanings(run, tmp_path):
    for site, meanings in (("here", ("AP", "PA")), ("there", ("antero-posterior", "postero-anterior"))):
        for number in range(12):
            code = pydicom.Dataset()
            code.CodingSchemeDesignator, code.CodeValue, code.CodeMeaning = "99X", str(number % 2), meanings[number % 2]
            write_header(tmp_path / site / str(number), exposure(number % 2, number), ViewCodeSequence=[code])
    run("train", tmp_path / "here", "--label", "ViewCodeSequence", out="model")
    assert run("evaluate", tmp_path / "model", tmp_path / "there", "--label", "ViewCodeSequence")["error_rate"] == 0


def test_a_missed_review_target_is_told(run, tmp_path, write_table):
    for number in range(300):
        exposure(number % 2, number).save(tmp_path / f"{number}.png")
    training = write_table(tmp_path / "a.csv", "path,label", [(f"{n}.png", n % 2) for n in range(260)])
    test = write_table(tmp_path / "b.csv", "path,label", [(f"{n}.png", 0) for n in range(260, 300)])
    assert (
        "target error of 5.0% was missed" in run("train", training, "--test", test, "review.target_error=0.05")["err"]
    )


def test_missing_files_get_one_line_and_other_faults_a_few(run_cli, visits, tmp_path, write_table):
    table = write_table(tmp_path / "a.csv", "path,label", [(f"x/{n}.png", n % 2) for n in range(3000)])
    status, _, err = run_cli("crossval", table, "--out", tmp_path / "run")
    assert status == 1 and err.count("\n") == 1 and "3,000 of the 3,000" in err and "--images" in err
    table = write_table(tmp_path / "a.csv", "path,label,patient", [*visits, *[(f"{n}.png", "A", n) for n in range(50)]])
    status, _, err = run_cli("crossval", table, "--out", tmp_path / "run")
    assert status == 1 and err.count("\n") == 4 and "47 more" in err and "skip_unreadable" in err


@pytest.mark.parametrize(
    ("data", "flag"),
    [("d", "--patient"), ("d", "--path-column"), ("d", "--images"), ("d.npz", "--label"), ("d.npz", "--patient")],
)
def test_an_argument_that_cannot_apply_is_refused(run_cli, data, flag, tmp_path):
    np.savez(tmp_path / "d.npz", train_images=np.eye(9).reshape(9, 3, 3), train_labels=np.arange(9) % 2)
    for label in "AB":
        (tmp_path / "d" / label).mkdir(parents=True)
        exposure(0, 0).save(tmp_path / "d" / label / "0.png")
    status, _, err = run_cli("crossval", tmp_path / data, flag, "PatientID", "--out", tmp_path / "run")
    assert status == 1 and f"{flag} PatientID cannot apply" in err


def test_a_repeated_argument_is_refused(run_cli):
    with pytest.raises(SystemExit, match="2"):
        run_cli("train", "data", "--test", "a", "--test", "b", "--out", "run")
