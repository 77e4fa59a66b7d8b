"""What an archive does to UNIFESP.

audit: change 15% of the labels, and see how many of the top suspects are those.
dicom: rewrite the images as 12-bit DICOM of both polarities and 16-bit PNG, and compare the errors.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import error_of, parse, print_table, run, write_data
from PIL import Image
from workload import write_dicom

import ccm_gpu
from ccm_gpu.data.datasets.dataset import Column, Dataset, load_dataset

CHANGED = 0.15
LOOK_ALIKES = [
    ("chest", "thoracic_spine", "clavicles", "shoulder"),
    ("abdomen", "lumbar_spine", "pelvis", "hip"),
    ("hand", "wrist", "finger"),
    ("feet", "ankle"),
    ("knee", "elbow"),
    ("forearm", "lower_leg", "thigh"),
    ("skull", "sinus", "cervical_spine"),
]


def audit(data: Dataset, folder: Path, words: list[str]) -> None:
    def row(kind: str, families: list[tuple[str, ...]], seed: int) -> list[object]:
        rng, labels = np.random.default_rng(seed), list(data.labels)
        choices = {label: [other for other in family if other != label] for family in families for label in family}
        eligible = [row for row, label in enumerate(labels) if label in choices]
        changed = rng.choice(eligible, round(CHANGED * len(labels)), replace=False)
        for number in changed:
            labels[number] = rng.choice(choices[labels[number]])
        metrics = run(
            "audit",
            write_data(replace(data, targets={"label": Column(labels)}), folder / "noisy.csv"),
            *words,
            tables=["suspects"],
        )
        top = {Path(suspect["path"]) for suspect in metrics["suspects"][: len(changed)]}
        found = len(top & {data.images[number] for number in changed})
        return [kind, seed, len(changed), f"{found / len(changed):.1%}", metrics["estimated_wrong_labels"]]

    kinds = {"to any other class": [tuple(sorted(set(data.labels)))], "to a look-alike": LOOK_ALIKES}
    rows = (row(kind, families, seed) for kind, families in kinds.items() for seed in range(3))
    print_table(
        ["labels changed", "seed", "number", "changed ones among as many top suspects", "estimated number"], rows
    )


def dicom(data: Dataset, folder: Path, words: list[str]) -> None:
    paths = [folder / (f"{row}.png" if row % 3 == 2 else f"IM{row}") for row in range(len(data.images))]
    for row, (source, path) in enumerate(zip(data.images, paths, strict=True)):
        pixels = ccm_gpu.read_image(source).numpy()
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
    tables = {"audit": audit, "dicom": dicom}
    arguments, passed_on = parse(__doc__, tables)
    with tempfile.TemporaryDirectory() as scratch:
        tables[arguments.table](load_dataset(arguments.data), Path(scratch).resolve(), passed_on)
