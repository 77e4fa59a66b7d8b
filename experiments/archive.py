"""What the audit finds, and what an archive's formats do to a method.

audit: change 1% or 15% of DATA's labels, and see how many of the top suspects are those.
messy: DATA is a folder of archives that messy_archive.py wrote, each in a subfolder with its truth.csv.
hidden: take the labels from each class of DATA in turn, and see how many suggestions for it are withheld.
dicom: rewrite the images as 12-bit DICOM of both polarities and 16-bit PNG, and compare the errors.
similar: time `similar` among --size warped copies of UNIFESP's images, in a process that has started already.

With cache.enabled=true, the repeated audits of one set share their encoding.
"""

import csv
import gc
import io
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import CCM_GPU, best_seconds, duration, error_of, measure, parse, print_table, run, write_data
from PIL import Image
from workload import write_dicom, write_workload

import ccm_gpu
from ccm_gpu import cli
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset

LOOK_ALIKES = [
    ("chest", "thoracic_spine", "clavicles", "shoulder"),
    ("abdomen", "lumbar_spine", "pelvis", "hip"),
    ("hand", "wrist", "finger"),
    ("feet", "ankle"),
    ("knee", "elbow"),
    ("forearm", "lower_leg", "thigh"),
    ("skull", "sinus", "cervical_spine"),
]
FOUND_AS = {  # each kind of file in truth.csv, and the finding that it should get
    "blank": "blank",
    "other_modality": "other_modality",
    "stranger": "unfamiliar",
    "turned": "pose",
    "inverted": "pose",
}


def _audited(data: Dataset, labels: list, folder: Path, words: list[str]) -> dict:
    table = write_data(replace(data, targets={"label": Column(labels)}), folder / "changed.csv")
    return run("audit", table, *words, tables=["suspects", "probabilities"])


def audit(source: Path, folder: Path, words: list[str]) -> None:
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    data = load_dataset(source)
    rows = {str(image): row for row, image in enumerate(data.images)}

    def row(kind: str, share: float, n_top: int, families: list[tuple[str, ...]], seed: int) -> list[object]:
        rng, labels = np.random.default_rng(seed), list(data.labels)
        choices = {label: [other for other in family if other != label] for family in families for label in family}
        eligible = [row for row, label in enumerate(labels) if label in choices]
        changed = rng.choice(eligible, round(share * len(labels)), replace=False)
        for number in changed:
            labels[number] = rng.choice(choices[labels[number]])
        metrics, classes = _audited(data, labels, folder, words), sorted(set(labels))
        numbers = np.array([*map(classes.index, labels)])
        chances = np.array([[float(image[label]) for label in classes] for image in metrics["probabilities"]])
        orders = [
            [rows[one["path"]] for one in metrics["suspects"]],
            get_label_quality_scores(numbers, chances).argsort(),
        ]
        found = [f"{np.isin(changed, order[:n_top]).mean():.1%}" if share else "" for order in orders]
        estimates = metrics["estimated_wrong_labels"], find_label_issues(numbers, chances, n_jobs=1).sum()
        return [kind, seed, len(changed), n_top, *found, *estimates, len(metrics["alike_labels"])]

    any_class, n_images = [tuple(sorted(set(data.labels)))], len(data.images)
    trials = [
        ("none", 0, 0, any_class, 1),
        ("1%, to any other class", 0.01, round(0.02 * n_images), any_class, 3),
        ("15%, to any other class", 0.15, round(0.15 * n_images), any_class, 3),
        ("15%, to a look-alike", 0.15, round(0.15 * n_images), LOOK_ALIKES, 3),
    ]
    header = ["changed", "seed", "number", "top", "found there", "by cleanlab", "estimate", "cleanlab's", "alike"]
    print_table(header, (row(*trial, seed) for *trial, n_seeds in trials for seed in range(n_seeds)))


