"""Several targets, results to analyse, replay, vectors and added cues, on the command line."""

import csv
import json
import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import yaml
from scipy.stats import binomtest, ttest_rel
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import ccm_gpu
from ccm_gpu.learning.metrics import paired_difference

QUICK = ("method=ccm", "image_size=96", "ccm.n_points=150", "ccm.n_samples=2000")
TARGETS = ("--label", "pattern", "--label", "tags", "--label", "luck", "--label-separator", "|")


def rows_of(source):
    return list(csv.DictReader((source if isinstance(source, str) else source.read_text("utf-8-sig")).splitlines()))


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture
def data(table, tmp_path):
    tags = {"stripes": "straight", "checks": "straight|crossed", "rings": "round"}
    lines = ["path,pattern,tags,luck,patient"]
    for number, row in enumerate(rows_of(table)):
        pattern, luck = "" if number == 4 else row["label"], "ab"[number * 7 % 5 < 2]
        lines.append(f"{table.parent / row['path']},{pattern},{tags[row['label']]},{luck},{row['patient']}")
    (tmp_path / "data.csv").write_text("\n".join(lines))
    return tmp_path / "data.csv"


@pytest.fixture
def run(run_cli, tmp_path):
    def run(name, *words):
        status, _, err = run_cli(*words, "--out", tmp_path / name)
        assert status == 0, err
        return tmp_path / name

    return run


def test_class_figures_equal_scikit_learns(run, data):
    folder = run("run", "crossval", data, "--label", "luck", *QUICK)
    rows, chances = rows_of(folder / "predictions.csv"), rows_of(folder / "probabilities.csv")
    assert list(rows[0]) == ["path", "predicted", "confidence", "label", "fold", "group", "pose", "unfamiliar"]
    assert len({row["fold"] for row in rows}) == 5 and len({(row["group"], row["fold"]) for row in rows}) == 12
    assert [float(one[row["predicted"]]) for one, row in zip(chances, rows, strict=True)] == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=2e-6
    )
    for label, figures in metrics_of(folder)["classes"].items():
        truth, guess = ([row[name] == label for row in rows] for name in ("label", "predicted"))
        area = roc_auc_score(truth, [float(row[label]) for row in chances])
        expected = (sum(truth), recall_score(truth, guess), precision_score(truth, guess), area)
        assert tuple(figures.values()) == pytest.approx(expected)


def test_several_targets_through_every_command(run, run_cli, data, table, tmp_path):
    check = metrics_of(run("check", "crossval", data, *TARGETS, *QUICK))
    pattern, tags, luck = check["targets"].values()
    assert (pattern["error_rate"], pattern["n_images"], tags["error_rate"], tags["mean_auc"]) == (0, 35, 0, 1)
    assert list(tags["classes"]) == ["crossed", "round", "straight"] and check["error_rate"] == luck["error_rate"] > 0.2
    assert (tmp_path / "check/report.html").read_text().count("Confusion matrix") == 3

    suspects = rows_of(run("audit", "audit", data, *TARGETS, *QUICK) / "suspects.csv")
    (unlabelled,) = (row for row in suspects if not row["pattern"])
    assert (unlabelled["predicted:pattern"], unlabelled["score:pattern"]) == ("checks", "")
    model = run("model", "train", tmp_path / "audit/suspects.xlsx", *TARGETS, *QUICK)
    (row,) = rows_of(run_cli("predict", model, table.parent / "01.png")[1])
    assert (row["predicted:pattern"], row["predicted:tags"]) == ("checks", "crossed|straight")

    assert metrics_of(run("all", "evaluate", model, data))["targets"]["tags"]["error_rate"] == 0
    assert metrics_of(run("one", "evaluate", model, data, "--label", "tags"))["error_rate"] == 0
    assert "model's targets" in run_cli("evaluate", model, data, "--label", "patient", "--out", tmp_path / "x")[2]
    out = run_cli("explain", model, table.parent / "02.png", "--label", "tags", "--out", tmp_path / "why.png")[1]
    assert out.startswith("tags: round")
    assert rows_of(run_cli("similar", model, table.parent / "02.png", "--in", data)[1])[0]["label"].startswith("rings")
    assert [row["target"] for row in rows_of(run_cli("compare", tmp_path / "check", tmp_path / "one")[1])] == ["tags"]


