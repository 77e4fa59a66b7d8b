import csv
import json
import shutil

import pytest

from ccm_gpu.cli import main, multirun
from ccm_gpu.features.extractor import Reader
from ccm_gpu.runtime.cache import passing_store


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def sweep(data, run, *words, method="nctu1"):
    return main(["crossval", str(data), "--out", str(run), "-m", f"method={method}", "tune=false", *words])


def table(run):
    return list(csv.DictReader((run / "sweep.csv").read_text().splitlines()))


def test_the_table_ranks_the_jobs_in_a_run_of_any_name(few_phantoms, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert sweep(few_phantoms, "é,${x}", "svm.C=0.01,10", "data.folds=2,5") == 0
    run = tmp_path / "é,${x}"
    rows = table(run)
    errors = [json.loads((run / row["run"] / "metrics.json").read_text())["error_rate"] for row in rows]
    assert [float(row["error_rate"]) for row in rows] == errors == sorted(errors)
    assert errors[0] < errors[-1]
    assert [row["rank"] for row in rows] == ["1", "2", "3", "4"]
    assert (run / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert "optimistic" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} <= {"é,${x}", "cache"}
    assert not (tmp_path / "cache/ccm_gpu").exists()
    assert {json.loads(path.read_text())["status"] for path in run.glob("*/job.json")} == {"finished"}


def test_seeds_are_averaged_and_share_a_rank(few_phantoms, tmp_path, capsys):
    assert sweep(few_phantoms, tmp_path / "run", "svm.C=0.01,10", "seed=0,1,2", "data.folds=2") == 0
    rows = table(tmp_path / "run")
    assert [(row["rank"], row["n_seeds"]) for row in rows] == [("1", "3")] * 3 + [("2", "3")] * 3
    for own in rows[:3], rows[3:]:
        errors = [float(row["error_rate"]) for row in own]
        assert len({row["svm.C"] for row in own}) == 1 and float(own[0]["mean_error"]) == pytest.approx(sum(errors) / 3)
    assert capsys.readouterr().out.count("finished") == 2


def test_a_failed_job_is_reported_and_the_rest_go_on(few_phantoms, tmp_path, capsys):
    assert sweep(few_phantoms, tmp_path / "run", "svm.C=-1,10") == 1
    finished, failed = table(tmp_path / "run")
    assert (finished["svm.C"], finished["status"]) == ("10", "finished")
    assert failed["status"].startswith("failed: svm.C=-1")
    assert "1 of 2 jobs did not finish" in capsys.readouterr().err


def test_repeating_an_interrupted_sweep_runs_only_what_is_missing(few_phantoms, tmp_path, monkeypatch):
    started, crossval = [], multirun.workflow("crossval")

    def interrupted_once(job):
        started.append(job.method.seed)
        if started == [1, 2]:
            raise KeyboardInterrupt
        return crossval(job)

    monkeypatch.setattr(multirun, "workflow", lambda _: interrupted_once)
    assert sweep(few_phantoms, tmp_path / "run", "seed=1,2,3") == 130
    assert sweep(few_phantoms, tmp_path / "run", "seed=1,2,3") == 0
    assert started == [1, 2, 2, 3]
    assert [row["status"] for row in table(tmp_path / "run")] == ["finished"] * 3


def test_a_sweep_of_other_data_is_refused(few_phantoms, tmp_path, capsys):
    data, run = shutil.copytree(few_phantoms, tmp_path / "data"), tmp_path / "run"
    assert sweep(data, run, "seed=1") == 0
    before = table(run)
    first, second, *_ = sorted(data.glob("*/*.png"))
    shutil.copy(first, second)
    assert sweep(data, run, "seed=2") == 1
    assert "holds a sweep of other data" in capsys.readouterr().err
    assert table(run) == before
    assert sweep(data, run, "seed=2", "--overwrite") == 0
    assert [row["seed"] for row in table(run)] == ["2"]


def test_the_cache_saves_work_and_changes_no_result(few_phantoms, tmp_path, monkeypatch):
    readings, batches = [], Reader.batches
    monkeypatch.setattr(Reader, "batches", lambda *arguments: readings.append(1) or batches(*arguments))
    predictions = {}
    for enabled, n_readings in (("true", 1), ("null", 1), ("false", 4)):
        readings.clear()
        words = ["ccm.n_points=100", "ccm.n_clusters=4,6", "svm.C=0.1,10", "data.folds=2", f"cache.enabled={enabled}"]
        assert sweep(few_phantoms, tmp_path / enabled, *words, method="ccm") == 0
        assert len(readings) == n_readings
        predictions[enabled] = {
            (row["ccm.n_clusters"], row["svm.C"]): (tmp_path / enabled / row["run"] / "predictions.csv").read_text()
            for row in table(tmp_path / enabled)
        }
    assert predictions["true"] == predictions["null"] == predictions["false"]
    assert passing_store.cache_info().currsize == 0
    assert len(set(predictions["true"].values())) > 1
