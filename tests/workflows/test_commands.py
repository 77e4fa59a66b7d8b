import csv
import io
import json
import shutil
import subprocess
import sys

import openpyxl
import pytest
import yaml
from PIL import Image

from ccm_gpu import cli

QUICK = ("method=ccm", "image_size=96", "ccm.n_points=150", "ccm.n_samples=2000")


def rows_of(source):
    return list(csv.DictReader(io.StringIO(source if isinstance(source, str) else source.read_text("utf-8-sig"))))


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def rewritten(table, path, change):
    """A copy of the table, elsewhere, with `change(number, row)` merged into each row; None drops the row."""
    rows = [row | {"path": table.parent / row["path"]} for row in rows_of(table)]
    rows = [row | changes for number, row in enumerate(rows) if (changes := change(number, row)) is not None]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "é, a=${b}"
    assert cli.main(["train", str(table), "--out", str(run), *QUICK]) == 0
    return run


def test_train_reports_test_error_unseen_labels_and_overlap(run_cli, table, tmp_path):
    data = rewritten(table, tmp_path / "a.csv", lambda n, _: {} if n < 28 else None)
    relabel = {35: {"label": "new"}, 34: {"label": "CHECKS "}}
    test = rewritten(table, tmp_path / "b.csv", lambda n, _: relabel.get(n, {}) if n >= 27 else None)
    status, out, err = run_cli("train", data, "--test", test, "--out", tmp_path / "run", *QUICK, "tune=false")
    metrics = metrics_of(tmp_path / "run")
    assert status == 0 and "11.1%" in out and "unseen in training" in err and "overlap" in err
    assert (metrics["error_rate"], metrics["n_images"], metrics["unseen_labels"]) == (1 / 9, 9, ["new"])
    assert metrics["overlap"] == {"patients": 1, "identical_images": 1, "copies": 1}
    assert "largest class errs on 66.7%" in out and metrics["seconds"]["describe"] > 0
    assert {row["confidence"] for row in rows_of(tmp_path / "run/predictions.csv")} == {""}
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["ccm"]["n_points"] == 150


def test_training_alone_claims_no_error_and_names_no_patient(model):
    assert metrics_of(model)["error_rate"] is None
    assert len([*model.iterdir()]) == 6 and not any(b"secret" in path.read_bytes() for path in model.iterdir())


def test_a_model_is_used_on_class_folders(run_cli, few_phantoms, tmp_path):
    assert run_cli("train", few_phantoms, "--out", tmp_path / "model", "method=nearest")[0] == 0
    assert "error 0.0%" in run_cli("evaluate", tmp_path / "model", few_phantoms, "--out", tmp_path / "run")[1]
    image = few_phantoms / "chest/3.png"
    _, out, err = run_cli("similar", tmp_path / "model", image, "--in", few_phantoms)
    assert out.splitlines()[1:2] == ["chest/3.png,chest,1.0"], err
    assert run_cli("predict", tmp_path / "model", image, "--out", tmp_path / "labels.xlsx")[0] == 0
    assert openpyxl.load_workbook(tmp_path / "labels.xlsx").active["B2"].value == "chest"


def test_evaluate_and_predict_agree(run_cli, model, table, tmp_path):
    assert run_cli("evaluate", model / "model.safetensors", table, "--out", tmp_path, "seed=3")[0] == 0
    status, out, err = run_cli("predict", model, table.parent)
    assert (status, err, metrics_of(tmp_path)["error_rate"]) == (0, "", 0)
    pairs = [[(r["predicted"], r["confidence"]) for r in rows_of(s)] for s in (out, tmp_path / "predictions.csv")]
    assert pairs[0] == pairs[1] and len(pairs[0]) == 36