def test_sets_are_compared_with_combinations_as_classes(run, run_cli, data):
    words = ("crossval", data, "--label", "tags", *QUICK)
    runs = run("classes", *words), run("sets", *words, "--label-separator", "|")
    assert rows_of(run_cli("compare", *runs)[1])[0]["difference"] == "0.0"
    joined = ("--label", "tags+luck", "--label-separator", "|", "--out", runs[0] / "x")
    assert "would join sets" in run_cli("crossval", data, *joined)[2]


def test_compare_pairs_the_images_and_counts_patients(run, run_cli, data, table):
    first = run("first", "crossval", data, "--label", "pattern", *QUICK)
    second = run("second", "crossval", data, "--label", "pattern", "method=nearest", "thumbnail.side=2")
    worse, same = rows_of(run_cli("compare", first, second, first)[1])
    assert float(worse["difference"]) == pytest.approx(metrics_of(second)["error_rate"], abs=1e-6)
    patients = {
        row["group"] for row in rows_of(second / "predictions.csv") if row["label"] not in ("", row["predicted"])
    }
    assert float(worse["low"]) > 0 and float(worse["p_value"]) == pytest.approx(2 / 2 ** len(patients), rel=0.01)
    assert [float(same[name]) for name in ("difference", "low", "high", "p_value")] == [0, 0, 0, 1]
    for other, cause in (((table,), "shares 0 of"), ((data, "--label", "luck"), "other labels")):
        assert cause in run_cli("compare", first, run(cause, "crossval", *other, "method=nearest"))[2]


@pytest.fixture
def compared(run_cli, tmp_path):
    def compare(*tables):
        for number, text in enumerate(tables):
            (tmp_path / f"{number}.csv").write_text(text)
        status, out, err = run_cli("compare", tmp_path / "0.csv", tmp_path / "1.csv")
        return err if status else rows_of(out)[0]

    return compare


PREDICTED = "path,predicted,confidence,label,group\na,x,0.9,x,0\nb,x,0.6,y,0\nc,y,0.8,y,2\nd,,,y,3\n"


@pytest.mark.parametrize(
    "saved",
    [
        PREDICTED.replace(",", ";").replace(".", ","),
        PREDICTED.replace(",", "\t"),
        "Results\n\n" + PREDICTED.replace("path,predicted", "Path,Predicted").replace(",", " , "),
        PREDICTED.replace("0.9,x", "0.9,X"),
    ],
)
def test_compare_reads_predictions_as_people_save_them_and_scores_no_withheld_one(compared, saved):
    row = compared(PREDICTED, saved)
    assert (row["n_images"], row["error_rate"], row["difference"]) == ("3", "0.333333", "0.0")


@pytest.mark.parametrize("labels", [("-1", "1"), ("A+", "A-"), ("A+", "A"), ("1.5", "5.1")])
def test_compare_tells_signs_apart(compared, labels):
    assert "has other labels" in compared(*(PREDICTED.replace("y", label) for label in labels))


