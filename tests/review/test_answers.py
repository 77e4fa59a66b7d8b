import csv
import json
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ccm_gpu import Review, UserError
from ccm_gpu.review.answers import Change, saved_answers
from ccm_gpu.review.dataset import reviewed_dataset


def test_only_what_a_person_confirmed_is_changed_or_trained_on(audits):
    run, path = audits.messy(pictures=True), audits.path
    review = Review(run)
    assert saved_answers(run).changes() == [] and not (run / "answers.sqlite").exists()
    review.answer({Path(path(0)): " CHEST ", path(2): "new  class", path(3): "chest", path(5): "hand"})
    review.answer({path(0): ["trunk", "Flat"]}, "tags")
    review.merge(["thorax", "chest"], "chest")
    review.exclude([path(5), path(9)])
    assert saved_answers(run).changes() == [
        Change(path(0), "part", "hand", "chest"),
        Change(path(2), "part", None, "new class"),
        Change(path(6), "part", "thorax", "chest"),
        Change(path(0), "tags", None, "flat|trunk"),
    ]
    data = reviewed_dataset(run)
    labels = dict(zip(data.names, data.targets["part"].cells, strict=True))
    assert {*map(path, range(60))} - labels.keys() == {path(5), path(9), path(12)}
    assert [labels[path(n)] for n in (0, 1, 2, 4, 6)] == ["chest", "knee", "new class", None, "chest"]
    assert path(5) not in review.labels() and path(5) not in review.queue(100, "tags")


@pytest.mark.parametrize("seed", range(3))
def test_any_steps_give_what_a_plain_table_would_and_undo_restores_it(audits, seed):
    run, rng, names = audits.messy(), random.Random(seed), ["chest", "hand", "knee", "thorax", "other"]
    review, paths = Review(run), [*map(audits.path, range(8))]
    archive = dict(zip(paths, saved_answers(run).labels("part").cells, strict=False))
    history = [(archive, {}, set())]
    for _ in range(30):
        (archive, given, excluded), path, name = history[-1], rng.choice(paths), rng.choice(names)
        action, old = rng.choice(["answer", "answer", "exclude", "reopen", "merge", "undo"]), archive[paths[3]]
        if action == "answer":
            review.answer({path: name})
            history.append((archive, given | {path: name}, excluded - {path}))
        elif action == "exclude":
            review.exclude(path)
            history.append((archive, given, excluded | {path}))
        elif action == "reopen":
            review.reopen([path])
            history.append((archive, {key: x for key, x in given.items() if key != path}, excluded - {path}))
        elif action == "merge" and old != name:
            review.merge([old], name)
            history.append((*({k: name if x == old else x for k, x in y.items()} for y in (archive, given)), excluded))
        elif action == "undo" and len(history) > 1:
            review.undo()
            history.pop()
        (archive, given, excluded), answers = history[-1], saved_answers(run)
        assert (answers.labels("part").cells[:8], answers.excluded) == ([*(archive | given).values()], excluded)


def test_reviews_side_by_side_lose_nothing(audits):
    run = audits.messy()
    reviews = [Review(run) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: reviews[n % 4].answer({audits.path(n): f"label {n}"}), range(24)))
    assert [reviews[0].labels()[audits.path(n)] for n in range(24)] == [f"label {n}" for n in range(24)]


def test_paths_as_tables_give_them(audits, monkeypatch):
    review = Review(audits.messy())
    (audits.folder / "link").symlink_to("images")
    monkeypatch.chdir(audits.folder)
    names = ["images/000/IM1", "001/IM1", Path("link/002/IM1"), f"../../{audits.folder.name}/images/003/IM1"]
    review.answer(dict.fromkeys(names, "x"))
    assert [*saved_answers(audits.run).given["part"]] == [*map(audits.path, range(4))]


def test_senseless_answers_are_refused_whole(audits):
    review, path = Review(audits.messy()), audits.path(0)
    for bad, message in (
        ({"IM1": "x"}, "fits 60 of"),
        ({"/elsewhere/000/IM1": "x"}, "not among"),
        ({audits.path(1): " "}, "is no label"),
        ({audits.path(1): float("nan")}, "is no label"),
        ({audits.path(1): ["a", "b"]}, "one label for each"),
        ({audits.path(1): "x" * 201}, "at most 200"),
    ):
        with pytest.raises(UserError, match=message):
            review.answer({path: "chest"} | bad)
    with pytest.raises(UserError, match="choose one of part, tags"):
        review.answer({path: "chest"}, "view")
    with pytest.raises(UserError, match="no label of part"):
        review.merge(["torax"], "chest")
    assert not review.state().steps


def test_a_damaged_log_is_named_and_kept(audits):
    run = audits.messy()
    (run / "answers.sqlite").write_text("my own notes, which are long enough to hold a header")
    with pytest.raises(UserError, match=r"answers\.sqlite: file is not a database"):
        Review(run)
    assert (run / "answers.sqlite").read_text().startswith("my own")


def test_a_step_is_committed_before_it_is_confirmed(audits):
    Review(audits.messy()).answer({audits.path(0): "chest"})
    ((content,),) = sqlite3.connect(audits.run / "answers.sqlite").execute("SELECT content FROM steps")
    assert json.loads(content) == ["part", {audits.path(0): "chest"}]


def test_from_no_labels_through_a_repeated_audit_to_a_model(run_cli, table, tmp_path):
    images, run = tmp_path / "images", tmp_path / "run"
    shutil.copytree(table.parent, images, ignore=shutil.ignore_patterns("*.csv", "35.png"))
    truth = {str(images / row["path"]): row["label"] for row in csv.DictReader(table.read_text().splitlines())}
    assert run_cli("audit", images, "--out", run, "method=nearest")[0] == 0
    assert "no image has a label yet" in run_cli("train", run, "--out", tmp_path / "model")[2]
    review = Review(run)
    asked = review.queue(15)
    review.answer({path: truth[path] for path in asked})

    Path(asked[0]).unlink()
    shutil.copy(table.parent / "35.png", images)
    assert run_cli("audit", images, "--out", run, "--overwrite", "method=nearest")[0] == 0
    labels = review.labels()
    assert labels.keys() == truth.keys() - {asked[0]} and all(labels[path] == truth[path] for path in asked[1:])
    assert not set(asked) & set(review.queue(100)) and len(review.queue(100)) == 21
    assert run_cli("train", run, "--out", tmp_path / "model", "method=nearest")[0] == 0
    assert json.loads((tmp_path / "model/metrics.json").read_text())["n_training_images"] == 14
