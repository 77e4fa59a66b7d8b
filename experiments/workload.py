"""The timing workloads. That of the paper's size is 9,000 + 1,000 PNG files in 57 classes.

The images are seeded warps of the UNIFESP radiographs, whose large classes are cut by patient. The archives,
which may be ten times as large, are crops of them. All are for timing only.
"""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import torch
from PIL import Image
from pydicom.encaps import encapsulate

PAPER_SIZE = 9000
LARGEST_CUT = 0.15  # of a side, at each edge of an archive's image
KINDS = {"512 px PNG": 512, "224 px PNG": 224, "2,500 px DICOM": 2500}
PARTS = {"chest": 20, "others": 4, "knee": 4, "abdomen": 3, "cervical_spine": 3, "feet": 3, "pelvis": 3, "wrist": 3}


def _class_of(row: dict[str, str]) -> str:
    return f"{row['label']}{int(row['patient'][1:]) % PARTS.get(row['label'], 1)}"


def write_workload(table: Path, out: Path, count: int = PAPER_SIZE) -> tuple[Path, Path]:
    """Return the training and the test table in `out`, which are written unless they are there."""
    tables = out / "train.csv", out / "test.csv"
    if tables[1].exists():
        return tables
    out.mkdir(parents=True, exist_ok=True)
    rows, rng = list(csv.DictReader(table.read_text().splitlines())), np.random.default_rng(0)

    def warp(row: dict[str, str], name: str, angle: float, shift: tuple[float, float]) -> str:
        image = Image.open(table.parent / row["path"]).rotate(angle, Image.Resampling.BILINEAR, translate=shift)
        image.save(out / name, compress_level=1)
        return f"{name},{_class_of(row)}\n"

    for split, size in (("train", count), ("test", count // 9)):
        pool = [row for row in rows if (row["fold"] == "0") == (split == "test")]
        plan = [
            (pool[i % len(pool)], f"{split}{i}.png", rng.uniform(-8, 8), (*rng.uniform(-20, 20, 2),))
            for i in range(size)
        ]
        with ThreadPoolExecutor() as threads:
            lines = list(threads.map(warp, *zip(*plan, strict=True)))
        (out / f"{split}.csv").write_text("path,label\n" + "".join(lines))
    return tables


def write_archive(table: Path, out: Path, count: int) -> Path:
    """Return a table of `count` JPEG files, which are written unless they are there.

    Each is a radiograph with a random strip cut from each edge, scaled back to its size. That is quick, and few pairs
    are alike enough to be copies. The table names no patients, so that an audit's folds are even.
    """
    listing = out / "labels.csv"
    if listing.exists():
        return listing
    out.mkdir(parents=True, exist_ok=True)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    cuts = np.random.default_rng(0).uniform(0, LARGEST_CUT, (count, 4))

    def write_crops(source: int) -> None:
        image = Image.open(table.parent / rows[source]["path"])
        for number in range(source, count, len(rows)):
            left, top, right, bottom = cuts[number] * (image.size * 2)
            box = left, top, image.width - right, image.height - bottom
            image.resize(image.size, Image.Resampling.BILINEAR, box).save(out / f"{number}.jpg", quality=90)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write_crops, range(min(len(rows), count))))
    listing.write_text("path,label\n" + "".join(f"{n}.jpg,{_class_of(rows[n % len(rows)])}\n" for n in range(count)))
    return listing


def write_dicom(path: Path, pixels: np.ndarray, inverted: bool = False, compressed: bool = False) -> None:
    """Save pixels in [0, 1] as 12-bit DICOM, uncompressed or as lossless JPEG 2000."""
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    stored = ((1 - pixels if inverted else pixels) * 4095).round().astype(np.uint16)
    header.set_pixel_data(stored, "MONOCHROME1" if inverted else "MONOCHROME2", 12)
    if compressed:
        stream = imagecodecs.jpeg2k_encode(stored, codecformat="j2k", reversible=True, bitspersample=12)
        header.add_new("PixelData", "OB", encapsulate([stream]))
        header.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    header.save_as(path, enforce_file_format=True)


@dataclass(frozen=True)
class Workload:
    """Where the benchmarks find their inputs. Each is written on first use."""

    table: Path
    folder: Path
    device: torch.device
    methods: list[str] | None
    size: int  # training images; less than PAPER_SIZE only to try a script

    def paper_size(self) -> tuple[Path, Path]:
        return write_workload(self.table, self.folder / str(self.size), self.size)

    def archive(self, count: int) -> Path:
        return write_archive(self.table, self.folder / f"archive-{count}", count)

    def files(self, kind: str, count: int) -> Path:
        """A folder of `count` files of one of KINDS. Those that are not 512 px are links to 100 distinct ones."""
        folder = self.folder / f"{kind}-{count}".replace(" ", "-")
        if folder.exists():
            return folder
        folder.mkdir(parents=True)
        sources = sorted(self.paper_size()[0].parent.glob("*.png"))
        for number, source in zip(range(count), cycle(sources)):
            path = folder / f"{number}.{'dcm' if 'DICOM' in kind else 'png'}"
            if KINDS[kind] == 512 or number >= 100:
                path.hardlink_to(source if KINDS[kind] == 512 else path.with_stem(str(number % 100)))
                continue
            image = Image.open(source)
            image = image.resize([round(side * KINDS[kind] / 512) for side in image.size])
            if "DICOM" in kind:
                write_dicom(path, np.asarray(image) / np.float32(255))
            else:
                image.save(path, compress_level=1)
        return folder