def test_predict_labels_what_it_can_and_gives_reasons_for_the_rest(run_cli, model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(table.parent / "00.png", "a=b.PNG")
    (tmp_path / "cut.png").write_bytes((table.parent / "01.png").read_bytes()[:300])
    status, _, err = run_cli("predict", model, "a=b.PNG", "cut.png", "--out", "x=1.csv", "gone.png")
    good, cut, gone = rows_of(tmp_path / "x=1.csv")
    assert status == 1 and err.count("\n") == 1
    assert (good["predicted"], good["problem"], cut["predicted"]) == ("stripes", "", "")
    assert "cut short" in cut["problem"] and "no such file" in gone["problem"]


def test_crossval_uses_given_folds_and_keeps_labels_as_text(run_cli, table, tmp_path):
    names = {"stripes": "01", "checks": "1", "rings": "NA"}
    data = rewritten(table, tmp_path / "a.csv", lambda n, row: {"label": names[row["label"]], "fold": n // 12})
    assert run_cli("crossval", data, "--out", tmp_path / "run", *QUICK)[0] == 0
    assert (metrics_of(tmp_path / "run")["n_folds"], metrics_of(tmp_path / "run")["error_rate"]) == (3, 0)
    assert [row["predicted"] for row in rows_of(tmp_path / "run/predictions.csv")] == ["01", "1", "NA"] * 12


def test_irma_codes_get_a_hierarchical_error_and_stars(run_cli, table, tmp_path):
    def code(number, row):  # the last position of the stripes' code is a coin toss
        return {"label": f"1121-110-41{number % 2 + 1}-700" if row["label"] == "stripes" else "1121-120-500-700"}

    data = rewritten(table, tmp_path / "a.csv", code)
    status, out, _ = run_cli("crossval", data, "--out", tmp_path / "run", *QUICK, "review.target_error=0.3")
    metrics, rows = metrics_of(tmp_path / "run"), rows_of(tmp_path / "run/predictions.csv")
    assert status == 0 and "unofficial" in out and 0 < metrics["hierarchical_error"]["mean"] < metrics["error_rate"]
    assert any(row["hedged_code"] == "1121-110-41*-700" and row["review"] == "yes" for row in rows)
    assert 0 < metrics["review"]["marked_fraction"] < 1


def test_a_column_of_ids_is_refused_as_labels(run_cli, table, tmp_path, monkeypatch):
    monkeypatch.setattr("ccm_gpu.learning.labels.MOST_CLASSES", 10)
    assert "12 classes, over the limit" in run_cli("train", table, "--label", "patient", "--out", tmp_path / "run")[2]


def test_explain_and_similar(run_cli, model, table, tmp_path):
    image = table.parent / "02.png"
    status, out, _ = run_cli("explain", model, image, "--out", tmp_path / "why.png")
    assert status == 0 and out.startswith("rings") and Image.open(tmp_path / "why.png").width > 500
    status, out, _ = run_cli("similar", model, image, "--in", table, "--top", 3, "--out", tmp_path / "why.png")
    assert status == 0 and [row["label"] for row in rows_of(out)] == ["rings"] * 3


def test_bad_files_are_listed_at_once_or_skipped(run_cli, table, tmp_path):
    (tmp_path / "text.png").write_text("no image")
    (tmp_path / "cut.png").write_bytes((table.parent / "01.png").read_bytes()[:300])
    bad = {1: {"path": "gone.png"}, 2: {"path": "text.png"}, 3: {"path": "cut.png"}}
    command = ("crossval", rewritten(table, tmp_path / "a.csv", lambda n, _: bad.get(n, {})), "--out", tmp_path / "run")
    status, _, err = run_cli(*command, *QUICK)
    assert status == 1 and "gone.png" in err and "text.png" in err and not (tmp_path / "run").exists()
    assert run_cli(*command, *QUICK, "data.skip_unreadable=true", "report.thumbnails=false")[0] == 0
    assert (metrics_of(tmp_path / "run")["n_images"], metrics_of(tmp_path / "run")["error_rate"]) == (33, 0)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train gone.csv --out run", "gone.csv"),
        ("train one.csv --out run", "only one class"),
        ("train TABLE --out run svm.c=1", "svm.c"),
        ("train TABLE --out run +colour=1", "colour"),
        ("train TABLE --out run data=folder", "data.folds"),
        ("train TABLE --out run +svm.colour=1", "svm.colour"),
        ("train TABLE --out run ~svm", "only a cue"),
        ("train TABLE --out run method=null", "method=null"),
        ("train TABLE --out run name=ccm", "use method=ccm"),
        ("train TABLE --out run experiment=bag method=fusion", "variant of ccm"),
        ("train TABLE --out run data.folds=3", "only with crossval"),
        ("train TABLE --out run tune=false inner_folds=3", "inner_folds"),
        ("train TABLE --out run --patient-pattern nobody(.)", "matches no image"),
        ("train TABLE --out run --patient-pattern [", "no regular expression"),
        ("train TABLE --out run --patient-pattern png", "no group"),
        ("train TABLE --out run --patient patient --patient-pattern (.)", "not both"),
        ("train TABLE --out run --images nowhere", "is no folder"),
        ("predict MODEL MODEL x.png", "second MODEL"),
        ("predict MODEL x.png MODEL/model.safetensors", "second MODEL"),
        ("predict MODEL x.png --overwrite", "needs --out"),
        ("similar MODEL x.png --in TABLE review.target_error=0.1", "review.target_error"),
        ("clear-cache seed=1", "seed=1"),
        ("train TABLE --out run -m svm.CC=1,2", "svm.CC"),
        ("train TABLE --out run hydra.mode=MULTIRUN seed=1,2", "-m"),
        ("predict MODEL TABLE --out MODEL/predictions.csv", "--overwrite"),
        ("train TABLE --out run method=nope", "method=nope"),
        ("train TABLE --out run method=ccm ccm.n_points=many", "many"),
        ("train TABLE --out run method=nctu1 ccm.n_points=5", "ccm.n_points"),
        ("train TABLE --out run svm.C=1,2", "-m"),
        ("train TABLE --out run svm.C=[", "'['"),
        ("train TABLE --out run tune=maybe", "tune=maybe"),
        ("train TABLE --out run device=cuda:99", "device=cuda:99"),
        ("train TABLE --out run tune=false review.target_error=0.1", "review.target_error"),
        ("train TABLE --out one.csv", "is a file"),
        ("train TABLE --out MODEL", "--overwrite"),
        ("evaluate MODEL TABLE --out MODEL --overwrite", "is an input"),
        ("predict MODEL x.png ccm.n_points=5", "fixed"),
        ("predict MODEL x.png method=ccm", "fixed"),
        ("predict MODEL x.png --out one.csv", "--overwrite"),
        ("predict MODEL .", "holds no image"),
        ("predict cut.safetensors x.png", "cut short"),
        ("explain MODEL gone.png --out why.png", "gone.png"),
    ],
)
def test_a_mistake_gets_one_line(command, named, run_cli, model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewritten(table, tmp_path / "one.csv", lambda *_: {"label": "same"})
    (tmp_path / "cut.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-9])
    status, out, err = run_cli(
        *(word.replace("TABLE", str(table)).replace("MODEL", str(model)) for word in command.split())
    )
    assert (status, out, err.count("\n")) == (1, "", 1) and named in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_fault_while_writing_harms_no_earlier_run(fault, run_cli, model, table, tmp_path, monkeypatch):
    def fail(**_):
        raise fault

    run = shutil.copytree(model, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.iterdir()}
    monkeypatch.setattr("ccm_gpu.workflows.run.results.render_page", fail)
    status, _, err = run_cli("train", table, "--out", run, "--overwrite", *QUICK, "seed=1")
    assert status and err.count("\n") == 1 and {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_real_write_limit_while_saving_the_model_gets_one_line(table, tmp_path):
    resource = pytest.importorskip("resource")
    result = subprocess.run(
        [sys.executable, "-m", "ccm_gpu", "train", table, "--out", tmp_path, "method=nearest", "device=cpu"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n"), [*tmp_path.iterdir()]) == (1, 1, [])


def test_overwrite_replaces_the_run_and_nothing_else(run_cli, model, table, tmp_path):
    run = shutil.copytree(model, tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    assert run_cli("crossval", table, "--out", run, "--overwrite", *QUICK)[0] == 0
    assert (run / "notes.txt").exists() and not (run / "model.safetensors").exists()


def test_help_imports_no_torch():
    script = "import sys, ccm_gpu.cli; ccm_gpu.cli.parse(['demo']); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