def test_the_paired_test_against_scipy_and_by_enumeration():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 60)) < [[0.2], [0.4]]
    *interval, p_value = paired_difference(first, second, np.arange(60))
    assert interval == pytest.approx(ttest_rel(second * 1, first * 1).confidence_interval())
    assert p_value == pytest.approx(binomtest((second & ~first).sum(), (first != second).sum()).pvalue)
    sums = (second * 1 - first).reshape(10, 6).sum(1)
    expected = np.mean([abs(sums @ signs) >= abs(sums.sum()) for signs in product((-1, 1), repeat=10)])
    assert paired_difference(first, second, np.arange(60) // 6)[2] == pytest.approx(expected)


def test_a_run_is_repeated_from_its_config(run, run_cli, data, table):
    words = ("crossval", data, "--label", "luck")
    first = run("${x}", *words, "experiment=bag", "image_size=96", "ccm.n_clusters=7", "seed=3", "data.folds=3")
    config = ("--config", first / "config.yaml")
    again = run("again", *words, *config)
    for name in ("predictions.csv", "probabilities.csv", "config.yaml"):
        assert (again / name).read_text() == (first / name).read_text()
    metrics = metrics_of(first)
    assert metrics["command"][:2] == ["ccm-gpu", "crossval"] and metrics["versions"]["ccm-gpu"] == ccm_gpu.__version__
    assert metrics["data_digest"] == metrics_of(again)["data_digest"] and "differ" not in str(
        metrics_of(again)["notes"]
    )
    assert "labels, groups or folds differ" in str(metrics_of(run("other", "train", table, *config))["notes"])

    def settings(*words):
        return yaml.safe_load(run_cli(*words, *config, "--cfg", "job")[1])

    assert settings("train", "ccm.n_points=9")["ccm"].items() >= {"n_points": 9, "n_clusters": 7}.items()
    other = settings("crossval", "method=nearest")
    assert (other["name"], other["seed"], "ccm" in other) == ("nearest", 3, False)
    assert "ccm" not in settings("predict")
    assert len(rows_of(run("sweep", *words, *config, "-m", "svm.C=1,10") / "sweep.csv")) == 2
    (first / "metrics.json").write_text("cut sh")
    assert metrics_of(run("despite", *words, *config))["error_rate"] == metrics["error_rate"]
    assert "config.yaml of a RUN" in run_cli(*words, "--config", first / "report.html", "--out", first / "x")[2]
    (first / "config.yaml").write_text("svm:\n\tC: 3\n")
    assert "at line 2" in run_cli(*words, *config, "--out", first / "x")[2]


def test_the_version_the_settings_and_the_help(run_cli, capsys):
    assert yaml.safe_load(run_cli("--cfg", "job", "method=ccm")[1])["ccm"]["n_points"] == 1000
    for flag, expected in (("--version", ccm_gpu.__version__), ("--help", "review.target_error")):
        with pytest.raises(SystemExit, match="0"):
            run_cli(flag)
        assert expected in capsys.readouterr().out


def test_embed_saves_what_transform_gives(run, run_cli, table, tmp_path):
    model, out = run("model", "train", table, *QUICK), tmp_path / "vectors.npz"
    status, _, err = run_cli("embed", model, table.parent, "gone.png", "--out", out)
    paths, vectors = np.load(out).values()
    assert status == 1 and "gone.png" in err and paths.tolist() == sorted(map(str, table.parent.glob("*.png")))
    np.testing.assert_array_equal(vectors, ccm_gpu.load(model).transform(paths.tolist()))
    assert "--overwrite" in run_cli("embed", model, table.parent, "--out", out)[2]


PLUGIN = """
from dataclasses import dataclass
import torch, ccm_gpu

@dataclass
class Slopes(ccm_gpu.SimpleCue):
    power: int = 1

    def describe(self, image):
        return torch.stack([image.diff(dim=dim).abs().pow(self.power).mean() for dim in (0, 1)])
"""


def test_an_installed_cue_works_and_a_model_cannot_summon_it(run_cli, table, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ccm_gpu.cues]\nslopes = mine:Slopes\nbroken = nowhere:Cue\n")
    commands = [
        ["train", table, "--out", "alone", "method=slopes", "slopes.power=2"],
        ["evaluate", "alone", table, "--out", "scored"],
        ["train", table, "--out", "added", "method=nctu1", "+cue=slopes", "tune=false"],
    ]
    script = f"from ccm_gpu.cli import main; assert not any(map(main, {json.dumps(commands, default=str)}))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "broken" in done.stderr, done.stderr
    assert metrics_of(tmp_path / "scored")["error_rate"] < 0.3
    assert [term["cue"] for term in metrics_of(tmp_path / "added")["chosen"][0]["terms"]] == ["nctu", "slopes"]
    assert b"mine" not in (tmp_path / "alone/model.safetensors").read_bytes()
    assert "uses the cue slopes, which is not installed" in run_cli("predict", tmp_path / "alone", table.parent)[2]
