"""Synthetic radiographs for the demo: simple bodies, drawn as the X-rays that pass through them."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ccm_gpu.data.anatomy import ANATOMY, Body, turned
from ccm_gpu.data.output import write_csv
from ccm_gpu.runtime.threads import parallel_map

PARTS = tuple(ANATOMY)
_IMAGES_PER_PART = {"train": 40, "test": 20}
_WRONG, _EMPTY, _SECOND_NAME = 0.08, 0.06, 0.4  # shares of the messy table's labels, and of its chests


def draw_phantom(part: str, rng: np.random.Generator) -> np.ndarray:
    """A uint8 radiograph (H, W) of one of PARTS, with a random size, pose, collimation and exposure."""
    height = int(rng.integers(224, 305))
    is_trunk = part in ("chest", "pelvis")
    width = int(height * rng.uniform(*((0.9, 1.2) if is_trunk else (0.7, 1.0))))
    rows, columns = np.indices((height, width), dtype=np.float32)
    u, v = (2 * columns - width) / height, 2 * rows / height - 1

    is_tight = rng.random() < 0.35  # A coned-down view shows little of what tells the parts apart.
    extent, shift = (rng.uniform(0.12, 0.55), 1.1) if is_tight else (rng.uniform(0.9, 1.15), 0.1)
    x, y = turned(u * extent, v * extent * rng.uniform(0.92, 1.08), rng.normal(0, 0.05 if is_trunk else 0.16))
    side = 1 if is_trunk or rng.random() < 0.5 else -1
    body = Body(side * x + rng.uniform(-shift, shift) / 4, y + rng.uniform(-shift, shift), rng)
    ANATOMY[part](body)

    trabeculae = 1 + 0.08 * _smooth_noise(x.shape, 3, rng)
    flesh = body.flesh.clip(min=0) * (1 + 0.035 * _smooth_noise(x.shape, 18, rng))
    attenuation = 0.7 * flesh + rng.uniform(2.6, 3.8) * body.bone * trabeculae
    brightness = 1 - np.exp(-attenuation * rng.uniform(1.3, 2.3) / max(float(attenuation.max()), 1e-3))
    brightness = 0.06 + 1.05 * brightness ** rng.uniform(0.9, 1.4) + 0.02 * u * rng.normal()

    u, v = turned(u * height / width, v, rng.normal(0, 0.03))
    outside = np.maximum(abs(u) - rng.uniform(0.75, 1.15), abs(v) - rng.uniform(0.85, 1.15))
    shutter = rng.uniform(0.75, 0.9) if rng.random() < 0.2 else 0.01  # Unexposed film is white unless it is masked.
    brightness += (shutter - brightness) * (outside * 60).clip(0, 1)
    brightness += rng.uniform(0.006, 0.02) * (0.4 + brightness) * rng.standard_normal(x.shape, dtype=np.float32)
    return (255 * brightness.clip(0, 1)).round().astype(np.uint8)


def _smooth_noise(shape: tuple[int, ...], grain: int, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal((shape[0] // grain, shape[1] // grain), dtype=np.float32)
    return np.asarray(Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def write_phantoms(folder: Path, seed: int) -> tuple[Path, Path]:
    """Write PNG files below `folder`, and return the training and test tables that list them."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    plan = [(split, part) for split, count in _IMAGES_PER_PART.items() for part in PARTS * count]

    def write_image(index: int) -> tuple[str, str, str]:
        name, part = f"images/{index:03}.png", plan[index][1]  # Saved uncompressed, as noise hardly shrinks.
        Image.fromarray(draw_phantom(part, np.random.default_rng([seed, index]))).save(folder / name, compress_level=0)
        return name, part, f"p{index // 2:03}"

    rows = list(parallel_map(write_image, range(len(plan))))
    for split in _IMAGES_PER_PART:
        chosen = (row for row, (row_split, _) in zip(rows, plan, strict=True) if row_split == split)
        write_csv(folder / f"{split}.csv", ["path", "label", "patient"], chosen)
    return folder / "train.csv", folder / "test.csv"


def write_messy_table(tables: Sequence[Path], seed: int) -> Path:
    """Beside `write_phantoms`' tables, write one of all their images with the faults of an archive, and return it."""
    folder, rng = tables[0].parent, np.random.default_rng(seed)
    rows = [row for table in tables for row in [*csv.reader(table.read_text().splitlines())][1:]]
    for row in rows:
        if rng.random() < _WRONG:
            row[1] = str(rng.choice([part for part in PARTS if part != row[1]]))
        if row[1] == "chest" and rng.random() < _SECOND_NAME:
            row[1] = "thorax"
        if rng.random() < _EMPTY:
            row[1] = ""
    faults: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "copy": np.copy,
        "inverted": np.invert,
        "turned": np.rot90,
        "blank": np.zeros_like,
    }
    for (name, part, patient), (fault, spoil) in zip(rows[: len(faults)], faults.items(), strict=True):
        pixels = np.asarray(Image.open(folder / name)) if fault == "copy" else draw_phantom("chest", rng)
        Image.fromarray(spoil(pixels)).save(folder / f"images/{fault}.png")
        rows.append([f"images/{fault}.png", part if fault == "copy" else "chest", patient])
    write_csv(folder / "messy.csv", ["path", "label", "patient"], rows)
    return folder / "messy.csv"
