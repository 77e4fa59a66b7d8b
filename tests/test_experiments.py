import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.svm import LinearSVC

import ccm_gpu
from ccm_gpu.data.datasets.dataset import load_dataset
from ccm_gpu.learning.metrics import wilson_interval

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def run_script(name, *words):
    result = subprocess.run([sys.executable, EXPERIMENTS / name, *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_setias_table_runs_on_any_data(table):
    lines = run_script("papers.py", "setia", table, "--test", table, "image_size=96").strip().splitlines()
    assert len(lines) == 6 and "published, on IRMA 2005" in lines[0]
    assert f"0.0% (0.0 to {100 * wilson_interval(0, 12)[1]:.1f})" in lines[2] and lines[2].endswith("8.1% |")


@pytest.mark.parametrize(
    "name",
    ["accuracy.py", "archive.py", "away.py", "invariance.py", "review.py", "safeguards.py", "targets.py", "speed.py"],
)
def test_the_other_scripts_start(name):
    assert "DATA" in run_script(name, "--help")


def test_the_papers_method_on_real_radiographs(run_cli, unifesp, tmp_path):
    status, out, _ = run_cli("crossval", unifesp, "--out", tmp_path, "method=ccm")
    assert status == 0 and float(out.split("error ")[1].split("%")[0]) <= 15.5


def test_the_default_method_on_real_radiographs(unifesp):
    data = load_dataset(unifesp)
    test, training = (data.subset([n for n, f in enumerate(data.folds) if f in folds]) for folds in ("0", "123"))
    model = ccm_gpu.make_classifier().fit(training.images, training.labels, training.patients.ids)
    error = 1 - model.score(test.images, test.labels)
    linear = LinearSVC().fit(model.transform(training.images), training.labels)
    assert error < 0.11 and 1 - linear.score(model.transform(test.images), test.labels) < error + 0.015