def messy(source: Path, folder: Path, words: list[str]) -> None:
    def row(made: Path) -> list[object]:
        truth = {one["path"]: one for one in csv.DictReader((made / "truth.csv").read_text().splitlines())}
        metrics = run("audit", made / "archive", "--label", "BodyPartExamined", *words, tables=["suspects", "findings"])
        n_wrong = sum(one["wrong"] == "1" for one in truth.values())
        n_on_top = sum(truth[one["path"]]["wrong"] == "1" for one in metrics["suspects"][:n_wrong])
        names = {one["tag"]: one["label"] for one in truth.values() if one["wrong"] == "0" and one["label"]}
        n_true = sum(len({names[tag] for tag in group}) == 1 for group in metrics["alike_labels"])
        kinds, found = defaultdict(set), defaultdict(list)
        for finding in metrics["findings"]:
            kinds[finding["path"]].add(finding["kind"])
        for path, one in truth.items():
            if one["kind"] in FOUND_AS:
                found[FOUND_AS[one["kind"]]].append(FOUND_AS[one["kind"]] in kinds[path])
            elif one["kind"] in ("copy", "plain"):
                found[one["kind"]].append("copy" in kinds[path] if one["twin"] else bool(kinds[path]))
        shares = [f"{np.mean(found[kind]):.1%}" for kind in shown]
        pairs = f"{n_true} and {len(metrics['alike_labels']) - n_true}"
        return [made.name, n_wrong, metrics["estimated_wrong_labels"], f"{n_on_top / n_wrong:.1%}", pairs, *shares]

    shown = ("blank", "other_modality", "copy", "pose", "unfamiliar", "plain")
    header = ["archive", "wrong tags", "estimate", "among as many top suspects", "true and false alike pairs", *shown]
    print_table(header, (row(truth.parent) for truth in sorted(source.resolve().glob("*/truth.csv"))))


def hidden(source: Path, folder: Path, words: list[str]) -> None:
    data = load_dataset(source)
    is_dropped = np.random.default_rng(0).random(len(data.images)) < 0.1

    def row(name: str) -> list[object]:
        labels = [None if label == name or gone else label for label, gone in zip(data.labels, is_dropped, strict=True)]
        suggestions = {one["path"]: one["predicted"] for one in _audited(data, labels, folder, words)["suspects"]}
        withheld, is_own = np.array([not suggestions[str(x)] for x in data.images]), np.array(data.labels) == name
        return [name, is_own.sum(), f"{withheld[is_own].mean():.0%}", f"{withheld[is_dropped & ~is_own].mean():.0%}"]

    names = [name for name, size in Counter(data.labels).most_common() if 30 <= size <= 80]
    print_table(["class without labels", "images", "withheld", "of other unlabelled images"], map(row, names))


def _run_once(command: str, out: Path, *words: object) -> Path:
    if not out.exists():
        measure(*CCM_GPU, command, *words, "--out", out)
    return out


def similar(source: Path, folder: Path, words: list[str], size: int) -> None:
    tables = write_workload(source, folder / str(size), size)
    stored, others = (load_dataset(table).images for table in tables)
    model = _run_once("train", folder / f"model-{size}", tables[0], *words)
    sources = {
        "an audit's RUN": _run_once("audit", folder / f"audit-{size}", tables[0], *words),
        "the file of `embed`": _run_once("embed", folder / f"vectors-{size}.npz", model, *stored),
    }

    def seconds(*command: object) -> float:
        """In this process, which has started already."""

        def once() -> None:
            with redirect_stdout(io.StringIO()):
                if cli.main([*map(str, command)]):
                    sys.exit(1)

        return best_seconds(once, 5)

    def row(name: str, command: str, *options: object) -> list[str]:
        return [name, *(duration(seconds(command, model, image, *options)) for image in (stored[0], others[0]))]

    gc.freeze()  # as the program does
    rows = [row(f"`similar` in {name}", "similar", "--in", path) for name, path in sources.items()]
    rows.append(row("`predict`, which also reads the settings, the model and the image", "predict"))
    print_table([f"with {size:,} images stored", "one of them", "a new image"], rows)


def dicom(source: Path, folder: Path, words: list[str]) -> None:
    data = load_dataset(source)
    paths = [folder / (f"{row}.png" if row % 3 == 2 else f"IM{row}") for row in range(len(data.images))]
    for row, (image, path) in enumerate(zip(data.images, paths, strict=True)):
        pixels = ccm_gpu.read_image(image).numpy()
        if path.suffix:
            Image.fromarray((pixels * 65535).round().astype(np.uint16)).save(path, compress_level=1)
        else:
            write_dicom(path, pixels, inverted=row % 3 == 1)
    forms = {"JPEG": data, "DICOM and 16-bit PNG": replace(data, images=[*paths])}
    rows = (
        [name, error_of(run("crossval", write_data(form, folder / "data.csv"), *words))] for name, form in forms.items()
    )
    print_table(["files", "error (95% interval)"], rows)


if __name__ == "__main__":
    tables = {"audit": audit, "messy": messy, "hidden": hidden, "dicom": dicom}
    arguments, passed_on = parse(
        __doc__,
        [*tables, "similar"],
        size={"type": int, "default": 9000, "help": "the number of images for `similar`"},
        work={"type": Path, "default": Path("runs/speed"), "help": "keeps its images and runs, as for speed.py"},
    )
    if arguments.table == "similar":
        similar(arguments.data, arguments.work.resolve(), passed_on, arguments.size)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            tables[arguments.table](arguments.data, Path(scratch).resolve(), passed_on)
