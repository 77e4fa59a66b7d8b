"""The command `audit`, and `similar` among what it or `embed` has stored."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from ccm_gpu import cli
from ccm_gpu.curation.archive import Archive
from ccm_gpu.curation.modalities import other_modalities

QUICK = ("method=ccm", "image_size=96", "ccm.n_points=150", "ccm.n_samples=2000")
SMALL_FUSION = ("image_size=192", "~steered", "~relational", "~ccm", "upright.sides=[64]", "upright.n_pairs=8")


def rows_of(source):
    return list(csv.DictReader((source if isinstance(source, str) else source.read_text("utf-8-sig")).splitlines()))


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def write_dicom(path, pixels, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = pydicom.uid.ComputedRadiographyImageStorage, "1.2.3"
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if pixels is None:
        header.SOPClassUID = pydicom.uid.BasicTextSRStorage
    else:
        header.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8, generate_instance_uid=False)
    header.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture
def audit(run_cli, tmp_path):
    def audit(data, *words):
        status, out, err = run_cli("audit", data, "--out", tmp_path / "audit", "--overwrite", *words)
        assert status == 0, err
        tables = {name: rows_of(tmp_path / f"audit/{name}.csv") for name in ("suspects", "findings", "predictions")}
        return (
            metrics_of(tmp_path / "audit") | tables | {"counts": metrics_of(tmp_path / "audit")["findings"], "out": out}
        )

    return audit


def test_changed_labels_come_first_and_the_table_is_data(audit, run_cli, table, tmp_path, write_table):
    rows = [
        (table.parent / row["path"], row["label"].replace("rings", "=rings"), row["patient"]) for row in rows_of(table)
    ]
    rows = [(path, "=rings" if n in (3, 10) else label, patient) for n, (path, label, patient) in enumerate(rows)]
    found = audit(write_table(tmp_path / "a.csv", "path,label,patient", rows), *QUICK)
    rows, suspects = found["suspects"], tmp_path / "audit/suspects.csv"
    assert {(row["path"][-6:], row["predicted"]) for row in rows[:2]} == {("03.png", "stripes"), ("10.png", "checks")}
    assert found["estimated_wrong_labels"] == 2 and rows[0]["label"] == "'=rings" and not found["findings"]
    assert list(rows[0]) == ["path", "label", "predicted", "score", "patient", "confidence", "findings"]
    assert len({row["patient"] for row in rows}) == 12 and "secret" not in suspects.read_text()

    fixed = write_table(tmp_path / "fixed.csv", "path,label", [(row["path"], row["predicted"]) for row in rows])
    assert run_cli("train", fixed, "--test", suspects, "--out", tmp_path / "run", *QUICK)[0] == 0
    assert metrics_of(tmp_path / "run")["error_rate"] == 2 / 36
    assert "is an input" in run_cli("audit", suspects, "--out", tmp_path / "audit", "--overwrite")[2]


def test_the_audit_of_a_medmnist_file_is_data_too(audit, run_cli, textures, tmp_path):
    images, labels = np.stack([image[:60, :60] for image in textures[0]]), np.arange(36) % 3
    images[35] = 7
    np.savez(tmp_path / "set.npz", train_images=images, train_labels=labels[:, None])
    (blank,) = audit(tmp_path / "set.npz", *QUICK)["findings"]
    assert (blank["path"], blank["kind"]) == (str(tmp_path / "set.npz/train/35"), "blank")
    assert run_cli("crossval", tmp_path / "audit/suspects.csv", "--out", tmp_path / "run", *QUICK)[0] == 0
    assert (metrics_of(tmp_path / "run")["n_images"], metrics_of(tmp_path / "run")["error_rate"]) == (35, 0)


def test_one_run_finds_each_fault_of_an_archive_of_radiographs(audit, unifesp, tmp_path):
    by_label = {}
    for row in rows_of(unifesp):
        by_label.setdefault(row["label"], {}).setdefault(row["patient"], unifesp.parent / row["path"])

    def put(name, pixels, tag, modality="DX", **tags):
        write_dicom(
            tmp_path / "archive" / name, pixels, BodyPartExamined=tag, Modality=modality, PatientID=name, **tags
        )

    images = {}
    for label, count in (("chest", 70), ("pelvis", 25), ("cervical_spine", 25), ("skull", 1)):
        for number, path in enumerate([*by_label[label].values()][:count]):
            name, tag = f"{label}{number}", "THORAX" if label == "chest" and number % 5 < 2 else label.upper()
            images[name] = np.asarray(Image.open(path).convert("L").reduce(2))
            put(name, images[name], {"chest3": "PELVIS", "pelvis2": "THORAX", "pelvis5": ""}.get(name, tag))
    put("chest7", np.rot90(images["chest7"]), "CHEST")
    put("chest8", 255 - images["chest8"], "CHEST")
    put("again", np.asarray(Image.fromarray(images["pelvis1"]).reduce(2)), "PELVIS")
    put("slice", images["chest9"][40:160, 40:160], "CHEST", "CT")
    put("film", np.stack([images["chest9"]] * 2), "CHEST", "US")
    put("noise", np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8), "CHEST")
    put("empty", np.zeros((50, 50), np.uint8), "CHEST")
    put("report", None, "", "SR")
    (tmp_path / "archive/notes.txt").write_text("no image")

    found = audit(tmp_path / "archive", "--label", "BodyPartExamined", *SMALL_FUSION)
    findings = {Path(row["path"]).name: (row["kind"], row["detail"]) for row in found["findings"]}
    assert (findings.pop("chest7"), findings.pop("chest8")) == (("pose", "turned 90"), ("pose", "inverted"))
    assert findings.pop("again") == ("copy", str(tmp_path / "archive/pelvis1"))
    planted = {"slice": "other_modality", "film": "other_modality", "noise": "unfamiliar", "empty": "blank"}
    planted |= {"report": "not_an_image", "notes.txt": "not_an_image"}
    assert {name: findings.pop(name)[0] for name in planted} == planted and len(findings) <= 0.05 * len(images)
    assert (found["alike_labels"], found["unchecked_labels"]) == ([["CHEST", "THORAX"]], ["SKULL"])

    rows = {Path(row["path"]).name: row for row in found["suspects"]}
    assert {name: rows[name]["predicted"] for name in [*rows][:2]} == {"chest3": "CHEST", "pelvis2": "PELVIS"}
    assert (rows["chest0"]["predicted"], rows["chest7"]["predicted"]) == ("THORAX", "CHEST")
    assert rows["pelvis5"]["predicted"] == "PELVIS" and float(rows["pelvis5"]["confidence"]) > 0.8
    assert not any(rows[name]["score"] for name in ("skull0", "slice", "noise")) and not rows["slice"]["predicted"]
    chances = rows_of(tmp_path / "audit/probabilities.csv")
    assert all(sum(map(float, [*row.values()][1:])) == pytest.approx(1, abs=1e-4) for row in chances)
    page = (tmp_path / "audit/report.html").read_text()
    assert "Error rate" not in page.partition("Confusion matrix")[0] and "a copy of pelvis1" in page
    assert (
        found["out"].startswith(f"About {found['estimated_wrong_labels']} of")
        and "'CHEST' and 'THORAX'" in found["out"]
    )


@pytest.mark.parametrize("layout", ["flat", "patients", "table", "empty tags"])
def test_an_archive_without_labels_is_audited_for_findings(layout, audit, textures, tmp_path, write_table):
    images = [*textures[0], textures[0][0], np.zeros((40, 40), np.uint8)]
    names = [f"patient{n // 2}/{n}" if layout == "patients" else f"{n:02}" for n in range(len(images))]
    paths = [write_dicom(tmp_path / "in" / name, image) for name, image in zip(names, images, strict=True)]
    data = write_table(tmp_path / "a.csv", "file", zip(paths)) if layout == "table" else tmp_path / "in"
    found = audit(data, "method=nearest", *("--label", "ViewPosition") * (layout == "empty tags"))
    assert [(row["path"], row["kind"]) for row in found["findings"]] == [
        (str(paths[37]), "blank"),
        (str(paths[36]), "copy"),
    ]
    assert (found["estimated_wrong_labels"], found["error_rate"], found["n_unlabelled"]) == (None, None, 37)
    archive = Archive.load(tmp_path / "audit")
    assert sorted(archive.paths) == sorted(map(str, paths[:37])) and len(archive.vectors) == 37
    assert [target.suggestions for target in archive.targets.values()] == [[None] * 37]


def test_an_audit_without_labels_serves_as_unlabelled_images_but_not_as_data(
    audit, run_cli, table, tmp_path, write_table
):
    audit(write_table(tmp_path / "a.csv", "file", zip(sorted(table.parent.glob("*.png"))[:10])), "method=nearest")
    words = ("--out", tmp_path / "run", "method=nearest", "image_size=96")
    assert "no image has a label yet" in run_cli("train", tmp_path / "audit", *words)[2]
    assert run_cli("train", table, "--unlabelled", tmp_path / "audit", *words)[0] == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["unlabelled"]["n_images"] == 10


@pytest.mark.parametrize("labels", ["ab", "aaa", "aab-", "ab" * 3])
def test_a_tiny_archive_is_unchecked(labels, audit, table, tmp_path, write_table):
    rows = [(table.parent / f"{number:02}.png", label.strip("-")) for number, label in enumerate(labels)]
    found = audit(write_table(tmp_path / "a.csv", "path,label", rows), "method=nearest")
    assert found["unchecked_labels"] == sorted(set(labels) - {"-"}) and "No label could be checked" in found["out"]
    assert not any(row["score"] for row in found["suspects"]) and not found["findings"]


def test_a_damaged_image_stops_the_audit_or_becomes_a_finding(audit, run_cli, table, tmp_path):
    folder = shutil.copytree(table.parent, tmp_path / "in")
    (folder / "01.png").write_bytes((folder / "01.png").read_bytes()[:300])
    (folder / "02.png").unlink()
    assert "skip_unreadable" in run_cli("audit", folder / "labels.csv", "--out", tmp_path / "x", "method=nearest")[2]
    found = audit(folder / "labels.csv", "method=nearest", "data.skip_unreadable=true")["findings"]
    details = {Path(row["path"]).name: (row["kind"], row["detail"].partition(";")[0]) for row in found}
    assert details == {
        "01.png": ("not_an_image", "is damaged or cut short"),
        "02.png": ("not_an_image", "no such file"),
    }


def test_the_archives_own_modality_is_counted_by_studies(tmp_path):
    def others(*studies):
        files = [(modality, f"1.{number}") for number, (modality, size) in enumerate(studies) for _ in range(size)]
        pixels = np.eye(4, dtype=np.uint8)
        paths = [
            write_dicom(tmp_path / str(n), pixels, Modality=x, StudyInstanceUID=y) for n, (x, y) in enumerate(files)
        ]
        return sorted(other_modalities(paths).values())

    assert others(("CT", 30), ("CR", 1), ("DX", 1), ("OT", 1), ("", 1)) == ["CT"] * 30
    assert others(*[("MG", 1)] * 20, ("DX", 1), ("US", 2)) == ["radiograph", "ultrasound", "ultrasound"]


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    run = tmp_path_factory.mktemp("model")
    assert cli.main(["train", str(table), "--out", str(run), *QUICK]) == 0
    return run


@pytest.mark.parametrize("is_stored", [True, False])
def test_similar_finds_the_same_among_stored_vectors(is_stored, audit, run_cli, model, table, tmp_path):
    def nearest(source, *words):
        status, out, err = run_cli("similar", model, image, "--in", source, "--top", 3, *words)
        assert status == 0, err
        return [(Path(row["path"]).name, pytest.approx(float(row["similarity"]), abs=0.02)) for row in rows_of(out)]

    image = table.parent / "02.png" if is_stored else shutil.copy(table.parent / "02.png", tmp_path / "new.png")
    audit(table, *QUICK, "seed=1")
    assert run_cli("embed", model, table.parent, "--out", tmp_path / "a.npz")[0] == 0
    expected = [(name, value.expected) for name, value in nearest(table)]
    assert expected[0] == ("02.png", pytest.approx(1)) and nearest(tmp_path / "audit") == expected
    with np.load(tmp_path / "a.npz") as arrays:
        paths, vectors = arrays["paths"], arrays["vectors"]
    np.savez_compressed(tmp_path / "b.npz", paths=paths, vectors=vectors)
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = directions @ directions[2]
    expected = [(Path(paths[row]).name, cosines[row]) for row in np.argsort(-cosines)[:3]]
    assert nearest(tmp_path / "a.npz", "--out", tmp_path / "sheet.png") == expected == nearest(tmp_path / "b.npz")
    if not is_stored:
        np.savez(tmp_path / "c.npz", paths=paths, vectors=vectors[:, ::-1])
        assert "another model" in run_cli("similar", model, image, "--in", tmp_path / "c.npz")[2]


def test_similar_takes_no_other_folders_image_for_the_one_that_was_embedded(
    run_cli, model, table, tmp_path, monkeypatch
):
    monkeypatch.chdir(table.parent)
    assert run_cli("embed", model, "00.png", "01.png", "--out", tmp_path / "a.npz")[0] == 0
    monkeypatch.chdir(tmp_path)
    shutil.copy(table.parent / "01.png", "00.png")
    shutil.copy(table.parent / "02.png", "01.png")
    best = rows_of(run_cli("similar", model, "00.png", "--in", "a.npz")[1])[0]
    assert (best["path"], float(best["similarity"])) == ("01.png", pytest.approx(1, abs=1e-4))
    assert "--images cannot apply" in run_cli("similar", model, "00.png", "--in", "a.npz", "--images", ".")[2]
