"""Write a timing workload of the paper's size: 9,000 + 1,000 PNG files in 57 classes.

The images are seeded warps of the UNIFESP radiographs, whose large classes are cut by patient. It is for timing only.
"""

import argparse
import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

PARTS = {"chest": 20, "others": 4, "knee": 4, "abdomen": 3, "cervical_spine": 3, "feet": 3, "pelvis": 3, "wrist": 3}


def write_workload(table: Path, out: Path, count: int = 9000) -> tuple[Path, Path]:
    """Return the training and the test table in `out`, which are written unless they are there."""
    tables = out / "train.csv", out / "test.csv"
    if tables[1].exists():
        return tables
    out.mkdir(parents=True, exist_ok=True)
    rows, rng = list(csv.DictReader(table.read_text().splitlines())), np.random.default_rng(0)

    def warp(row: dict[str, str], name: str, angle: float, shift: tuple[float, float]) -> str:
        image = Image.open(table.parent / row["path"]).rotate(angle, Image.Resampling.BILINEAR, translate=shift)
        image.save(out / name, compress_level=1)
        return f"{name},{row['label']}{int(row['patient'][1:]) % PARTS.get(row['label'], 1)}\n"

    for split, size in (("train", count), ("test", count // 9)):
        pool = [row for row in rows if (row["fold"] == "0") == (split == "test")]
        plan = [(pool[i % len(pool)], f"{split}{i}.png", rng.uniform(-8, 8), (*rng.uniform(-20, 20, 2),)) for i in range(size)]
        with ThreadPoolExecutor() as threads:
            lines = list(threads.map(warp, *zip(*plan, strict=True)))
        (out / f"{split}.csv").write_text("path,label\n" + "".join(lines))
    return tables


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="UNIFESP's labels.csv")
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=9000, help="training images")
    write_workload(**vars(parser.parse_args()))
